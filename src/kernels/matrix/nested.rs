//! K-quants: 256 weights under one float scale, in groups with small integer scales. Sums stay integers
//! across all 256, and the multiply that widens a group's sum also applies its scale.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{
    inputs::NestedInputs,
    panel::{Ahead, PackedPanel, Panel, Totals, add_scaled_sums},
    planes::{Codes, Planes},
};
use crate::kernels::{
    formats::{MinsBlock, SignedBlock},
    memory::Plain,
    simd::{LANES, Line, Simd, unroll},
};

/// Q4_K.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MinsPanel {
    /// Two lines of scales, then two of mins.
    groups: Planes<6, 3>,
    scale: [f16; LANES],
    min_scale: [f16; LANES],
    codes: [Codes<4>; 8],
}

/// Q6_K.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignedPanel {
    groups: Planes<8, 4>,
    scale: [f16; LANES],
    codes: [Codes<6>; 8],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Unpacked<G> {
    scales: G,
    codes: [Codes<8>; 8],
}

/// A `MinsPanel`'s scales, ready to multiply by.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct MinsScales {
    /// In both halves of each lane.
    groups: [Line; 8],
    /// Two groups' to a lane.
    mins: [Line; 4],
    scale: [f32; LANES],
    minus_min_scale: [f32; LANES],
}

/// A `SignedPanel`'s.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct SignedScales {
    groups: [Line; 16],
    scale: [f32; LANES],
}

// SAFETY: arrays of numbers, each a multiple of 32 bytes long.
unsafe impl Plain for MinsPanel {}
// SAFETY: likewise.
unsafe impl Plain for SignedPanel {}
// SAFETY: arrays of numbers, each a multiple of 64 bytes long.
unsafe impl Plain for Unpacked<MinsScales> {}
// SAFETY: likewise.
unsafe impl Plain for Unpacked<SignedScales> {}

/// The order of mins in their lines, so that masking alternate bytes yields neighbouring groups. Its own inverse.
const MIN_ORDER: [usize; 8] = [0, 2, 1, 3, 4, 6, 5, 7];

/// Gives each of the four groups in `line` a line of its own.
#[inline(always)]
fn spread<S: Simd>(simd: S, line: S::Ints, groups: &mut [Line]) {
    unroll!(for group in [0, 1, 2, 3] {
        groups[group] = simd.store_line(simd.spread_byte(line, group));
    });
}

#[inline(always)]
fn add_group<S: Simd, const T: usize>(simd: S, sums: &mut [S::Ints; T], halves: [S::Ints; T], scale: &Line) {
    for t in 0..T {
        sums[t] = simd.add_widened(sums[t], halves[t], simd.load_line(scale));
    }
}

impl MinsScales {
    #[inline(always)]
    fn of<S: Simd>(simd: S, panel: &MinsPanel) -> Self {
        let (mut groups, mut mins) = ([[0; LANES]; 8], [[0; LANES]; 4]);
        unroll!(for line in [0, 1] {
            spread(simd, panel.groups.line(simd, line), &mut groups[4 * line..]);
            let (four, low_bytes) = (panel.groups.line(simd, 2 + line), simd.splat_word(0x00ff_00ff));
            mins[2 * line] = simd.store_line(simd.and(four, low_bytes));
            mins[2 * line + 1] = simd.store_line(simd.and(simd.shift_right(four, 8), low_bytes));
        });
        let minus_min_scale = simd.store(simd.sub(simd.splat(0.0), simd.load_f16(&panel.min_scale)));
        Self { groups, mins, scale: simd.store(simd.load_f16(&panel.scale)), minus_min_scale }
    }

    #[inline(always)]
    fn accumulate<S: Simd, const BITS: usize, const T: usize>(
        &self,
        simd: S,
        codes: &[Codes<BITS>; 8],
        inputs: &[NestedInputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    ) {
        let mut sums = [simd.splat_word(0); T];
        for (group, codes) in codes.iter().enumerate() {
            ahead.fetch(simd);
            let halves = codes.dot::<S, _, T, 0, 8>(simd, inputs, |x| &x.values[group], |_| None);
            add_group(simd, &mut sums, halves, &self.groups[group]);
        }
        for t in 0..T {
            let mut offset = simd.splat_word(0);
            for (mins, &input_sums) in self.mins.iter().zip(&inputs[t].sums) {
                offset = simd.add_words(offset, simd.dot_halves(simd.load_line(mins), simd.splat_word(input_sums)));
            }
            let sum = simd.mul(simd.to_floats(sums[t]), simd.load(&self.scale));
            let sum = simd.mul_add(simd.to_floats(offset), simd.load(&self.minus_min_scale), sum);
            totals[t] = simd.store(simd.mul_add(sum, simd.splat(inputs[t].scale), simd.load(&totals[t])));
        }
    }
}

impl SignedScales {
    #[inline(always)]
    fn of<S: Simd>(simd: S, panel: &SignedPanel) -> Self {
        let mut groups = [[0; LANES]; 16];
        unroll!(for line in [0, 1, 2, 3] {
            spread(simd, panel.groups.line(simd, line), &mut groups[4 * line..]);
        });
        Self { groups, scale: simd.store(simd.load_f16(&panel.scale)) }
    }

    #[inline(always)]
    fn accumulate<S: Simd, const BITS: usize, const T: usize>(
        &self,
        simd: S,
        codes: &[Codes<BITS>; 8],
        inputs: &[NestedInputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    ) {
        let mut sums = [simd.splat_word(0); T];
        for (pair, codes) in codes.iter().enumerate() {
            ahead.fetch(simd);
            let first = codes.dot::<S, _, T, 0, 4>(simd, inputs, |x| &x.values[pair], |x| Some(x.starts[pair][0]));
            add_group(simd, &mut sums, first, &self.groups[2 * pair]);
            let second = codes.dot::<S, _, T, 4, 8>(simd, inputs, |x| &x.values[pair], |x| Some(x.starts[pair][1]));
            add_group(simd, &mut sums, second, &self.groups[2 * pair + 1]);
        }
        add_scaled_sums(simd, totals, sums, simd.load(&self.scale), |t| inputs[t].scale);
    }
}

/// Packed or not, a panel multiplies its codes by its ready scales.
macro_rules! panels {
    ($($panel:ty: |$this:ident, $simd:ident| $scales:expr;)+) => {$(
        impl Panel for $panel {
            type Inputs = NestedInputs;

            #[inline(always)]
            fn accumulate<S: Simd, const T: usize>(
                &self,
                $simd: S,
                inputs: &[NestedInputs; T],
                totals: &mut Totals<T>,
                ahead: &mut impl Ahead,
            ) {
                let $this = self;
                $scales.accumulate($simd, &self.codes, inputs, totals, ahead);
            }
        }
    )+};
}

panels! {
    MinsPanel: |panel, simd| MinsScales::of(simd, panel);
    SignedPanel: |panel, simd| SignedScales::of(simd, panel);
    Unpacked<MinsScales>: |panel, simd| panel.scales;
    Unpacked<SignedScales>: |panel, simd| panel.scales;
}

impl<G> Unpacked<G> {
    #[inline(always)]
    fn set<S: Simd, const BITS: usize>(&mut self, simd: S, scales: G, codes: &[Codes<BITS>; 8]) {
        self.scales = scales;
        for (codes, into) in codes.iter().zip(&mut self.codes) {
            codes.unpack(simd, into);
        }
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

impl PackedPanel for MinsPanel {
    type Block = MinsBlock;
    type Unpacked = Unpacked<MinsScales>;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut Self::Unpacked) {
        into.set(simd, MinsScales::of(simd, self), &self.codes);
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, block: &MinsBlock) {
        (self.scale[row], self.min_scale[row]) = (block.scale, block.min_scale);
        self.groups.set_row(row, [block.scales, MIN_ORDER.map(|group| block.mins[group])].as_flattened());
        set_codes(&mut self.codes, row, &block.codes);
    }

    fn row(&self, row: usize) -> MinsBlock {
        let groups = self.groups.row(row);
        MinsBlock {
            scale: self.scale[row],
            min_scale: self.min_scale[row],
            scales: from_fn(|group| groups[group]),
            mins: MIN_ORDER.map(|place| groups[8 + place]),
            codes: codes_of(&self.codes, row),
        }
    }
}

impl PackedPanel for SignedPanel {
    type Block = SignedBlock;
    type Unpacked = Unpacked<SignedScales>;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut Self::Unpacked) {
        into.set(simd, SignedScales::of(simd, self), &self.codes);
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, block: &SignedBlock) {
        self.scale[row] = block.scale;
        self.groups.set_row(row, &block.scales.map(i8::cast_unsigned));
        set_codes(&mut self.codes, row, &block.codes);
    }

    fn row(&self, row: usize) -> SignedBlock {
        let groups = self.groups.row(row);
        let scales = from_fn(|group| groups[group].cast_signed());
        SignedBlock { scale: self.scale[row], scales, codes: codes_of(&self.codes, row) }
    }
}
