//! What the machine, and the limits put on this process, allow.

mod cpus;
mod memory;

pub use cpus::Cores;
pub use memory::memory_limit;
