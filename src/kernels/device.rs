//! The operations that a forward pass is written in.

use anyhow::Result;

use super::{Batch, CacheEdit, KvShape, MatrixShape, StoredRows};

/// RMS normalisation.
pub struct Norm {
    pub weights: Vec<f32>,
    pub epsilon: f32,
}

/// One attention layer's heads, or a rank's share of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub queries: usize,
    /// Each serves `queries / kv` neighbouring query heads.
    pub kv: usize,
    pub size: usize,
}

/// The ranks that share a model's layers.
pub trait Ranks {
    /// Replaces `partial` with the sum of every rank's, added in rank order.
    fn sum(&self, partial: &mut [f32]);
}

/// A model that one rank runs whole.
pub struct Alone;

impl Ranks for Alone {
    fn sum(&self, _: &mut [f32]) {}
}

/// Puts weights and caches in a device's memory, while the device may be running another model.
pub trait Storage: Sync {
    type Matrix: Send + Sync;
    type Cache: Send;

    /// Loads all of a model's matrices together, so that they can share an allocation.
    fn load(&self, matrices: &[(MatrixShape, &dyn StoredRows)]) -> Result<Vec<Self::Matrix>>;

    /// A cache with no slabs yet.
    fn cache(&self, shape: KvShape) -> Self::Cache;
}

pub type MatrixOf<D> = <<D as Device>::Storage as Storage>::Matrix;
pub type CacheOf<D> = <<D as Device>::Storage as Storage>::Cache;

/// Coarse, fused operations on a batch's residual stream, which the device holds.
///
/// A block's last operation leaves its result as the *branch*. The next operation that takes a norm first adds the
/// branch to the stream.
pub trait Device {
    type Storage: Storage;

    fn edit_cache(&mut self, cache: &mut CacheOf<Self>, edit: CacheEdit) -> Result<()>;

    /// Starts the stream with each token's row of `table`. RoPE turns pair `i` of a head by `frequencies[i]`.
    fn embed(&mut self, batch: &Batch, table: &MatrixOf<Self>, frequencies: &[f32]);

    /// Norm, the Q, K and V projections, RoPE, and the write to the cache.
    fn project_qkv(
        &mut self,
        batch: &Batch,
        norm: &Norm,
        qkv: [&MatrixOf<Self>; 3],
        heads: Heads,
        cache: &mut CacheOf<Self>,
        layer: usize,
    );

    /// Drops the tokens that need no logits.
    fn keep_outputs(&mut self, batch: &Batch, heads: Heads);

    /// Causal attention over the cache, and the output projection.
    fn attend(&mut self, batch: &Batch, out: &MatrixOf<Self>, heads: Heads, cache: &CacheOf<Self>, layer: usize);

    /// Norm, then `down(silu(gate) * up)`.
    fn gated_mlp(&mut self, norm: &Norm, gate: &MatrixOf<Self>, up: &MatrixOf<Self>, down: &MatrixOf<Self>);

    /// Sums the branch over the ranks.
    fn reduce(&mut self, ranks: &dyn Ranks);

    /// Norm, then a row of logits for each token.
    fn project_logits(&mut self, norm: &Norm, head: &MatrixOf<Self>);
}
