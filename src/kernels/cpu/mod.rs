//! A group of cores as a `Device`.

mod rows;
mod team;
#[cfg(test)]
mod tests;

use std::{f32::consts::LOG2_E, io};

use anyhow::{Context, Result};
use rayon::prelude::*;

use self::team::{Scratch, Team, strip_at};
use super::{
    Batch, CacheEdit, Device, Heads, Isa, KvCache, KvShape, MAX_HEAD_SIZE, Matrix, MatrixShape, Norm, Ranks, Storage,
    StoredRows,
    attention::{self, Attention, HeadId, Place, Plan, Side, padded},
    memory::{Region, SharedRows, Spare},
    pool::Pool,
    simd::{LANES, with_simd},
};
use crate::host::Cores;

/// The host's memory.
#[derive(Clone, Copy)]
pub struct CpuStorage(pub Isa);

impl Storage for CpuStorage {
    type Matrix = Matrix;
    type Cache = KvCache;

    fn load(&self, matrices: &[(MatrixShape, &dyn StoredRows)]) -> Result<Vec<Matrix>> {
        let bytes = matrices.iter().map(|(shape, _)| Region::footprint(shape.packed_bytes())).sum();
        let mut memory = Region::new(bytes).context("cannot map memory for the weights")?;
        let regions: Vec<_> = matrices.iter().map(|(shape, _)| memory.take(shape.packed_bytes())).collect();
        let jobs = matrices.par_iter().zip(regions);
        jobs.map(|(&(shape, stored), region)| Matrix::pack(self.0, shape, stored, region)).collect()
    }

    fn cache(&self, shape: KvShape) -> KvCache {
        KvCache::new(shape)
    }
}

/// Buffers hold a row for each token. They grow to the largest batch and stay.
pub struct Cpu {
    team: Team,
    places: Vec<Place>,
    /// Floats in a row of `residual` and `branch`.
    width: usize,
    residual: Vec<f32>,
    branch: Vec<f32>,
    branch_pending: bool,
    rotations: Vec<f32>,
    queries: Vec<f32>,
    plan: Plan,
    /// Attention's results before they are merged.
    partials: Vec<f32>,
    /// The MLP's hidden values, by strip and then token.
    hidden: Spare,
    logits: Vec<f32>,
    vocab: usize,
}

impl Cpu {
    /// The calling thread becomes the first compute thread.
    pub fn new(isa: Isa, cores: &Cores) -> io::Result<Self> {
        let pool = Pool::new(cores)?;
        let scratch = (0..pool.threads()).map(|_| Scratch::default()).collect();
        Ok(Self {
            team: Team { isa, pool, scratch, inputs: Default::default() },
            places: Vec::new(),
            width: 0,
            residual: Vec::new(),
            branch: Vec::new(),
            branch_pending: false,
            rotations: Vec::new(),
            queries: Vec::new(),
            plan: Plan::default(),
            partials: Vec::new(),
            hidden: Spare::default(),
            logits: Vec::new(),
            vocab: 0,
        })
    }

    /// Sets each of `results` from its row of the last logits, on all threads. `scratch` has a value for each thread.
    pub fn read_logits<T: Send, W: Send>(
        &mut self,
        results: &mut [T],
        scratch: &mut [W],
        read: impl Fn(usize, &[f32], &mut W) -> T + Sync,
    ) {
        let (rows, results) = (results.len(), SharedRows::new(results, 1));
        self.team.pool.for_each(rows, scratch, |row, scratch| {
            let result = read(row, &self.logits[row * self.vocab..][..self.vocab], scratch);
            // SAFETY: each row is one item.
            unsafe { results.row(row)[0] = result };
        });
    }

    /// Adds the branch to the stream, and readies its norm as the input of `matrices`.
    fn normalize(&mut self, norm: &Norm, matrices: &[&Matrix]) {
        let (isa, width, branch) = (self.team.isa, self.width, &self.branch);
        let residual = SharedRows::new(&mut self.residual, width);
        let pending = std::mem::take(&mut self.branch_pending);
        self.team.ready(self.places.len(), matrices, |token, normed| {
            let branch = if pending { &branch[token * width..][..width] } else { &[] };
            // SAFETY: each token is filled once.
            let residual = unsafe { residual.row(token) };
            with_simd!(isa, |simd| rows::add_and_normalize(simd, residual, branch, norm, normed));
        });
    }

    fn project_branch(&mut self, matrix: &Matrix) {
        self.team.project(matrix, &mut self.branch);
        self.branch_pending = true;
    }
}

impl Device for Cpu {
    type Storage = CpuStorage;

    fn edit_cache(&mut self, cache: &mut KvCache, edit: CacheEdit) -> Result<()> {
        cache.edit(edit)
    }

    fn embed(&mut self, batch: &Batch, table: &Matrix, frequencies: &[f32]) {
        self.places.clear();
        for (segment, run) in batch.segments.iter().enumerate() {
            self.places.extend((run.start..run.start + run.len).map(|position| Place { segment, position }));
        }
        (self.width, self.branch_pending) = (table.shape().columns, false);
        let (places, Team { pool, scratch, .. }) = (&self.places, &mut self.team);
        let residual = SharedRows::sized(&mut self.residual, places.len(), self.width);
        let rotations = SharedRows::sized(&mut self.rotations, places.len(), 2 * frequencies.len());
        pool.for_each(places.len(), scratch, |token, _| {
            // SAFETY: each token is one item.
            let (residual, rotation) = unsafe { (residual.row(token), rotations.row(token)) };
            table.read_row(batch.tokens[token] as usize, residual);
            rows::rotation(places[token].position, frequencies, rotation);
        });
    }

    fn project_qkv(
        &mut self,
        batch: &Batch,
        norm: &Norm,
        [q, k, v]: [&Matrix; 3],
        heads: Heads,
        cache: &mut KvCache,
        layer: usize,
    ) {
        self.normalize(norm, &[q, k, v]);
        let (isa, inputs, places, cache) = (self.team.isa, &self.team.inputs, &self.places, &*cache);
        let (size, width, rotations) = (heads.size, padded(heads.size), &self.rotations);
        let queries = SharedRows::sized(&mut self.queries, places.len(), heads.queries * width);
        let query_scale = LOG2_E / (size as f32).sqrt();

        self.team.pool.for_each(heads.queries + 2 * heads.kv, &mut self.team.scratch, |item, scratch| {
            let (matrix, head, side) = match item.checked_sub(heads.queries) {
                None => (q, item, None),
                Some(head) if head < heads.kv => (k, head, Some(Side::Keys)),
                Some(head) => (v, head - heads.kv, Some(Side::Values)),
            };
            let product = &mut scratch.products[0];
            matrix.multiply(isa, head * size..(head + 1) * size, inputs, product);
            let channels = &mut [0.0; MAX_HEAD_SIZE][..width];
            with_simd!(isa, |simd| {
                for (token, &place) in places.iter().enumerate() {
                    let (projected, rotation) = (&mut channels[..size], &rotations[token * size..][..size]);
                    product.gather(token, projected);
                    match side {
                        None => rows::rotate(projected, rotation, query_scale),
                        Some(Side::Keys) => rows::rotate(projected, rotation, 1.0),
                        Some(Side::Values) => {}
                    }
                    // SAFETY: a head's queries, its keys and its values are each one item, and the cache is ours.
                    unsafe {
                        match side {
                            None => queries.part(token, head * width..(head + 1) * width).copy_from_slice(channels),
                            Some(side) => {
                                attention::store(simd, cache, batch, place, (HeadId { layer, head }, side), channels)
                            }
                        }
                    }
                }
            });
        });
    }

    fn keep_outputs(&mut self, batch: &Batch, heads: Heads) {
        let (mut end, mut kept) = (0, 0);
        for segment in &batch.segments {
            end += segment.len;
            let first = end - segment.outputs;
            self.places.copy_within(first..end, kept);
            let widths = [self.width, heads.queries * padded(heads.size)];
            for (buffer, width) in [&mut self.residual, &mut self.queries].into_iter().zip(widths) {
                buffer.copy_within(first * width..end * width, kept * width);
            }
            kept += segment.outputs;
        }
        self.places.truncate(kept);
    }

    fn attend(&mut self, batch: &Batch, out: &Matrix, heads: Heads, cache: &KvCache, layer: usize) {
        self.plan.rebuild(&self.places, heads);
        let Self { team, places, plan, queries, partials, .. } = self;
        let attention = Attention { isa: team.isa, batch, places, plan, heads, cache, layer, queries };
        let slots = SharedRows::sized(partials, plan.slot_count, attention::slot_len(heads));
        // SAFETY: only the plan's items use the slots.
        team.pool.for_each(plan.items.len(), &mut team.scratch, |item, scratch| unsafe {
            attention.run(item, &slots, &mut scratch.attention)
        });
        team.ready(places.len(), &[out], |token, outputs| attention.finish(token, partials, outputs));
        self.project_branch(out);
    }

    fn gated_mlp(&mut self, norm: &Norm, gate: &Matrix, up: &Matrix, down: &Matrix) {
        self.normalize(norm, &[gate, up]);
        let (isa, inputs, tokens, width) = (self.team.isa, &self.team.inputs, self.places.len(), gate.shape().rows);
        let strips = width.div_ceil(LANES);
        let hidden = SharedRows::new(self.hidden.values(strips * tokens), tokens);
        self.team.pool.for_each(strips, &mut self.team.scratch, |index, scratch| {
            let (rows, [gates, ups]) = (strip_at(index, width), &mut scratch.products);
            gate.multiply(isa, rows.clone(), inputs, gates);
            up.multiply(isa, rows.clone(), inputs, ups);
            // SAFETY: each strip is one item.
            let hidden = unsafe { hidden.row(index) };
            with_simd!(isa, |simd| {
                for (hidden, (gate, up)) in hidden.iter_mut().zip(gates.strip().iter().zip(ups.strip())) {
                    *hidden = rows::swiglu(simd, gate, up);
                }
            });
        });
        self.team.ready_strips(tokens, down, self.hidden.view());
        self.project_branch(down);
    }

    fn reduce(&mut self, ranks: &dyn Ranks) {
        ranks.sum(&mut self.branch[..self.places.len() * self.width]);
    }

    fn project_logits(&mut self, norm: &Norm, head: &Matrix) {
        self.normalize(norm, &[head]);
        self.team.project(head, &mut self.logits);
        self.vocab = head.shape().rows;
    }
}
