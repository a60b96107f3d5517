//! Weight formats as files store them, and the integer codes and scales that they decode to.

mod blocks;
mod codec;
mod quantize;

use std::fmt;

use anyhow::{Result, bail};
use bytemuck::{Pod, pod_read_unaligned};
use half::{bf16, f16};

pub use blocks::{FlatBlock, MinsBlock, SignedBlock};
pub(super) use codec::{Block, StoredFloat};

/// How a tensor's values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(non_camel_case_types)]
pub enum Format {
    F32,
    F16,
    BF16,
    Q8_0,
    Q5_0,
    Q4_0,
    Q6_K,
    Q4_K,
}

impl Format {
    pub const ALL: [Self; 8] =
        [Self::F32, Self::F16, Self::BF16, Self::Q8_0, Self::Q5_0, Self::Q4_0, Self::Q6_K, Self::Q4_K];

    /// Values in one block. A row is a whole number of blocks.
    pub const fn block_len(self) -> usize {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => 1,
            Self::Q8_0 | Self::Q5_0 | Self::Q4_0 => 32,
            Self::Q6_K | Self::Q4_K => 256,
        }
    }

    pub const fn block_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::Q8_0 => 34,
            Self::Q5_0 => 22,
            Self::Q4_0 => 18,
            Self::Q6_K => 210,
            Self::Q4_K => 144,
        }
    }

    /// The stored size of `values` values, which must be whole blocks.
    pub const fn bytes(self, values: usize) -> usize {
        values / self.block_len() * self.block_bytes()
    }

    /// Reads stored floats as f32.
    pub fn widen(self, bytes: &[u8], values: &mut [f32]) -> Result<()> {
        fn widen<F: Pod + Into<f32>>(bytes: &[u8], values: &mut [f32]) {
            for (value, bytes) in values.iter_mut().zip(bytes.chunks_exact(size_of::<F>())) {
                *value = pod_read_unaligned::<F>(bytes).into();
            }
        }
        match self {
            Self::F32 => widen::<f32>(bytes, values),
            Self::F16 => widen::<f16>(bytes, values),
            Self::BF16 => widen::<bf16>(bytes, values),
            _ => bail!("it is {self}, where floats are needed"),
        }
        Ok(())
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
