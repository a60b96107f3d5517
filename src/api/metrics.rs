//! `GET /metrics`. Counters and histograms last as long as the process; gauges are read afresh for each scrape.

use std::{sync::LazyLock, time::Duration};

use actix_web::{
    Error, HttpResponse,
    body::BoxBody,
    dev::{ServiceRequest, ServiceResponse},
    middleware::Next,
    web::Data,
};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

use super::{models::state_name, record::Outcome, server::HEALTH_PATHS};
use crate::actors::{Directory, Entry, ModelState};

/// A name and its help text.
pub(super) struct Counter(&'static str, &'static str);
/// A name, its help text and the upper bounds of its buckets, in seconds.
pub(super) struct Histogram(&'static str, &'static str, &'static [f64]);

const REQUESTS: Counter = Counter("paced_requests_total", "Generation requests that have ended, by outcome.");
const HTTP_ERRORS: Counter = Counter("paced_http_errors_total", "HTTP replies with an error status, by status.");
pub(super) const PROMPT_TOKENS: Counter = Counter("paced_prompt_tokens_total", "Prompt tokens, cached or not.");
pub(super) const CACHED_TOKENS: Counter =
    Counter("paced_prompt_tokens_cached_total", "Prompt tokens that came from the prefix cache.");
pub(super) const GENERATED_TOKENS: Counter = Counter("paced_generated_tokens_total", "Tokens in replies.");
// These three are counted where they happen.
const PREEMPTIONS: Counter = Counter("paced_preemptions_total", "Times that a reply gave up its KV memory and waited.");
const LOADS: Counter = Counter("paced_model_loads_total", "Attempts to load a model, by outcome.");
const RELOADS: Counter = Counter("paced_config_reloads_total", "Attempts to reload the config, by outcome.");
const PLAIN_COUNTERS: [Counter; 4] = [PROMPT_TOKENS, CACHED_TOKENS, GENERATED_TOKENS, PREEMPTIONS];

const WAITS: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0, 320.0, 640.0, 1280.0];
const STEPS: &[f64] = &[0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5];
pub(super) const QUEUE_TIME: Histogram =
    Histogram("paced_queue_time_seconds", "From a request's place in the queue to its first step.", WAITS);
pub(super) const TIME_TO_FIRST_TOKEN: Histogram =
    Histogram("paced_time_to_first_token_seconds", "From a request's arrival to its first token.", WAITS);
pub(super) const TIME_PER_TOKEN: Histogram =
    Histogram("paced_time_per_token_seconds", "The mean time between the tokens of a finished request.", STEPS);
pub(super) const LATENCY: Histogram =
    Histogram("paced_request_duration_seconds", "From a finished request's arrival to its last token.", WAITS);
const HISTOGRAMS: [Histogram; 4] = [QUEUE_TIME, TIME_TO_FIRST_TOKEN, TIME_PER_TOKEN, LATENCY];

static TOTALS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    let builder = HISTOGRAMS.iter().try_fold(PrometheusBuilder::new(), |builder, &Histogram(name, _, buckets)| {
        builder.set_buckets_for_metric(Matcher::Full(name.into()), buckets)
    });
    builder.and_then(PrometheusBuilder::install_recorder).expect("there are buckets, and no other recorder")
});

/// What is counted before this call is lost.
pub fn install_metrics() {
    LazyLock::force(&TOTALS);
    for Counter(name, help) in PLAIN_COUNTERS.into_iter().chain([REQUESTS, HTTP_ERRORS, LOADS, RELOADS]) {
        describe_counter!(name, help);
    }
    for Histogram(name, help, _) in HISTOGRAMS {
        describe_histogram!(name, help);
    }
}

impl Counter {
    pub fn add(&self, model: &str, count: usize) {
        counter!(self.0, "model" => model.to_owned()).increment(count as u64);
    }
}

impl Histogram {
    pub fn observe(&self, model: &str, time: Duration) {
        self.of(model).record(time);
    }

    fn of(&self, model: &str) -> metrics::Histogram {
        histogram!(self.0, "model" => model.to_owned())
    }
}

pub(super) fn requests(model: &str, outcome: Outcome) -> metrics::Counter {
    counter!(REQUESTS.0, "model" => model.to_owned(), "outcome" => outcome.name())
}

/// Sorts observations into their buckets. Without this they pile up until a scrape, which may never come.
pub(super) fn compact() {
    TOTALS.run_upkeep();
}

pub(super) async fn count_errors(request: ServiceRequest, next: Next<BoxBody>) -> Result<ServiceResponse, Error> {
    let response = next.call(request).await?;
    let status = response.status().as_u16();
    if status >= 400 && !HEALTH_PATHS.contains(&response.request().path()) {
        counter!(HTTP_ERRORS.0, "status" => status.to_string()).increment(1);
    }
    Ok(response)
}

pub(super) async fn scrape(directory: Data<Directory>) -> HttpResponse {
    let entries = directory.entries();
    entries.iter().for_each(|entry| start_at_zero(&entry.name));
    let gauges = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&gauges, || {
        let budget = directory.memory().budget;
        set("paced_memory_budget_bytes", "Memory allowed for the weights and KV of all models.", &[], budget);
        entries.iter().for_each(measure);
    });
    let text = TOTALS.render() + &gauges.handle().render();
    HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text)
}

/// Prometheus sees no increase in a series' first sample.
fn start_at_zero(model: &str) {
    PLAIN_COUNTERS.iter().for_each(|counter| counter.add(model, 0));
    Outcome::ALL.into_iter().for_each(|outcome| requests(model, outcome).increment(0));
    HISTOGRAMS.iter().for_each(|histogram| _ = histogram.of(model));
}

fn measure(entry: &Entry) {
    let model = ("model", entry.name.as_str());
    for state in ["unloaded", "loading", "ready", "failed"] {
        let is_current = state == state_name(&entry.state);
        set("paced_model_state", "1 for the state that a model is in.", &[model, ("state", state)], is_current.into());
    }
    let (weights, activity) = match &entry.state {
        ModelState::Ready(served) => (served.weight_bytes, served.activity()),
        _ => Default::default(),
    };
    set("paced_weights_bytes", "Memory that a model's weights take.", &[model], weights);
    set("paced_kv_used_bytes", "KV memory that running requests hold.", &[model], activity.kv_used_bytes);
    set("paced_kv_cached_bytes", "KV memory that only the prefix cache holds.", &[model], activity.kv_cached_bytes);
    set("paced_requests_running", "Requests in the batch.", &[model], activity.running as u64);
    set("paced_requests_waiting", "Requests in the queue.", &[model], activity.waiting as u64);
}

fn set(name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: u64) {
    let labels: Vec<_> = labels.iter().map(|&(key, value)| (key, value.to_owned())).collect();
    describe_gauge!(name, help);
    gauge!(name, &labels).set(value as f64);
}
