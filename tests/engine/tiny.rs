//! The tiny model that these tests run.

use anyhow::Result;
use fastrand::Rng;
use paced::{
    checkpoint::Checkpoint,
    config::Quantize,
    engine::Token,
    models::{Plan, Share},
};

pub use crate::support::tiny::Weights as Tiny;

pub const VOCAB: usize = 83;

impl Tiny {
    pub fn new() -> Self {
        Self::random(1, 2, VOCAB)
    }

    pub fn plan(&self, quantize: Option<Quantize>, share: Share) -> Result<Plan> {
        let folder = tempfile::tempdir()?;
        self.write(folder.path());
        Plan::new(&Checkpoint::open(folder.path())?, quantize, share)
    }
}

pub fn prompt(seed: u64, len: usize) -> Vec<Token> {
    let mut rng = Rng::with_seed(seed);
    (0..len).map(|_| rng.u32(..VOCAB as u32)).collect()
}
