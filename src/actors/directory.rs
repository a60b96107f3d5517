//! What the supervisor runs, as other threads see it. Looking neither waits for an actor nor wakes a model.

use std::sync::Arc;

use actix::Addr;
use tokio::sync::watch;

use super::{ServedModel, Supervisor, supervisor::Acquire};

#[derive(Clone)]
pub enum ModelState {
    Unloaded,
    Loading,
    Ready(Arc<ServedModel>),
    Failed(String),
}

/// A model that the config names.
#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub aliases: Vec<String>,
    pub source: String,
    /// Where it runs, such as `cpus:0-15`.
    pub placement: String,
    pub state: ModelState,
    pub on_demand: bool,
    /// A new version is loading while this one serves.
    pub swapping: bool,
    /// Why the configured version failed, while an old one serves on.
    pub swap_error: Option<String>,
    /// Old versions that are still finishing their requests.
    pub retiring: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    /// Until each startup model has loaded or failed.
    #[default]
    Starting,
    Serving,
    Draining,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct MemoryUse {
    pub budget: u64,
    pub weights: u64,
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<Entry>,
    pub health: Health,
    pub memory: MemoryUse,
}

#[derive(Clone)]
pub struct Directory {
    pub(super) listing: watch::Receiver<Listing>,
    pub(super) supervisor: Addr<Supervisor>,
}

impl Directory {
    pub fn entries(&self) -> Vec<Entry> {
        self.listing.borrow().entries.clone()
    }

    /// Looks a model up by its name or an alias.
    pub fn find(&self, name: &str) -> Option<Entry> {
        let is_named = |entry: &&Entry| entry.name == name || entry.aliases.iter().any(|alias| alias == name);
        self.listing.borrow().entries.iter().find(is_named).cloned()
    }

    /// As `find`, for a request: it wakes a model that loads on demand, and waits while one is loading.
    pub async fn find_settled(&self, name: &str) -> Option<Entry> {
        let mut entry = self.find(name)?;
        // An edit during the wait can move an alias to a model that has yet to be woken.
        for _ in 0..2 {
            if !matches!(entry.state, ModelState::Ready(_)) {
                entry = self.supervisor.send(Acquire(name.to_owned())).await.ok()??;
            }
        }
        if let ModelState::Ready(model) = &entry.state {
            model.handle.touch();
        }
        Some(entry)
    }

    pub fn health(&self) -> Health {
        self.listing.borrow().health
    }

    pub fn memory(&self) -> MemoryUse {
        self.listing.borrow().memory
    }

    /// Resolves when anything here may have changed since the last call.
    pub async fn changed(&mut self) {
        if self.listing.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
