//! Runs a step: edits the cache, computes the batch, and reads its logits.

use std::{
    io,
    panic::{self, AssertUnwindSafe},
    time::Instant,
};

use anyhow::Result;

use super::{
    sampler::Sampler,
    step::{Outcome, Picked, Step},
};
use crate::{
    host::Cores,
    kernels::{Alone, Cpu, CpuStorage, Device, Isa, KvCache},
    models::Model,
};

/// A core group's threads and scratch memory, which its models use in turn.
pub struct Workshop {
    cpu: Cpu,
    samplers: Vec<Sampler>,
}

impl Workshop {
    /// The calling thread becomes the first compute thread, and must be the one that runs steps.
    pub fn new(isa: Isa, cores: &Cores) -> io::Result<Self> {
        Ok(Self { cpu: Cpu::new(isa, cores)?, samplers: (0..cores.threads()).map(|_| Sampler::new(isa)).collect() })
    }
}

/// A model's weights and KV memory.
pub struct Runner {
    pub model: Model<CpuStorage>,
    pub cache: KvCache,
    /// Ids from this one on only pad the embedding, and are never drawn.
    pub vocab: usize,
}

impl Runner {
    /// A panic fails the step, and nothing more.
    pub fn run(&mut self, workshop: &mut Workshop, step: &Step) -> Outcome {
        let start = Instant::now();
        let picks = match panic::catch_unwind(AssertUnwindSafe(|| self.compute(workshop, step))) {
            Ok(picks) => picks.map_err(|error| format!("{error:#}")),
            Err(_) => Err("the model's worker panicked".to_owned()),
        };
        Outcome { picks, elapsed: start.elapsed() }
    }

    fn compute(&mut self, Workshop { cpu, samplers }: &mut Workshop, step: &Step) -> Result<Vec<Option<Picked>>> {
        for &edit in &step.edits {
            cpu.edit_cache(&mut self.cache, edit)?;
        }
        if !step.batch.tokens.is_empty() {
            self.model.forward(cpu, &Alone, &step.batch, &mut self.cache);
        }
        let (mut picks, vocab) = (vec![None; step.readings.len()], self.vocab);
        cpu.read_logits(&mut picks, samplers, |row, logits, sampler| {
            sampler.read(&logits[..vocab], &step.readings[row])
        });
        Ok(picks)
    }
}
