//! The daemon's logprobs against float32 `transformers`. `scripts/reference_logprobs.py` makes the fixture.

mod gguf;
#[path = "../support/mod.rs"]
mod support;

use std::{collections::HashMap, iter::zip, sync::LazyLock};

use paced::{checkpoint, kernels::Format};
use serde::Deserialize;
use serde_json::{Value, json};
use support::{Daemon, SOURCE, smol};

/// Our mean error may be this many times llama.cpp's.
const ALLOWANCE: f64 = 1.5;

#[derive(Deserialize)]
struct Fixture {
    prompts: Vec<Vec<u32>>,
    files: HashMap<String, Reference>,
    /// llama.cpp's errors against the unquantized weights, on `llama-quantize`'s files.
    llama_quantize_errors: HashMap<String, f64>,
    /// llama.cpp's error on the Q8_0 file with a q8_0 cache.
    q8_kv_error: f64,
}

#[derive(Deserialize)]
struct Reference {
    tensors_sha256: String,
    llama_cpp_error: f64,
    /// Of every prompt's tokens but its first.
    logprobs: Vec<f64>,
}

static FIXTURE: LazyLock<Fixture> =
    LazyLock::new(|| serde_json::from_str(include_str!("../fixtures/logprobs.json")).unwrap());

fn served_logprobs(daemon: &Daemon, prompt: &[u32]) -> Vec<f64> {
    let request = json!({"model": "smol", "prompt": prompt, "echo": true, "logprobs": 1, "max_tokens": 0});
    let post = ureq::post(format!("http://{}/v1/completions", daemon.address)).config().proxy(None).build();
    let body = post.content_type("application/json").send(request.to_string()).unwrap().into_body();
    let reply: Value = serde_json::from_reader(body.into_reader()).unwrap();
    let logprobs = reply["choices"][0]["logprobs"]["token_logprobs"].as_array().unwrap();
    assert_eq!(logprobs.len(), prompt.len());
    logprobs[1..].iter().map(|logprob| logprob.as_f64().unwrap()).collect()
}

fn assert_error_within_allowance(config: &str, expected: &[f64], llama_cpp_error: f64) {
    let daemon = Daemon::start(config);
    let served = FIXTURE.prompts.iter().flat_map(|prompt| served_logprobs(&daemon, prompt));
    let error = zip(served, expected).map(|(ours, theirs)| (ours - theirs).abs()).sum::<f64>() / expected.len() as f64;
    println!("mean error {error:.5}, llama.cpp's {llama_cpp_error:.5}");
    assert!(error <= ALLOWANCE * llama_cpp_error);
}

fn assert_as_accurate_as_llama_cpp(config: &str, file: &str) {
    let reference = &FIXTURE.files[file];
    assert_error_within_allowance(config, &reference.logprobs, reference.llama_cpp_error);
}

fn assert_gguf_as_accurate_as_llama_cpp(file: &str, matrix_format: fn(&str) -> Format) {
    let safetensors = checkpoint::fetch(&SOURCE.parse().unwrap()).unwrap();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = folder.path().join("model.gguf");
    let digest = gguf::write(&safetensors, &path, matrix_format);
    assert_eq!(digest, FIXTURE.files[file].tensors_sha256, "these are not the tensors that llama.cpp ran");
    assert_as_accurate_as_llama_cpp(&format!("[models.smol]\nsource = {path:?}\n"), file);
}

fn assert_as_accurate_as_llama_quantize(format: &str) {
    let config = smol(&format!("quantize = {format:?}"));
    assert_error_within_allowance(&config, &FIXTURE.files["bf16"].logprobs, FIXTURE.llama_quantize_errors[format]);
}

#[test]
fn safetensors_agree_with_transformers() {
    assert_as_accurate_as_llama_cpp(&smol(""), "bf16");
}

#[test]
fn safetensors_quantized_to_q8_0_agree_with_transformers() {
    assert_as_accurate_as_llama_cpp(&smol(r#"quantize = "q8_0""#), "q8_0");
}

#[test]
fn a_q8_kv_cache_costs_about_as_little_as_llama_cpps() {
    let config = smol("quantize = \"q8_0\"\nkv_type = \"q8\"");
    assert_error_within_allowance(&config, &FIXTURE.files["q8_0"].logprobs, FIXTURE.q8_kv_error);
}

#[test]
fn a_bf16_gguf_file_agrees_with_transformers() {
    assert_gguf_as_accurate_as_llama_cpp("bf16", |_| Format::BF16);
}

#[test]
fn a_q8_0_gguf_file_agrees_with_transformers() {
    assert_gguf_as_accurate_as_llama_cpp("q8_0", |_| Format::Q8_0);
}

#[test]
fn a_gguf_file_that_mixes_formats_within_fused_projections_agrees_with_transformers() {
    assert_gguf_as_accurate_as_llama_cpp("mixed", |name| match name.rsplit('.').next() {
        Some("attn_q" | "ffn_up" | "ffn_down") => Format::Q4_0,
        _ => Format::Q5_0,
    });
}

#[test]
fn quantizing_to_q4_k_loses_about_as_little_as_llama_quantize() {
    assert_as_accurate_as_llama_quantize("q4_k");
}

#[test]
fn quantizing_to_q6_k_loses_about_as_little_as_llama_quantize() {
    assert_as_accurate_as_llama_quantize("q6_k");
}
