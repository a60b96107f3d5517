//! A model's settings under one interface. Each getter takes the name in `config.json`, then the name in GGUF.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{
    checkpoint::{Checkpoint, Metadata, Settings},
    kernels::{Heads, MAX_HEAD_SIZE},
};

/// Far above any real size, and low enough that products of sizes cannot overflow.
const MAX_SIZE: u64 = 1 << 30;

pub struct Hyperparameters<'a> {
    pub checkpoint: &'a Checkpoint,
    architecture: &'a str,
}

impl<'a> Hyperparameters<'a> {
    pub fn of(checkpoint: &'a Checkpoint) -> Result<Self> {
        let architecture = match checkpoint.settings() {
            Settings::Gguf(metadata) => {
                metadata.string("general.architecture")?.context("general.architecture is missing")?
            }
            Settings::Folder { config } => config["model_type"].as_str().context("config.json has no model_type")?,
        };
        let settings = Self { checkpoint, architecture };
        if let Some(quantization) = settings.json("quantization_config") {
            bail!("weights quantized by {} are not supported", quantization["quant_method"]);
        }
        Ok(settings)
    }

    pub fn architecture(&self) -> &'a str {
        self.architecture
    }

    pub fn gguf(&self) -> Option<&'a Metadata> {
        match self.checkpoint.settings() {
            Settings::Gguf(metadata) => Some(metadata),
            Settings::Folder { .. } => None,
        }
    }

    pub fn is_gguf(&self) -> bool {
        self.gguf().is_some()
    }

    /// A value of `config.json` that is not null. Dots lead into objects.
    pub fn json(&self, key: &str) -> Option<&'a Value> {
        let Settings::Folder { config } = self.checkpoint.settings() else { return None };
        Some(key.split('.').fold(config, |value, key| &value[key])).filter(|value| !value.is_null())
    }

    pub fn key(&self, folder: &str, gguf: &str) -> String {
        if self.is_gguf() { format!("{}.{gguf}", self.architecture) } else { folder.to_owned() }
    }

    /// `None` for zero too, which GGUF writes for "none".
    pub fn optional_size(&self, folder: &str, gguf: &str) -> Result<Option<usize>> {
        let key = self.key(folder, gguf);
        let size = match self.gguf() {
            Some(metadata) => metadata.integer(&key)?,
            None => {
                let whole = |value: &Value| value.as_u64().with_context(|| format!("{key} is {value}, not a size"));
                self.json(&key).map(whole).transpose()?
            }
        };
        ensure!(size <= Some(MAX_SIZE), "{key} is over {MAX_SIZE}");
        Ok(size.filter(|&size| size > 0).map(|size| size as usize))
    }

    pub fn size(&self, folder: &str, gguf: &str) -> Result<usize> {
        self.optional_size(folder, gguf)?.with_context(|| format!("{} is missing or zero", self.key(folder, gguf)))
    }

    /// A positive number.
    pub fn number(&self, folder: &str, gguf: &str) -> Result<Option<f32>> {
        let key = self.key(folder, gguf);
        let number = match self.gguf() {
            Some(metadata) => metadata.float(&key)?,
            None => self.json(&key).map(|value| value.as_f64().unwrap_or(f64::NAN)),
        };
        let number = number.map(|number| number as f32);
        ensure!(number.is_none_or(|number| number.is_finite() && number > 0.0), "{key} is not a positive number");
        Ok(number)
    }

    pub fn hidden(&self) -> Result<usize> {
        self.size("hidden_size", "embedding_length")
    }

    pub fn layers(&self) -> Result<usize> {
        let (layers, tensors) =
            (self.size("num_hidden_layers", "block_count")?, self.checkpoint.tensor_names().count());
        ensure!(layers <= tensors, "it declares {layers} layers, but holds only {tensors} tensors");
        Ok(layers)
    }

    pub fn heads(&self) -> Result<Heads> {
        let queries = self.size("num_attention_heads", "attention.head_count")?;
        let kv = self.optional_size("num_key_value_heads", "attention.head_count_kv")?.unwrap_or(queries);
        let size = self.optional_size("head_dim", "attention.key_length")?.unwrap_or(self.hidden()? / queries);
        ensure!(queries % kv == 0, "{queries} query heads cannot share {kv} KV heads evenly");
        ensure!(
            size % 2 == 0 && (2..=MAX_HEAD_SIZE).contains(&size),
            "a head size of {size} is not supported; it must be even and at most {MAX_HEAD_SIZE}"
        );
        Ok(Heads { queries, kv, size })
    }

    /// Whether the embedding also serves as the tensor `head`.
    pub fn is_tied(&self, head: &str) -> bool {
        match self.json("tie_word_embeddings") {
            Some(tied) => tied == true,
            None => self.checkpoint.tensor(head).is_none(),
        }
    }

    pub fn weight(&self, folder: &str, gguf: &str) -> String {
        format!("{}.weight", if self.is_gguf() { gguf } else { folder })
    }

    pub fn layer_weight(&self, layer: usize, folder: &str, gguf: &str) -> String {
        self.weight(&format!("model.layers.{layer}.{folder}"), &format!("blk.{layer}.{gguf}"))
    }
}
