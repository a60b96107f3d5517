//! What a family says about a model: its sizes, its blocks in order, and its tensors' names. No weights are read.

use anyhow::Result;

use super::hyperparameters::Hyperparameters;
use crate::kernels::Heads;

pub struct Family {
    /// Its `model_type` and `general.architecture` values.
    pub names: &'static [&'static str],
    pub declare: fn(&Hyperparameters) -> Result<Blueprint>,
}

pub struct Blueprint {
    pub hidden: usize,
    pub context: usize,
    pub norm_epsilon: f32,
    pub heads: Heads,
    /// Radians for each position, by pair of a head's channels.
    pub frequencies: Vec<f32>,
    pub embedding: String,
    pub blocks: Vec<Block>,
    pub final_norm: String,
    /// The embedding's name, if the two are tied.
    pub head: String,
    /// Endings of the names of tensors that no block uses. Any other unused tensor means a model we would get wrong.
    pub unused: &'static [&'static str],
}

/// A branch off the residual stream. Strings are tensor names.
pub enum Block {
    Attention {
        norm: String,
        q: String,
        k: String,
        v: String,
        out: String,
        /// The file has RoPE's pairs in neighbouring rows of Q and K, not in the two halves of a head.
        adjacent_pairs: bool,
    },
    GatedMlp {
        norm: String,
        gate: String,
        up: String,
        down: String,
        width: usize,
    },
}
