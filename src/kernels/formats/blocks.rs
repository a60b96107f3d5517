//! One row's block of quantized weights, a code to a byte, and ggml's byte layouts for it.

use std::{array, iter::zip};

use half::f16;

/// 32 weights, each `scale * (code - 2^(BITS - 1))`: Q4_0, Q5_0 and Q8_0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlatBlock<const BITS: usize> {
    pub scale: f16,
    pub codes: [u8; 32],
}

/// 256 weights in groups of 32, each `scale * scales[group] * code - min_scale * mins[group]`: Q4_K.
/// Codes have 4 bits; `scales` and `mins` have 6.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MinsBlock {
    pub scale: f16,
    pub min_scale: f16,
    pub scales: [u8; 8],
    pub mins: [u8; 8],
    pub codes: [u8; 256],
}

/// 256 weights in groups of 16, each `scale * scales[group] * (code - 32)`: Q6_K. Codes have 6 bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SignedBlock {
    pub scale: f16,
    pub scales: [i8; 16],
    pub codes: [u8; 256],
}

fn half_at(bytes: &[u8], at: usize) -> f16 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]])
}

/// Low nibbles fill the first half of `codes`, and high nibbles the second.
#[inline(always)]
fn split_nibbles(bytes: &[u8], codes: &mut [u8]) {
    let (low, high) = codes.split_at_mut(bytes.len());
    for ((low, high), byte) in zip(zip(low, high), bytes) {
        (*low, *high) = (byte & 15, byte >> 4);
    }
}

impl<const BITS: usize> FlatBlock<BITS> {
    pub const CENTER: i32 = 1 << (BITS - 1);

    pub fn values(&self) -> [f32; 32] {
        let scale = self.scale.to_f32();
        self.codes.map(|code| scale * (i32::from(code) - Self::CENTER) as f32)
    }
}

impl FlatBlock<4> {
    #[inline(always)]
    pub fn from_q4_0(bytes: &[u8; 18]) -> Self {
        let mut codes = [0; 32];
        split_nibbles(&bytes[2..], &mut codes);
        Self { scale: half_at(bytes, 0), codes }
    }
}

impl FlatBlock<5> {
    #[inline(always)]
    pub fn from_q5_0(bytes: &[u8; 22]) -> Self {
        let mut codes = [0; 32];
        split_nibbles(&bytes[6..], &mut codes);
        for (eight, fifth_bits) in zip(codes.as_chunks_mut::<8>().0, &bytes[2..6]) {
            for (bit, code) in eight.iter_mut().enumerate() {
                *code |= if fifth_bits & (1 << bit) == 0 { 0 } else { 16 };
            }
        }
        Self { scale: half_at(bytes, 0), codes }
    }
}

impl FlatBlock<8> {
    #[inline(always)]
    pub fn from_q8_0(bytes: &[u8; 34]) -> Self {
        Self { scale: half_at(bytes, 0), codes: array::from_fn(|i| bytes[2 + i] ^ 128) }
    }
}

impl MinsBlock {
    #[inline(always)]
    pub fn from_q4_k(bytes: &[u8; 144]) -> Self {
        let (mut scales, mut mins, mut codes) = ([0; 8], [0; 8], [0; 256]);
        for i in 0..4 {
            let (scale, min, shared) = (bytes[4 + i], bytes[8 + i], bytes[12 + i]);
            (scales[i], scales[i + 4]) = (scale & 63, (shared & 15) | (scale >> 6 << 4));
            (mins[i], mins[i + 4]) = (min & 63, (shared >> 4) | (min >> 6 << 4));
            split_nibbles(&bytes[16 + 32 * i..][..32], &mut codes[64 * i..][..64]);
        }
        Self { scale: half_at(bytes, 0), min_scale: half_at(bytes, 2), scales, mins, codes }
    }

    pub fn values(&self) -> [f32; 256] {
        let (scale, min_scale) = (self.scale.to_f32(), self.min_scale.to_f32());
        array::from_fn(|i| {
            scale * f32::from(self.scales[i / 32]) * f32::from(self.codes[i]) - min_scale * f32::from(self.mins[i / 32])
        })
    }
}

impl SignedBlock {
    #[inline(always)]
    pub fn from_q6_k(bytes: &[u8; 210]) -> Self {
        let mut codes = [0; 256];
        for (half, codes) in codes.as_chunks_mut::<128>().0.iter_mut().enumerate() {
            split_nibbles(&bytes[64 * half..][..64], codes);
            for (quarter, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
                for (code, high) in zip(codes, &bytes[128 + 32 * half..][..32]) {
                    *code |= ((high >> (2 * quarter)) & 3) << 4;
                }
            }
        }
        Self { scale: half_at(bytes, 208), scales: array::from_fn(|i| bytes[192 + i].cast_signed()), codes }
    }

    pub fn values(&self) -> [f32; 256] {
        let scale = self.scale.to_f32();
        array::from_fn(|i| scale * f32::from(self.scales[i / 16]) * (f32::from(self.codes[i]) - 32.0))
    }
}
