//! F32, F16 and BF16 weights, multiplied in f32.

use std::array::from_fn;

use half::{bf16, f16};

use super::{
    inputs::FloatInputs,
    panel::{Ahead, PackedPanel, Panel, Totals},
};
use crate::kernels::{
    formats::StoredFloat,
    memory::Plain,
    simd::{LANES, Simd, unroll},
};

/// Two neighbouring columns of 16 rows.
type ColumnPair<F> = [[F; LANES]; 2];

pub trait Float: StoredFloat + Send + Sync {
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats;

    /// Where a weight lies in its pair of columns.
    fn place(row: usize, column: usize) -> usize {
        column * LANES + row
    }
}

impl Float for f32 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats {
        simd.load(&pair[column])
    }
}

impl Float for f16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats {
        simd.load_f16(&pair[column])
    }
}

/// A row's two weights share a lane, so that a shift or a mask widens them.
impl Float for bf16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats {
        let both = simd.load_line(&bytemuck::cast(*pair));
        let bits = if column == 0 { simd.shift_left(both, 16) } else { simd.and(both, simd.splat_word(0xffff_0000)) };
        simd.floats_from_bits(bits)
    }

    fn place(row: usize, column: usize) -> usize {
        2 * row + column
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FloatPanel<F>([ColumnPair<F>; 16]);

// SAFETY: an array of `Pod` numbers.
unsafe impl<F: Float> Plain for FloatPanel<F> {}

impl<F: Float> Panel for FloatPanel<F> {
    type Inputs = FloatInputs;

    /// Each panel sums from zero, so that a lone token's panels overlap and do not wait on one chain of additions.
    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: &[FloatInputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    ) {
        ahead.fetch(simd);
        let mut sums = [simd.splat(0.0); T];
        for (index, pair) in self.0.iter().enumerate() {
            unroll!(for column in [0, 1] {
                let weights = F::load(simd, pair, column);
                for t in 0..T {
                    sums[t] = simd.mul_add(weights, simd.splat(inputs[t].0[2 * index + column]), sums[t]);
                }
            });
        }
        for t in 0..T {
            totals[t] = simd.store(simd.add(simd.load(&totals[t]), sums[t]));
        }
    }
}

impl<F: Float> PackedPanel for FloatPanel<F> {
    type Block = [F; 32];
    type Unpacked = FloatPanel<f32>;
    const SPARE_REGISTERS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut FloatPanel<f32>) {
        for (pair, into) in self.0.iter().zip(&mut into.0) {
            *into = [simd.store(F::load(simd, pair, 0)), simd.store(F::load(simd, pair, 1))];
        }
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, block: &[F; 32]) {
        for (column, &weight) in block.iter().enumerate() {
            self.0[column / 2].as_flattened_mut()[F::place(row % LANES, column % 2)] = weight;
        }
    }

    fn row(&self, row: usize) -> [F; 32] {
        from_fn(|column| self.0[column / 2].as_flattened()[F::place(row, column % 2)])
    }
}
