//! Sizes prompt chunks by time, so that a long prompt never freezes a running stream.

use std::time::Duration;

/// How long a step may take while some stream waits for its next token.
const STREAMING_STEP: Duration = Duration::from_millis(200);
/// And otherwise. It bounds how long a newcomer or a cancellation waits.
const PROMPT_STEP: Duration = Duration::from_secs(2);
/// Fewer tokens than this leave the cores waiting for memory. They would gain little time, and teach nothing
/// about the cost of a token.
pub const MIN_CHUNK: usize = 8;
/// The work of a step, until one has been timed.
const FIRST_STEP: f64 = 32.0;

/// Work is counted in tokens at position zero.
pub struct Pacer {
    /// The position at which a token is twice the work.
    attention_parity: f64,
    seconds_per_token: Option<f64>,
}

impl Pacer {
    pub fn new(attention_parity: f64) -> Self {
        Self { attention_parity, seconds_per_token: None }
    }

    pub fn work_at(&self, position: usize) -> f64 {
        1.0 + position as f64 / self.attention_parity
    }

    /// The work that a step has room for, beside the `streaming` work of sequences that are generating.
    pub fn room(&self, streaming: f64, others_stream: bool) -> f64 {
        let time = if streaming > 0.0 || others_stream { STREAMING_STEP } else { PROMPT_STEP };
        let step = self.seconds_per_token.map_or(FIRST_STEP, |seconds| time.as_secs_f64() / seconds);
        // Where the streams alone fill a step, prompts still get a third of it.
        (step - streaming).max(streaming / 2.0)
    }

    pub fn observe(&mut self, tokens: usize, work: f64, elapsed: Duration) {
        if tokens >= MIN_CHUNK {
            let seconds = elapsed.as_secs_f64() / work;
            self.seconds_per_token = Some(self.seconds_per_token.map_or(seconds, |old| old.midpoint(seconds)));
        }
    }
}
