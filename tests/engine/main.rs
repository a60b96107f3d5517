//! Whole forward passes on tiny models with random weights.

mod identity;
mod loading;
mod tiny;
