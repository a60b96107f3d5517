//! Requests that compete for a model.

use std::{
    io::{ErrorKind, Read},
    thread,
};

use serde_json::{Value, json};

use crate::{
    COMPLETIONS, FRANCE_GOES_ON, completion, filler, merged, shared,
    support::{Daemon, smol},
    take_turn,
};

/// At 22.5 KiB a token, room for one whole context and little else.
const TIGHT: &str = "context = 2048\nkv_memory = \"48MiB\"";

fn generating(seed: usize, prompt: usize, max_tokens: usize) -> Value {
    completion(json!({ "prompt": filler(seed, prompt), "max_tokens": max_tokens, "ignore_eos": true }))
}

/// Keeps a `TIGHT` daemon busy, with too little room left for `blocked`.
fn hog(daemon: &Daemon) -> impl Sized {
    let mut stream = daemon.stream(COMPLETIONS, &generating(0, 250, 1790));
    stream.next();
    stream
}

fn blocked(seed: usize) -> Value {
    generating(seed, 2040, 1)
}

fn wait_until_idle(daemon: &Daemon) {
    for figure in ["waiting", "running", "kv_used_bytes"] {
        daemon.wait_until(figure, |value| value == 0);
    }
}

#[test]
fn a_hang_up_in_prefill_or_decode_ends_the_work_and_frees_its_pages() {
    let _turn = take_turn();
    let daemon = Daemon::start(&smol(""));
    for stream in [true, false] {
        for (prompt, progress) in [(8000, "kv_used_bytes"), (5, "generated_tokens")] {
            let mut request = generating(usize::from(stream), prompt, 8192 - prompt);
            request["stream"] = stream.into();
            let (generated, before) = (daemon.figure("generated_tokens"), daemon.figure(progress));
            let connection = daemon.post_and_hold(COMPLETIONS, &request);
            daemon.wait_until(progress, |now| now > before);
            drop(connection);
            wait_until_idle(&daemon);
            let generated = daemon.figure("generated_tokens") - generated;
            assert!(if prompt == 5 { generated < 1000 } else { generated == 0 }, "{generated} tokens");
        }
    }
    assert_eq!(daemon.complete(json!({}))["text"], FRANCE_GOES_ON);
}

#[test]
fn a_full_queue_is_a_429_until_those_in_it_hang_up() {
    let _turn = take_turn();
    let daemon = Daemon::start(&smol(&format!("{TIGHT}\nmax_queue = 2")));
    let hog = hog(&daemon);
    let queued = (daemon.stream(COMPLETIONS, &blocked(1)), daemon.post_and_hold(COMPLETIONS, &blocked(2)));
    daemon.wait_until("waiting", |waiting| waiting == 2);
    let refusal = daemon.post(COMPLETIONS, &blocked(3));
    assert!(refusal.error(429).contains("max_queue is 2") && refusal.headers["retry-after"] == "1");

    drop(queued);
    daemon.wait_until("waiting", |waiting| waiting == 0);
    assert_eq!(daemon.complete(json!({}))["text"], FRANCE_GOES_ON);
    assert!(daemon.figure("prompt_tokens") < 2040, "an abandoned prompt was read");
    drop(hog);
    wait_until_idle(&daemon);
}

#[test]
fn a_long_prompt_holds_up_neither_its_headers_nor_health_nor_a_running_stream() {
    let _turn = take_turn();
    let daemon = Daemon::start(&smol(""));
    let mut running = daemon.stream(COMPLETIONS, &generating(0, 5, 8000));
    running.next();
    let mut request = generating(1, 7000, 1);
    request["stream"] = true.into();
    let mut long = daemon.post_and_hold(COMPLETIONS, &request);
    let mut received = vec![0; 12];
    long.read_exact(&mut received).unwrap();
    assert_eq!(received, b"HTTP/1.1 200");

    daemon.wait_until("running", |running| running == 2);
    let generated = daemon.figure("generated_tokens");
    assert_eq!(daemon.get("/health").status, 200);
    daemon.wait_until("generated_tokens", |now| now >= generated + 10);
    assert_eq!(running.take(10).count(), 10);

    long.set_nonblocking(true).unwrap();
    assert_eq!(long.read_to_end(&mut received).unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!String::from_utf8(received).unwrap().contains("data:"), "the others waited for the long prompt");
}

#[test]
fn a_silent_stream_is_kept_alive() {
    // A control token has no text, so nothing is sent for it.
    let request = completion(json!({ "logit_bias": { "3": 100 }, "max_tokens": 8000 }));
    assert_eq!(shared().stream(COMPLETIONS, &request).0.next().unwrap().unwrap(), ": keep-alive");
}

#[test]
fn a_full_cache_delays_requests_and_changes_none() {
    let _turn = take_turn();
    let requests = [10, 11, 12, 13].map(|seed| {
        let fields = json!({ "temperature": 1, "seed": seed, "logprobs": 1 });
        merged(generating(seed, 60, 100), fields)
    });
    let ask_all = |daemon: &Daemon| {
        thread::scope(|scope| {
            let askers = requests.each_ref().map(|request| scope.spawn(|| daemon.ask(COMPLETIONS, request)));
            askers.map(|asker| asker.join().unwrap()["choices"].take())
        })
    };
    let daemon = Daemon::start(&smol("context = 256\nkv_memory = \"9MiB\""));
    assert_eq!(ask_all(&daemon), ask_all(shared()));
    assert!(daemon.figure("preemptions") > 0);
    wait_until_idle(&daemon);
}
