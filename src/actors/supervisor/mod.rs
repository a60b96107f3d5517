//! Owns the wanted config and what runs. `Roster` decides; this loads, publishes and answers those who wait.

mod messages;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::prelude::*;
use anyhow::Result;
use tokio::sync::{oneshot, watch};

pub(super) use self::messages::Acquire;
pub use self::messages::{Apply, Change, Drain, Load, Pulse, Unload};
use super::{
    Directory, Entry, Health, MemoryUse, ModelState, ServedModel,
    allocator::{Account, KvAllocator},
    directory::Listing,
    loader::{self, Prepared, Tenancy},
    scheduler::{Notice, Scheduler},
    worker::{CoreGroup, ModelWorker},
};
use crate::{
    config::{Config, LoadPolicy},
    engine::{Action, ChangeKind, Roster, Slot, Version},
    host::{self, Cores},
    kernels::Isa,
};

/// Looks at the supervisor after each change, and says whether it has had its answer.
type Waiter = Box<dyn FnMut(&Supervisor) -> bool>;

pub struct Supervisor {
    roster: Roster,
    prepared: HashMap<Version, Prepared>,
    serving: HashMap<Version, Arc<ServedModel>>,
    /// Also of versions that are only finishing their requests.
    schedulers: HashMap<Version, Addr<Scheduler>>,
    waiters: Vec<Waiter>,
    timer: Option<SpawnHandle>,
    health: Health,
    listing: watch::Sender<Listing>,
    allocator: Addr<KvAllocator>,
    cores: CoreGroup,
    placement: String,
    memory_limit: u64,
    drain_timeout: Duration,
}

impl Supervisor {
    /// Starts the actors. The models load in the background.
    pub fn launch(config: &Config) -> Result<(Addr<Self>, Directory)> {
        host::heap::return_large_blocks();
        let (allowed, (listing, listed)) = (Cores::allowed()?, watch::channel(Listing::default()));
        let mut supervisor = Self {
            roster: Roster::default(),
            prepared: HashMap::new(),
            serving: HashMap::new(),
            schedulers: HashMap::new(),
            waiters: Vec::new(),
            timer: None,
            health: Health::Starting,
            listing,
            allocator: KvAllocator::default().start(),
            placement: allowed.to_string(),
            cores: ModelWorker::launch(Isa::detect()?, allowed)?,
            memory_limit: host::memory_limit()?,
            drain_timeout: Duration::ZERO,
        };
        let address = Self::create(|context| {
            supervisor.apply(config);
            supervisor.reconcile(context);
            supervisor
        });
        Ok((address.clone(), Directory { listing: listed, supervisor: address }))
    }

    fn apply(&mut self, config: &Config) -> Vec<(String, ChangeKind)> {
        // A cgroup's limit can change while we run.
        self.memory_limit = host::memory_limit().unwrap_or(self.memory_limit);
        self.drain_timeout = config.server.drain_timeout;
        let budget = config.server.memory.of(self.memory_limit);
        let changes = self.roster.apply(&config.models, budget);
        if self.roster.budget() > budget {
            tracing::warn!("`memory` is too little for the loaded models, and is exceeded meanwhile");
        }
        changes
    }

    /// Follows up on whatever has just happened.
    fn reconcile(&mut self, context: &mut Context<Self>) {
        if let Some(timer) = self.timer.take() {
            context.cancel_future(timer);
        }
        if self.health != Health::Draining {
            let (actions, wait) = self.roster.actions(Instant::now(), |version| self.serving[&version].usage());
            self.allocator.do_send(Account::Revise { total: self.roster.budget(), leaving: self.roster.leaving() });
            actions.into_iter().for_each(|action| self.act(action, context));
            self.timer = wait.map(|wait| context.run_later(wait, Self::reconcile));
        }
        self.answer_waiters();
    }

    fn answer_waiters(&mut self) {
        self.publish();
        let mut waiters = std::mem::take(&mut self.waiters);
        waiters.retain_mut(|waiter| !waiter(self));
        self.waiters = waiters;
    }

    fn act(&mut self, action: Action, context: &mut Context<Self>) {
        match action {
            Action::Prepare(version, config) => {
                let name = config.name.clone();
                context.spawn(loader::prepare(*config).into_actor(self).map(move |prepared, this, context| {
                    let footprint =
                        prepared.map(|prepared| this.prepared.entry(version).insert_entry(prepared).get().footprint);
                    this.roster.prepared(
                        version,
                        footprint.map_err(|error| report_failure(&name, &error)),
                        Instant::now(),
                    );
                    this.reconcile(context);
                }));
            }
            Action::Load(version) => self.load(version, context),
            Action::Refused { model, cause } => drop(report_failure(&model, &anyhow::anyhow!(cause))),
            Action::Drop(version) => drop((self.prepared.remove(&version), self.serving.remove(&version))),
        }
    }

    fn load(&mut self, version: Version, context: &mut Context<Self>) {
        let prepared = self.prepared.remove(&version).expect("a version is prepared before it loads");
        let (model, start) = (prepared.config.name.clone(), Instant::now());
        let tenancy = Tenancy { version, allocator: self.allocator.clone(), supervisor: context.address().recipient() };
        let loading = prepared.load(tenancy, self.cores.clone()).into_actor(self);
        context.spawn(loading.map(move |loaded, this, context| {
            let loaded = loaded.map_err(|error| report_failure(&model, &error)).map(|served| {
                tracing::info!(model, formats = served.formats, "ready in {:.2?}", start.elapsed());
                count_load(&model, "ok");
                this.schedulers.insert(version, served.handle.scheduler.clone());
                this.serving.insert(version, Arc::new(served));
            });
            host::heap::return_free_pages();
            this.roster.loaded(version, loaded, Instant::now());
            if this.serving.contains_key(&version) {
                // The requests that wait for it get it first. Otherwise it would look idle, and could be evicted.
                this.answer_waiters();
            }
            this.reconcile(context);
        }));
    }

    fn publish(&mut self) {
        for Slot { config, serving, .. } in self.roster.slots() {
            let Some((version, served)) = serving.and_then(|version| Some((version, self.serving.get_mut(&version)?)))
            else {
                continue;
            };
            let context = self.roster.context_of(version);
            if context < served.context {
                tracing::warn!(model = config.name, "KV memory cuts the context from {} to {context}", served.context);
            }
            if (served.context, &served.sampling, served.max_queue) != (context, &config.sampling, config.max_queue) {
                let (sampling, max_queue) = (config.sampling.clone(), config.max_queue);
                *served = Arc::new(ServedModel { context, sampling, max_queue, ..ServedModel::clone(served) });
            }
        }
        let entries: Vec<_> = self.roster.slots().iter().map(|slot| self.entry(slot)).collect();
        let is_awaited = |entry: &Entry| !entry.on_demand && matches!(entry.state, ModelState::Loading);
        if self.health == Health::Starting && !entries.iter().any(is_awaited) {
            self.health = Health::Serving;
        }
        let memory = MemoryUse { budget: self.roster.budget(), weights: self.roster.weights() };
        self.listing.send_replace(Listing { entries, health: self.health, memory });
    }

    fn entry(&self, slot: &Slot) -> Entry {
        let (config, is_loading) = (&slot.config, self.roster.is_loading(slot));
        let state = match (slot.serving.and_then(|version| self.serving.get(&version)), &slot.failure) {
            (Some(served), _) => ModelState::Ready(served.clone()),
            _ if is_loading => ModelState::Loading,
            (None, Some(cause)) => ModelState::Failed(cause.clone()),
            (None, None) => ModelState::Unloaded,
        };
        Entry {
            name: config.name.clone(),
            aliases: config.aliases.clone(),
            source: config.source.to_string(),
            placement: self.placement.clone(),
            state,
            on_demand: config.load == LoadPolicy::OnDemand,
            swapping: is_loading && slot.serving.is_some(),
            swap_error: slot.failure.clone().filter(|_| slot.serving.is_some()),
            retiring: self.roster.retiring(&config.name),
        }
    }

    /// Resolves to `probe`'s first answer, or to `None` if the daemon stops first.
    fn wait_for<T: 'static>(
        &mut self,
        context: &mut Context<Self>,
        probe: impl Fn(&Self) -> Option<T> + 'static,
    ) -> ResponseFuture<Option<T>> {
        let (sender, answer) = oneshot::channel();
        let mut sender = Some(sender);
        self.waiters.push(Box::new(move |this| match probe(this) {
            Some(found) => sender.take().map(|sender| sender.send(found)).is_some(),
            None => this.health == Health::Draining,
        }));
        self.reconcile(context);
        Box::pin(async { answer.await.ok() })
    }
}

fn count_load(model: &str, outcome: &'static str) {
    metrics::counter!("paced_model_loads_total", "model" => model.to_owned(), "outcome" => outcome).increment(1);
}

fn report_failure(model: &str, error: &anyhow::Error) -> String {
    tracing::error!(model, "failed to load: {error:#}");
    count_load(model, "error");
    format!("{error:#}")
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Notice> for Supervisor {
    type Result = ();

    fn handle(&mut self, notice: Notice, context: &mut Context<Self>) {
        match notice {
            Notice::Crashed(version, cause) => {
                tracing::error!(model = self.roster.name_of(version), "a step failed: {cause}");
                self.roster.crashed(version, cause, Instant::now());
            }
            Notice::Gone(version) => {
                if self.schedulers.remove(&version).is_some() {
                    tracing::info!(model = self.roster.name_of(version), "a version has left memory");
                }
                self.roster.gone(version, Instant::now());
                host::heap::return_free_pages();
            }
        }
        self.reconcile(context);
    }
}
