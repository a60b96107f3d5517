//! From a model's config to a running scheduler.

use std::{sync::Arc, thread};

use actix::{Actor, Addr};
use anyhow::{Context as _, Result, anyhow, ensure};
use bytesize::ByteSize;
use tokio::sync::{oneshot, watch};

use super::{
    ModelHandle, ServedModel,
    allocator::{KvAllocator, Release, Reserve},
    scheduler::{Links, Scheduler},
    worker::CoreGroup,
};
use crate::{
    checkpoint::{self, Checkpoint},
    config::{Context, ModelConfig},
    engine::{Batcher, Holder, Limits, Runner},
    kernels::{CpuStorage, KvShape, PAGE_TOKENS, Storage},
    models::{Plan, Share},
    text::Language,
};

pub struct Loader {
    pub config: ModelConfig,
    pub holder: Holder,
    pub cores: CoreGroup,
    pub allocator: Addr<KvAllocator>,
}

impl Loader {
    pub async fn load(self) -> Result<Arc<ServedModel>> {
        let served = self.try_load().await;
        if served.is_err() {
            self.allocator.do_send(Release(self.holder));
        }
        served.map(Arc::new)
    }

    async fn try_load(&self) -> Result<ServedModel> {
        let Self { config, holder, cores, allocator } = self;
        let (source, quantize) = (config.source.clone(), config.quantize);
        let (checkpoint, plan) = in_background(move || {
            let checkpoint = Checkpoint::open(&checkpoint::fetch(&source)?)?;
            let plan = Plan::new(&checkpoint, quantize, Share::WHOLE)?;
            Ok((checkpoint, plan))
        })
        .await?;

        let (shape, weight_bytes, formats) = (plan.kv_shape(config.kv_type), plan.weight_bytes(), plan.formats());
        let page_bytes = shape.page_bytes() as u64;
        let slab_bytes = page_bytes * shape.pages_per_slab() as u64;
        let kv_budget = allocator.send(Reserve { holder: *holder, weights: weight_bytes, slab_bytes }).await??;
        let kv_cap = config.kv_memory.unwrap_or(u64::MAX);
        let context = self.context(&plan, shape, kv_cap.min(kv_budget / slab_bytes * slab_bytes))?;
        let limits = Limits::new(shape, (kv_cap / page_bytes) as usize, plan.attention_parity());

        let (storage, template) = (CpuStorage(cores.isa), config.chat_template.clone());
        let (language, model) = in_background(move || {
            let rows = plan.vocab();
            let (language, model) =
                rayon::join(|| Language::load(&checkpoint, template.as_deref()), || plan.load(&storage));
            let (language, path) = (language?, checkpoint.path().display());
            let tokens = language.vocab_len();
            ensure!(tokens <= rows, "{path}: the tokenizer has {tokens} tokens, but the model only {rows}");
            Ok((language, model?))
        })
        .await?;

        let runner = Runner { model, cache: storage.cache(shape), vocab: language.vocab_len() };
        let (publisher, activity) = watch::channel(Default::default());
        let links = Links {
            name: config.name.clone(),
            holder: *holder,
            page_bytes,
            worker: cores.worker.clone(),
            allocator: allocator.clone(),
            activity: publisher,
        };
        let scheduler =
            Scheduler::start_in_arbiter(&cores.thread, move |_| Scheduler::new(Batcher::new(limits), runner, links));
        let handle = ModelHandle::new(scheduler, activity, config.max_queue);
        Ok(ServedModel { handle, language, context, sampling: config.sampling.clone(), formats, weight_bytes })
    }

    /// The longest sequence to accept: no longer than fits in `kv_bytes` alone.
    fn context(&self, plan: &Plan, shape: KvShape, kv_bytes: u64) -> Result<usize> {
        let (model, own) = (&self.config.name, plan.context);
        let wanted = match self.config.context {
            None => own,
            Some(Context::AtMost(tokens)) => tokens.min(own),
            Some(Context::Exactly(tokens)) => {
                ensure!(tokens <= own, "context is {tokens}, but the model's own is only {own}");
                tokens
            }
        };
        let fitting = kv_bytes as usize / shape.page_bytes() * PAGE_TOKENS;
        ensure!(fitting > 0, "only {} is left for its KV cache; raise `kv_memory` or `memory`", ByteSize(kv_bytes));
        if fitting < wanted {
            tracing::warn!(model, "KV memory of {} cuts the context from {wanted} to {fitting}", ByteSize(kv_bytes));
        }
        Ok(wanted.min(fitting))
    }
}

/// Runs `work` on a thread of its own, which does not hold up the daemon's exit as the runtime's would.
async fn in_background<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    let loader = thread::Builder::new().name("paced-load".to_owned());
    loader.spawn(|| drop(sender.send(work()))).context("cannot start a thread")?;
    result.await.map_err(|_| anyhow!("loading panicked"))?
}
