//! One reply's way from tokens to text.

use super::options::Options;
use crate::{
    engine::{Finish, Logprobs, Token},
    text::{Detokenizer, Language, StopMatcher},
};

#[derive(Clone, Copy)]
pub(super) enum FinishReason {
    EndToken,
    StopString,
    Length,
}

#[derive(Clone)]
pub(super) struct ScoredToken {
    pub token: Token,
    /// Where its text starts in the reply, in characters.
    pub offset: usize,
    /// A prompt's first token has none.
    pub logprobs: Option<Logprobs>,
}

/// What a choice gained. Text that may become a stop lags behind its tokens.
#[derive(Clone)]
pub(super) struct Delta {
    /// Among the choices of all prompts.
    pub index: usize,
    pub text: String,
    /// Empty unless logprobs were asked for.
    pub tokens: Vec<ScoredToken>,
    pub finish: Option<FinishReason>,
}

impl Delta {
    pub fn empty(index: usize) -> Self {
        Self { index, text: String::new(), tokens: Vec::new(), finish: None }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.tokens.is_empty() && self.finish.is_none()
    }

    pub fn append(&mut self, later: Self) {
        self.text += &later.text;
        self.tokens.extend(later.tokens);
        self.finish = later.finish;
    }
}

/// A prompt, as the start of its replies.
pub(super) struct Echo {
    pub text: String,
    /// Empty unless logprobs were asked for.
    pub tokens: Vec<Token>,
    /// Whether the first token is a BOS that `text` does not spell.
    pub has_added_start: bool,
}

impl Echo {
    /// `logprobs` has an entry for each token but the first.
    pub fn into_delta(self, logprobs: Vec<Logprobs>, language: &Language) -> Delta {
        let logprobs = std::iter::once(None).chain(logprobs.into_iter().map(Some));
        let mut detokenizer = language.detokenizer();
        let (mut tokens, mut piece, mut offset) = (Vec::new(), String::new(), 0);
        for (position, (token, logprobs)) in self.tokens.into_iter().zip(logprobs).enumerate() {
            tokens.push(ScoredToken { token, offset, logprobs });
            if position > 0 || !self.has_added_start {
                detokenizer.push(language.token_bytes(token), &mut piece);
                offset += piece.drain(..).count();
            }
        }
        Delta { text: self.text, tokens, ..Delta::empty(0) }
    }
}

pub(super) struct Choice {
    index: usize,
    detokenizer: Detokenizer,
    stops: StopMatcher,
    /// How many more tokens must come before a stop string counts.
    tokens_owed: usize,
    characters: usize,
    is_finished: bool,
}

impl Choice {
    pub fn new(index: usize, detokenizer: Detokenizer, options: &Options) -> Self {
        let stops = options.stops.matcher();
        Self { index, detokenizer, stops, tokens_owed: options.min_tokens, characters: 0, is_finished: false }
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// What there is to send once the prompt has been read.
    pub fn start(&mut self, echo: Option<Delta>, is_last: bool) -> Delta {
        let delta = echo.unwrap_or_else(|| Delta::empty(self.index));
        self.characters = delta.text.chars().count();
        Delta { index: self.index, finish: is_last.then_some(FinishReason::Length), ..delta }
    }

    pub fn push(
        &mut self,
        token: Token,
        logprobs: Option<Logprobs>,
        end: Option<Finish>,
        language: &Language,
    ) -> Delta {
        let scored = logprobs.map(|logprobs| ScoredToken { token, offset: self.characters, logprobs: Some(logprobs) });
        let mut piece = String::new();
        if end != Some(Finish::EndToken) && !language.is_control(token) {
            self.detokenizer.push(language.token_bytes(token), &mut piece);
        }
        if end.is_some() {
            self.detokenizer.finish(&mut piece);
        }
        self.characters += piece.chars().count();

        let (mut text, stopped) = self.stops.push(&piece, self.tokens_owed == 0);
        self.tokens_owed = self.tokens_owed.saturating_sub(1);
        let finish = match end {
            _ if stopped => Some(FinishReason::StopString),
            Some(Finish::EndToken) => Some(FinishReason::EndToken),
            Some(Finish::Length) => Some(FinishReason::Length),
            None => None,
        };
        self.is_finished = finish.is_some();
        if self.is_finished {
            text += &self.stops.flush();
        }
        Delta { index: self.index, text, tokens: scored.into_iter().collect(), finish }
    }
}
