//! One strip of 16 rows times every token of a batch.

use std::ptr;

use super::{
    inputs::Inputs,
    panel::{Ahead, PackedPanel, Panel},
};
use crate::kernels::{
    memory::Spare,
    simd::{LANES, Simd},
};

/// Tokens in a tile. Their sums take half of AVX2's registers; a wider integer tile spills.
const TILE: usize = 4;
const WIDE_TILE: usize = 6;
/// From this many tokens on, unpacking a panel once is cheaper than in every tile.
const UNPACK_FROM: usize = 2 * TILE;
/// How far ahead to prefetch weights, in bytes.
const DISTANCE: usize = 2048;

/// Prefetches `lines` cache lines a call, and moves on by `step` bytes.
struct Cursor {
    at: *const u8,
    step: usize,
    lines: usize,
}

impl Cursor {
    /// Starts `DISTANCE` past `panel`, and covers `bytes` in `calls` calls.
    #[inline(always)]
    fn new<P>(panel: &P, bytes: usize, calls: usize) -> Self {
        let step = bytes.div_ceil(calls);
        Self { at: ptr::from_ref(panel).cast::<u8>().wrapping_add(DISTANCE), step, lines: step.div_ceil(64) }
    }
}

impl Ahead for Cursor {
    #[inline(always)]
    fn fetch<S: Simd>(&mut self, simd: S) {
        for line in 0..self.lines {
            simd.prefetch(self.at.wrapping_add(64 * line));
        }
        self.at = self.at.wrapping_add(self.step);
    }
}

/// For weights that are in the cache already.
impl Ahead for () {
    #[inline(always)]
    fn fetch<S: Simd>(&mut self, _: S) {}
}

const fn bytes_per_32_inputs<P: Panel>() -> usize {
    size_of::<P>() * 32 / P::Inputs::LEN
}

/// Sets each token's `totals`. `inputs` has a block of each token for each panel.
#[inline(always)]
pub fn multiply_strip<S: Simd, P: PackedPanel>(
    simd: S,
    panels: &[P],
    inputs: &[P::Inputs],
    totals: &mut [[f32; LANES]],
    spare: &mut Spare,
) {
    let tokens = totals.len();
    let mut done = 0;
    if tokens >= UNPACK_FROM {
        let unpacked = &mut spare.values(1)[0];
        done = if P::SPARE_REGISTERS {
            unpacked_tiles::<S, P, WIDE_TILE>(simd, panels, inputs, totals, unpacked)
        } else {
            unpacked_tiles::<S, P, TILE>(simd, panels, inputs, totals, unpacked)
        };
    }
    // One pass streams its own weights. Two share the fetching of the next strip, so that memory never idles.
    let (first, mut ahead) = match tokens - done {
        ..=TILE => (0, Cursor::new(&panels[0], bytes_per_32_inputs::<P>(), 1)),
        left => (left / 2, Cursor::new(&panels[panels.len() - 1], bytes_per_32_inputs::<P>(), 2)),
    };
    for tile in [done..done + first, done + first..tokens] {
        let (inputs, totals) = (&inputs[tile.start..], &mut totals[tile]);
        match totals.len() {
            0 => {}
            1 => packed_tile::<S, P, 1>(simd, panels, inputs, tokens, totals, &mut ahead),
            2 => packed_tile::<S, P, 2>(simd, panels, inputs, tokens, totals, &mut ahead),
            3 => packed_tile::<S, P, 3>(simd, panels, inputs, tokens, totals, &mut ahead),
            _ => packed_tile::<S, P, TILE>(simd, panels, inputs, tokens, totals, &mut ahead),
        }
    }
}

/// Runs the first `T` tokens down the strip.
#[inline(always)]
fn packed_tile<S: Simd, P: Panel, const T: usize>(
    simd: S,
    panels: &[P],
    inputs: &[P::Inputs],
    stride: usize,
    totals: &mut [[f32; LANES]],
    cursor: &mut Cursor,
) {
    simd.vectorized(
        #[inline(always)]
        || {
            // A constant count of lines unrolls, and fetching one twice costs next to nothing.
            let mut ahead = Cursor { lines: bytes_per_32_inputs::<P>().div_ceil(64), ..*cursor };
            let mut sums = [[0.0; LANES]; T];
            for (block, panel) in panels.iter().enumerate() {
                let inputs = inputs[block * stride..].first_chunk().expect("a block for each panel");
                panel.accumulate(simd, inputs, &mut sums, &mut ahead);
            }
            totals.copy_from_slice(&sums);
            cursor.at = ahead.at;
        },
    );
}

/// Unpacks each panel into L1, and runs every whole tile of tokens past it. Returns the number of those tokens.
#[inline(always)]
fn unpacked_tiles<S: Simd, P: PackedPanel, const T: usize>(
    simd: S,
    panels: &[P],
    inputs: &[P::Inputs],
    totals: &mut [[f32; LANES]],
    unpacked: &mut P::Unpacked,
) -> usize {
    simd.vectorized(
        #[inline(always)]
        || {
            let (tokens, tiles) = (totals.len(), totals.as_chunks_mut::<T>().0);
            tiles.fill([[0.0; LANES]; T]);
            for (block, panel) in panels.iter().enumerate() {
                panel.unpack(simd, unpacked);
                let mut ahead = Cursor::new(panel, size_of::<P>(), tiles.len());
                for (totals, inputs) in tiles.iter_mut().zip(inputs[block * tokens..].as_chunks::<T>().0) {
                    ahead.fetch(simd);
                    unpacked.accumulate(simd, inputs, totals, &mut ());
                }
            }
            tiles.len() * T
        },
    )
}
