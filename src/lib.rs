//! An LLM inference daemon. `docs/architecture.md` follows a request through these modules.

pub mod actors;
pub mod api;
pub mod checkpoint;
pub mod cli;
pub mod config;
pub mod engine;
pub mod host;
#[allow(unsafe_code)]
pub mod kernels;
pub mod models;
pub mod text;
