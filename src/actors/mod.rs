//! The actors and their messages. They deliver; `engine` decides.

mod directory;
mod handle;

pub use directory::{Directory, Entry, Health, ModelState, ServedModel};
pub use handle::{Activity, Generation, ModelHandle, Refusal};
