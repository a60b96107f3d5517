//! Centred codes with one scale for 32 weights: Q4_0, Q5_0 and Q8_0.

use half::f16;

use super::{
    inputs::FlatInputs,
    panel::{Ahead, PackedPanel, Panel},
    planes::{Codes, each},
};
use crate::kernels::{
    formats::FlatBlock,
    memory::Plain,
    simd::{LANES, Simd},
};

pub type Q4Panel = FlatPanel<4, 4, 1>;
pub type Q5Panel = FlatPanel<5, 5, 1>;
/// Two 8-bit products overflow 16 bits, so a code is multiplied as two 4-bit digits.
pub type Q8Panel = FlatPanel<4, 4, 2>;

/// Each code is `DIGITS` digits of `BITS` bits, the highest first, each stored in `STORED` bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FlatPanel<const BITS: usize, const STORED: usize, const DIGITS: usize> {
    digits: [Codes<STORED>; DIGITS],
    scale: [f16; LANES],
}

// SAFETY: arrays of numbers, each a multiple of 32 bytes long.
unsafe impl<const BITS: usize, const STORED: usize, const DIGITS: usize> Plain for FlatPanel<BITS, STORED, DIGITS> {}

impl<const BITS: usize, const STORED: usize, const DIGITS: usize> Panel for FlatPanel<BITS, STORED, DIGITS> {
    type Inputs = FlatInputs;

    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: [&FlatInputs; T],
        totals: &mut [S::Floats; T],
        ahead: &mut impl Ahead,
    ) {
        ahead.fetch(simd);
        let (values, starts) = (each(inputs, |x| &x.values), each(inputs, |x| &x.starts[BITS - 4]));
        let one = 0x0001_0001;
        let mut sums = self.digits[0].dot::<S, T, 0, 8>(simd, values, Some(starts));
        for sum in &mut sums {
            *sum = simd.dot_halves(*sum, simd.splat_word(one << (BITS * (DIGITS - 1))));
        }
        if let Some(low_digit) = self.digits.get(1) {
            let low = low_digit.dot::<S, T, 0, 8>(simd, values, None);
            for t in 0..T {
                sums[t] = simd.add_words(sums[t], simd.dot_halves(low[t], simd.splat_word(one)));
            }
        }
        let scale = simd.load_f16(&self.scale);
        for t in 0..T {
            let scale = simd.mul(scale, simd.splat(inputs[t].scale));
            totals[t] = simd.mul_add(simd.to_floats(sums[t]), scale, totals[t]);
        }
    }
}

impl<const BITS: usize, const DIGITS: usize> FlatPanel<BITS, BITS, DIGITS> {
    #[inline(always)]
    fn set_block<const WIDTH: usize>(&mut self, row: usize, block: &FlatBlock<WIDTH>) {
        self.scale[row] = block.scale;
        for (place, digit) in self.digits.iter_mut().rev().enumerate() {
            digit.set_row(row, &block.codes.map(|code| code >> (BITS * place)));
        }
    }

    fn block<const WIDTH: usize>(&self, row: usize) -> FlatBlock<WIDTH> {
        let digits = self.digits.each_ref().map(|digit| digit.row(row));
        let codes = std::array::from_fn(|i| digits.iter().fold(0, |code, digit| code << BITS | digit[i]));
        FlatBlock { scale: self.scale[row], codes }
    }
}

macro_rules! packed_panel {
    (FlatPanel<$bits:literal, _, $digits:literal>, $decode:ident) => {
        impl PackedPanel for FlatPanel<$bits, $bits, $digits> {
            type Unpacked = FlatPanel<$bits, 8, $digits>;

            #[inline(always)]
            fn unpack<S: Simd>(&self, simd: S, into: &mut Self::Unpacked) {
                for (digit, into) in self.digits.iter().zip(&mut into.digits) {
                    digit.unpack(simd, into);
                }
                into.scale = self.scale;
            }

            #[inline(always)]
            fn set_row(&mut self, row: usize, stored: &[u8]) {
                self.set_block(row, &FlatBlock::$decode(stored.try_into().expect("a whole block")));
            }

            fn quantize_row(&mut self, row: usize, values: &[f32]) {
                let values = values.try_into().expect("a whole block");
                self.set_block(row, &FlatBlock::<{ $bits * $digits }>::quantize(values));
            }

            fn read_row(&self, row: usize, values: &mut [f32]) {
                values.copy_from_slice(&self.block::<{ $bits * $digits }>(row).values());
            }
        }
    };
}

packed_panel!(FlatPanel<4, _, 1>, from_q4_0);
packed_panel!(FlatPanel<5, _, 1>, from_q5_0);
packed_panel!(FlatPanel<4, _, 2>, from_q8_0);
