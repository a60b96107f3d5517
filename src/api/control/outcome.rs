//! What became of a reload.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize};

use crate::actors::Change;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReloadState {
    /// `None` under the built-in config or `paced SOURCE`.
    pub file: Option<String>,
    /// Reloads that have begun, and so the number of the latest.
    pub count: u64,
    /// Whether any of them is still waiting for its models.
    pub in_progress: bool,
    /// Of the latest reload, once it has ended.
    pub last: Option<ReloadOutcome>,
}

impl ReloadState {
    pub fn has_failed(&self) -> bool {
        self.last.as_ref().is_some_and(|last| !last.is_ok())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReloadOutcome {
    /// When the reload began, in seconds since 1970.
    pub time: u64,
    /// Why the running config stayed in force.
    pub error: Option<String>,
    /// There is no config file to read.
    pub keys_only: bool,
    /// The files said nothing new, as when a save has been applied before `pacectl reload` asks.
    pub was_current: bool,
    pub changes: Vec<Change>,
    /// Keys whose new values are not in force.
    pub needs_restart: Vec<String>,
}

impl ReloadOutcome {
    pub fn beginning_now() -> Self {
        Self { time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), ..Self::default() }
    }

    pub fn is_ok(&self) -> bool {
        self.error.is_none() && self.changes.iter().all(|change| change.error.is_none())
    }
}

/// The first line is a summary.
impl fmt::Display for ReloadOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = &self.error {
            return write!(f, "the reload failed, and the running config stays in force: {error}");
        }
        if self.keys_only {
            return write!(f, "paced runs without a config file, so only its API keys, if any, were read again");
        }
        let describe = |Change { model, kind, error }: &Change| match error {
            Some(_) => format!("{model} failed to load"),
            None => format!("{model} {kind}"),
        };
        let changes: Vec<_> = self.changes.iter().map(describe).collect();
        match changes.is_empty() {
            true if self.was_current => write!(f, "reloaded: the config had been applied already"),
            true => write!(f, "reloaded: no model changed"),
            false => write!(f, "reloaded: {}", changes.join(", ")),
        }?;
        self.needs_restart.iter().try_for_each(|key| write!(f, "; the new `{key}` needs a restart"))?;
        let mut failures = self.changes.iter().filter_map(|change| Some((&change.model, change.error.as_ref()?)));
        failures.try_for_each(|(model, error)| write!(f, "\n{model}: {error}"))
    }
}
