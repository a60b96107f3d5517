//! 32 tokens by 32 channels of one head's keys or values.
//!
//! Keys are stored by channel and values by token. Both of attention's products then run down a tile's rows, with
//! an output to each lane.

use half::f16;

use super::cache::Side;
use crate::{
    config::KvType,
    kernels::{
        PAGE_TOKENS,
        matrix::quantize,
        memory::Plain,
        simd::{LANES, Simd},
    },
};

pub const CHANNELS: usize = PAGE_TOKENS;

/// A tile's row: 32 tokens or 32 channels.
pub type Row<T> = [[T; LANES]; 2];

pub trait Tile: Plain {
    const KIND: KvType;

    fn write<S: Simd>(&mut self, simd: S, side: Side, token: usize, channels: &Row<f32>);
    fn load<S: Simd>(&self, simd: S, side: Side, row: usize, half: usize) -> S::Floats;
}

/// Runs `body` with `T` as the tile type of `kind`.
macro_rules! with_tile {
    ($kind:expr, |$T:ident| $body:expr) => {
        match $kind {
            $crate::config::KvType::F16 => {
                type $T = $crate::kernels::attention::tile::HalfTile;
                $body
            }
            $crate::config::KvType::Q8 => {
                type $T = $crate::kernels::attention::tile::ByteTile;
                $body
            }
        }
    };
}
pub(super) use with_tile;

#[inline(always)]
fn put<T: Copy>(rows: &mut [Row<T>; 32], side: Side, token: usize, channels: Row<T>) {
    match side {
        Side::Keys => {
            for (row, &channel) in rows.iter_mut().zip(channels.as_flattened()) {
                row.as_flattened_mut()[token] = channel;
            }
        }
        Side::Values => rows[token] = channels,
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct HalfTile([Row<f16>; 32]);

// SAFETY: an array of numbers.
unsafe impl Plain for HalfTile {}

impl Tile for HalfTile {
    const KIND: KvType = KvType::F16;

    #[inline(always)]
    fn write<S: Simd>(&mut self, simd: S, side: Side, token: usize, channels: &Row<f32>) {
        let mut halves = [[f16::ZERO; LANES]; 2];
        for (halves, values) in halves.iter_mut().zip(channels) {
            // Kept finite: a masked token's value is multiplied by zero.
            let limit = f16::MAX.to_f32_const();
            *halves = simd.store_f16(simd.min(simd.max(simd.load(values), simd.splat(-limit)), simd.splat(limit)));
        }
        put(&mut self.0, side, token, halves);
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, _: Side, row: usize, half: usize) -> S::Floats {
        simd.load_f16(&self.0[row][half])
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ByteTile {
    /// One for each token.
    scales: Row<f32>,
    codes: [Row<i8>; 32],
}

// SAFETY: arrays of numbers, each a multiple of 64 bytes long.
unsafe impl Plain for ByteTile {}

impl Tile for ByteTile {
    const KIND: KvType = KvType::Q8;

    #[inline(always)]
    fn write<S: Simd>(&mut self, simd: S, side: Side, token: usize, channels: &Row<f32>) {
        let mut codes = [[0; LANES]; 2];
        self.scales.as_flattened_mut()[token] = quantize(simd, channels, &mut codes);
        put(&mut self.codes, side, token, codes);
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, side: Side, row: usize, half: usize) -> S::Floats {
        let scale = match side {
            Side::Keys => simd.load(&self.scales[half]),
            Side::Values => simd.splat(self.scales.as_flattened()[row]),
        };
        simd.mul(simd.load_i8(&self.codes[row][half]), scale)
    }
}
