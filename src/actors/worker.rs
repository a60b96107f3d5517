//! Owns a core group's threads. Models that share the cores take turns by step.

use std::{
    ffi::CString,
    sync::{Arc, atomic::AtomicUsize, mpsc},
};

use actix::prelude::*;
use anyhow::{Context as _, Result};

use super::Pulse;
use crate::{
    engine::{Outcome, Runner, Step, Workshop},
    host::Cores,
    kernels::{Isa, Pool},
};

pub struct ModelWorker(Workshop);

/// A running worker. Its thread is the first of its pool, and its models' schedulers run there too, so that a
/// step wakes no thread.
#[derive(Clone)]
pub struct CoreGroup {
    pub worker: Addr<ModelWorker>,
    pub thread: ArbiterHandle,
    pub isa: Isa,
    /// How many of its models have a reply under way.
    pub streaming: Arc<AtomicUsize>,
}

impl ModelWorker {
    pub fn launch(isa: Isa, cores: Cores) -> Result<CoreGroup> {
        let thread = Arbiter::new().handle();
        let (sender, started) = mpsc::channel();
        thread.spawn_fn(move || {
            let _ = rustix::thread::set_name(&CString::new(Pool::thread_name(0)).unwrap_or_default());
            let _ = sender.send(Workshop::new(isa, &cores).map(|workshop| Self(workshop).start()));
        });
        let worker = started.recv()?.context("cannot start the compute threads")?;
        Ok(CoreGroup { worker, thread, isa, streaming: Arc::default() })
    }
}

impl Actor for ModelWorker {
    type Context = Context<Self>;
}

impl Handler<Pulse> for ModelWorker {
    type Result = ();

    fn handle(&mut self, _: Pulse, _: &mut Context<Self>) {}
}

/// The runner travels with the step, and comes back with its outcome.
#[derive(Message)]
#[rtype(result = "(Box<Runner>, Outcome)")]
pub struct Run(pub Box<Runner>, pub Step);

impl Handler<Run> for ModelWorker {
    type Result = ResponseFuture<(Box<Runner>, Outcome)>;

    fn handle(&mut self, Run(mut runner, step): Run, _: &mut Context<Self>) -> Self::Result {
        let outcome = runner.run(&mut self.0, &step);
        Box::pin(async {
            // Lets in the timers, and the messages that other threads sent during the step, before the next is planned.
            tokio::task::yield_now().await;
            (runner, outcome)
        })
    }
}
