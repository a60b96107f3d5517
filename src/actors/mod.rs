//! The actors and their messages. They deliver; `engine` decides.

mod allocator;
mod directory;
mod handle;
mod loader;
mod scheduler;
mod supervisor;
mod worker;

pub use self::{
    directory::{Directory, Entry, Health, ModelState, ServedModel},
    handle::{Activity, Generation, ModelHandle, Refusal},
    supervisor::{Drain, Supervisor},
};
