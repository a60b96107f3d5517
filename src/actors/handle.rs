//! How other threads send requests to a model's scheduler.

use tokio::sync::mpsc;

use crate::engine::{Event, Request};

/// Why a request was not queued.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the queue is full: max_queue is {0}")]
    QueueFull(usize),
}

/// What a model is doing, as of its last step.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Activity {
    pub running: usize,
    pub waiting: usize,
    /// KV memory that running requests hold.
    pub kv_used_bytes: u64,
    /// KV memory that only the prefix cache holds.
    pub kv_cached_bytes: u64,
    pub prompt_tokens: u64,
    pub cached_prompt_tokens: u64,
    pub generated_tokens: u64,
    pub preemptions: u64,
    /// Generated tokens a second over the latest steps, all requests together.
    pub tokens_per_second: f64,
}

#[derive(Clone)]
pub struct ModelHandle;

impl ModelHandle {
    /// Queues all of `requests` or none, as one place in the queue. It never waits.
    pub fn submit(&self, _requests: Vec<Request>) -> Result<Generation, Refusal> {
        Err(Refusal::QueueFull(0))
    }

    pub fn activity(&self) -> Activity {
        Activity::default()
    }
}

/// Requests under way. Dropping it cancels them.
pub struct Generation {
    events: mpsc::UnboundedReceiver<(usize, Event)>,
}

impl Generation {
    /// The next event, with its request's index. `None` once every choice has finished or been stopped.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<(usize, Event)> {
        self.events.recv().await
    }

    /// Ends one choice early. Tokens that were already drawn for it may still arrive.
    pub fn stop(&self, _request: usize, _choice: usize) {}
}
