//! What became of a generation request: one line in the log, and its share of the metrics.

use std::time::{Duration, Instant};

use actix_web::{ResponseError, http::StatusCode};
use tracing::info;

use super::{error::ApiError, job::Usage, metrics, request_id::RequestId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Finished,
    Cancelled,
    Refused,
    Overloaded,
    Unavailable,
    Failed,
}

impl Outcome {
    pub const ALL: [Self; 6] =
        [Self::Finished, Self::Cancelled, Self::Refused, Self::Overloaded, Self::Unavailable, Self::Failed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Cancelled => "cancelled",
            Self::Refused => "refused",
            Self::Overloaded => "overloaded",
            Self::Unavailable => "unavailable",
            Self::Failed => "failed",
        }
    }
}

/// It reports when it is dropped, since a client that hangs up leaves no other trace.
pub(super) struct Record {
    id: RequestId,
    arrived: Instant,
    /// A name from the config, never what the client wrote.
    pub model: Option<String>,
    pub outcome: Outcome,
    /// The status of its error. The message could quote the request.
    error: Option<StatusCode>,
    pub queue_time: Option<Duration>,
    first_token: Option<Duration>,
    pub usage: Usage,
    /// How many tokens each reply has, on average.
    pub reply_len: usize,
}

impl Record {
    pub fn new(id: RequestId) -> Self {
        Self {
            id,
            arrived: Instant::now(),
            model: None,
            outcome: Outcome::Cancelled,
            error: None,
            queue_time: None,
            first_token: None,
            usage: Usage::default(),
            reply_len: 0,
        }
    }

    /// The step that ends a prompt also draws the first token.
    pub fn prompt_read(&mut self) {
        self.first_token.get_or_insert_with(|| self.arrived.elapsed());
    }

    pub fn fail(&mut self, error: &ApiError) {
        self.error = Some(error.status_code());
        self.outcome = match error.status_code() {
            StatusCode::TOO_MANY_REQUESTS => Outcome::Overloaded,
            StatusCode::SERVICE_UNAVAILABLE => Outcome::Unavailable,
            status if status.is_server_error() => Outcome::Failed,
            _ => Outcome::Refused,
        };
    }

    fn log(&self, latency: Duration) {
        let Usage { prompt_tokens, cached_tokens, completion_tokens } = self.usage;
        let time = |name, time: Duration| format!("{name}={:.3}s", time.as_secs_f64());
        let counts = || format!("prompt={prompt_tokens} cached={cached_tokens} generated={completion_tokens}");
        let facts = [
            self.model.as_ref().map(|model| format!("model={model:?}")),
            Some(format!("outcome={}", self.outcome.name())),
            self.error.map(|status| format!("status={}", status.as_u16())),
            (prompt_tokens > 0).then(counts),
            self.queue_time.map(|queued| time("queue", queued)),
            self.first_token.map(|first| time("first_token", first)),
            Some(time("total", latency)),
        ];
        // In the message, since `journalctl` shows no other field unless it is asked to.
        info!("request {} {}", self.id.0, facts.into_iter().flatten().collect::<Vec<_>>().join(" "));
    }

    fn count(&self, model: &str, latency: Duration) {
        metrics::requests(model, self.outcome).increment(1);
        if let Some(queue_time) = self.queue_time {
            metrics::QUEUE_TIME.observe(model, queue_time);
        }
        let Some(first_token) = self.first_token else { return };
        metrics::TIME_TO_FIRST_TOKEN.observe(model, first_token);
        metrics::PROMPT_TOKENS.add(model, self.usage.prompt_tokens);
        metrics::CACHED_TOKENS.add(model, self.usage.cached_tokens);
        metrics::GENERATED_TOKENS.add(model, self.usage.completion_tokens);
        if self.outcome == Outcome::Finished {
            metrics::LATENCY.observe(model, latency);
            if self.reply_len > 1 {
                metrics::TIME_PER_TOKEN.observe(model, (latency - first_token).div_f64((self.reply_len - 1) as f64));
            }
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let latency = self.arrived.elapsed();
        self.log(latency);
        if let Some(model) = &self.model {
            self.count(model, latency);
            metrics::compact();
        }
    }
}
