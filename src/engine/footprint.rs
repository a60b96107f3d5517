//! The memory that a model takes, known before it is loaded.

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::Limits;
use crate::{
    config::{Context, ModelConfig},
    kernels::PAGE_TOKENS,
    models::Plan,
};

/// A model is not loaded where its sequences would have to be shorter than this.
const LEAST_CONTEXT: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    pub weights: u64,
    pub kv_bytes_per_token: u64,
    /// The longest sequence that its config allows.
    pub context: usize,
    pub limits: Limits,
}

impl Footprint {
    pub fn new(config: &ModelConfig, plan: &Plan) -> Result<Self> {
        let own = plan.context;
        let context = match config.context {
            None => own,
            Some(Context::AtMost(tokens)) => tokens.min(own),
            Some(Context::Exactly(tokens)) => {
                ensure!(tokens <= own, "context is {tokens}, but the model's own is only {own}");
                tokens
            }
        };
        let shape = plan.kv_shape(config.kv_type);
        let page_bytes = shape.page_bytes() as u64;
        let max_pages = config.kv_memory.unwrap_or(u64::MAX) / page_bytes;
        ensure!(max_pages > 0, "kv_memory is less than one page, which takes {}", ByteSize(page_bytes));
        let limits = Limits::new(shape, max_pages as usize, plan.attention_parity());
        Ok(Self { weights: plan.weight_bytes(), kv_bytes_per_token: page_bytes / PAGE_TOKENS as u64, context, limits })
    }

    pub fn page_bytes(&self) -> u64 {
        self.kv_bytes_per_token * PAGE_TOKENS as u64
    }

    pub fn slab_bytes(&self) -> u64 {
        self.page_bytes() * self.limits.pages_per_slab as u64
    }

    /// The longest sequence that fits alone in `kv_memory`, and in the whole slabs of `kv_budget` bytes.
    pub fn context_within(&self, kv_budget: u64) -> usize {
        let pages = (kv_budget / self.slab_bytes()) as usize * self.limits.pages_per_slab;
        self.context.min(pages.min(self.limits.max_pages) * PAGE_TOKENS)
    }

    /// The budget that its longest sequence takes.
    pub fn full_kv(&self) -> u64 {
        self.kv_for(self.context)
    }

    /// The budget without which it is not worth loading.
    pub fn least_kv(&self) -> u64 {
        self.kv_for(self.context.min(LEAST_CONTEXT))
    }

    /// The budget that a sequence of `tokens` takes.
    pub fn kv_for(&self, tokens: usize) -> u64 {
        let pages = tokens.div_ceil(PAGE_TOKENS).min(self.limits.max_pages);
        self.slab_bytes() * pages.div_ceil(self.limits.pages_per_slab) as u64
    }
}
