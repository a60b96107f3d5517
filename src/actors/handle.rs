//! How other threads send requests to a model's scheduler.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use actix::Addr;
use tokio::sync::{mpsc, watch};

use super::scheduler::{Command, Scheduler};
use crate::{
    config::SamplingDefaults,
    engine::{Event, Request, Ticket, Usage},
    text::Language,
};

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

/// A model that takes requests. Holding it keeps the model in memory, so a request lets go once it is submitted.
#[derive(Clone)]
pub struct ServedModel {
    pub(super) handle: Arc<ModelHandle>,
    pub language: Arc<Language>,
    /// The longest prompt plus reply.
    pub context: usize,
    pub sampling: SamplingDefaults,
    pub max_queue: usize,
    /// Weight formats, the most used first, such as `Q4_K+Q6_K`.
    pub formats: String,
    pub weight_bytes: u64,
}

impl ServedModel {
    /// Queues `requests`, at least one, in one place of the queue.
    pub fn submit(&self, requests: Vec<Request>) -> Result<Generation, Refusal> {
        let ModelHandle { scheduler, traffic, .. } = &*self.handle;
        let longest = requests.iter().map(|request| request.prompt.len() + request.max_tokens).max();
        let ticket = {
            let mut traffic = traffic.lock();
            if traffic.queued >= self.max_queue {
                return Err(Refusal::QueueFull(self.max_queue));
            }
            let ticket = traffic.tickets + 1;
            (traffic.queued, traffic.tickets) = (traffic.queued + 1, ticket);
            traffic.open.insert(ticket, longest.unwrap_or(0));
            ticket
        };
        let ((sender, events), queue_time) = (mpsc::unbounded_channel(), Arc::default());
        let stream = Stream { events: sender, ticket, submitted: Instant::now(), queue_time, traffic: traffic.clone() };
        let generation =
            Generation { events, ticket, queue_time: stream.queue_time.clone(), scheduler: scheduler.clone() };
        scheduler.do_send(Command::Submit(ticket, requests, stream));
        Ok(generation)
    }

    pub fn activity(&self) -> Activity {
        // Those that arrived during the running step wait in the scheduler's mailbox, where it has not seen them.
        let activity = self.handle.activity.borrow().clone();
        Activity { waiting: activity.waiting.max(self.handle.traffic.lock().queued), ..activity }
    }

    pub(super) fn usage(self: &Arc<Self>) -> Usage {
        // The supervisor's and the directory's. Any other, or an older copy, is a request about to be submitted.
        const OWN_REFERENCES: usize = 2;
        let is_held = Arc::strong_count(self) > OWN_REFERENCES || Arc::strong_count(&self.handle) > 1;
        let traffic = self.handle.traffic.lock();
        let idle = (!is_held && traffic.open.is_empty()).then(|| traffic.last_used.elapsed());
        Usage { idle, longest: traffic.open.values().copied().max().unwrap_or(0) }
    }
}

/// The scheduler shares a thread with the model's worker, so nothing here waits for it. Dropping this retires the
/// model, which leaves memory when its last request ends.
pub(super) struct ModelHandle {
    pub scheduler: Addr<Scheduler>,
    activity: watch::Receiver<Activity>,
    traffic: SharedTraffic,
}

impl ModelHandle {
    pub fn new(scheduler: Addr<Scheduler>, activity: watch::Receiver<Activity>) -> Self {
        let traffic = Traffic { tickets: 0, queued: 0, open: HashMap::new(), last_used: Instant::now() };
        Self { scheduler, activity, traffic: SharedTraffic(Arc::new(Mutex::new(traffic))) }
    }

    pub fn touch(&self) {
        self.traffic.lock().last_used = Instant::now();
    }
}

impl Drop for ModelHandle {
    fn drop(&mut self) {
        self.scheduler.do_send(Command::Retire);
    }
}

struct Traffic {
    tickets: Ticket,
    queued: usize,
    /// With the most tokens that any of its sequences may reach.
    open: HashMap<Ticket, usize>,
    last_used: Instant,
}

#[derive(Clone)]
struct SharedTraffic(Arc<Mutex<Traffic>>);

impl SharedTraffic {
    fn lock(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The scheduler's end of a `Generation`.
pub struct Stream {
    pub events: mpsc::UnboundedSender<(usize, Event)>,
    ticket: Ticket,
    submitted: Instant,
    queue_time: Arc<OnceLock<Duration>>,
    traffic: SharedTraffic,
}

impl Stream {
    /// Gives up its place in the queue, the first time.
    pub fn start(&self) {
        if self.queue_time.set(self.submitted.elapsed()).is_ok() {
            self.traffic.lock().queued -= 1;
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut traffic = self.traffic.lock();
        traffic.queued -= usize::from(self.queue_time.get().is_none());
        traffic.open.remove(&self.ticket);
        traffic.last_used = Instant::now();
    }
}

/// Requests under way. Dropping it cancels them.
pub struct Generation {
    events: mpsc::UnboundedReceiver<(usize, Event)>,
    ticket: Ticket,
    queue_time: Arc<OnceLock<Duration>>,
    scheduler: Addr<Scheduler>,
}

impl Generation {
    /// The next event, with its request's index. `None` once every choice has finished or been stopped.
    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<(usize, Event)> {
        self.events.recv().await
    }

    /// How long it waited, once it has started.
    pub fn queue_time(&self) -> Option<Duration> {
        self.queue_time.get().copied()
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
