//! Whole forward passes on tiny models with random weights.

mod identity;
mod loading;
#[path = "../support/mod.rs"]
mod support;
mod tiny;
