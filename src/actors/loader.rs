//! From a model's config to a running scheduler, in two stages with a wait for memory between them.

use std::{path::Path, sync::Arc, thread};

use actix::{Actor, Addr, Recipient};
use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::{oneshot, watch};

use super::{
    ServedModel,
    allocator::{Account, KvAllocator},
    handle::ModelHandle,
    scheduler::{Links, Notice, Scheduler},
    worker::CoreGroup,
};
use crate::{
    checkpoint::{self, Checkpoint},
    config::ModelConfig,
    engine::{Batcher, Footprint, Runner, Version},
    kernels::{CpuStorage, Storage},
    models::{Plan, Share},
    text::Language,
};

/// A model that is on disk and checked. None of its weights have been read.
pub struct Prepared {
    pub footprint: Footprint,
    pub config: ModelConfig,
    language: Language,
    pub plan: Plan,
}

pub async fn prepare(config: ModelConfig) -> Result<Prepared> {
    in_background(move || Prepared::open(&checkpoint::fetch(&config.source)?, config)).await
}

/// A version's claim on memory. Dropping it tells the allocator and the supervisor that the memory is back.
pub struct Tenancy {
    pub version: Version,
    pub allocator: Addr<KvAllocator>,
    pub supervisor: Recipient<Notice>,
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        self.allocator.do_send(Account::Close(self.version));
        self.supervisor.do_send(Notice::Gone(self.version));
    }
}

impl Prepared {
    /// `path` is where the config's source is on disk.
    pub fn open(path: &Path, config: ModelConfig) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let plan = Plan::new(&checkpoint, config.quantize, Share::WHOLE)?;
        let language = Language::load(&checkpoint, config.chat_template.as_deref())?;
        let (path, tokens, rows) = (checkpoint.path().display(), language.vocab_len(), plan.vocab());
        ensure!(tokens <= rows, "{path}: the tokenizer has {tokens} tokens, but the model only {rows}");
        Ok(Self { footprint: Footprint::new(&config, &plan)?, config, language, plan })
    }

    pub(super) async fn load(self, tenancy: Tenancy, cores: CoreGroup) -> Result<ServedModel> {
        let Self { footprint, config, language, plan } = self;
        let (version, weights, slab_bytes) = (tenancy.version, footprint.weights, footprint.slab_bytes());
        tenancy.allocator.send(Account::Open { version, weights, slab_bytes }).await?;

        let storage = CpuStorage(cores.isa);
        let (cache, formats) = (storage.cache(plan.kv_shape(config.kv_type)), plan.formats());
        let model = in_background(move || plan.load(&storage)).await?;

        let (runner, batcher) = (Runner { model, cache, vocab: language.vocab_len() }, Batcher::new(footprint.limits));
        let (publisher, activity) = watch::channel(Default::default());
        let preemptions = metrics::counter!("paced_preemptions_total", "model" => config.name);
        let links = Links {
            page_bytes: footprint.page_bytes(),
            cores: cores.clone(),
            activity: publisher,
            preemptions,
            tenancy,
        };
        let scheduler = Scheduler::start_in_arbiter(&cores.thread, move |_| Scheduler::new(batcher, runner, links));
        Ok(ServedModel {
            handle: Arc::new(ModelHandle::new(scheduler, activity)),
            language: Arc::new(language),
            context: footprint.context,
            sampling: config.sampling,
            max_queue: config.max_queue,
            formats,
            weight_bytes: weights,
        })
    }
}

/// Runs `work` on a thread of its own, which does not hold up the daemon's exit as the runtime's would.
async fn in_background<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    let loader = thread::Builder::new().name("paced-load".to_owned());
    loader.spawn(|| drop(sender.send(work()))).context("cannot start a thread")?;
    result.await.map_err(|_| anyhow!("loading panicked"))?
}
