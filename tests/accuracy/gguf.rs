//! Writes SmolLM2's safetensors as a GGUF file, with the same tensors as `scripts/llama_gguf.py` makes.

use std::{fs, iter::zip, path::Path};

use half::bf16;
use paced::kernels::{Format, formats::FlatBlock};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const ALIGNMENT: usize = 32;

/// Writes the checkpoint in `folder` to `path`, and returns the SHA-256 of its tensors' data.
pub fn write(folder: &Path, path: &Path, matrix_format: fn(&str) -> Format) -> String {
    let read = |name| fs::read(folder.join(name)).unwrap();
    let read_json = |name| serde_json::from_slice::<Value>(&read(name)).unwrap();
    let config = read_json("config.json");
    let number = |field: &str| config[field].as_u64().unwrap() as usize;
    let head_dim = number("hidden_size") / number("num_attention_heads");
    let metadata = metadata(&config, head_dim, &read_json("tokenizer.json"), &read_json("tokenizer_config.json"));
    let names = tensor_names(number("num_hidden_layers"));

    let mut header = b"GGUF\x03\0\0\0".to_vec();
    put_u64(&mut header, names.len());
    put_u64(&mut header, metadata.as_object().unwrap().len());
    for (key, value) in metadata.as_object().unwrap() {
        put_string(&mut header, key);
        header.extend(value_type(value).to_le_bytes());
        put_value(&mut header, value);
    }

    let weights = read("model.safetensors");
    let weights = SafeTensors::deserialize(&weights).unwrap();
    let (mut data, mut digest) = (Vec::new(), Sha256::new());
    for (source, name) in names {
        let tensor = weights.tensor(&format!("model.{source}.weight")).unwrap();
        let shape = tensor.shape();
        let format = if shape.len() == 2 { matrix_format(&name) } else { Format::F32 };
        put_string(&mut header, &format!("{name}.weight"));
        header.extend((shape.len() as u32).to_le_bytes());
        shape.iter().rev().for_each(|&len| put_u64(&mut header, len));
        header.extend(tensor_type(format).to_le_bytes());
        put_u64(&mut header, data.len());

        let start = data.len();
        let rows: Vec<_> = tensor.data().chunks(2 * shape.last().unwrap()).collect();
        let rotated = name.ends_with("attn_q") || name.ends_with("attn_k");
        for row in 0..rows.len() {
            put_row(&mut data, rows[if rotated { unpaired(row, head_dim) } else { row }], format);
        }
        digest.update(&data[start..]);
        pad(&mut data);
    }
    pad(&mut header);
    fs::write(path, [header, data].concat()).unwrap();
    hex::encode(digest.finalize())
}

/// The Hugging Face row in a GGUF row of Q or K. RoPE pairs the halves of a head there, and neighbours here.
fn unpaired(row: usize, head_dim: usize) -> usize {
    let within = row % head_dim;
    row - within + within / 2 + within % 2 * head_dim / 2
}

fn tensor_names(layers: usize) -> Vec<(String, String)> {
    const LAYER: [(&str, &str); 9] = [
        ("input_layernorm", "attn_norm"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.o_proj", "attn_output"),
        ("post_attention_layernorm", "ffn_norm"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
    ];
    let mut names = vec![("embed_tokens".into(), "token_embd".into())];
    for i in 0..layers {
        names.extend(LAYER.map(|(source, name)| (format!("layers.{i}.{source}"), format!("blk.{i}.{name}"))));
    }
    names.push(("norm".into(), "output_norm".into()));
    names
}

fn metadata(config: &Value, head_dim: usize, tokenizer: &Value, tokenizer_config: &Value) -> Value {
    const NORMAL: i32 = 1;
    const CONTROL: i32 = 3;
    let index = |id: &Value| id.as_u64().unwrap() as usize;
    let mut tokens = vec![""; index(&config["vocab_size"])];
    let mut types = vec![NORMAL; tokens.len()];
    for (text, id) in tokenizer["model"]["vocab"].as_object().unwrap() {
        tokens[index(id)] = text;
    }
    for added in tokenizer["added_tokens"].as_array().unwrap() {
        types[index(&added["id"])] = CONTROL;
    }
    json!({
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.dimension_count": head_dim,
        "llama.rope.freq_base": config["rope_theta"].as_f64(),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": types,
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": tokenizer_config["chat_template"],
    })
}

/// GGUF's codes for u32, f32, a string and an array.
fn value_type(value: &Value) -> u32 {
    match value {
        _ if value.is_u64() => 4,
        Value::Number(_) => 6,
        Value::String(_) => 8,
        _ => 9,
    }
}

fn put_value(out: &mut Vec<u8>, value: &Value) {
    const I32: u32 = 5;
    match value {
        _ if value.is_u64() => out.extend((value.as_u64().unwrap() as u32).to_le_bytes()),
        Value::Number(number) => out.extend((number.as_f64().unwrap() as f32).to_le_bytes()),
        Value::String(text) => put_string(out, text),
        _ => {
            let items = value.as_array().unwrap();
            out.extend(if items[0].is_u64() { I32 } else { value_type(&items[0]) }.to_le_bytes());
            put_u64(out, items.len());
            items.iter().for_each(|item| put_value(out, item));
        }
    }
}

fn put_u64(out: &mut Vec<u8>, number: usize) {
    out.extend((number as u64).to_le_bytes());
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_u64(out, text.len());
    out.extend(text.bytes());
}

fn pad(out: &mut Vec<u8>) {
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
}

fn tensor_type(format: Format) -> u32 {
    match format {
        Format::F32 => 0,
        Format::Q4_0 => 2,
        Format::Q5_0 => 6,
        Format::Q8_0 => 8,
        Format::BF16 => 30,
        _ => panic!("no test file holds {format}"),
    }
}

fn put_row(out: &mut Vec<u8>, bf16_row: &[u8], format: Format) {
    for stored in bf16_row.as_chunks::<64>().0 {
        let values = bytemuck::cast::<_, [bf16; 32]>(*stored).map(bf16::to_f32);
        match format {
            Format::F32 => out.extend(bytemuck::bytes_of(&values)),
            Format::Q4_0 => put_block::<4>(out, &values),
            Format::Q5_0 => put_block::<5>(out, &values),
            Format::Q8_0 => put_block::<8>(out, &values),
            _ => out.extend(stored),
        }
    }
}

fn put_block<const BITS: usize>(out: &mut Vec<u8>, values: &[f32; 32]) {
    let FlatBlock { scale, codes } = FlatBlock::<BITS>::quantize(values);
    out.extend(scale.to_le_bytes());
    if BITS == 8 {
        return out.extend(codes.map(|code| code ^ 128));
    }
    if BITS == 5 {
        out.extend(codes.iter().rfold(0, |fifth_bits, code| fifth_bits << 1 | u32::from(code >> 4)).to_le_bytes());
    }
    out.extend(zip(&codes[..16], &codes[16..]).map(|(low, high)| low & 15 | high << 4));
}
