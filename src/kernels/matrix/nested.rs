//! K-quants: 256 weights under one float scale, in groups with small integer scales. Sums stay integers
//! across all 256, and the multiply that widens a group's sum also applies its scale.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{
    inputs::NestedInputs,
    panel::{Ahead, PackedPanel, Panel},
    planes::{Codes, Planes, each},
};
use crate::kernels::{
    formats::{MinsBlock, SignedBlock},
    memory::Plain,
    simd::{LANES, Simd, unroll},
};

pub type Q4KPanel = MinsPanel<4>;
pub type Q6KPanel = SignedPanel<6>;

/// The order of mins in their lines, so that masking alternate bytes yields neighbouring groups. Its own inverse.
const MIN_ORDER: [usize; 8] = [0, 2, 1, 3, 4, 6, 5, 7];

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MinsPanel<const STORED: usize> {
    /// Two lines of scales, then two of mins.
    groups: Planes<6, 3>,
    scale: [f16; LANES],
    min_scale: [f16; LANES],
    codes: [Codes<STORED>; 8],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignedPanel<const STORED: usize> {
    scales: Planes<8, 4>,
    scale: [f16; LANES],
    codes: [Codes<STORED>; 8],
}

// SAFETY: arrays of numbers, each a multiple of 32 bytes long.
unsafe impl<const STORED: usize> Plain for MinsPanel<STORED> {}
// SAFETY: likewise.
unsafe impl<const STORED: usize> Plain for SignedPanel<STORED> {}

/// The four groups' scales in `line`, ready for `add_scaled`.
#[inline(always)]
fn spread<S: Simd>(simd: S, line: S::Ints) -> [S::Ints; 4] {
    [simd.spread_byte(line, 0), simd.spread_byte(line, 1), simd.spread_byte(line, 2), simd.spread_byte(line, 3)]
}

#[inline(always)]
fn add_scaled<S: Simd, const T: usize>(simd: S, sums: &mut [S::Ints; T], halves: [S::Ints; T], scale: S::Ints) {
    for t in 0..T {
        sums[t] = simd.add_words(sums[t], simd.dot_halves(halves[t], scale));
    }
}

impl<const STORED: usize> Panel for MinsPanel<STORED> {
    type Inputs = NestedInputs;

    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: [&NestedInputs; T],
        totals: &mut [S::Floats; T],
        ahead: &mut impl Ahead,
    ) {
        let scales = [spread(simd, self.groups.line(simd, 0)), spread(simd, self.groups.line(simd, 1))];
        let mut sums = [simd.splat_word(0); T];
        for (group, codes) in self.codes.iter().enumerate() {
            ahead.fetch(simd);
            let halves = codes.dot::<S, T, 0, 8>(simd, each(inputs, |x| &x.values[group]), None);
            add_scaled(simd, &mut sums, halves, scales.as_flattened()[group]);
        }

        let mut mins = [simd.splat_word(0); 4];
        unroll!(for pair in [0, 1, 2, 3] {
            let line = simd.shift_right(self.groups.line(simd, 2 + pair / 2), 8 * (pair % 2) as u32);
            mins[pair] = simd.and(line, simd.splat_word(0x00ff_00ff));
        });
        let (scale, min_scale) = (simd.load_f16(&self.scale), simd.load_f16(&self.min_scale));
        let min_scale = simd.sub(simd.splat(0.0), min_scale);
        for t in 0..T {
            let mut offset = simd.splat_word(0);
            for (&mins, &input_sums) in mins.iter().zip(&inputs[t].sums) {
                offset = simd.add_words(offset, simd.dot_halves(mins, simd.splat_word(input_sums)));
            }
            let sum = simd.mul_add(simd.to_floats(offset), min_scale, simd.mul(simd.to_floats(sums[t]), scale));
            totals[t] = simd.mul_add(sum, simd.splat(inputs[t].scale), totals[t]);
        }
    }
}

impl<const STORED: usize> Panel for SignedPanel<STORED> {
    type Inputs = NestedInputs;

    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: [&NestedInputs; T],
        totals: &mut [S::Floats; T],
        ahead: &mut impl Ahead,
    ) {
        let mut scales = [[simd.splat_word(0); 4]; 4];
        unroll!(for line in [0, 1, 2, 3] {
            scales[line] = spread(simd, self.scales.line(simd, line));
        });
        let mut sums = [simd.splat_word(0); T];
        for (pair, codes) in self.codes.iter().enumerate() {
            ahead.fetch(simd);
            let values = each(inputs, |x| &x.values[pair]);
            let first = codes.dot::<S, T, 0, 4>(simd, values, Some(each(inputs, |x| &x.starts[pair][0])));
            add_scaled(simd, &mut sums, first, scales.as_flattened()[2 * pair]);
            let second = codes.dot::<S, T, 4, 8>(simd, values, Some(each(inputs, |x| &x.starts[pair][1])));
            add_scaled(simd, &mut sums, second, scales.as_flattened()[2 * pair + 1]);
        }

        let scale = simd.load_f16(&self.scale);
        for t in 0..T {
            let scale = simd.mul(scale, simd.splat(inputs[t].scale));
            totals[t] = simd.mul_add(simd.to_floats(sums[t]), scale, totals[t]);
        }
    }
}

#[inline(always)]
fn unpack_codes<S: Simd, const BITS: usize>(simd: S, groups: &[Codes<BITS>; 8], into: &mut [Codes<8>; 8]) {
    for (codes, into) in groups.iter().zip(into) {
        codes.unpack(simd, into);
    }
}

#[inline(always)]
fn set_codes<const BITS: usize>(groups: &mut [Codes<BITS>; 8], row: usize, codes: &[u8; 256]) {
    for (group, codes) in groups.iter_mut().zip(codes.as_chunks::<32>().0) {
        group.set_row(row, codes);
    }
}

fn codes_of<const BITS: usize>(groups: &[Codes<BITS>; 8], row: usize) -> [u8; 256] {
    cast(groups.each_ref().map(|group| group.row(row)))
}

impl Q4KPanel {
    #[inline(always)]
    fn set_block(&mut self, row: usize, block: &MinsBlock) {
        (self.scale[row], self.min_scale[row]) = (block.scale, block.min_scale);
        self.groups.set_row(row, [block.scales, MIN_ORDER.map(|group| block.mins[group])].as_flattened());
        set_codes(&mut self.codes, row, &block.codes);
    }
}

impl PackedPanel for Q4KPanel {
    type Unpacked = MinsPanel<8>;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut MinsPanel<8>) {
        (into.groups, into.scale, into.min_scale) = (self.groups, self.scale, self.min_scale);
        unpack_codes(simd, &self.codes, &mut into.codes);
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, stored: &[u8]) {
        self.set_block(row, &MinsBlock::from_q4_k(stored.try_into().expect("a whole block")));
    }

    fn quantize_row(&mut self, row: usize, values: &[f32]) {
        self.set_block(row, &MinsBlock::quantize(values.try_into().expect("a whole block")));
    }

    fn read_row(&self, row: usize, values: &mut [f32]) {
        let groups = self.groups.row(row);
        let block = MinsBlock {
            scale: self.scale[row],
            min_scale: self.min_scale[row],
            scales: from_fn(|group| groups[group]),
            mins: MIN_ORDER.map(|place| groups[8 + place]),
            codes: codes_of(&self.codes, row),
        };
        values.copy_from_slice(&block.values());
    }
}

impl Q6KPanel {
    #[inline(always)]
    fn set_block(&mut self, row: usize, block: &SignedBlock) {
        self.scale[row] = block.scale;
        self.scales.set_row(row, &block.scales.map(i8::cast_unsigned));
        set_codes(&mut self.codes, row, &block.codes);
    }
}

impl PackedPanel for Q6KPanel {
    type Unpacked = SignedPanel<8>;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut SignedPanel<8>) {
        (into.scales, into.scale) = (self.scales, self.scale);
        unpack_codes(simd, &self.codes, &mut into.codes);
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, stored: &[u8]) {
        self.set_block(row, &SignedBlock::from_q6_k(stored.try_into().expect("a whole block")));
    }

    fn quantize_row(&mut self, row: usize, values: &[f32]) {
        self.set_block(row, &SignedBlock::quantize(values.try_into().expect("a whole block")));
    }

    fn read_row(&self, row: usize, values: &mut [f32]) {
        let scales = self.scales.row(row);
        let scales = from_fn(|group| scales[group].cast_signed());
        let block = SignedBlock { scale: self.scale[row], scales, codes: codes_of(&self.codes, row) };
        values.copy_from_slice(&block.values());
    }
}
