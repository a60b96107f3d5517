//! A blueprint, checked against a checkpoint and cut to one rank's share.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    ops::Range,
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Model, Share,
    blueprint::{Block, Blueprint},
    forward::{Graph, MatrixId, Stage},
    slice::{Slice, read_vector},
};
use crate::{
    checkpoint::Checkpoint,
    config::{KvType, Quantize},
    kernels::{Format, Heads, KvShape, Norm, Storage, StoredRows},
};

/// Everything about a model but its matrices' values.
pub struct Plan {
    graph: Graph,
    slices: Vec<Slice>,
    /// The longest sequence that the model was trained for.
    pub context: usize,
}

impl Plan {
    pub fn new(checkpoint: &Checkpoint, quantize: Option<Quantize>, share: Share) -> Result<Self> {
        let plan = super::blueprint(checkpoint).and_then(|blueprint| {
            Planner { checkpoint, blueprint: &blueprint, quantize, share, slices: Vec::new(), used: HashSet::new() }
                .plan()
        });
        plan.with_context(|| format!("cannot serve {}", checkpoint.path().display()))
    }

    /// Rows of the embedding, which can outnumber the tokenizer's tokens.
    pub fn vocab(&self) -> usize {
        self.slices[self.graph.embedding].rows.len()
    }

    pub fn parameters(&self) -> u64 {
        self.slices.iter().map(|slice| (slice.rows.len() * slice.columns.len()) as u64).sum()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.slices.iter().map(|slice| slice.shape().packed_bytes() as u64).sum()
    }

    /// Such as `Q4_K+Q6_K`, the one that takes most memory first.
    pub fn formats(&self) -> String {
        let mut bytes = BTreeMap::<Format, usize>::new();
        for slice in &self.slices {
            *bytes.entry(slice.served).or_default() += slice.shape().packed_bytes();
        }
        let mut formats: Vec<_> = bytes.into_iter().collect();
        formats.sort_by_key(|&(_, bytes)| Reverse(bytes));
        formats.iter().map(|(format, _)| format.to_string()).collect::<Vec<_>>().join("+")
    }

    pub fn kv_shape(&self, kind: KvType) -> KvShape {
        let heads: Vec<_> = self.graph.attention_heads().collect();
        let most = heads.iter().map(|heads| heads.kv).max().unwrap_or(0);
        KvShape { layers: heads.len(), heads: most, head_size: 2 * self.graph.frequencies.len(), kind }
    }

    /// Roughly the position at which a token's attention takes as long as its matrices.
    pub fn attention_parity(&self) -> f64 {
        // Attention is in floats, at about half the matrices' rate.
        let per_position: usize = self.graph.attention_heads().map(|heads| 4 * heads.queries * heads.size).sum();
        self.parameters() as f64 / per_position as f64
    }

    pub fn load<S: Storage>(self, storage: &S) -> Result<Model<S>> {
        let sources: Vec<_> = self.slices.iter().map(|slice| (slice.shape(), slice as &dyn StoredRows)).collect();
        Ok(Model { matrices: storage.load(&sources)?, graph: self.graph })
    }
}

/// The format for rows of `columns` weights: the one asked for, or the nearest whose blocks fit them.
fn quantized(quantize: Quantize, columns: usize) -> Option<Format> {
    let choices: &[Format] = match quantize {
        Quantize::Q8_0 => &[Format::Q8_0],
        Quantize::Q6_K => &[Format::Q6_K, Format::Q8_0],
        Quantize::Q4_K => &[Format::Q4_K, Format::Q5_0],
        Quantize::Q4_0 => &[Format::Q4_0],
    };
    choices.iter().copied().find(|format| columns.is_multiple_of(format.block_len()))
}

struct Planner<'a> {
    checkpoint: &'a Checkpoint,
    blueprint: &'a Blueprint,
    quantize: Option<Quantize>,
    share: Share,
    slices: Vec<Slice>,
    used: HashSet<&'a str>,
}

impl<'a> Planner<'a> {
    fn plan(mut self) -> Result<Plan> {
        let Blueprint { hidden, embedding: embedding_name, head: head_name, .. } = self.blueprint;
        let table = self.checkpoint.tensor(embedding_name);
        let vocab = table.and_then(|table| table.shape.first().copied()).filter(|&rows| rows > 0);
        let vocab = vocab.with_context(|| format!("the tensor {embedding_name} is missing or empty"))?;

        let stages = self.blueprint.blocks.iter().map(|block| self.stage(block)).collect::<Result<_>>()?;
        let mut embedding = None;
        if embedding_name != head_name {
            let slice = self.slice(embedding_name, vocab, *hidden)?;
            embedding = Some(self.add(slice));
        }
        // Four bits cost the output head far more accuracy than they cost any other matrix.
        self.quantize = self.quantize.map(|format| if format == Quantize::Q8_0 { format } else { Quantize::Q6_K });
        let head = self.slice(head_name, vocab, *hidden)?;
        let head = self.add(head);
        let final_norm = self.norm(&self.blueprint.final_norm)?;

        let expected = |name: &str| self.blueprint.unused.iter().any(|ending| name.ends_with(ending));
        if let Some(name) = self.checkpoint.tensor_names().find(|name| !self.used.contains(name) && !expected(name)) {
            bail!("it has a tensor {name:?}, which its architecture does not support");
        }
        let frequencies = self.blueprint.frequencies.clone();
        let graph = Graph { embedding: embedding.unwrap_or(head), frequencies, stages, final_norm, head };
        Ok(Plan { graph, slices: self.slices, context: self.blueprint.context })
    }

    fn stage(&mut self, block: &'a Block) -> Result<Stage> {
        let hidden = self.blueprint.hidden;
        Ok(match block {
            Block::Attention { norm, q, k, v, out, adjacent_pairs } => {
                let Heads { queries, kv, size } = self.blueprint.heads;
                let group = queries / kv;
                let (out, own) = self.narrowing(out, kv, group * size)?;
                let deinterleave = adjacent_pairs.then_some(size);
                let mut projection = |name, width: usize, deinterleave| -> Result<_> {
                    let rows = own.start * width..own.end * width;
                    let slice = Slice { rows, deinterleave, ..self.slice(name, kv * width, hidden)? };
                    Ok(self.add(slice))
                };
                let qkv = [
                    projection(q, group * size, deinterleave)?,
                    projection(k, size, deinterleave)?,
                    projection(v, size, None)?,
                ];
                let heads = Heads { queries: own.len() * group, kv: own.len(), size };
                Stage::Attention { norm: self.norm(norm)?, heads, qkv, out: self.add(out) }
            }
            Block::GatedMlp { norm, gate, up, down, width } => {
                let (down, own) = self.narrowing(down, *width, 1)?;
                let mut projection = |name| -> Result<_> {
                    let slice = Slice { rows: own.clone(), ..self.slice(name, *width, hidden)? };
                    Ok(self.add(slice))
                };
                let (gate, up) = (projection(gate)?, projection(up)?);
                Stage::GatedMlp { norm: self.norm(norm)?, gate, up, down: self.add(down) }
            }
        })
    }

    /// A block's last matrix, whose columns are `count` parts of `width`, cut to the parts that this rank takes.
    fn narrowing(&mut self, name: &'a str, count: usize, width: usize) -> Result<(Slice, Range<usize>)> {
        let mut slice = self.slice(name, self.blueprint.hidden, count * width)?;
        let own = self.share.of(count, width, slice.served.block_len())?;
        slice.columns = own.start * width..own.end * width;
        Ok((slice, own))
    }

    fn slice(&mut self, name: &'a str, rows: usize, columns: usize) -> Result<Slice> {
        self.used.insert(name);
        let mut slice = Slice::whole(self.checkpoint, name, rows, columns)?;
        if let Some(quantize) = self.quantize {
            ensure!(slice.served.block_len() == 1, "quantize needs float weights, but {name} is {}", slice.served);
            slice.served = quantized(quantize, columns).unwrap_or(slice.served);
        }
        Ok(slice)
    }

    fn add(&mut self, slice: Slice) -> MatrixId {
        self.slices.push(slice);
        self.slices.len() - 1
    }

    fn norm(&mut self, name: &'a str) -> Result<Norm> {
        self.used.insert(name);
        let weights = read_vector(self.checkpoint, name, self.blueprint.hidden)?;
        Ok(Norm { weights, epsilon: self.blueprint.norm_epsilon })
    }
}
