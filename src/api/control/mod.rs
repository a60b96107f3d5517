//! The control socket. A connection carries one line of JSON each way.

mod client;
mod outcome;
mod server;
mod status;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::{
    client::{load, reload, status, unload},
    outcome::{ReloadOutcome, ReloadState},
    server::ControlSocket,
    status::{ModelStatus, State, Status},
};

/// How long either side waits for a line that takes no work.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum Command {
    Status,
    Reload,
    Load { model: String },
    Unload { model: String },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status(Status),
    Reload(ReloadOutcome),
    Done {},
    Error(String),
}

fn json_line(message: &impl Serialize) -> Result<Vec<u8>> {
    Ok((serde_json::to_string(message)? + "\n").into_bytes())
}
