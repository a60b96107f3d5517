//! Packed weights, the CPU kernels and the threads that run them.

pub mod formats;

pub use formats::Format;

/// An index into a model's vocabulary.
pub type Token = u32;
