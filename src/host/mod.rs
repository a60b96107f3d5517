//! What the machine, and the limits put on this process, allow.

mod cpus;
#[allow(unsafe_code)]
pub mod heap;
mod memory;
pub mod progress;
pub mod sandbox;
pub mod systemd;

pub use cpus::Cores;
pub use memory::memory_limit;
