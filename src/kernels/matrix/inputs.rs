//! Activations, in the forms that the panels multiply. No scale is shared between tokens.

use bytemuck::{Pod, Zeroable, cast, cast_mut};

use crate::kernels::{
    memory::SharedRows,
    simd::{LANES, Simd},
};

/// A whole number of every form's blocks.
pub const LONGEST_BLOCK: usize = 256;

/// 32 inputs as they are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FloatInputs(pub [f32; 32]);

/// 32 inputs as signed bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FlatInputs {
    pub values: [u32; 8],
    pub scale: f32,
    /// Where `Codes::dot` starts, for 4-bit and for 5-bit codes.
    pub starts: [u32; 2],
}

/// 32 inputs as signed bytes, widened to 16 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WideInputs {
    /// The even inputs, two to a word, then the odd ones.
    pub values: [[u32; 8]; 2],
    pub scale: f32,
    /// Minus the sum of each even input times the odd one after it.
    pub start: u32,
}

/// 256 inputs as signed bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NestedInputs {
    pub values: [[u32; 8]; 8],
    pub scale: f32,
    /// The sum of each 32 values, two to a word.
    pub sums: [u32; 4],
    /// Where `Codes::dot` starts for each 16 values, for 6-bit codes.
    pub starts: [[u32; 2]; 8],
}

/// A block of one token's inputs.
pub trait Inputs: Pod + Send + Sync {
    const LEN: usize;
    const FORM: Forms;

    /// `values` has at most `LEN` values, and exactly that many unless the form is floats.
    fn set<S: Simd>(&mut self, simd: S, values: &[f32]);

    /// By block, then token.
    fn of(activations: &Activations) -> &[Self];
}

/// Writes `values` as bytes, and returns the scale that restores them.
#[inline(always)]
pub fn quantize<S: Simd>(simd: S, values: &[[f32; LANES]], bytes: &mut [[i8; LANES]]) -> f32 {
    let mut largest = simd.splat(0.0);
    for values in values {
        largest = simd.max(largest, simd.abs(simd.load(values)));
    }
    // The floor keeps the reciprocal finite.
    let scale = (simd.max_lane(largest) / 127.0).max(f32::MIN_POSITIVE);
    let reciprocal = simd.splat(1.0 / scale);
    for (bytes, values) in bytes.iter_mut().zip(values) {
        *bytes = simd.store_i8(simd.mul(simd.load(values), reciprocal));
    }
    scale
}

#[inline(always)]
fn start_for(sums: [i16; 2], bits: u32) -> u32 {
    cast([(-sums[0]) << (bits - 1), (-sums[1]) << (bits - 1)])
}

impl Inputs for FloatInputs {
    const LEN: usize = 32;
    const FORM: Forms = Forms(1);

    #[inline(always)]
    fn set<S: Simd>(&mut self, _: S, values: &[f32]) {
        let (used, padding) = self.0.split_at_mut(values.len());
        used.copy_from_slice(values);
        padding.fill(0.0);
    }

    fn of(activations: &Activations) -> &[Self] {
        &activations.floats
    }
}

impl Inputs for FlatInputs {
    const LEN: usize = 32;
    const FORM: Forms = Forms(2);

    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, values: &[f32]) {
        let bytes: &mut [[i8; LANES]; 2] = cast_mut(&mut self.values);
        self.scale = quantize(simd, values[..32].as_chunks().0, bytes);
        let (first, second) = (simd.sum_by_half(&bytes[0]), simd.sum_by_half(&bytes[1]));
        let sums = [first[0] + second[0], first[1] + second[1]];
        self.starts = [start_for(sums, 4), start_for(sums, 5)];
    }

    fn of(activations: &Activations) -> &[Self] {
        &activations.flat
    }
}

impl Inputs for WideInputs {
    const LEN: usize = 32;
    const FORM: Forms = Forms(8);

    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, values: &[f32]) {
        let mut bytes = [[0; LANES]; 2];
        self.scale = quantize(simd, values[..32].as_chunks().0, &mut bytes);
        let pairs: [i16; 16] = cast(bytes);
        let (mut even, mut odd, mut start) = ([0; 16], [0; 16], 0);
        for i in 0..16 {
            (even[i], odd[i]) = (pairs[i] << 8 >> 8, pairs[i] >> 8);
            start -= i32::from(even[i]) * i32::from(odd[i]);
        }
        (self.values, self.start) = (cast([even, odd]), start.cast_unsigned());
    }

    fn of(activations: &Activations) -> &[Self] {
        &activations.wide
    }
}

impl Inputs for NestedInputs {
    const LEN: usize = 256;
    const FORM: Forms = Forms(4);

    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, values: &[f32]) {
        let bytes: &mut [[i8; LANES]; 16] = cast_mut(&mut self.values);
        self.scale = quantize(simd, values[..256].as_chunks().0, bytes);
        let sums: &mut [i16; 8] = cast_mut(&mut self.sums);
        for (group, [first, second]) in bytes.as_chunks().0.iter().enumerate() {
            let (first, second) = (simd.sum_by_half(first), simd.sum_by_half(second));
            sums[group] = first[0] + first[1] + second[0] + second[1];
            self.starts[group] = [start_for(first, 6), start_for(second, 6)];
        }
    }

    fn of(activations: &Activations) -> &[Self] {
        &activations.nested
    }
}

/// A set of forms.
#[derive(Clone, Copy, Default)]
pub struct Forms(u8);

impl Forms {
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// A batch's inputs to the next matrices, in each form that one of them takes.
#[derive(Default)]
pub struct Activations {
    pub(super) tokens: usize,
    pub(super) depth: usize,
    pub(super) forms: Forms,
    floats: Vec<FloatInputs>,
    flat: Vec<FlatInputs>,
    wide: Vec<WideInputs>,
    nested: Vec<NestedInputs>,
}

impl Activations {
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Makes room for a new batch, every token of which must then be written.
    pub fn writer(&mut self, tokens: usize, depth: usize, forms: Forms) -> ActivationWriter<'_> {
        fn rows<I: Inputs>(buffer: &mut Vec<I>, tokens: usize, depth: usize, forms: Forms) -> SharedRows<'_, I> {
            SharedRows::sized(buffer, depth.div_ceil(I::LEN), if forms.includes(I::FORM) { tokens } else { 0 })
        }
        (self.tokens, self.depth, self.forms) = (tokens, depth, forms);
        ActivationWriter {
            floats: rows(&mut self.floats, tokens, depth, forms),
            flat: rows(&mut self.flat, tokens, depth, forms),
            wide: rows(&mut self.wide, tokens, depth, forms),
            nested: rows(&mut self.nested, tokens, depth, forms),
        }
    }
}

pub struct ActivationWriter<'a> {
    floats: SharedRows<'a, FloatInputs>,
    flat: SharedRows<'a, FlatInputs>,
    wide: SharedRows<'a, WideInputs>,
    nested: SharedRows<'a, NestedInputs>,
}

impl ActivationWriter<'_> {
    /// Writes a token's values from column `start` on, which is a multiple of `LONGEST_BLOCK`.
    ///
    /// # Safety
    /// No two threads may write the same values at once.
    #[inline(always)]
    pub unsafe fn write<S: Simd>(&self, simd: S, token: usize, start: usize, values: &[f32]) {
        macro_rules! write_forms {
            ($($blocks:ident: $inputs:ty),+) => {$(
                for (index, values) in values.chunks(<$inputs>::LEN).enumerate().take_while(|_| self.$blocks.width() > 0) {
                    // SAFETY: the caller has this block of this token alone.
                    unsafe { self.$blocks.part(start / <$inputs>::LEN + index, token..token + 1)[0].set(simd, values) };
                }
            )+};
        }
        write_forms!(floats: FloatInputs, flat: FlatInputs, wide: WideInputs, nested: NestedInputs);
    }
}
