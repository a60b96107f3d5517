//! What the rest of the daemon asks of the supervisor.

use std::time::Instant;

use actix::prelude::*;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::{sync::oneshot, time::timeout};

use super::Supervisor;
use crate::{
    actors::{Entry, Health, ModelState, scheduler::Command},
    config::Config,
    engine::{ChangeKind, Slot},
};

const STOPPING: &str = "the server is stopping";

/// Takes effect at once, and resolves when the models that it changed have loaded or failed.
#[derive(Message)]
#[rtype(result = "Vec<Change>")]
pub struct Apply(pub Config);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub model: String,
    pub kind: ChangeKind,
    pub error: Option<String>,
}

/// Loads a model by its name or an alias, and waits for the outcome.
#[derive(Message)]
#[rtype(result = "Result<(), String>")]
pub struct Load(pub String);

/// Resolves when the model's requests have ended and its memory is back.
#[derive(Message)]
#[rtype(result = "Result<(), String>")]
pub struct Unload(pub String);

/// A request needs this model. Resolves when it is no longer loading.
#[derive(Message)]
#[rtype(result = "Option<Entry>")]
pub struct Acquire(pub String);

/// Resolves when the compute threads are between steps, so never if a step hangs.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Pulse;

/// Refuses new requests. Resolves once the running ones have finished, or have been failed at `drain_timeout`.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Drain;

fn unknown(name: &str) -> String {
    format!("there is no model {name:?}")
}

impl Handler<Apply> for Supervisor {
    type Result = ResponseFuture<Vec<Change>>;

    fn handle(&mut self, Apply(config): Apply, context: &mut Context<Self>) -> Self::Result {
        let changes = self.apply(&config);
        self.reconcile(context);
        let outcomes = changes.into_iter().map(|(model, kind)| {
            let name = model.clone();
            let outcome = self.wait_for(context, move |this| match this.roster.slot(&name) {
                Some(slot) if kind != ChangeKind::Removed => slot.incoming.is_none().then(|| slot.failure.clone()),
                _ => Some(None),
            });
            async move { Change { model, kind, error: outcome.await.unwrap_or_else(|| Some(STOPPING.to_owned())) } }
        });
        Box::pin(join_all(outcomes.collect::<Vec<_>>()))
    }
}

impl Handler<Load> for Supervisor {
    type Result = ResponseFuture<Result<(), String>>;

    fn handle(&mut self, Load(name): Load, context: &mut Context<Self>) -> Self::Result {
        self.roster.load(&name);
        let outcome = self.wait_for(context, move |this| match this.roster.slot(&name) {
            None => Some(Err(unknown(&name))),
            Some(Slot { incoming: Some(_), .. }) => None,
            Some(Slot { failure: Some(cause), .. }) => Some(Err(cause.clone())),
            Some(Slot { serving: None, .. }) => Some(Err("it was unloaded meanwhile".to_owned())),
            Some(_) => Some(Ok(())),
        });
        Box::pin(async { outcome.await.ok_or(STOPPING)? })
    }
}

impl Handler<Unload> for Supervisor {
    type Result = ResponseFuture<Result<(), String>>;

    fn handle(&mut self, Unload(name): Unload, context: &mut Context<Self>) -> Self::Result {
        let Some(name) = self.roster.slot(&name).map(|slot| slot.config.name.clone()) else {
            return Box::pin(async move { Err(unknown(&name)) });
        };
        self.roster.unload(&name);
        let outcome = self.wait_for(context, move |this| (this.roster.retiring(&name) == 0).then_some(()));
        Box::pin(async { Ok(outcome.await.ok_or(STOPPING)?) })
    }
}

impl Handler<Acquire> for Supervisor {
    type Result = ResponseFuture<Option<Entry>>;

    fn handle(&mut self, Acquire(name): Acquire, context: &mut Context<Self>) -> Self::Result {
        self.roster.demand(&name, Instant::now());
        // The answer holds the model, so it cannot be evicted before the request that it was loaded for has run.
        let entry = self.wait_for(context, move |this| match this.roster.slot(&name).map(|slot| this.entry(slot)) {
            Some(Entry { state: ModelState::Loading, .. }) => None,
            settled => Some(settled),
        });
        Box::pin(async { entry.await? })
    }
}

impl Handler<Pulse> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Pulse, _: &mut Context<Self>) -> Self::Result {
        let beat = self.cores.worker.send(Pulse);
        Box::pin(async {
            if beat.await.is_err() {
                std::future::pending().await
            }
        })
    }
}

impl Handler<Drain> for Supervisor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Drain, context: &mut Context<Self>) -> Self::Result {
        self.health = Health::Draining;
        self.reconcile(context);
        let patience = self.drain_timeout;
        let drains = self.schedulers.values().cloned().map(|scheduler| async move {
            let (watcher, mut idle) = oneshot::channel();
            scheduler.do_send(Command::NotifyIdle(watcher));
            if timeout(patience, &mut idle).await.is_err() {
                scheduler.do_send(Command::FailAll(STOPPING));
                let _ = idle.await;
            }
        });
        let drains = join_all(drains.collect::<Vec<_>>());
        Box::pin(async { drop(drains.await) })
    }
}
