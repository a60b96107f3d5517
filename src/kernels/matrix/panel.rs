//! What a layout of weights must provide.

use super::inputs::Inputs;
use crate::kernels::{
    formats::Block,
    memory::Plain,
    simd::{LANES, Simd},
};

/// 16 outputs for each of `T` tokens.
pub type Totals<const T: usize> = [[f32; LANES]; T];

/// 16 rows of a matrix, as deep as one block of inputs. A lane belongs to a row, so no sum crosses lanes.
pub trait Panel: Plain {
    type Inputs: Inputs;

    /// Adds this panel's part of each token's 16 outputs. A token's arithmetic is the same for every `T`.
    /// Calls `ahead.fetch` once for each 32 inputs.
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: &[Self::Inputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    );
}

/// A panel in the form that stays in memory.
pub trait PackedPanel: Panel {
    /// One row of it.
    type Block: Block;
    /// The same weights, larger and with less work left to do. It pays when many tokens use it.
    type Unpacked: Panel<Inputs = Self::Inputs>;
    /// Whether multiplying the unpacked form takes few registers besides its sums, so that a tile can be wider.
    const SPARE_REGISTERS: bool = false;

    fn unpack<S: Simd>(&self, simd: S, into: &mut Self::Unpacked);

    fn set_row(&mut self, row: usize, block: &Self::Block);
    fn row(&self, row: usize) -> Self::Block;
}

/// Adds each token's integer `sums` to its totals, scaled by the rows' scales and by its own.
#[inline(always)]
pub fn add_scaled_sums<S: Simd, const T: usize>(
    simd: S,
    totals: &mut Totals<T>,
    sums: [S::Ints; T],
    row_scales: S::Floats,
    token_scale: impl Fn(usize) -> f32,
) {
    for t in 0..T {
        let scale = simd.mul(row_scales, simd.splat(token_scale(t)));
        totals[t] = simd.store(simd.mul_add(simd.to_floats(sums[t]), scale, simd.load(&totals[t])));
    }
}

/// Asks memory for the weights that come next, a little at a time.
pub trait Ahead {
    fn fetch<S: Simd>(&mut self, simd: S);
}
