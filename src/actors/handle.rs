//! How other threads send requests to a model's scheduler.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use actix::Addr;
use tokio::sync::{Semaphore, mpsc, watch};

use super::scheduler::{Command, Scheduler, Stream};
use crate::engine::{Event, Request, Ticket};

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

/// The scheduler shares a thread with the model's worker, so nothing here waits for it.
pub struct ModelHandle {
    pub(super) scheduler: Addr<Scheduler>,
    activity: watch::Receiver<Activity>,
    /// A permit for each free place in the queue.
    places: Arc<Semaphore>,
    max_queue: usize,
    next_ticket: AtomicU64,
}

impl ModelHandle {
    pub(super) fn new(scheduler: Addr<Scheduler>, activity: watch::Receiver<Activity>, max_queue: usize) -> Self {
        let places = Arc::new(Semaphore::new(max_queue.min(Semaphore::MAX_PERMITS)));
        Self { scheduler, activity, places, max_queue, next_ticket: AtomicU64::new(0) }
    }

    /// Queues `requests`, at least one, in one place of the queue.
    pub fn submit(&self, requests: Vec<Request>) -> Result<Generation, Refusal> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| Refusal::QueueFull(self.max_queue))?;
        let ticket = self.next_ticket.fetch_add(1, Ordering::Relaxed);
        let (sender, events) = mpsc::unbounded_channel();
        self.scheduler.do_send(Command::Submit(ticket, requests, Stream { events: sender, place: Some(place) }));
        Ok(Generation { events, ticket, scheduler: self.scheduler.clone() })
    }

    pub fn activity(&self) -> Activity {
        self.activity.borrow().clone()
    }
}

/// Requests under way. Dropping it cancels them.
pub struct Generation {
    events: mpsc::UnboundedReceiver<(usize, Event)>,
    ticket: Ticket,
    scheduler: Addr<Scheduler>,
}

impl Generation {
    /// The next event, with its request's index. `None` once every choice has finished or been stopped.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<(usize, Event)> {
        self.events.recv().await
    }

    /// Ends one choice early. Tokens that were already drawn for it may still arrive.
    pub fn stop(&self, request: usize, choice: usize) {
        self.scheduler.do_send(Command::Stop { ticket: self.ticket, request, choice });
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.scheduler.do_send(Command::Cancel(self.ticket));
    }
}
