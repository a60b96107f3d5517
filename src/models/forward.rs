//! The forward pass, for every family and device.

use crate::kernels::{Batch, Device, Heads, Norm, Ranks, Storage};

pub(super) type MatrixId = usize;

/// A rank's share of a block.
pub(super) enum Stage {
    Attention { norm: Norm, heads: Heads, qkv: [MatrixId; 3], out: MatrixId },
    GatedMlp { norm: Norm, gate: MatrixId, up: MatrixId, down: MatrixId },
}

pub(super) struct Graph {
    pub embedding: MatrixId,
    pub frequencies: Vec<f32>,
    pub stages: Vec<Stage>,
    pub final_norm: Norm,
    pub head: MatrixId,
}

impl Graph {
    pub fn attention_heads(&self) -> impl Iterator<Item = Heads> {
        self.stages.iter().filter_map(|stage| match stage {
            Stage::Attention { heads, .. } => Some(*heads),
            Stage::GatedMlp { .. } => None,
        })
    }
}

/// A rank's weights, loaded.
pub struct Model<S: Storage> {
    pub(super) graph: Graph,
    pub(super) matrices: Vec<S::Matrix>,
}

impl<S: Storage> Model<S> {
    /// Writes the batch's keys and values to `cache`, and leaves its outputs' logits on `device`.
    pub fn forward(
        &self,
        device: &mut impl Device<Storage = S>,
        ranks: &dyn Ranks,
        batch: &Batch,
        cache: &mut S::Cache,
    ) {
        let (graph, matrix) = (&self.graph, |id: &MatrixId| &self.matrices[*id]);
        let last_layer = graph.attention_heads().count() - 1;
        let mut layer = 0;

        device.embed(batch, matrix(&graph.embedding), &graph.frequencies);
        for stage in &graph.stages {
            match stage {
                Stage::Attention { norm, heads, qkv, out } => {
                    device.project_qkv(batch, norm, qkv.each_ref().map(matrix), *heads, cache, layer);
                    // Once its last keys and values are stored, a token matters only for its own logits.
                    if layer == last_layer {
                        if batch.outputs() == 0 {
                            return;
                        }
                        device.keep_outputs(batch, *heads);
                    }
                    device.attend(batch, matrix(out), *heads, cache, layer);
                    layer += 1;
                }
                Stage::GatedMlp { norm, gate, up, down } => {
                    device.gated_mlp(norm, matrix(gate), matrix(up), matrix(down));
                }
            }
            device.reduce(ranks);
        }
        device.project_logits(&graph.final_norm, matrix(&graph.head));
    }
}
