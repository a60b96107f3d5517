//! What to compute next, and what to make of the result. Nothing here has a channel or a runtime.

mod batcher;
mod budget;
mod footprint;
mod generator;
mod pacer;
mod pages;
mod request;
mod roster;
mod runner;
mod sampler;
mod sequence;
mod step;

pub use self::{
    batcher::{Batcher, Effect, Limits, Load, Totals},
    budget::{Budget, Grant, Version},
    footprint::Footprint,
    generator::Generator,
    request::{Event, Finish, Logprobs, Request, Sampling},
    roster::{Action, ChangeKind, Roster, Slot, Usage},
    runner::{Runner, Workshop},
    sequence::Ticket,
    step::{Outcome, Step},
};
pub use crate::kernels::Token;
