//! What the supervisor runs, as other threads see it. Reading it never waits for an actor.

use std::sync::Arc;

use tokio::sync::watch;

use super::ModelHandle;
use crate::{config::SamplingDefaults, text::Language};

/// A model that takes requests.
pub struct ServedModel {
    pub handle: ModelHandle,
    pub language: Language,
    /// The longest prompt plus reply.
    pub context: usize,
    pub sampling: SamplingDefaults,
    /// Weight formats, the most used first, such as `Q4_K+Q6_K`.
    pub formats: String,
    pub weight_bytes: u64,
}

#[derive(Clone)]
pub enum ModelState {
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Starting,
    Serving,
    Draining,
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<Entry>,
    pub draining: bool,
}

#[derive(Clone)]
pub struct Directory(pub(super) watch::Receiver<Listing>);

impl Directory {
    pub fn entries(&self) -> Vec<Entry> {
        self.0.borrow().entries.clone()
    }

    /// Looks a model up by its name or an alias.
    pub fn find(&self, name: &str) -> Option<Entry> {
        let is_named = |entry: &&Entry| entry.name == name || entry.aliases.iter().any(|alias| alias == name);
        self.0.borrow().entries.iter().find(is_named).cloned()
    }

    /// As `find`, but waits while the model is loading.
    pub async fn find_settled(&self, name: &str) -> Option<Entry> {
        let mut changes = self.0.clone();
        loop {
            let entry = self.find(name)?;
            if !matches!(entry.state, ModelState::Loading) || changes.changed().await.is_err() {
                return Some(entry);
            }
        }
    }

    pub fn health(&self) -> Health {
        let listing = self.0.borrow();
        if listing.draining {
            Health::Draining
        } else if listing.entries.iter().any(|entry| matches!(entry.state, ModelState::Loading)) {
            Health::Starting
        } else {
            Health::Serving
        }
    }
}
