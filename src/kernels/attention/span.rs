//! Attention of a few queries over one span of one KV head.
//!
//! Spans lie at fixed positions and a query's arithmetic is the same in any company, so its result does not depend
//! on how its sequence was cut into batches.

use super::{
    cache::Side,
    partial::Partial,
    tile::{Row, Tile},
};
use crate::kernels::{
    PAGE_TOKENS,
    simd::{LANES, Simd},
};

pub const SPAN_PAGES: usize = 8;
pub const SPAN: usize = SPAN_PAGES * PAGE_TOKENS;
/// Queries that share each load of a key or value.
pub const MAX_QUERIES: usize = 6;
pub const MAX_HEAD_TILES: usize = 8;

const ZEROS: Row<f32> = [[0.0; LANES]; 2];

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

/// Gives `emit` each query's result.
#[inline(always)]
pub fn attend<S: Simd, T: Tile>(simd: S, span: &Span<T>, queries: &[Query], emit: impl FnMut(usize, &Partial)) {
    // With few queries, whole rows keep enough sums in flight to hide their latency.
    match queries.len() {
        1 => attend_with::<S, T, 1, 2>(simd, span, queries, emit),
        2 => attend_with::<S, T, 2, 2>(simd, span, queries, emit),
        3 => attend_with::<S, T, 3, 1>(simd, span, queries, emit),
        4 => attend_with::<S, T, 4, 1>(simd, span, queries, emit),
        5 => attend_with::<S, T, 5, 1>(simd, span, queries, emit),
        _ => attend_with::<S, T, MAX_QUERIES, 1>(simd, span, queries, emit),
    }
}

#[inline(always)]
fn attend_with<S: Simd, T: Tile, const Q: usize, const HALVES: usize>(
    simd: S,
    span: &Span<T>,
    queries: &[Query],
    mut emit: impl FnMut(usize, &Partial),
) {
    simd.vectorized(
        #[inline(always)]
        || {
            let queries: &[Query; Q] = queries.try_into().expect("a tile of queries");
            let visible = queries.iter().map(|query| query.visible).max().unwrap_or(0);
            let pages = &span.pages[..visible.div_ceil(PAGE_TOKENS)];
            let tiles = queries[0].channels.len();
            // Tiles are read in the order of `pages`, keys first. Each prefetches its like in the next page.
            let ahead = |side: Side, page: usize| {
                span.then.map(|then| match (side, pages.get(page + 1)) {
                    (Side::Keys, Some((keys, _))) => keys.as_ptr(),
                    (Side::Keys, None) => pages[0].1.as_ptr(),
                    (Side::Values, Some((_, values))) => values.as_ptr(),
                    (Side::Values, None) => then,
                })
            };

            let mut channels = [[ZEROS; Q]; MAX_HEAD_TILES];
            for (q, query) in queries.iter().enumerate() {
                for (channels, row) in channels.iter_mut().zip(query.channels) {
                    channels[q] = *row;
                }
            }
            let mut scores = [[ZEROS; Q]; SPAN_PAGES];
            for (page, (scores, (keys, _))) in scores.iter_mut().zip(pages).enumerate() {
                let ahead = ahead(Side::Keys, page);
                for (index, (channels, tile)) in channels.iter().zip(*keys).enumerate() {
                    let ahead = ahead.map(|next| next.wrapping_add(index));
                    add_product::<S, T, Q, HALVES>(simd, scores, channels, tile, Side::Keys, 32, ahead);
                }
            }

            let mut normalizers = [(0.0, 0.0); Q];
            for q in 0..Q {
                normalizers[q] = exponentiate(simd, &mut scores[..pages.len()], q, queries[q].visible);
            }

            let mut sums = channels;
            sums[..tiles].fill([ZEROS; Q]);
            for (page, (weights, (_, values))) in scores.iter().zip(pages).enumerate() {
                let (ahead, tokens) = (ahead(Side::Values, page), (visible - page * PAGE_TOKENS).min(PAGE_TOKENS));
                for (index, (sums, tile)) in sums.iter_mut().zip(*values).enumerate() {
                    let ahead = ahead.map(|next| next.wrapping_add(index));
                    add_product::<S, T, Q, HALVES>(simd, sums, weights, tile, Side::Values, tokens, ahead);
                }
            }

            let mut channels = [ZEROS; MAX_HEAD_TILES];
            for (q, &(max, total)) in normalizers.iter().enumerate().filter(|&(q, _)| queries[q].visible > 0) {
                for tile in 0..tiles {
                    channels[tile] = sums[tile][q];
                }
                emit(q, &Partial { max, total, channels: &channels[..tiles] });
            }
        },
    );
}

/// For each query, adds `factors[i]` times the tile's row `i`, for the first `rows` rows in order.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Indices show the shape of the tile of registers.
fn add_product<S: Simd, T: Tile, const Q: usize, const HALVES: usize>(
    simd: S,
    into: &mut [Row<f32>; Q],
    factors: &[Row<f32>; Q],
    tile: &T,
    side: Side,
    rows: usize,
    ahead: Option<*const T>,
) {
    // Prefetching a tile that is already here costs less than a branch.
    let ahead = ahead.unwrap_or(tile).cast::<u8>();
    let step = size_of::<T>().div_ceil(64 / HALVES);
    for pass in 0..2 / HALVES {
        let mut sums = [[simd.splat(0.0); HALVES]; Q];
        for q in 0..Q {
            for half in 0..HALVES {
                sums[q][half] = simd.load(&into[q][pass + half]);
            }
        }
        for row in 0..rows.min(32) {
            simd.prefetch(ahead.wrapping_add((32 * pass + row) * step));
            for half in 0..HALVES {
                let stored = tile.load(simd, side, row, pass + half);
                for q in 0..Q {
                    sums[q][half] = simd.mul_add(stored, simd.splat(factors[q].as_flattened()[row]), sums[q][half]);
                }
            }
        }
        for q in 0..Q {
            for half in 0..HALVES {
                into[q][pass + half] = simd.store(sums[q][half]);
            }
        }
    }
}

/// Turns query `q`'s scores into weights, zero past `visible`. Returns the largest score and the weights' sum.
#[inline(always)]
fn exponentiate<S: Simd, const Q: usize>(
    simd: S,
    scores: &mut [[Row<f32>; Q]],
    q: usize,
    visible: usize,
) -> (f32, f32) {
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
