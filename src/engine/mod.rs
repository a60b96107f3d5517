//! What to compute next, and what to make of the result. Nothing here has a clock, a channel or a runtime.

mod request;

pub use request::{Event, Finish, Logprobs, Request, Sampling};

pub use crate::kernels::Token;
