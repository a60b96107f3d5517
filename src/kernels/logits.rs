//! Passes over a row of logits, for the sampler.

use std::f32::consts::LOG2_E;

use super::simd::{Isa, LANES, Simd, with_simd};

/// What is left of a row after its whole vectors, filled out with minus infinity.
#[inline(always)]
fn last_vector(tail: &[f32]) -> [f32; LANES] {
    let mut last = [f32::NEG_INFINITY; LANES];
    last[..tail.len()].copy_from_slice(tail);
    last
}

impl Isa {
    /// The largest value that is a number.
    pub fn max(self, values: &[f32]) -> f32 {
        let (vectors, tail) = values.as_chunks();
        with_simd!(self, |simd| {
            let mut max = simd.max(simd.load(&last_vector(tail)), simd.splat(f32::NEG_INFINITY));
            for values in vectors {
                max = simd.max(simd.load(values), max);
            }
            simd.max_lane(max)
        })
    }

    /// Sets `weights` to `exp((logit - max) / temperature)` for each logit, and returns their sum.
    pub fn softmax_weights(self, logits: &[f32], max: f32, temperature: f32, weights: &mut Vec<f32>) -> f32 {
        weights.resize(logits.len() + LANES, 0.0);
        let (vectors, tail) = logits.as_chunks();
        let last = last_vector(tail);
        let total = with_simd!(self, |simd| {
            let (max, scale) = (simd.splat(max), simd.splat((LOG2_E / temperature).min(f32::MAX)));
            let mut total = simd.splat(0.0);
            for (index, weights) in weights.as_chunks_mut().0.iter_mut().enumerate() {
                let powers = simd.exp2(simd.mul(simd.sub(simd.load(vectors.get(index).unwrap_or(&last)), max), scale));
                total = simd.add(total, powers);
                *weights = simd.store(powers);
            }
            simd.sum_lanes(total)
        });
        weights.truncate(logits.len());
        total
    }

    /// Calls `visit` with the index and value of each of `values` that reaches a floor, in order.
    /// The floor starts at `floor`, and each call returns the next.
    pub fn scan(self, values: &[f32], mut floor: f32, mut visit: impl FnMut(usize, f32) -> f32) {
        const BLOCK: usize = 2 * LANES;
        with_simd!(self, |simd| {
            for (block, values) in values.chunks(BLOCK).enumerate() {
                if let [first, second] = values.as_chunks().0
                    && simd.max_lane(simd.max(simd.load(first), simd.load(second))) < floor
                {
                    continue;
                }
                for (index, &value) in values.iter().enumerate() {
                    if value >= floor {
                        floor = visit(block * BLOCK + index, value);
                    }
                }
            }
        });
    }
}
