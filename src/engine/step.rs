//! The work that a scheduler gives a worker, and what comes back.

use std::{sync::Arc, time::Duration};

use super::{Logprobs, Request, Token};
use crate::kernels::{Batch, CacheEdit};

#[derive(Debug, Default)]
pub struct Step {
    pub edits: Vec<CacheEdit>,
    /// Empty if the step only edits the cache.
    pub batch: Batch,
    /// One for each of the batch's outputs.
    pub readings: Vec<Reading>,
}

/// What to do with one row of logits.
#[derive(Debug)]
pub struct Reading {
    pub request: Arc<Request>,
    pub task: Task,
}

#[derive(Debug)]
pub enum Task {
    /// Report the logprob of the prompt's next token.
    Score(Token),
    Draw {
        choice: usize,
        /// Tokens in the reply so far.
        drawn: usize,
        /// Those tokens, if a penalty needs them.
        reply: Vec<Token>,
    },
}

#[derive(Clone, Debug)]
pub struct Picked {
    pub token: Token,
    pub logprobs: Option<Logprobs>,
}

#[derive(Debug)]
pub struct Outcome {
    /// A pick for each reading, `None` where no token had a finite logit; or why the whole step failed.
    pub picks: Result<Vec<Option<Picked>>, String>,
    pub elapsed: Duration,
}
