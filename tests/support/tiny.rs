//! A tiny Llama checkpoint in which every parameter is random.

use std::{collections::BTreeMap, fs, path::Path};

use fastrand::Rng;
use half::bf16;
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Map, Value, json};

const HIDDEN: usize = 256;
/// Their ids follow those of the bytes. A byte's id is its value.
const CONTROLS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Writes a model that a daemon can serve, with a context of 2048 and about 1.5 MB in each layer.
/// Its greedy replies are letters, one for each token, and only `max_tokens` ends them.
pub fn write(folder: &Path, seed: u64, layers: usize) {
    let mut weights = Weights::random(seed, layers, 256 + CONTROLS.len());
    let (_, head) = weights.tensors.get_mut("lm_head.weight").unwrap();
    for (token, row) in head.chunks_mut(HIDDEN).enumerate() {
        if !u8::try_from(token).is_ok_and(|byte| byte.is_ascii_alphabetic()) {
            row.fill(bf16::ZERO);
        }
    }
    weights.write(folder);
    let settings = json!({ "eos_token": "<|im_end|>", "chat_template": TEMPLATE });
    fs::write(folder.join("tokenizer_config.json"), settings.to_string()).unwrap();
    fs::write(folder.join("tokenizer.json"), tokenizer().to_string()).unwrap();
}

fn tokenizer() -> Value {
    let mut stand_ins = '\u{100}'..;
    let mut spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xA1..=0xAC | 0xAE.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let vocab: Map<_, _> = (0..=255).map(|byte| (spell(byte).to_string(), json!(byte))).collect();
    let control = |(id, text): (u32, &str)| {
        json!({
            "id": id, "content": text, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true });
    json!({
        "version": "1.0", "truncation": null, "padding": null, "normalizer": null, "post_processor": null,
        "added_tokens": (256..).zip(CONTROLS).map(control).collect::<Vec<_>>(),
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "model": { "type": "BPE", "vocab": vocab, "merges": [] },
    })
}

/// A checkpoint without its tokenizer.
pub struct Weights {
    pub config: Value,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<bf16>)>,
}

impl Weights {
    /// Wide enough for K-quants but for the attention's output, which is 192 wide.
    pub fn random(seed: u64, layers: usize, vocab: usize) -> Self {
        let config = json!({
            "model_type": "llama", "hidden_size": HIDDEN, "intermediate_size": 768, "num_hidden_layers": layers,
            "num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 32, "max_position_embeddings": 2048,
            "rms_norm_eps": 1e-5, "tie_word_embeddings": false,
        });
        let layer: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[HIDDEN]),
            ("self_attn.q_proj", &[192, HIDDEN]),
            ("self_attn.k_proj", &[96, HIDDEN]),
            ("self_attn.v_proj", &[96, HIDDEN]),
            ("self_attn.o_proj", &[HIDDEN, 192]),
            ("post_attention_layernorm", &[HIDDEN]),
            ("mlp.gate_proj", &[768, HIDDEN]),
            ("mlp.up_proj", &[768, HIDDEN]),
            ("mlp.down_proj", &[HIDDEN, 768]),
        ];
        let ends: [(&str, &[usize]); 3] =
            [("model.embed_tokens", &[vocab, HIDDEN]), ("model.norm", &[HIDDEN]), ("lm_head", &[vocab, HIDDEN])];
        let layers =
            (0..layers).flat_map(|index| layer.map(|(name, shape)| (format!("model.layers.{index}.{name}"), shape)));

        let mut rng = Rng::with_seed(seed);
        let tensors = layers.chain(ends.map(|(name, shape)| (name.to_owned(), shape))).map(|(name, shape)| {
            let (mean, spread) = if shape.len() == 1 { (1.0, 1.0) } else { (0.0, 0.3) };
            let values = (0..shape.iter().product()).map(|_| bf16::from_f32(mean + spread * (rng.f32() - 0.5)));
            (format!("{name}.weight"), (shape.to_vec(), values.collect()))
        });
        Self { config, tensors: tensors.collect() }
    }

    pub fn write(&self, folder: &Path) {
        let views = self.tensors.iter().map(|(name, (shape, values))| {
            (name, TensorView::new(Dtype::BF16, shape.clone(), bytemuck::cast_slice(values)).unwrap())
        });
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("model.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
        fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
    }
}
