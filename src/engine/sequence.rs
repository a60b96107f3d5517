//! One reply to one prompt, from the queue to its last token.

use std::{mem, sync::Arc};

use super::{
    Event, Finish, Logprobs, Request, Token,
    pages::Table,
    step::{Picked, Reading, Step, Task},
};
use crate::kernels::{PAGE_TOKENS, Segment};

/// Names the requests that were submitted together.
pub type Ticket = u64;

/// Names a sequence, and orders it: the least is admitted first and preempted last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// A ticket's sequences take successive turns, so one with many does not hold up the tickets after it.
    pub turn: u64,
    pub ticket: Ticket,
    pub request: usize,
    pub choice: usize,
}

pub struct Sequence {
    pub request: Arc<Request>,
    /// The prompt, then the reply.
    pub tokens: Vec<Token>,
    /// Empty while it waits.
    pub table: Table,
    /// What the first choice gathers until it has read the prompt.
    pub prompt_report: Option<PromptReport>,
    /// It finished or was cancelled, and goes once no step is using its pages.
    pub done: bool,
}

#[derive(Default)]
pub struct PromptReport {
    /// As of the first admission.
    pub cached_tokens: Option<usize>,
    logprobs: Vec<Logprobs>,
}

impl Sequence {
    pub fn new(request: Arc<Request>, choice: usize) -> Self {
        let (tokens, prompt_report) = (request.prompt.clone(), (choice == 0).then(PromptReport::default));
        Self { request, tokens, table: Table::default(), prompt_report, done: false }
    }

    /// Tokens whose keys and values are not stored yet.
    pub fn pending(&self) -> usize {
        self.tokens.len() - self.table.len
    }

    pub fn pages_needed(&self) -> usize {
        self.tokens.len().div_ceil(PAGE_TOKENS)
    }

    /// The tokens whose logits are not wanted, so that a cache can stand in for computing them.
    pub fn reusable(&self) -> &[Token] {
        match &self.prompt_report {
            Some(report) if self.request.score_prompt => &self.tokens[..report.logprobs.len()],
            _ => &self.tokens[..self.tokens.len() - 1],
        }
    }

    /// Adds its next `len` tokens to `step`. Returns how many readings that added.
    pub fn schedule(&self, choice: usize, len: usize, step: &mut Step) -> usize {
        let (start, end) = (self.table.len, self.table.len + len);
        let read = self.reusable().len().clamp(start, end)..end;
        let (pages, state) = (self.table.pages.clone(), self.table.state.clone());
        step.batch.tokens.extend(&self.tokens[start..end]);
        step.batch.segments.push(Segment { start, len, outputs: read.len(), pages, state });

        let reply = &self.tokens[self.request.prompt.len()..];
        step.readings.extend(read.clone().map(|position| {
            let task = match self.tokens.get(position + 1) {
                Some(&next) => Task::Score(next),
                None if self.request.sampling.has_penalties() => {
                    Task::Draw { choice, drawn: reply.len(), reply: reply.to_vec() }
                }
                None => Task::Draw { choice, drawn: reply.len(), reply: Vec::new() },
            };
            Reading { request: self.request.clone(), task }
        }));
        read.len()
    }

    /// Takes the picks for a step's readings, once the table has recorded the step.
    pub fn accept(&mut self, choice: usize, mut picks: Vec<Picked>) -> Vec<Event> {
        let drawn = if self.pending() == 0 { picks.pop() } else { None };
        if let Some(report) = &mut self.prompt_report {
            report.logprobs.extend(picks.into_iter().filter_map(|picked| picked.logprobs));
        }
        let Some(Picked { token, logprobs }) = drawn else { return Vec::new() };

        let report = mem::take(&mut self.prompt_report).map(|PromptReport { cached_tokens, logprobs }| Event::Prompt {
            cached_tokens: cached_tokens.unwrap_or(0),
            logprobs,
        });
        let mut events = Vec::from_iter(report);
        self.done = self.request.max_tokens == 0;
        if !self.done {
            self.tokens.push(token);
            let at_limit = self.tokens.len() == self.request.prompt.len() + self.request.max_tokens;
            let ended = self.request.end_tokens.contains(&token);
            let finish = ended.then_some(Finish::EndToken).or(at_limit.then_some(Finish::Length));
            self.done = finish.is_some();
            events.push(Event::Token { choice, token, logprobs, finish });
        }
        events
    }
}
