//! Whole forward passes on tiny models with random weights.

mod identity;
mod loading;
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod tiny;
