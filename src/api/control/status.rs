//! What `pacectl status --json` prints.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::ReloadState;
use crate::actors::{Activity, Entry, MemoryUse, ModelState};

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub listen: SocketAddr,
    pub instruction_set: String,
    /// `starting`, `serving` or `draining`.
    pub health: String,
    pub memory: MemoryUse,
    pub reload: ReloadState,
    pub models: Vec<ModelStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ModelStatus {
    pub name: String,
    pub aliases: Vec<String>,
    pub source: String,
    pub placement: String,
    pub on_demand: bool,
    #[serde(flatten)]
    pub state: State,
    /// A new version is loading while this one serves.
    pub swapping: bool,
    /// Why the configured version failed to load, while the old one serves on.
    pub swap_error: Option<String>,
    /// Old versions that are still finishing requests.
    pub retiring: usize,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State {
    Unloaded,
    Loading,
    Ready { formats: String, context: usize, weight_bytes: u64, activity: Activity },
    Failed { error: String },
}

impl From<Entry> for ModelStatus {
    fn from(entry: Entry) -> Self {
        let Entry { name, aliases, source, placement, on_demand, state, swapping, swap_error, retiring, .. } = entry;
        let state = match state {
            ModelState::Unloaded => State::Unloaded,
            ModelState::Loading => State::Loading,
            ModelState::Failed(error) => State::Failed { error },
            ModelState::Ready(model) => State::Ready {
                formats: model.formats.clone(),
                context: model.context,
                weight_bytes: model.weight_bytes,
                activity: model.activity(),
            },
        };
        Self { name, aliases, source, placement, on_demand, state, swapping, swap_error, retiring }
    }
}
