//! Metrics, request ids and the request log.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::{
    CHAT, COMPLETIONS, TINY, completion, merged,
    support::{Daemon, Setup, wait_for},
    tiny_daemon,
};

impl Daemon {
    fn metric(&self, series: &str) -> Option<f64> {
        let scrape = self.text("/metrics");
        scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// A series whose only label is the model `smol`.
    fn of_smol(&self, name: &str) -> f64 {
        self.metric(&format!("paced_{name}{{model=\"smol\"}}")).unwrap()
    }

    fn requests(&self, outcome: &str) -> f64 {
        self.metric(&format!("paced_requests_total{{model=\"smol\",outcome=\"{outcome}\"}}")).unwrap()
    }
}

#[test]
fn tokens_and_times_add_up_to_what_clients_were_told() {
    let daemon = tiny_daemon("aliases = [\"other\"]");
    assert_eq!([daemon.requests("finished"), daemon.of_smol("generated_tokens_total")], [0.0; 2]);

    let request = completion(json!({ "model": "other", "prompt": "x".repeat(100) }));
    daemon.ask(COMPLETIONS, &request);
    let streamed = merged(request, json!({ "n": 2, "stream_options": { "include_usage": true } }));
    let usage = &daemon.stream(COMPLETIONS, &streamed).last().unwrap()["usage"];
    let cached = usage["prompt_tokens_details"]["cached_tokens"].as_f64().unwrap();
    assert!(cached > 0.0);

    let totals = ["prompt_tokens_total", "prompt_tokens_cached_total", "generated_tokens_total"];
    assert_eq!(totals.map(|name| daemon.of_smol(name)), [200.0, cached, 24.0]);
    assert_eq!(daemon.requests("finished"), 2.0);
    let [queue, first, each, whole] =
        ["queue_time", "time_to_first_token", "time_per_token", "request_duration"].map(|name| {
            assert_eq!(daemon.of_smol(&format!("{name}_seconds_count")), 2.0, "{name}");
            daemon.of_smol(&format!("{name}_seconds_sum"))
        });
    assert!(queue < first && (first + 7.0 * each - whole).abs() < 1e-6, "{queue} {first} {each} {whole}");

    let status = &daemon.status()["models"][0];
    assert_eq!(daemon.of_smol("weights_bytes"), status["weight_bytes"].as_f64().unwrap());
    assert!(daemon.of_smol("kv_cached_bytes") > 0.0 && !daemon.text("/metrics").contains("other"));
}

#[test]
fn each_outcome_is_counted_and_no_client_text_becomes_a_label() {
    let daemon = tiny_daemon("kv_memory = \"4MiB\"\n[models.'b\"\\ad']\nsource = \"missing.gguf\"");
    assert_eq!(daemon.post(COMPLETIONS, &completion(json!({ "top_p": 2 }))).status, 400);
    assert_eq!(daemon.post(COMPLETIONS, &completion(json!({ "model": "stranger" }))).status, 404);
    assert_eq!(daemon.post(COMPLETIONS, &completion(json!({ "model": "b\"\\ad" }))).status, 503);

    // Sampled, since equal replies would share their KV memory.
    let crowd = json!({ "max_tokens": 2000, "n": 128, "temperature": 2, "seed": 1, "ignore_eos": true });
    let mut endless = daemon.stream(COMPLETIONS, &completion(crowd));
    endless.next();
    assert!(["requests_running", "requests_waiting", "kv_used_bytes"].iter().all(|name| daemon.of_smol(name) > 0.0));
    wait_for("a preemption", || (daemon.of_smol("preemptions_total") > 0.0).then_some(()));
    drop(endless);
    wait_for("the hang-up", || (daemon.requests("cancelled") == 1.0).then_some(()));

    assert_eq!(["refused", "finished", "failed"].map(|outcome| daemon.requests(outcome)), [1.0, 0.0, 0.0]);
    assert_eq!(daemon.metric(r#"paced_requests_total{model="b\"\\ad",outcome="unavailable"}"#), Some(1.0));
    assert_eq!(daemon.metric(r#"paced_model_state{model="b\"\\ad",state="failed"}"#), Some(1.0));
    assert_eq!(daemon.metric(r#"paced_http_errors_total{status="404"}"#), Some(1.0));
    assert!(!daemon.text("/metrics").contains("stranger"));
}

#[test]
fn counters_outlive_a_swap_and_gauges_go_with_their_model() {
    let daemon = Setup { config: TINY, models: &[("tiny", 1), ("next", 2)], ..Setup::default() }.start();
    let before = daemon.complete(json!({}));
    daemon.reload(&TINY.replace("tiny", "next"));
    assert_ne!(daemon.complete(json!({}))["text"], before["text"]);
    assert_eq!(daemon.of_smol("generated_tokens_total"), 16.0);
    assert_eq!(daemon.metric(r#"paced_model_loads_total{model="smol",outcome="ok"}"#), Some(2.0));

    daemon.reload(&TINY.replace("smol", "renamed"));
    assert_eq!(daemon.of_smol("generated_tokens_total"), 16.0);
    assert_eq!(daemon.metric(r#"paced_weights_bytes{model="smol"}"#), None);
    assert_eq!(daemon.metric(r#"paced_model_state{model="renamed",state="ready"}"#), Some(1.0));
}

/// The metrics that `text` names.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("paced_")).map(|name| name.trim_end_matches("_bucket")).collect()
}

#[test]
fn the_page_and_the_dashboard_name_the_metrics_that_exist() {
    let daemon = tiny_daemon("");
    daemon.reload(&format!("{TINY}max_queue = 1"));
    daemon.get("/nowhere");
    let (scrape, page) = (daemon.text("/metrics"), fs::read_to_string("docs/metrics.md").unwrap());
    let declared = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    for (name, kind) in declared.clone() {
        assert!(page.contains(&format!("| `{name}` | {kind} |")), "the page lacks the {kind} {name}");
        assert!(scrape.contains(&format!("# HELP {name} ")), "{name} has no help");
    }
    let served: BTreeSet<_> = declared.map(|(name, _)| name).collect();
    assert_eq!(names(&page), served);

    let dashboard: Value = serde_json::from_slice(&fs::read("etc/grafana-dashboard.json").unwrap()).unwrap();
    assert_eq!(names(&dashboard.to_string()), served);
}

#[test]
fn a_plain_request_id_is_kept_and_any_other_replaced() {
    let daemon = tiny_daemon("");
    let id_for =
        |path, given: &str| daemon.send("GET", path, &[("x-request-id", given)], "").headers["x-request-id"].clone();
    for path in ["/health", "/nowhere"] {
        assert_eq!(id_for(path, "Trace-1.a_b:c"), "Trace-1.a_b:c");
    }
    let odd = ["", "a outcome=failed", "\"a\"", "a\tb", &"a".repeat(129)];
    let made: BTreeSet<_> = odd.iter().map(|given| id_for("/health", given)).collect();
    assert!(made.len() == odd.len() && made.iter().all(|id| id.len() == 32), "{made:?}");
}

#[test]
fn a_generation_request_gets_one_line_in_the_log_without_its_text() {
    let daemon = tiny_daemon("");
    let send = |id, path, request: Value| daemon.send("POST", path, &[("x-request-id", id)], &request.to_string());
    send("id-good", COMPLETIONS, completion(json!({ "prompt": "secret" })));
    send("id-bad", CHAT, json!({ "messages": [{ "role": "secret", "content": "secret" }] }));
    send("id-lost", CHAT, json!({ "model": "secret" }));
    send("id-other", "/tokenize", json!({ "prompt": "secret" }));
    for path in ["/health", "/metrics"] {
        daemon.send("GET", path, &[("x-request-id", "id-other")], "");
    }

    let log = daemon.log();
    let lines: Vec<_> = log.lines().filter_map(|line| Some(line.split_once("request id-")?.1)).collect();
    let starts = [
        "good model=\"smol\" outcome=finished prompt=6 cached=0 generated=8 queue=",
        "bad model=\"smol\" outcome=refused status=400 total=",
        "lost outcome=refused status=404 total=",
    ];
    assert!(lines.len() == 3 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)));
    assert!(!log.contains("secret"));
}
