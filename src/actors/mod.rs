//! The actors and their messages. They deliver; `engine` decides.

mod allocator;
mod directory;
mod handle;
mod loader;
mod scheduler;
mod supervisor;
mod worker;

pub use self::{
    directory::{Directory, Entry, Health, MemoryUse, ModelState},
    handle::{Activity, Generation, Refusal, ServedModel},
    loader::Prepared,
    supervisor::{Apply, Change, Drain, Load, Pulse, Supervisor, Unload},
};
pub use crate::engine::ChangeKind;
