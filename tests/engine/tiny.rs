//! A tiny Llama checkpoint in which every parameter is random.

use std::{collections::BTreeMap, fs};

use anyhow::Result;
use fastrand::Rng;
use half::bf16;
use paced::{
    checkpoint::Checkpoint,
    config::Quantize,
    engine::Token,
    models::{Plan, Share},
};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};

pub const VOCAB: usize = 83;

pub struct Tiny {
    pub config: Value,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<bf16>)>,
}

impl Tiny {
    /// Wide enough for K-quants but for the attention's output, which is 192 wide.
    pub fn new() -> Self {
        let config = json!({
            "model_type": "llama", "hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 2,
            "num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 32, "max_position_embeddings": 1024,
            "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
        });
        let layer: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[256]),
            ("self_attn.q_proj", &[192, 256]),
            ("self_attn.k_proj", &[96, 256]),
            ("self_attn.v_proj", &[96, 256]),
            ("self_attn.o_proj", &[256, 192]),
            ("post_attention_layernorm", &[256]),
            ("mlp.gate_proj", &[768, 256]),
            ("mlp.up_proj", &[768, 256]),
            ("mlp.down_proj", &[256, 768]),
        ];
        let ends: [(&str, &[usize]); 3] =
            [("model.embed_tokens", &[VOCAB, 256]), ("model.norm", &[256]), ("lm_head", &[VOCAB, 256])];
        let layers =
            (0..2).flat_map(|index| layer.map(|(name, shape)| (format!("model.layers.{index}.{name}"), shape)));

        let mut rng = Rng::with_seed(1);
        let tensors = layers.chain(ends.map(|(name, shape)| (name.to_owned(), shape))).map(|(name, shape)| {
            let (mean, spread) = if shape.len() == 1 { (1.0, 1.0) } else { (0.0, 0.3) };
            let values = (0..shape.iter().product()).map(|_| bf16::from_f32(mean + spread * (rng.f32() - 0.5)));
            (format!("{name}.weight"), (shape.to_vec(), values.collect()))
        });
        Self { config, tensors: tensors.collect() }
    }

    pub fn plan(&self, quantize: Option<Quantize>, share: Share) -> Result<Plan> {
        let folder = tempfile::tempdir()?;
        let views = self.tensors.iter().map(|(name, (shape, values))| {
            (name, TensorView::new(Dtype::BF16, shape.clone(), bytemuck::cast_slice(values)).unwrap())
        });
        fs::write(folder.path().join("model.safetensors"), safetensors::serialize(views, None)?)?;
        fs::write(folder.path().join("config.json"), self.config.to_string())?;
        Plan::new(&Checkpoint::open(folder.path())?, quantize, share)
    }
}

pub fn prompt(seed: u64, len: usize) -> Vec<Token> {
    let mut rng = Rng::with_seed(seed);
    (0..len).map(|_| rng.u32(..VOCAB as u32)).collect()
}
