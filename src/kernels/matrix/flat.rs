//! Centred codes of 4 or 5 bits with one scale for 32 weights: Q4_0 and Q5_0.

use half::f16;

use super::{
    inputs::FlatInputs,
    panel::{Ahead, PackedPanel, Panel, Totals, add_scaled_sums},
    planes::Codes,
};
use crate::kernels::{
    formats::{Block, FlatBlock},
    memory::Plain,
    simd::{LANES, Simd},
};

/// Codes of `BITS` bits, each stored in `STORED` bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FlatPanel<const BITS: usize, const STORED: usize> {
    codes: Codes<STORED>,
    scale: [f16; LANES],
}

// SAFETY: arrays of numbers, each a multiple of 32 bytes long.
unsafe impl<const BITS: usize, const STORED: usize> Plain for FlatPanel<BITS, STORED> {}

impl<const BITS: usize, const STORED: usize> Panel for FlatPanel<BITS, STORED> {
    type Inputs = FlatInputs;

    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: &[FlatInputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    ) {
        ahead.fetch(simd);
        let mut sums = self.codes.dot::<S, _, T, 0, 8>(simd, inputs, |x| &x.values, |x| Some(x.starts[BITS - 4]));
        for sum in &mut sums {
            *sum = simd.dot_halves(*sum, simd.splat_word(0x0001_0001));
        }
        add_scaled_sums(simd, totals, sums, simd.load_f16(&self.scale), |t| inputs[t].scale);
    }
}

impl<const BITS: usize> PackedPanel for FlatPanel<BITS, BITS>
where
    FlatBlock<BITS>: Block,
{
    type Block = FlatBlock<BITS>;
    type Unpacked = FlatPanel<BITS, 8>;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut Self::Unpacked) {
        self.codes.unpack(simd, &mut into.codes);
        into.scale = self.scale;
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, block: &FlatBlock<BITS>) {
        self.scale[row] = block.scale;
        self.codes.set_row(row, &block.codes);
    }

    fn row(&self, row: usize) -> FlatBlock<BITS> {
        FlatBlock { scale: self.scale[row], codes: self.codes.row(row) }
    }
}
