//! `POST /v1/chat/completions`.

use std::borrow::Cow;

use actix_web::{HttpResponse, web};
use serde::Serialize;

use super::{
    choice::{Delta, ScoredToken},
    conversation,
    error::{ApiError, ApiResult},
    fields::Fields,
    intake::{Intake, Target},
    job::{Job, Prompt},
    openai::{self, Dialect, Part, Responder},
    options::{Length, MAX_TOP_LOGPROBS, Options},
    request_id::RequestId,
};
use crate::{engine::Token, text::Language};

pub(super) async fn create(
    intake: web::Data<Intake>,
    payload: web::Payload,
    id: web::ReqData<RequestId>,
) -> ApiResult<HttpResponse> {
    let (responder, replies) = intake.start(payload, id.into_inner(), prepare).await?;
    responder.respond(replies).await
}

fn prepare(mut fields: Fields, target: Target) -> ApiResult<(Responder<Chat>, Job)> {
    let conversation = conversation::read(fields.required("messages")?, &mut fields)?;
    let length = Length::read(fields.take("max_completion_tokens").or(fields.take("max_tokens")), 1, usize::MAX)?;
    let mut options = Options::read(&mut fields, &target.model, length)?;
    options.logprobs = logprobs(&mut fields)?;
    let responder = Responder::read(Chat { logprobs: options.logprobs.is_some() }, &mut fields, &target)?;
    fields.finish(openai::UNREAD)?;

    let language = &target.model.language;
    let tokens = conversation::encode(&conversation, language)?;
    let prompt = Prompt { tokens, field: "messages".into(), echo: None, detokenizer: language.detokenizer() };
    Ok((responder, Job::new(target.model, vec![prompt], &options)?))
}

fn logprobs(fields: &mut Fields) -> ApiResult<Option<usize>> {
    let top = fields.optional("top_logprobs", |top| top.integer(0..=MAX_TOP_LOGPROBS))?.unwrap_or(0);
    match fields.flag("logprobs", false)? {
        false if top > 0 => Err(ApiError::invalid("top_logprobs", format!("is {top}, which needs `logprobs` true"))),
        wanted => Ok(wanted.then_some(top)),
    }
}

struct Chat {
    logprobs: bool,
}

impl Dialect for Chat {
    const ID_PREFIX: &str = "chatcmpl";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn choice<'a>(&self, delta: &'a Delta, part: Part, language: &'a Language) -> impl Serialize + 'a {
        let message = Message { role: (part != Part::LaterChunk).then_some("assistant"), content: &delta.text };
        let entries = || delta.tokens.iter().filter_map(|scored| Entry::new(scored, language)).collect();
        Choice {
            index: delta.index,
            body: if part == Part::Whole { Body::Message(message) } else { Body::Delta(message) },
            logprobs: self.logprobs.then(|| Logprobs { content: entries() }),
            finish_reason: openai::finish_reason(delta),
        }
    }
}

#[derive(Serialize)]
struct Choice<'a> {
    index: usize,
    #[serde(flatten)]
    body: Body<'a>,
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Body<'a> {
    Message(Message<'a>),
    Delta(Message<'a>),
}

#[derive(Serialize)]
struct Message<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    content: &'a str,
}

#[derive(Serialize)]
struct Logprobs<'a> {
    content: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    chosen: Candidate<'a>,
    top_logprobs: Vec<Candidate<'a>>,
}

#[derive(Serialize)]
struct Candidate<'a> {
    token: Cow<'a, str>,
    logprob: f32,
    bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    fn new(scored: &ScoredToken, language: &'a Language) -> Option<Self> {
        let candidate = |(token, logprob): (Token, f32)| {
            let bytes = language.token_bytes(token);
            Candidate { token: String::from_utf8_lossy(bytes), logprob: openai::finite(logprob), bytes }
        };
        let logprobs = scored.logprobs.as_ref()?;
        let top_logprobs = logprobs.top.iter().copied().map(candidate).collect();
        Some(Self { chosen: candidate((scored.token, logprobs.chosen)), top_logprobs })
    }
}
