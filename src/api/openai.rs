//! What OpenAI's two completion routes share: the envelope around their choices, whole or streamed.

use std::{collections::HashSet, sync::Arc};

use actix_web::{HttpResponse, http::header::ContentType};
use serde::Serialize;

use super::{
    choice::{Delta, FinishReason},
    error::{ApiError, ApiResult},
    fields::{
        Field, Fields,
        Unread::{self, Ignored, Only},
    },
    intake::{Target, off_thread},
    job::{Replies, Usage},
    sse::{self, EventSource},
};
use crate::text::Language;

pub(super) const UNREAD: &[(&str, Unread)] = &[
    ("user", Ignored),
    ("metadata", Ignored),
    ("store", Ignored),
    ("service_tier", Ignored),
    ("safety_identifier", Ignored),
    ("prompt_cache_key", Ignored),
    ("prompt_cache_retention", Ignored),
    ("cache_prompt", Ignored),
    ("prediction", Ignored),
    ("parallel_tool_calls", Ignored),
    ("tools", Only(&["[]"])),
    ("functions", Only(&["[]"])),
    ("tool_choice", Only(&[r#""none""#, r#""auto""#])),
    ("function_call", Only(&[r#""none""#, r#""auto""#])),
    ("response_format", Only(&[r#"{"type":"text"}"#])),
    ("modalities", Only(&[r#"["text"]"#])),
    ("suffix", Only(&[r#""""#])),
    ("best_of", Only(&["1"])),
    ("echo", Only(&["false"])),
    ("use_beam_search", Only(&["false"])),
    ("length_penalty", Only(&["1"])),
    ("typical_p", Only(&["1"])),
    ("repeat_penalty", Only(&["1"])),
    ("mirostat", Only(&["0"])),
    ("stop_token_ids", Only(&["[]"])),
    ("skip_special_tokens", Only(&["true"])),
    ("include_stop_str_in_output", Only(&["false"])),
    ("continue_final_message", Only(&["false"])),
];

/// Which part of a choice a delta is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    FirstChunk,
    LaterChunk,
}

pub(super) trait Dialect: Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    fn choice<'a>(&self, delta: &'a Delta, part: Part, language: &'a Language) -> impl Serialize + 'a;
}

pub(super) fn finish_reason(delta: &Delta) -> Option<&'static str> {
    delta.finish.map(|reason| match reason {
        FinishReason::EndToken | FinishReason::StopString => "stop",
        FinishReason::Length => "length",
    })
}

/// JSON has no infinity.
pub(super) fn finite(logprob: f32) -> f32 {
    logprob.max(-9999.0)
}

/// How to answer a request.
pub(super) struct Responder<D> {
    dialect: D,
    id: String,
    created: i64,
    model_name: String,
    language: Arc<Language>,
    stream: bool,
    stream_usage: bool,
}

impl<D: Dialect> Responder<D> {
    pub fn read(dialect: D, fields: &mut Fields, target: &Target) -> ApiResult<Self> {
        let include_usage = |field: Field| {
            let mut options = field.fields()?;
            let include_usage = options.flag("include_usage", false)?;
            options.finish(&[("include_obfuscation", Ignored), ("continuous_usage_stats", Ignored)])?;
            Ok(include_usage)
        };
        Ok(Self {
            dialect,
            id: format!("{}-{:032x}", D::ID_PREFIX, fastrand::u128(..)),
            created: jiff::Timestamp::now().as_second(),
            model_name: target.name.clone(),
            language: target.model.language.clone(),
            stream: fields.flag("stream", false)?,
            stream_usage: fields.optional("stream_options", include_usage)?.unwrap_or(false),
        })
    }

    pub async fn respond(self, mut replies: Replies) -> ApiResult<HttpResponse> {
        if self.stream {
            return Ok(sse::respond(Chunks { responder: self, replies, started: HashSet::new() }));
        }
        let (whole, usage) = (replies.collect().await?, replies.usage());
        drop(replies);
        let json = off_thread(move || {
            let choices: Vec<_> = whole.iter().map(|delta| self.choice(delta, Part::Whole)).collect();
            serde_json::to_vec(&self.envelope(D::OBJECT, &choices, Some(usage))).map_err(ApiError::internal)
        });
        Ok(HttpResponse::Ok().content_type(ContentType::json()).body(json.await?))
    }

    fn choice<'a>(&'a self, delta: &'a Delta, part: Part) -> impl Serialize + 'a {
        self.dialect.choice(delta, part, &self.language)
    }

    fn envelope<'a, C>(&'a self, object: &'a str, choices: &'a [C], usage: Option<Usage>) -> Envelope<'a, C> {
        let usage = usage.map(|Usage { prompt_tokens, cached_tokens, completion_tokens }| WireUsage {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptDetails { cached_tokens },
        });
        Envelope { id: &self.id, object, created: self.created, model: &self.model_name, choices, usage }
    }
}

struct Chunks<D> {
    responder: Responder<D>,
    replies: Replies,
    /// The choices that have had a chunk.
    started: HashSet<usize>,
}

impl<D: Dialect> EventSource for Chunks<D> {
    async fn write_next(&mut self, out: &mut Vec<u8>) -> bool {
        let responder = &self.responder;
        match self.replies.next().await {
            Ok(Some(delta)) => {
                let part = if self.started.insert(delta.index) { Part::FirstChunk } else { Part::LaterChunk };
                sse::write_data(out, &responder.envelope(D::CHUNK_OBJECT, &[responder.choice(&delta, part)], None));
                return true;
            }
            Ok(None) if responder.stream_usage => {
                sse::write_data(out, &responder.envelope::<()>(D::CHUNK_OBJECT, &[], Some(self.replies.usage())));
            }
            Ok(None) => {}
            Err(error) => sse::write_data(out, &error.body()),
        }
        out.extend(b"data: [DONE]\n\n");
        false
    }
}

#[derive(Serialize)]
struct Envelope<'a, C> {
    id: &'a str,
    object: &'a str,
    created: i64,
    model: &'a str,
    choices: &'a [C],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<WireUsage>,
}

#[derive(Serialize)]
struct WireUsage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptDetails,
}

#[derive(Serialize)]
struct PromptDetails {
    cached_tokens: usize,
}
