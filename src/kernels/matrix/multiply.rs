//! One strip of 16 rows times every token of a batch.

use std::array::from_fn;

use super::{
    inputs::Inputs,
    panel::{Ahead, PackedPanel, Panel},
};
use crate::kernels::{
    memory::Spare,
    simd::{LANES, Simd},
};

/// Tokens in a tile over packed weights, which need registers for unpacking.
const PACKED_TILE: usize = 4;
/// Twelve sums, two of weights, one of inputs and a product fill AVX2's 16 registers.
const UNPACKED_TILE: usize = 6;
/// From this many tokens on, unpacking a strip once is cheaper than in every tile.
const UNPACK_FROM: usize = 18;
/// How far ahead of a single pass to prefetch, in bytes.
const STREAMING_DISTANCE: usize = 3072;

/// Where a strip's outputs go: token `t`'s to `values[t * stride]`.
pub struct Outputs<'a> {
    pub values: &'a mut [[f32; LANES]],
    pub stride: usize,
}

/// Prefetches `bytes` bytes a call, and moves on by `step`.
#[derive(Clone, Copy)]
struct Cursor {
    at: *const u8,
    step: usize,
    bytes: usize,
}

impl Ahead for Cursor {
    #[inline(always)]
    fn fetch<S: Simd>(&mut self, simd: S) {
        for line in 0..self.bytes.div_ceil(64) {
            simd.prefetch(self.at.wrapping_add(64 * line));
        }
        self.at = self.at.wrapping_add(self.step);
    }
}

const fn bytes_per_32_inputs<P: Panel>() -> usize {
    size_of::<P>() * 32 / P::Inputs::LEN
}

struct Strip<'a, I> {
    inputs: &'a [I],
    outputs: Outputs<'a>,
    next_token: usize,
    ahead: Cursor,
}

/// `inputs` holds each token's blocks in turn.
#[inline(always)]
pub fn multiply_strip<'a, S: Simd, P: PackedPanel>(
    simd: S,
    panels: &[P],
    inputs: &'a [P::Inputs],
    tokens: usize,
    outputs: Outputs<'a>,
    spare: &mut Spare,
) {
    let unpacked_tiles = if tokens >= UNPACK_FROM { tokens / UNPACKED_TILE } else { 0 };
    let packed_tiles = (tokens - unpacked_tiles * UNPACKED_TILE).div_ceil(PACKED_TILE);

    // One pass streams its own weights. Several share the fetching of the next strip, so that memory never idles.
    let passes = unpacked_tiles + packed_tiles;
    let distance = if passes == 1 { STREAMING_DISTANCE } else { size_of_val(panels) };
    let at = panels.as_ptr().cast::<u8>().wrapping_add(distance);
    let ahead = Cursor { at, step: bytes_per_32_inputs::<P>().div_ceil(passes.max(1)), bytes: 0 };
    let mut strip = Strip { inputs, outputs, next_token: 0, ahead };

    if unpacked_tiles > 0 {
        let unpacked = spare.values::<P::Unpacked>(panels.len());
        for (panel, into) in panels.iter().zip(unpacked.iter_mut()) {
            panel.unpack(simd, into);
        }
        for _ in 0..unpacked_tiles {
            strip.tile::<S, _, UNPACKED_TILE>(simd, unpacked);
        }
    }
    for tiles_left in (1..=packed_tiles).rev() {
        match (tokens - strip.next_token).div_ceil(tiles_left) {
            1 => strip.tile::<S, P, 1>(simd, panels),
            2 => strip.tile::<S, P, 2>(simd, panels),
            3 => strip.tile::<S, P, 3>(simd, panels),
            _ => strip.tile::<S, P, PACKED_TILE>(simd, panels),
        }
    }
}

impl<I: Inputs> Strip<'_, I> {
    /// Multiplies the next `T` tokens.
    #[inline(always)]
    fn tile<S: Simd, P: Panel<Inputs = I>, const T: usize>(&mut self, simd: S, panels: &[P]) {
        simd.vectorized(
            #[inline(always)]
            || {
                let (first, depth) = (self.next_token, panels.len());
                let rows: [&[I]; T] = from_fn(|t| &self.inputs[(first + t) * depth..][..depth]);
                let bytes = if T == UNPACKED_TILE { 64 } else { bytes_per_32_inputs::<P>() };
                let mut ahead = Cursor { bytes, ..self.ahead };
                let mut totals = [simd.splat(0.0); T];
                for (block, panel) in panels.iter().enumerate() {
                    // SAFETY: each row was cut to the number of panels.
                    let inputs = from_fn(|t| unsafe { rows[t].get_unchecked(block) });
                    panel.accumulate(simd, inputs, &mut totals, &mut ahead);
                }
                for (t, &total) in totals.iter().enumerate() {
                    self.outputs.values[(first + t) * self.outputs.stride] = simd.store(total);
                }
                (self.next_token, self.ahead) = (first + T, ahead);
            },
        );
    }
}
