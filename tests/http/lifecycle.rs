//! From start to stop.

use std::{fs, net::TcpListener, process::Command, thread, time::Duration};

use serde_json::json;

use crate::{
    CHAT, COMPLETIONS, FRANCE_GOES_ON, completion, question, shared,
    support::{Daemon, Setup, smol, wait_for},
    take_turn, tiny_daemon,
};

#[test]
fn models_are_listed_with_their_aliases_state_and_context() {
    let list = shared().get("/v1/models").json;
    let model = &list["data"][0];
    assert_eq!([&list["object"], &model["object"], &model["id"], &model["state"]], ["list", "model", "smol", "ready"]);
    assert_eq!((&model["aliases"], &model["max_model_len"]), (&json!(["org/small"]), &json!(8192)));
    for name in ["smol", "org/small", "org%2Fsmall"] {
        assert_eq!(shared().get(&format!("/v1/models/{name}")).json, *model);
    }
}

#[test]
fn a_loading_model_is_waited_for_and_a_failed_one_says_why() {
    let _turn = take_turn();
    let config = &(smol("") + "[models.broken]\nsource = \"broken.gguf\"\n");
    let daemon = Setup { config, files: &[("broken.gguf", "GGUF\x03")], ..Setup::default() }.spawn();
    assert_eq!(daemon.complete(json!({}))["text"], FRANCE_GOES_ON);
    let refusal = daemon.post(COMPLETIONS, &completion(json!({ "model": "broken" })));
    assert!(refusal.error(503).contains("\"broken\"") && refusal.error(503).contains("broken.gguf"));
    assert_eq!(daemon.get("/v1/models/broken").json["state"], "failed");
    assert_eq!(daemon.get("/health").status, 200);
    assert!(daemon.post(COMPLETIONS, &completion(json!({ "model": null }))).error(400).contains("`model` is required"));
}

#[test]
fn health_is_503_while_a_model_loads() {
    // A hub that accepts and never answers keeps the model loading.
    let (hub, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let endpoint = format!("HF_ENDPOINT=http://{}", hub.local_addr().unwrap());
    let launcher = &["env", "-i", &endpoint, &format!("HOME={}", home.path().display())];
    let daemon = Setup { config: &smol(""), launcher, ..Setup::default() }.spawn();
    for path in ["/health", "/v1/health"] {
        let reply = daemon.get(path);
        assert_eq!((reply.error(503), &reply.json["error"]["code"]), ("models are loading", &json!("starting")));
    }
    assert_eq!(daemon.get("/v1/models/smol").json["state"], "loading");
}

#[test]
fn an_unloaded_model_is_listed_and_only_an_on_demand_one_wakes() {
    let daemon = tiny_daemon("[models.lazy]\nsource = \"tiny\"\nload = \"on-demand\"");
    let state = |name| daemon.get(&format!("/v1/models/{name}")).json["state"].take();
    assert!(daemon.pacectl(&["unload", "smol"]).status.success());
    assert!(daemon.post(COMPLETIONS, &completion(json!({}))).error(503).contains("pacectl load"));
    daemon.text("/metrics");
    assert_eq!(([state("smol"), state("lazy")], daemon.get("/health").status), (["unloaded"; 2].map(Into::into), 200));
    daemon.complete(json!({ "model": "lazy" }));
    assert_eq!([state("smol"), state("lazy")], ["unloaded", "ready"]);
}

#[test]
fn the_config_sets_context_template_and_what_a_request_leaves_out() {
    let _turn = take_turn();
    let config = &smol("context = 13\nchat_template = \"t.jinja\"\nsampling = { top_k = 1 }");
    let template = "{{ raise_exception('no country') if not country }}The capital of {{ country }} is";
    let daemon = Setup { config, files: &[("t.jinja", template)], ..Setup::default() }.start();
    let mut request = question(json!({ "max_tokens": null, "temperature": 2 }));
    assert!(daemon.post(CHAT, &request).error(400).contains("no country"));
    request["chat_template_kwargs"] = json!({ "country": "France" });
    assert_eq!(daemon.ask(CHAT, &request)["choices"][0]["message"]["content"], FRANCE_GOES_ON);
    assert_eq!(daemon.complete(json!({ "max_tokens": null }))["text"], FRANCE_GOES_ON);
    assert_ne!(daemon.complete(json!({ "temperature": 2, "top_k": 0, "seed": 1 }))["text"], FRANCE_GOES_ON);
}

/// Each thread's name, and the clock ticks that it has run for.
fn threads(daemon: &Daemon) -> Vec<(String, u64)> {
    let tasks = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let stats = tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("stat")).ok());
    let parse = |stat: String| {
        let (name, fields) = stat.split_once('(').unwrap().1.rsplit_once(')').unwrap();
        let user_and_system = fields.split_whitespace().skip(11).take(2);
        (name.to_owned(), user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum())
    };
    stats.map(parse).collect()
}

#[test]
fn threads_fit_the_cpuset() {
    if !Command::new("taskset").args(["-c", "0", "true"]).status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: taskset cannot run a process on CPU 0");
    }
    let _turn = take_turn();
    let daemon = Setup { config: &smol(""), launcher: &["taskset", "-c", "0"], ..Setup::default() }.start();
    assert_eq!(daemon.complete(json!({}))["text"], FRANCE_GOES_ON);
    assert_eq!(threads(&daemon).iter().filter(|(name, _)| name.starts_with("paced-compute-")).count(), 1);
}

#[test]
fn an_idle_daemon_uses_no_cpu() {
    let _turn = take_turn();
    let daemon = Daemon::start(&smol(""));
    daemon.complete(json!({}));
    let ticks_after = |pause| {
        thread::sleep(pause);
        threads(&daemon).iter().map(|(_, ticks)| ticks).sum::<u64>()
    };
    let (before, after) = (ticks_after(Duration::from_millis(500)), ticks_after(Duration::from_secs(2)));
    assert!(after <= before + 1, "{} ticks", after - before);
}

#[test]
fn a_stop_lets_streams_finish_and_turns_newcomers_away() {
    let _turn = take_turn();
    let daemon = Daemon::start(&format!("drain_timeout = \"10m\"\n{}", smol("")));
    let endless = daemon.stream(COMPLETIONS, &completion(json!({ "max_tokens": 8000, "ignore_eos": true })));
    let short = daemon.stream(COMPLETIONS, &completion(json!({ "max_tokens": 50, "ignore_eos": true })));
    daemon.terminate();
    wait_for("draining", || (daemon.get("/health").status == 503).then_some(()));
    assert!(daemon.post(COMPLETIONS, &completion(json!({}))).error(503).contains("shutting down"));
    assert_eq!(short.last().unwrap()["choices"][0]["finish_reason"], "length");
    drop(endless);
    assert!(daemon.wait_for_exit().success());
}

#[test]
fn requests_that_outlast_the_drain_get_an_error() {
    let _turn = take_turn();
    let daemon = Daemon::start(&format!("drain_timeout = \"200ms\"\n{}", smol("")));
    let request = completion(json!({ "max_tokens": 8000, "ignore_eos": true }));
    thread::scope(|scope| {
        let whole = scope.spawn(|| daemon.post(COMPLETIONS, &request));
        let stream = daemon.stream(COMPLETIONS, &request);
        daemon.wait_until("running", |running| running == 2);
        daemon.terminate();
        assert_eq!(stream.last().unwrap()["error"]["type"], "server_error");
        assert!(!whole.join().unwrap().error(500).is_empty());
    });
    assert!(daemon.wait_for_exit().success());
}
