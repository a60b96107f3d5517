//! The one request and the one stream of text that every dialect is a translation of.

use std::{collections::VecDeque, sync::Arc};

use actix_web::http::StatusCode;

use super::{
    choice::{Choice, Delta, Echo},
    error::{ApiError, ApiResult},
    options::Options,
    record::{Outcome, Record},
};
use crate::{
    actors::{Generation, ServedModel},
    engine::{Event, Request, Token},
    text::{Detokenizer, Language},
};

pub(super) struct Prompt {
    pub tokens: Vec<Token>,
    /// The field that it came in.
    pub field: String,
    /// Set to start each reply with the prompt.
    pub echo: Option<Echo>,
    /// For the replies' text.
    pub detokenizer: Detokenizer,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub completion_tokens: usize,
}

/// Checked prompts, ready for the engine.
pub(super) struct Job {
    model: Arc<ServedModel>,
    requests: Vec<Request>,
    progress: Progress,
}

impl Job {
    pub fn new(model: Arc<ServedModel>, prompts: Vec<Prompt>, options: &Options) -> ApiResult<Self> {
        let (mut requests, mut echoes, mut choices) = (Vec::new(), Vec::new(), Vec::new());
        for Prompt { tokens, field, echo, detokenizer } in prompts {
            let mut request = options.request(tokens, &field, &model)?;
            request.score_prompt = echo.is_some() && request.logprobs.is_some();
            for _ in 0..options.choices {
                choices.push(Choice::new(choices.len(), detokenizer.clone(), options));
            }
            requests.push(request);
            echoes.push(echo);
        }
        let progress = Progress {
            language: model.language.clone(),
            choices_per_prompt: options.choices,
            is_score_only: requests.iter().all(|request| request.max_tokens == 0),
            echoes,
            unfinished: choices.len(),
            choices,
            usage: Usage {
                prompt_tokens: requests.iter().map(|request| request.prompt.len()).sum(),
                ..Usage::default()
            },
            ready: VecDeque::new(),
        };
        Ok(Self { model, requests, progress })
    }

    pub fn submit(self, mut record: Record) -> ApiResult<Replies> {
        let generation = self.model.submit(self.requests).map_err(|refusal| {
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, refusal.to_string()).with_code("queue_full")
        });
        Ok(Replies { generation: generation.inspect_err(|error| record.fail(error))?, progress: self.progress, record })
    }
}

/// A job under way. Dropping it cancels the work.
pub(super) struct Replies {
    generation: Generation,
    progress: Progress,
    record: Record,
}

impl Replies {
    /// The next delta of any choice, or `None` once all have finished. Safe to cancel.
    pub async fn next(&mut self) -> ApiResult<Option<Delta>> {
        while self.progress.ready.is_empty() && self.progress.unfinished > 0 {
            let event = self.generation.next().await.ok_or_else(|| ApiError::internal("the model stopped early"));
            let applied = event.and_then(|event| self.progress.apply(event, &self.generation, &mut self.record));
            applied.inspect_err(|error| self.record.fail(error))?;
        }
        Ok(self.progress.ready.pop_front())
    }

    /// Waits for the end, and returns each choice whole.
    pub async fn collect(&mut self) -> ApiResult<Vec<Delta>> {
        let mut whole: Vec<_> = (0..self.progress.choices.len()).map(Delta::empty).collect();
        while let Some(delta) = self.next().await? {
            whole[delta.index].append(delta);
        }
        Ok(whole)
    }

    pub fn usage(&self) -> Usage {
        self.progress.usage
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        let Self { generation, progress, record } = self;
        if progress.unfinished == 0 {
            record.outcome = Outcome::Finished;
        }
        record.queue_time = generation.queue_time();
        record.usage = progress.usage;
        record.reply_len = progress.usage.completion_tokens / progress.choices.len();
    }
}

struct Progress {
    language: Arc<Language>,
    choices_per_prompt: usize,
    is_score_only: bool,
    echoes: Vec<Option<Echo>>,
    choices: Vec<Choice>,
    unfinished: usize,
    usage: Usage,
    ready: VecDeque<Delta>,
}

impl Progress {
    fn apply(
        &mut self,
        (prompt, event): (usize, Event),
        generation: &Generation,
        record: &mut Record,
    ) -> ApiResult<()> {
        let first = prompt * self.choices_per_prompt;
        match event {
            Event::Prompt { cached_tokens, logprobs } => {
                record.prompt_read();
                self.usage.cached_tokens += cached_tokens;
                let echo = self.echoes[prompt].take().map(|echo| echo.into_delta(logprobs, &self.language));
                for index in first..first + self.choices_per_prompt {
                    let delta = self.choices[index].start(echo.clone(), self.is_score_only);
                    self.send(delta);
                }
            }
            // What was drawn while a stop was on its way to the engine does not count.
            Event::Token { choice, .. } if self.choices[first + choice].is_finished() => {}
            Event::Token { choice, token, logprobs, finish } => {
                self.usage.completion_tokens += 1;
                let delta = self.choices[first + choice].push(token, logprobs, finish, &self.language);
                if delta.finish.is_some() && finish.is_none() {
                    generation.stop(prompt, choice);
                }
                self.send(delta);
            }
            Event::Failed(cause) => return Err(ApiError::internal(cause)),
        }
        Ok(())
    }

    fn send(&mut self, delta: Delta) {
        self.unfinished -= usize::from(delta.finish.is_some());
        if !delta.is_empty() {
            self.ready.push_back(delta);
        }
    }
}
