//! `POST /v1/completions`.

use std::borrow::Cow;

use actix_web::{HttpResponse, web};
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{
    choice::{Delta, Echo, ScoredToken},
    error::{ApiError, ApiResult},
    fields::{Field, Fields},
    intake::{Intake, Target},
    job::{Job, Prompt},
    openai::{self, Dialect, Part, Responder},
    options::{self, Length, MAX_TOP_LOGPROBS, Options},
    request_id::RequestId,
};
use crate::{engine::Token, text::Language};

const DEFAULT_MAX_TOKENS: usize = 16;
/// Prompts times `n`.
const MAX_CHOICES_IN_ALL: usize = 2048;
/// Each choice repeats its prompt's logprobs, so a small request could ask for gigabytes.
const MAX_ECHOED_LOGPROBS: usize = 10_000_000;
const MAX_ECHOED_BYTES: usize = 64 << 20;

pub(super) async fn create(
    intake: web::Data<Intake>,
    payload: web::Payload,
    id: web::ReqData<RequestId>,
) -> ApiResult<HttpResponse> {
    let (responder, replies) = intake.start(payload, id.into_inner(), prepare).await?;
    responder.respond(replies).await
}

fn prepare(mut fields: Fields, target: Target) -> ApiResult<(Responder<Completion>, Job)> {
    let prompts = separate(fields.required("prompt")?)?;
    let length =
        Length::read(fields.take("max_completion_tokens").or(fields.take("max_tokens")), 0, DEFAULT_MAX_TOKENS)?;
    let mut options = Options::read(&mut fields, &target.model, length)?;
    options.logprobs = fields.take("logprobs").filter(|field| field.value != false).map(top_count).transpose()?;
    let dialect = Completion { logprobs: options.logprobs.is_some(), echo: fields.flag("echo", false)? };
    let responder = Responder::read(dialect, &mut fields, &target)?;
    fields.finish(openai::UNREAD)?;

    let (count, n) = (prompts.len(), options.choices);
    if count * n > MAX_CHOICES_IN_ALL {
        let complaint = format!("times the number of prompts may be at most {MAX_CHOICES_IN_ALL}, not {n} x {count}");
        return Err(ApiError::invalid("n", complaint));
    }
    let prompts = prompts.into_iter().map(|field| dialect.prompt(field, &target.model.language));
    let prompts: Vec<_> = prompts.collect::<Result<_, _>>()?;
    let echoes = || prompts.iter().filter_map(|prompt| prompt.echo.as_ref());
    let logprobs = echoes().map(|echo| echo.tokens.len()).sum::<usize>() * options.logprobs.map_or(0, |top| top + 1);
    let bytes: usize = echoes().map(|echo| echo.text.len()).sum();
    for (echoed, limit, unit) in
        [(n * logprobs, MAX_ECHOED_LOGPROBS, "logprobs"), (n * bytes, MAX_ECHOED_BYTES, "bytes")]
    {
        if echoed > limit {
            return Err(ApiError::invalid("echo", format!("may return at most {limit} {unit}, not {echoed}")));
        }
    }
    Ok((responder, Job::new(target.model, prompts, &options)?))
}

fn top_count(field: Field) -> ApiResult<usize> {
    field.integer(0..=MAX_TOP_LOGPROBS)
}

/// `prompt` is a string, an array of token ids, or an array of either.
fn separate(field: Field) -> ApiResult<Vec<Field>> {
    match &field.value[0] {
        Value::String(_) | Value::Array(_) => Ok(field.items(MAX_CHOICES_IN_ALL)?.collect()),
        _ => Ok(vec![field]),
    }
}

#[derive(Clone, Copy)]
struct Completion {
    logprobs: bool,
    echo: bool,
}

impl Completion {
    fn prompt(self, field: Field, language: &Language) -> ApiResult<Prompt> {
        let path = field.path.clone();
        let (mut tokens, text) = match field.value {
            Value::String(text) => (language.encode(&text).map_err(ApiError::internal)?, Some(text)),
            Value::Array(_) => (options::tokens(field, language)?, None),
            _ => return Err(field.expected("a string or an array of token ids")),
        };
        let has_added_start =
            text.as_ref().is_some_and(|text| !text.is_empty()) && language.add_start_token(&mut tokens);
        let echo = self.echo.then(|| Echo {
            text: text.unwrap_or_else(|| language.decode(&tokens)),
            tokens: if self.logprobs { tokens.clone() } else { Vec::new() },
            has_added_start,
        });
        Ok(Prompt { detokenizer: language.detokenizer_after(&tokens), tokens, field: path, echo })
    }
}

impl Dialect for Completion {
    const ID_PREFIX: &str = "cmpl";
    const OBJECT: &str = "text_completion";
    const CHUNK_OBJECT: &str = "text_completion";

    fn choice<'a>(&self, delta: &'a Delta, _: Part, language: &'a Language) -> impl Serialize + 'a {
        Choice {
            index: delta.index,
            text: &delta.text,
            logprobs: self.logprobs.then(|| Logprobs::new(&delta.tokens, language)),
            finish_reason: openai::finish_reason(delta),
        }
    }
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    text: &'a str,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Logprobs<'a> {
    tokens: Vec<Cow<'a, str>>,
    token_logprobs: Vec<Option<f32>>,
    top_logprobs: Vec<Option<Candidates<'a>>>,
    text_offset: Vec<usize>,
}

impl<'a> Logprobs<'a> {
    fn new(tokens: &'a [ScoredToken], language: &'a Language) -> Self {
        let chosen = |scored: &ScoredToken| Some(openai::finite(scored.logprobs.as_ref()?.chosen));
        let candidates = |scored: &'a ScoredToken| {
            let logprobs = scored.logprobs.as_ref()?;
            Some(Candidates { top: &logprobs.top, chosen: (scored.token, logprobs.chosen), language })
        };
        Self {
            tokens: tokens.iter().map(|scored| spell(scored.token, language)).collect(),
            token_logprobs: tokens.iter().map(chosen).collect(),
            top_logprobs: tokens.iter().map(candidates).collect(),
            text_offset: tokens.iter().map(|scored| scored.offset).collect(),
        }
    }
}

/// The likeliest tokens and the chosen one, as an object keyed by their text.
struct Candidates<'a> {
    top: &'a [(Token, f32)],
    chosen: (Token, f32),
    language: &'a Language,
}

impl Serialize for Candidates<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Two tokens can share a spelling. The likelier one has the key.
        let mut entries: Vec<(Cow<str>, f32)> = Vec::new();
        for &(token, logprob) in self.top.iter().chain([&self.chosen]) {
            let spelling = spell(token, self.language);
            if entries.iter().all(|(earlier, _)| *earlier != spelling) {
                entries.push((spelling, openai::finite(logprob)));
            }
        }
        serializer.collect_map(entries)
    }
}

/// This format has no `bytes`, so OpenAI spells a token that is not whole characters as `bytes:\xe2\x80`.
fn spell(token: Token, language: &Language) -> Cow<'_, str> {
    let bytes = language.token_bytes(token);
    let escaped = || bytes.iter().fold("bytes:".to_owned(), |text, byte| text + &format!("\\x{byte:02x}"));
    str::from_utf8(bytes).map_or_else(|_| escaped().into(), Cow::from)
}
