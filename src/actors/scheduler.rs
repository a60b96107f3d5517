//! Owns a model's queue, page tables and prefix tree, which `Batcher` keeps.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed, time::Duration};

use actix::prelude::*;
use tokio::sync::{oneshot, watch};

use super::{
    Activity,
    allocator::{Lease, Reclaim},
    handle::Stream,
    loader::Tenancy,
    worker::{CoreGroup, Run},
};
use crate::engine::{Batcher, Effect, Outcome, Request, Runner, Step, Ticket, Version};

const LEASE_RETRY: Duration = Duration::from_millis(200);
/// The reported speed forgets older steps at this pace.
const SPEED_HALF_LIFE: Duration = Duration::from_secs(1);

pub struct Scheduler {
    batcher: Batcher,
    /// Away while a step runs.
    runner: Option<Box<Runner>>,
    /// Dropped after the runner, since that reports the memory as free.
    links: Links,
    is_retired: bool,
    /// Whether it is counted in its core group's `streaming`.
    is_streaming: bool,
    /// The allocator asks one thing at a time. It is answered between steps.
    reclaim: Option<(Reclaim, oneshot::Sender<usize>)>,
    streams: HashMap<Ticket, Stream>,
    idle_watchers: Vec<oneshot::Sender<()>>,
    /// Tokens generated and seconds taken, in recent steps.
    recent: (f64, f64),
}

pub struct Links {
    pub page_bytes: u64,
    pub cores: CoreGroup,
    pub activity: watch::Sender<Activity>,
    pub preemptions: metrics::Counter,
    pub tenancy: Tenancy,
}

/// What the supervisor hears of a version.
#[derive(Message)]
#[rtype(result = "()")]
pub enum Notice {
    Crashed(Version, String),
    Gone(Version),
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum Command {
    Submit(Ticket, Vec<Request>, Stream),
    Stop {
        ticket: Ticket,
        request: usize,
        choice: usize,
    },
    Cancel(Ticket),
    FailAll(&'static str),
    /// No more requests will come.
    Retire,
    /// The sender is dropped once no request is left.
    NotifyIdle(oneshot::Sender<()>),
}

impl Scheduler {
    pub fn new(batcher: Batcher, runner: Runner, links: Links) -> Self {
        let runner = Some(Box::new(runner));
        Self {
            batcher,
            runner,
            links,
            is_retired: false,
            is_streaming: false,
            reclaim: None,
            streams: HashMap::new(),
            idle_watchers: Vec::new(),
            recent: (0.0, 0.0),
        }
    }

    fn deliver(&mut self, context: &mut Context<Self>) {
        if let Some((Reclaim { slabs, insist }, answer)) = self.reclaim.take_if(|_| self.runner.is_some()) {
            let _ = answer.send(self.batcher.reclaim(slabs, insist));
        }
        let streaming = &self.links.cores.streaming;
        let own = usize::from(self.is_streaming);
        self.batcher.others_stream = streaming.fetch_sub(own, Relaxed) > own;
        let effects = self.batcher.effects();
        self.is_streaming = self.batcher.is_streaming();
        streaming.fetch_add(usize::from(self.is_streaming), Relaxed);

        // Published first, so that a client that has its last token finds it counted.
        self.publish();
        for effect in effects {
            match effect {
                Effect::Run(step) => self.run(step, context),
                Effect::Lease(slabs) => self.lease(slabs, context),
                Effect::RetryLater => {
                    context.run_later(LEASE_RETRY, |scheduler, context| {
                        scheduler.batcher.retry_leasing();
                        scheduler.deliver(context);
                    });
                }
                Effect::Started(ticket) => self.streams[&ticket].start(),
                // A client that has gone has a `Cancel` on its way.
                Effect::Reply(ticket, request, event) => drop(self.streams[&ticket].events.send((request, event))),
                Effect::Closed(ticket) => drop(self.streams.remove(&ticket)),
            }
        }
        if self.streams.is_empty() {
            self.idle_watchers.clear();
            if self.is_retired && self.runner.is_some() {
                context.stop();
            }
        }
    }

    fn run(&mut self, step: Step, context: &mut Context<Self>) {
        let runner = self.runner.take().expect("one step at a time");
        let done = self.links.cores.worker.send(Run(runner, step)).into_actor(self);
        context.spawn(done.map(|done, scheduler, context| {
            let Ok((runner, outcome)) = done else { return context.stop() };
            scheduler.runner = Some(runner);
            scheduler.commit(outcome);
            scheduler.deliver(context);
        }));
    }

    fn commit(&mut self, outcome: Outcome) {
        if let Err(reason) = &outcome.picks {
            let Tenancy { version, supervisor, .. } = &self.links.tenancy;
            supervisor.do_send(Notice::Crashed(*version, reason.clone()));
        }
        let (before, elapsed) = (self.batcher.totals().generated_tokens, outcome.elapsed);
        self.batcher.commit(outcome);
        let tokens = (self.batcher.totals().generated_tokens - before) as f64;
        let kept = (-elapsed.div_duration_f64(SPEED_HALF_LIFE)).exp2();
        self.recent = (self.recent.0 * kept + tokens, self.recent.1 * kept + elapsed.as_secs_f64());
    }

    fn lease(&mut self, slabs: usize, context: &mut Context<Self>) {
        let Tenancy { version, allocator, .. } = &self.links.tenancy;
        let lease = Lease { version: *version, slabs, reclaim: context.address().recipient() };
        context.spawn(allocator.send(lease).into_actor(self).map(|grant, scheduler, context| {
            let Ok(grant) = grant else { return context.stop() };
            scheduler.batcher.leased(grant);
            scheduler.deliver(context);
        }));
    }

    fn publish(&mut self) {
        let (load, totals) = (self.batcher.load(), self.batcher.totals());
        if load.running == 0 {
            self.recent = (0.0, 0.0);
        }
        self.links.preemptions.increment(totals.preemptions - self.links.activity.borrow().preemptions);
        self.links.activity.send_replace(Activity {
            running: load.running,
            waiting: load.waiting,
            kv_used_bytes: load.held_pages as u64 * self.links.page_bytes,
            kv_cached_bytes: load.cached_pages as u64 * self.links.page_bytes,
            prompt_tokens: totals.prompt_tokens,
            cached_prompt_tokens: totals.cached_prompt_tokens,
            generated_tokens: totals.generated_tokens,
            preemptions: totals.preemptions,
            tokens_per_second: self.recent.0 / self.recent.1.max(f64::MIN_POSITIVE),
        });
    }
}

impl Actor for Scheduler {
    type Context = Context<Self>;
}

impl Handler<Command> for Scheduler {
    type Result = ();

    fn handle(&mut self, command: Command, context: &mut Context<Self>) {
        match command {
            Command::Submit(ticket, requests, stream) => {
                self.streams.insert(ticket, stream);
                self.batcher.submit(ticket, requests);
            }
            Command::Stop { ticket, request, choice } => self.batcher.stop(ticket, request, choice),
            Command::Cancel(ticket) => self.batcher.cancel(ticket),
            Command::FailAll(reason) => self.batcher.fail_all(reason),
            Command::Retire => self.is_retired = true,
            Command::NotifyIdle(watcher) => self.idle_watchers.push(watcher),
        }
        self.deliver(context);
    }
}

impl Handler<Reclaim> for Scheduler {
    type Result = ResponseFuture<usize>;

    fn handle(&mut self, reclaim: Reclaim, context: &mut Context<Self>) -> Self::Result {
        let (sender, given) = oneshot::channel();
        self.reclaim = Some((reclaim, sender));
        self.deliver(context);
        Box::pin(async { given.await.unwrap_or(0) })
    }
}
