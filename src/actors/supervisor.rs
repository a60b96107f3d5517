//! Owns what runs: it starts the other actors, loads the configured models, and drains them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::prelude::*;
use anyhow::Result;
use futures_util::future::join_all;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::{
    Directory, Entry, ModelState, ServedModel, allocator::KvAllocator, directory::Listing, loader::Loader,
    scheduler::Command, worker::ModelWorker,
};
use crate::{
    config::Config,
    host::{self, Cores},
    kernels::Isa,
};

pub struct Supervisor {
    listing: watch::Sender<Listing>,
    drain_timeout: Duration,
}

/// Refuses new requests. Resolves once the running ones have finished, or have been failed at `drain_timeout`.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Drain;

impl Supervisor {
    /// Starts the actors. The models load in the background.
    pub fn launch(config: &Config) -> Result<(Addr<Self>, Directory)> {
        let allowed = Cores::allowed()?;
        let entries = config.models.iter().map(|model| Entry {
            name: model.name.clone(),
            aliases: model.aliases.clone(),
            source: model.source.to_string(),
            placement: allowed.to_string(),
            state: ModelState::Loading,
        });
        let (listing, directory) = watch::channel(Listing { entries: entries.collect(), draining: false });
        let allocator = KvAllocator::new(config.server.memory.of(host::memory_limit()?)).start();
        let cores = ModelWorker::launch(Isa::detect()?, allowed)?;

        let supervisor = Self::create(|context| {
            for (holder, config) in config.models.iter().cloned().enumerate() {
                let loader = Loader { config, holder, cores: cores.clone(), allocator: allocator.clone() };
                let start = Instant::now();
                let loading = fut::wrap_future(loader.load());
                context.spawn(loading.map(move |loaded, this: &mut Self, _| this.settle(holder, loaded, start)));
            }
            Self { listing, drain_timeout: config.server.drain_timeout }
        });
        Ok((supervisor, Directory(directory)))
    }

    fn settle(&mut self, index: usize, loaded: Result<Arc<ServedModel>>, start: Instant) {
        self.listing.send_modify(|listing| {
            let Entry { name: model, state, .. } = &mut listing.entries[index];
            *state = match loaded {
                Ok(served) => {
                    let ServedModel { formats, context, .. } = &*served;
                    tracing::info!(model, formats, context, "ready in {:.2?}", start.elapsed());
                    ModelState::Ready(served)
                }
                Err(error) => {
                    tracing::error!(model, "failed to load: {error:#}");
                    ModelState::Failed(format!("{error:#}"))
                }
            };
        });
    }
}

impl Actor for Supervisor {
    type Context = Context<Self>;
}

impl Handler<Drain> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Drain, _: &mut Context<Self>) -> Self::Result {
        const STOPPING: &str = "the server is stopping";
        let mut schedulers = Vec::new();
        self.listing.send_modify(|listing| {
            listing.draining = true;
            for entry in &mut listing.entries {
                match &entry.state {
                    ModelState::Ready(served) => schedulers.push(served.handle.scheduler.clone()),
                    // Releases the requests that wait for it.
                    ModelState::Loading => entry.state = ModelState::Failed(STOPPING.to_owned()),
                    ModelState::Failed(_) => {}
                }
            }
        });
        let drain_timeout = self.drain_timeout;
        let drains = schedulers.into_iter().map(move |scheduler| async move {
            let (watcher, mut idle) = oneshot::channel();
            scheduler.do_send(Command::NotifyIdle(watcher));
            if timeout(drain_timeout, &mut idle).await.is_err() {
                scheduler.do_send(Command::FailAll(STOPPING));
                let _ = idle.await;
            }
        });
        Box::pin(async { drop(join_all(drains).await) })
    }
}
