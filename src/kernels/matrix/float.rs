//! F32, F16 and BF16 weights, multiplied in f32.

use bytemuck::{Pod, pod_read_unaligned};
use half::{bf16, f16};

use super::{
    inputs::FloatInputs,
    panel::{Ahead, PackedPanel, Panel},
};
use crate::kernels::{
    memory::Plain,
    simd::{LANES, Simd, unroll},
};

/// Two neighbouring columns of 16 rows.
type ColumnPair<F> = [[F; LANES]; 2];

pub trait Float: Pod + Send + Sync + Into<f32> {
    fn nearest(value: f32) -> Self;
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats;

    /// Where a weight lies in its pair of columns.
    fn place(row: usize, column: usize) -> usize {
        column * LANES + row
    }
}

impl Float for f32 {
    fn nearest(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats {
        simd.load(&pair[column])
    }
}

impl Float for f16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }

    #[inline(always)]
    fn load<S: Simd>(simd: S, pair: &ColumnPair<Self>, column: usize) -> S::Floats {
        simd.load_f16(&pair[column])
    }
}

/// A row's two weights share a lane, so that a shift or a mask widens them.
impl Float for bf16 {
    fn nearest(value: f32) -> Self {
        Self::from_f32(value)
    }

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
        inputs: [&FloatInputs; T],
        totals: &mut [S::Floats; T],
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
            totals[t] = simd.add(totals[t], sums[t]);
        }
    }
}

impl<F: Float> FloatPanel<F> {
    #[inline(always)]
    fn fill_row(&mut self, row: usize, weights: impl Iterator<Item = F>) {
        for (column, weight) in weights.take(32).enumerate() {
            self.0[column / 2].as_flattened_mut()[F::place(row % LANES, column % 2)] = weight;
        }
    }
}

impl<F: Float> PackedPanel for FloatPanel<F> {
    type Unpacked = FloatPanel<f32>;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut FloatPanel<f32>) {
        for (pair, into) in self.0.iter().zip(&mut into.0) {
            *into = [simd.store(F::load(simd, pair, 0)), simd.store(F::load(simd, pair, 1))];
        }
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, stored: &[u8]) {
        self.fill_row(row, stored.chunks_exact(size_of::<F>()).map(pod_read_unaligned));
    }

    fn quantize_row(&mut self, row: usize, values: &[f32]) {
        self.fill_row(row, values.iter().map(|&value| F::nearest(value)));
    }

    fn read_row(&self, row: usize, values: &mut [f32]) {
        for (column, value) in values.iter_mut().enumerate() {
            *value = self.0[column / 2].as_flattened()[F::place(row, column % 2)].into();
        }
    }
}
