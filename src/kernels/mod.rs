//! Packed weights, the CPU kernels and the threads that run them.

mod attention;
mod batch;
mod cpu;
mod device;
pub mod formats;
mod logits;
mod matrix;
mod memory;
mod pool;
mod simd;

pub use attention::{KvCache, KvShape, MAX_HEAD_SIZE};
pub use batch::{Batch, CacheEdit, PAGE_TOKENS, PageId, Segment};
pub use cpu::{Cpu, CpuStorage};
pub use device::{Alone, CacheOf, Device, Heads, MatrixOf, Norm, Ranks, Storage};
pub use formats::Format;
pub use matrix::{Matrix, MatrixShape, StoredRows};
pub use pool::Pool;
pub use simd::Isa;

/// An index into a model's vocabulary.
pub type Token = u32;
