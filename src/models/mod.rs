//! Model families, the blocks that they are made of, and the one forward pass.
//!
//! A family declares a `Blueprint`. A `Plan` checks it against a checkpoint and knows the memory that it needs.
//! Loading the plan gives a `Model`.

mod blueprint;
mod forward;
mod hyperparameters;
mod llama;
mod plan;
mod rope;
mod share;
mod slice;

use anyhow::{Result, bail};

use self::{
    blueprint::{Blueprint, Family},
    hyperparameters::Hyperparameters,
};
pub use self::{forward::Model, plan::Plan, share::Share};
use crate::checkpoint::Checkpoint;

const FAMILIES: &[Family] = &[llama::FAMILY];

fn blueprint(checkpoint: &Checkpoint) -> Result<Blueprint> {
    let settings = Hyperparameters::of(checkpoint)?;
    let Some(family) = FAMILIES.iter().find(|family| family.names.contains(&settings.architecture())) else {
        let known: Vec<_> = FAMILIES.iter().flat_map(|family| family.names).copied().collect();
        bail!("the architecture {:?} is not supported; paced runs {}", settings.architecture(), known.join(", "));
    };
    (family.declare)(&settings)
}
