//! Several models in one daemon, and edits to them under traffic.

use std::{
    collections::BTreeSet,
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use serde_json::{Value, json};

use crate::{
    COMPLETIONS,
    client::joined,
    support::{Daemon, Setup, wait_for},
};

/// One slab of KV and one tiny model's weights, but not two models'.
const ROOM_FOR_ONE: &str = "memory = \"38.5MB\"\n";

fn table(name: &str, folder: &str, keys: &str) -> String {
    format!("[models.{name}]\nsource = \"{folder}\"\n{keys}\n")
}

fn start(config: &str) -> Daemon {
    Setup { config, models: &[("one", 1), ("two", 2)], ..Setup::default() }.start()
}

fn request(model: &str, max_tokens: usize) -> Value {
    json!({ "model": model, "prompt": "Once upon a time", "temperature": 0, "max_tokens": max_tokens })
}

impl Daemon {
    #[track_caller]
    fn text_of(&self, model: &str, max_tokens: usize) -> String {
        self.ask(COMPLETIONS, &request(model, max_tokens))["choices"][0]["text"].as_str().unwrap().to_owned()
    }

    fn model(&self, name: &str) -> Value {
        self.status()["models"].as_array().unwrap().iter().find(|model| model["name"] == name).unwrap().clone()
    }

    /// Whether the reload succeeded.
    fn edit(&self, config: &str) -> bool {
        self.rewrite(config);
        self.pacectl(&["reload"]).status.success()
    }

    /// Private memory in MB, and open descriptors, once no old version of `model` is left.
    fn holdings(&self, model: &str) -> (u64, usize) {
        assert!(self.pacectl(&["unload", model]).status.success());
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
        let kilobytes: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count();
        assert!(self.pacectl(&["load", model]).status.success());
        (kilobytes / 1000, descriptors)
    }
}

/// What the models in the folders `one` and `two` say, each alone in a daemon that nothing disturbs.
fn undisturbed(max_tokens: usize) -> [String; 2] {
    let texts = ["one", "two"].map(|folder| start(&table("m", folder, "")).text_of("m", max_tokens));
    assert_ne!(texts[0], texts[1]);
    texts
}

/// Swaps a model back and forth while three clients use it.
fn swap_under_traffic(daemon: &Daemon, server_keys: &str, swaps: usize, expected: &[String; 2]) {
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let clients = [false, true, true].map(|streams| {
            let finished = &finished;
            scope.spawn(move || {
                let mut texts = BTreeSet::new();
                while !finished.load(Ordering::Relaxed) {
                    texts.insert(match streams {
                        true => joined(&daemon.stream(COMPLETIONS, &request("m", 40)).collect::<Vec<_>>(), 0),
                        false => daemon.text_of("m", 40),
                    });
                }
                texts
            })
        });
        let swapped = scope.spawn(|| {
            for which in (1..=swaps).map(|swap| swap % 2) {
                assert!(daemon.edit(&(server_keys.to_owned() + &table("m", ["one", "two"][which], ""))));
                assert_eq!(daemon.text_of("m", 40), expected[which]);
            }
        });
        let swapped = swapped.join();
        finished.store(true, Ordering::Relaxed);
        let texts: BTreeSet<_> = clients.into_iter().flat_map(|client| client.join().unwrap()).collect();
        swapped.unwrap();
        assert_eq!(texts, BTreeSet::from(expected.clone()));
    });
}

#[test]
fn a_hundred_swaps_under_traffic_fail_no_request_and_leak_nothing() {
    let (expected, daemon) = (undisturbed(40), start(&table("m", "one", "")));
    swap_under_traffic(&daemon, "", 10, &expected);
    let (memory_before, descriptors_before) = daemon.holdings("m");
    swap_under_traffic(&daemon, "", 100, &expected);
    let (memory, descriptors) = daemon.holdings("m");
    // Each version takes over 5 MB.
    assert!(memory <= memory_before + 4, "{memory_before} MB grew to {memory} MB");
    assert!(descriptors <= descriptors_before + 4, "{descriptors_before} descriptors grew to {descriptors}");
}

#[test]
fn a_swap_without_room_for_both_holds_requests_and_loses_none() {
    let daemon = start(&(ROOM_FOR_ONE.to_owned() + &table("m", "one", "")));
    swap_under_traffic(&daemon, ROOM_FOR_ONE, 10, &undisturbed(40));
}

#[test]
fn a_stream_outlives_its_models_swap_and_removal() {
    let [one, two] = undisturbed(2000);
    let daemon = start(&(table("a", "one", "") + &table("b", "two", "")));
    let streams = ["a", "b"].map(|model| daemon.stream(COMPLETIONS, &request(model, 2000)));
    assert!(daemon.edit(&table("a", "two", "")));
    assert_eq!(streams.map(|stream| joined(&stream.collect::<Vec<_>>(), 0)), [one, two.clone()]);
    assert_eq!(daemon.text_of("a", 20), two[..20]);
    daemon.post(COMPLETIONS, &request("b", 1)).error(404);
}

#[test]
fn an_edit_to_one_model_leaves_anothers_cache_warm() {
    let daemon = start(&(table("a", "one", "") + &table("b", "one", "")));
    daemon.text_of("a", 1);
    assert!(daemon.edit(&(table("a", "one", "aliases = [\"first\"]") + &table("b", "two", ""))));
    let usage = &daemon.ask(COMPLETIONS, &request("first", 1))["usage"];
    assert_eq!(usage["prompt_tokens_details"]["cached_tokens"], "Once upon a time".len() - 1);
}

#[test]
fn a_swap_that_fails_late_leaves_or_brings_back_the_old_model() {
    for server_keys in ["", ROOM_FOR_ONE] {
        let daemon = start(&(server_keys.to_owned() + &table("m", "one", "")));
        let before = daemon.text_of("m", 20);
        let mut weights = fs::read(daemon.path("two/model.safetensors")).unwrap();
        let middle = weights.len() / 2;
        weights[middle..middle + 4].fill(0xff);
        fs::write(daemon.path("two/model.safetensors"), weights).unwrap();
        assert!(!daemon.edit(&(server_keys.to_owned() + &table("m", "two", ""))));
        assert_eq!(daemon.text_of("m", 20), before);
        assert!(daemon.model("m")["swap_error"].as_str().unwrap().contains("two/model.safetensors is damaged"));
    }
}

#[test]
fn with_room_for_one_model_requests_for_two_all_complete() {
    let (expected, on_demand) = (undisturbed(300), "load = \"on-demand\"");
    let daemon = start(&[ROOM_FOR_ONE, &table("a", "one", on_demand), &table("b", "two", on_demand)].concat());
    assert_eq!([daemon.model("a")["state"].clone(), daemon.model("b")["state"].clone()], ["unloaded", "unloaded"]);
    thread::scope(|scope| {
        for (model, expected) in ["a", "b"].into_iter().zip(&expected) {
            let daemon = &daemon;
            scope.spawn(move || (0..3).for_each(|_| assert_eq!(daemon.text_of(model, 300), *expected)));
        }
    });
    assert_ne!(daemon.model("a")["state"], daemon.model("b")["state"]);
}

#[test]
fn a_large_request_wakes_its_model_too() {
    let daemon = start(&table("m", "one", "load = \"on-demand\""));
    let reply = daemon.ask("/detokenize", &json!({ "model": "m", "tokens": vec![b'a'; 20_000] }));
    assert_eq!(reply["prompt"], "a".repeat(20_000));
}

#[test]
fn the_only_slab_flows_to_whichever_model_is_busy() {
    let expected = undisturbed(200);
    let daemon = start(&["memory = \"45MB\"\n", &table("a", "one", ""), &table("b", "two", "")].concat());
    daemon.text_of("a", 200);
    assert_ne!(daemon.model("a")["activity"]["kv_cached_bytes"], 0);
    daemon.text_of("b", 200);
    assert_eq!(daemon.model("a")["activity"]["kv_cached_bytes"], 0);
    thread::scope(|scope| {
        let at_once = ["a", "b"].map(|model| scope.spawn(|| daemon.text_of(model, 200)));
        assert_eq!(at_once.map(|text| text.join().unwrap()), expected);
    });
}

#[test]
fn scrapes_neither_keep_a_model_awake_nor_wake_it() {
    let daemon = start(&table("m", "one", "idle_unload = \"500ms\""));
    let scrape = || {
        for path in ["/metrics", "/health", "/v1/models", "/v1/models/m"] {
            assert_eq!(daemon.get(path).status, 200);
        }
        daemon.model("m")["state"] == "unloaded"
    };
    let before = daemon.text_of("m", 20);
    wait_for("the model to unload", || scrape().then_some(()));
    assert!((0..10).all(|_| scrape()));
    assert_eq!(daemon.text_of("m", 20), before);
}

#[test]
fn a_half_copied_file_harms_only_its_own_model_and_only_until_it_is_whole() {
    let ([one, two], daemon) = (undisturbed(20), start(&table("a", "one", "")));
    let whole = fs::read(daemon.path("two/model.safetensors")).unwrap();
    for folder in ["one", "two"] {
        fs::write(daemon.path(folder).join("model.safetensors"), &whole[..whole.len() / 2]).unwrap();
    }
    assert!(!daemon.edit(&(table("a", "one", "") + &table("b", "two", ""))));
    let refusal = daemon.post(COMPLETIONS, &request("b", 1));
    assert!(refusal.error(503).contains("two/model.safetensors") && refusal.error(503).contains("truncated"));
    assert_eq!(daemon.text_of("a", 20), one, "a loaded model does not need its file");

    fs::write(daemon.path("two/model.safetensors"), whole).unwrap();
    wait_for("a retry", || (daemon.model("b")["state"] == "ready").then_some(()));
    assert_eq!(daemon.text_of("b", 20), two);
}
