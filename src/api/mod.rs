//! The HTTP API. A dialect turns its request into a `Job`, and the job's `Delta`s into its own replies.

mod access;
mod chat;
mod choice;
mod completions;
pub mod control;
mod conversation;
mod error;
mod fields;
mod intake;
mod job;
mod metrics;
mod models;
mod openai;
mod options;
mod record;
mod request_id;
mod server;
mod sse;
mod tokenize;

pub use self::{
    access::{LiveAccess, read_keys},
    metrics::install_metrics,
    server::serve,
};
