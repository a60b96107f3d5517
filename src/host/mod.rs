//! What the machine, and the limits put on this process, allow.

mod memory;

pub use memory::memory_limit;
