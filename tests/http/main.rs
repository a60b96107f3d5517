//! The HTTP API of a real daemon, serving SmolLM2-135M-Instruct.
//!
//! Expected token ids, texts and logprobs are those of `transformers` in float32.

mod access;
mod chat;
mod client;
mod completions;
mod fleet;
mod lifecycle;
mod load;
mod metrics;
mod refusals;
mod sampling;
#[path = "../support/mod.rs"]
mod support;
mod terminal_chat;
mod text;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use support::{Daemon, Setup, smol};

const CHAT: &str = "/v1/chat/completions";
const COMPLETIONS: &str = "/v1/completions";

const FRANCE: &str = "The capital of France is";
const FRANCE_IDS: [u32; 5] = [504, 3575, 282, 4649, 314];
/// Each word and the full stop is a token.
const FRANCE_GOES_ON: &str = " Paris. Paris is the largest city in";
const END_OF_TURN: &str = "2";

/// The daemon of all tests that neither configure nor watch theirs.
fn shared() -> &'static Daemon {
    static DAEMON: LazyLock<Daemon> = LazyLock::new(|| Daemon::start(&smol(r#"aliases = ["org/small"]"#)));
    &DAEMON
}

/// The table of a tiny model, for tests that need no real text.
const TINY: &str = "[models.smol]\nsource = \"tiny\"\n";

/// `more` follows `TINY` in the config.
fn tiny_daemon(more: &str) -> Daemon {
    Setup { config: &format!("{TINY}{more}"), models: &[("tiny", 1)], ..Setup::default() }.start()
}

/// Tests with a daemon of their own take turns, as each daemon takes every core.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn merged(mut request: Value, fields: Value) -> Value {
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

/// A greedy request that gets `FRANCE_GOES_ON`, unless `fields` say otherwise.
fn completion(fields: Value) -> Value {
    merged(json!({ "model": "smol", "prompt": FRANCE, "temperature": 0, "max_tokens": 8 }), fields)
}

/// A greedy request of 37 tokens that gets "The capital of France is Paris.", unless `fields` say otherwise.
fn question(fields: Value) -> Value {
    let messages = json!([{ "role": "user", "content": "What is the capital of France?" }]);
    merged(json!({ "model": "smol", "messages": messages, "temperature": 0, "max_tokens": 7 }), fields)
}

/// A prompt of `length` tokens that shares no prefix with those of other `seed`s.
fn filler(seed: usize, length: usize) -> Vec<usize> {
    (0..length).map(|position| 1000 + seed + position * 7 % 500).collect()
}

fn assert_close(actual: &Value, expected: f64) {
    assert!((actual.as_f64().unwrap() - expected).abs() < 0.1, "{actual} is not near {expected}");
}
