//! Attention of a few queries over one span of one KV head.
//!
//! Spans lie at fixed positions and a query's arithmetic is the same in any company, so its result does not depend
//! on how its sequence was cut into batches.

use super::{
    cache::Side,
    partial::Partial,
    tile::{Row, Tile},
};
use crate::kernels::{PAGE_TOKENS, memory::Plain, simd::Simd};

pub const SPAN_PAGES: usize = 8;
pub const SPAN: usize = SPAN_PAGES * PAGE_TOKENS;
/// Queries that share each load of a key or value.
pub const MAX_QUERIES: usize = 6;
pub const MAX_HEAD_TILES: usize = 8;

/// 32 values for each query of a tile.
type Block = [Row<f32>; MAX_QUERIES];

/// A thread's working memory.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Workspace {
    /// By tile of channels.
    queries: [Block; MAX_HEAD_TILES],
    /// By page.
    scores: [Block; SPAN_PAGES],
    /// By tile of channels.
    sums: [Block; MAX_HEAD_TILES],
    result: [Row<f32>; MAX_HEAD_TILES],
}

// SAFETY: arrays of floats, each a multiple of 64 bytes long.
unsafe impl Plain for Workspace {}

pub struct Query<'a> {
    /// Scaled, so that a score is a power of two.
    pub channels: &'a [Row<f32>],
    /// How many of the span's tokens it sees.
    pub visible: usize,
}

pub struct Span<'a, T> {
    /// Each page's keys and values.
    pub pages: &'a [(&'a [T], &'a [T])],
    /// What this thread is likely to read next, if the span is not yet in its cache.
    pub then: Option<*const T>,
}

/// Gives `emit` the result of each query that sees any of the span.
#[inline(always)]
pub fn attend<S: Simd, T: Tile>(
    simd: S,
    span: &Span<T>,
    queries: &[Query],
    workspace: &mut Workspace,
    mut emit: impl FnMut(usize, &Partial),
) {
    let Workspace { queries: channels, scores, sums, result } = workspace;
    let visible = queries.iter().map(|query| query.visible).max().unwrap_or(0);
    let (pages, tiles) = (&span.pages[..visible.div_ceil(PAGE_TOKENS)], queries[0].channels.len());
    let scores = &mut scores[..pages.len()];
    if pages.is_empty() {
        return;
    }

    for (q, query) in queries.iter().enumerate() {
        for (channels, row) in channels.iter_mut().zip(query.channels) {
            channels[q] = *row;
        }
    }
    // Tiles are read page by page, all keys before any values. Each prefetches its like in what comes next.
    for (page, (scores, (keys, _))) in scores.iter_mut().zip(pages).enumerate() {
        let next = pages.get(page + 1).map_or(pages[0].1, |(keys, _)| keys).as_ptr();
        for (index, (factors, tile)) in channels.iter().zip(*keys).enumerate() {
            let ahead = span.then.map(|_| next.wrapping_add(index));
            Product { factors, tile, rows: 32, adds: index > 0, ahead }.run::<S, true>(simd, queries.len(), scores);
        }
    }

    let mut normalizers = [(0.0, 0.0); MAX_QUERIES];
    for (q, query) in queries.iter().enumerate() {
        normalizers[q] = exponentiate(simd, scores, q, query.visible);
    }

    for (page, (factors, (_, values))) in scores.iter().zip(pages).enumerate() {
        let next = span.then.map(|then| pages.get(page + 1).map_or(then, |(_, values)| values.as_ptr()));
        let rows = (visible - page * PAGE_TOKENS).min(PAGE_TOKENS);
        for (index, (sums, tile)) in sums.iter_mut().zip(*values).enumerate() {
            let ahead = next.map(|next| next.wrapping_add(index));
            Product { factors, tile, rows, adds: page > 0, ahead }.run::<S, false>(simd, queries.len(), sums);
        }
    }

    for (q, _) in queries.iter().enumerate().filter(|(_, query)| query.visible > 0) {
        for tile in 0..tiles {
            result[tile] = sums[tile][q];
        }
        let (max, total) = normalizers[q];
        emit(q, &Partial { max, total, channels: &result[..tiles] });
    }
}

/// For each query, the sum of its factor `i` times the tile's row `i`, over the first `rows` rows in order.
struct Product<'a, T> {
    factors: &'a Block,
    tile: &'a T,
    rows: usize,
    /// Whether it is added to its destination, or replaces it.
    adds: bool,
    ahead: Option<*const T>,
}

impl<T: Tile> Product<'_, T> {
    #[inline(always)]
    fn run<S: Simd, const KEYS: bool>(&self, simd: S, queries: usize, into: &mut Block) {
        // With few queries, whole rows keep enough sums in flight to hide their latency.
        match queries {
            1 => self.run_tile::<S, KEYS, 1, 2>(simd, into),
            2 => self.run_tile::<S, KEYS, 2, 2>(simd, into),
            3 => self.run_tile::<S, KEYS, 3, 1>(simd, into),
            4 => self.run_tile::<S, KEYS, 4, 1>(simd, into),
            5 => self.run_tile::<S, KEYS, 5, 1>(simd, into),
            _ => self.run_tile::<S, KEYS, MAX_QUERIES, 1>(simd, into),
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // Indices show the shape of the tile of registers.
    fn run_tile<S: Simd, const KEYS: bool, const Q: usize, const HALVES: usize>(&self, simd: S, into: &mut Block) {
        simd.vectorized(
            #[inline(always)]
            || {
                let &Self { factors, tile, rows, adds, ahead } = self;
                let side = if KEYS { Side::Keys } else { Side::Values };
                // Prefetching a tile that is already here costs less than a branch.
                let (ahead, step) = (ahead.unwrap_or(tile).cast::<u8>(), size_of::<T>().div_ceil(64 / HALVES));
                for pass in 0..2 / HALVES {
                    let mut sums = [[simd.splat(0.0); HALVES]; Q];
                    for row in 0..if KEYS { 32 } else { rows.min(32) } {
                        simd.prefetch(ahead.wrapping_add((32 * pass + row) * step));
                        for half in 0..HALVES {
                            let stored = tile.load(simd, side, row, pass + half);
                            for q in 0..Q {
                                let factor = simd.splat(factors[q].as_flattened()[row]);
                                sums[q][half] = simd.mul_add(stored, factor, sums[q][half]);
                            }
                        }
                    }
                    for q in 0..Q {
                        for half in 0..HALVES {
                            let (into, sum) = (&mut into[q][pass + half], sums[q][half]);
                            *into = simd.store(if adds { simd.add(simd.load(into), sum) } else { sum });
                        }
                    }
                }
            },
        );
    }
}

/// Turns query `q`'s scores into weights, zero past `visible`. Returns the largest score and the weights' sum.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [Block], q: usize, visible: usize) -> (f32, f32) {
    for (page, scores) in scores.iter_mut().enumerate().skip(visible / PAGE_TOKENS) {
        scores[q].as_flattened_mut()[visible.saturating_sub(page * PAGE_TOKENS)..].fill(f32::NEG_INFINITY);
    }
    let mut max = simd.splat(f32::NEG_INFINITY);
    for scores in scores.iter() {
        max = simd.max(max, simd.max(simd.load(&scores[q][0]), simd.load(&scores[q][1])));
    }
    let max = simd.max_lane(max);
    let mut total = simd.splat(0.0);
    for scores in scores {
        for half in &mut scores[q] {
            let weights = simd.exp2(simd.sub(simd.load(half), simd.splat(max)));
            total = simd.add(total, weights);
            *half = simd.store(weights);
        }
    }
    (max, simd.sum_lanes(total))
}
