//! Llama and its likes, such as SmolLM2.

use anyhow::{Result, ensure};

use super::{
    blueprint::{Block, Blueprint, Family},
    hyperparameters::Hyperparameters,
    rope,
};

pub const FAMILY: Family = Family { names: &["llama"], declare };

fn declare(settings: &Hyperparameters) -> Result<Blueprint> {
    let activation = settings.json("hidden_act").and_then(|name| name.as_str()).unwrap_or("silu");
    ensure!(activation == "silu", "the activation {activation:?} is not supported");
    let experts = settings.optional_size("num_local_experts", "expert_count")?;
    ensure!(experts.is_none(), "mixtures of experts are not supported");

    let width = settings.size("intermediate_size", "feed_forward_length")?;
    let blocks = (0..settings.layers()?).flat_map(|layer| {
        let name = |folder, gguf| settings.layer_weight(layer, folder, gguf);
        [
            Block::Attention {
                norm: name("input_layernorm", "attn_norm"),
                q: name("self_attn.q_proj", "attn_q"),
                k: name("self_attn.k_proj", "attn_k"),
                v: name("self_attn.v_proj", "attn_v"),
                out: name("self_attn.o_proj", "attn_output"),
                adjacent_pairs: settings.is_gguf(),
            },
            Block::GatedMlp {
                norm: name("post_attention_layernorm", "ffn_norm"),
                gate: name("mlp.gate_proj", "ffn_gate"),
                up: name("mlp.up_proj", "ffn_up"),
                down: name("mlp.down_proj", "ffn_down"),
                width,
            },
        ]
    });

    let heads = settings.heads()?;
    let (embedding, head) = (settings.weight("model.embed_tokens", "token_embd"), settings.weight("lm_head", "output"));
    Ok(Blueprint {
        hidden: settings.hidden()?,
        context: settings.size("max_position_embeddings", "context_length")?,
        norm_epsilon: settings.number("rms_norm_eps", "attention.layer_norm_rms_epsilon")?.unwrap_or(1e-6),
        heads,
        frequencies: rope::frequencies(settings, heads.size)?,
        head: if settings.is_tied(&head) { embedding.clone() } else { head },
        embedding,
        blocks: blocks.collect(),
        final_norm: settings.weight("model.norm", "output_norm"),
        unused: &["rotary_emb.inv_freq", "rope_freqs.weight", "lm_head.weight"],
    })
}
