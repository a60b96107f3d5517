//! The one request type and the one event stream that every API dialect translates to.

use super::Token;

/// A checked request: the prompt is not empty, every token id is in the vocabulary, and the prompt and
/// `max_tokens` together fit the model's context.
#[derive(Clone, Debug)]
pub struct Request {
    pub prompt: Vec<Token>,
    /// Replies to draw, at least one.
    pub choices: usize,
    /// Zero only scores the prompt.
    pub max_tokens: usize,
    /// Until a reply is this long, no end token is drawn.
    pub min_tokens: usize,
    /// Tokens that end a reply.
    pub end_tokens: Vec<Token>,
    pub sampling: Sampling,
    /// Report each token's logprob, with this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Report the prompt's logprobs too. Needs `logprobs`.
    pub score_prompt: bool,
}

impl Request {
    /// One greedy reply that only `max_tokens` ends.
    pub fn greedy(prompt: Vec<Token>, max_tokens: usize) -> Self {
        Self {
            prompt,
            choices: 1,
            max_tokens,
            min_tokens: 0,
            end_tokens: Vec::new(),
            sampling: Sampling { temperature: 0.0, ..Sampling::default() },
            logprobs: None,
            score_prompt: false,
        }
    }
}

/// How a token is drawn. The default is the model's own distribution.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    pub seed: u64,
    /// Zero takes the likeliest token.
    pub temperature: f32,
    /// Zero keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    /// Subtracted once from each token that the reply holds.
    pub presence_penalty: f32,
    /// Subtracted for each time that the reply holds a token.
    pub frequency_penalty: f32,
    /// Scales the logit of each token in the prompt or the reply.
    pub repetition_penalty: f32,
    pub logit_bias: Vec<(Token, f32)>,
}

impl Sampling {
    pub(super) fn has_penalties(&self) -> bool {
        self.presence_penalty != 0.0 || self.frequency_penalty != 0.0 || self.repetition_penalty != 1.0
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            seed: 0,
            temperature: 1.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            logit_bias: Vec::new(),
        }
    }
}

/// The model's own log-probabilities at one position, before penalties, temperature and truncation.
#[derive(Clone, Debug, PartialEq)]
pub struct Logprobs {
    /// Of the token that stands there.
    pub chosen: f32,
    /// Likeliest first.
    pub top: Vec<(Token, f32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The token is one of `end_tokens`. It counts as generated, and is no part of the text.
    EndToken,
    Length,
}

/// What happens to a request, in order: `Prompt` once, then each choice's tokens. `Failed` can come at any time,
/// and is the last.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The prompt has been read. With `score_prompt`, `logprobs` has an entry for each token but the first.
    /// With `max_tokens` zero, nothing follows.
    Prompt {
        cached_tokens: usize,
        logprobs: Vec<Logprobs>,
    },
    /// A choice's last token carries `finish`.
    Token {
        choice: usize,
        token: Token,
        logprobs: Option<Logprobs>,
        finish: Option<Finish>,
    },
    Failed(String),
}
