//! One interface over every format's block, for packing.

use bytemuck::{Pod, cast_slice_mut};
use half::{bf16, f16};

use super::{FlatBlock, MinsBlock, SignedBlock};

/// A run of one row's weights. Only a row of floats can end in a short one.
pub trait Block {
    /// From the file's bytes.
    fn decode(stored: &[u8]) -> Self;
    fn nearest(values: &[f32]) -> Self;
    fn dequantize(&self, values: &mut [f32]);
    fn is_finite(&self) -> bool;
}

macro_rules! quantized_blocks {
    ($($block:ty: $decode:ident, $($scale:ident)+);+) => {$(
        impl Block for $block {
            #[inline(always)]
            fn decode(stored: &[u8]) -> Self {
                Self::$decode(stored.try_into().expect("a whole block"))
            }

            fn nearest(values: &[f32]) -> Self {
                Self::quantize(values.try_into().expect("a whole block"))
            }

            fn dequantize(&self, values: &mut [f32]) {
                values.copy_from_slice(&self.values());
            }

            #[inline(always)]
            fn is_finite(&self) -> bool {
                $(self.$scale.is_finite())&&+
            }
        }
    )+};
}

quantized_blocks! {
    FlatBlock<4>: from_q4_0, scale;
    FlatBlock<5>: from_q5_0, scale;
    FlatBlock<8>: from_q8_0, scale;
    MinsBlock: from_q4_k, scale min_scale;
    SignedBlock: from_q6_k, scale
}

pub trait StoredFloat: Pod + Into<f32> {
    const NEAREST: fn(f32) -> Self;
    const IS_FINITE: fn(Self) -> bool;
}

impl StoredFloat for f32 {
    const NEAREST: fn(f32) -> Self = |value| value;
    const IS_FINITE: fn(Self) -> bool = Self::is_finite;
}

impl StoredFloat for f16 {
    const NEAREST: fn(f32) -> Self = Self::from_f32;
    const IS_FINITE: fn(Self) -> bool = Self::is_finite;
}

impl StoredFloat for bf16 {
    const NEAREST: fn(f32) -> Self = Self::from_f32;
    const IS_FINITE: fn(Self) -> bool = Self::is_finite;
}

impl<F: StoredFloat> Block for [F; 32] {
    #[inline(always)]
    fn decode(stored: &[u8]) -> Self {
        let mut block = [F::zeroed(); 32];
        cast_slice_mut(&mut block)[..stored.len()].copy_from_slice(stored);
        block
    }

    fn nearest(values: &[f32]) -> Self {
        std::array::from_fn(|i| F::NEAREST(values.get(i).copied().unwrap_or(0.0)))
    }

    fn dequantize(&self, values: &mut [f32]) {
        values.iter_mut().zip(self).for_each(|(value, &weight)| *value = weight.into());
    }

    #[inline(always)]
    fn is_finite(&self) -> bool {
        self.iter().fold(true, |all, &weight| all & F::IS_FINITE(weight))
    }
}
