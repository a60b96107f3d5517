//! The fields that say how to generate, checked into what the engine accepts.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    error::{ApiError, ApiResult, excerpt},
    fields::{Field, Fields, check_count},
};
use crate::{
    actors::ServedModel,
    engine::{Request, Sampling, Token},
    text::{Language, StopStrings},
};

pub(super) const MAX_TOP_LOGPROBS: usize = 20;
const MAX_CHOICES: usize = 128;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;
const MAX_BIASES: usize = 4096;
/// Dividing logits by less could overflow, and the draw is as good as greedy.
const MIN_TEMPERATURE: f32 = 1e-5;
const MAX_COUNT: usize = u32::MAX as usize;

/// How long a reply may be.
pub(super) enum Length {
    /// The request said so in this field.
    Given(usize, String),
    /// This many tokens, or the rest of the context if that is less.
    UpTo(usize),
}

impl Length {
    pub fn read(field: Option<Field>, least: usize, default: usize) -> ApiResult<Self> {
        let Some(field) = field else { return Ok(Self::UpTo(default)) };
        let path = field.path.clone();
        Ok(Self::Given(field.integer(least..=MAX_COUNT)?, path))
    }

    /// The `max_tokens` after a prompt of `prompt` tokens, which came in `prompt_field`.
    fn fit(&self, prompt: usize, prompt_field: &str, context: usize) -> ApiResult<usize> {
        let limit = format!("the model's maximum context length is {context} tokens");
        let refusal = match *self {
            Self::Given(tokens, _) if prompt + tokens <= context => return Ok(tokens),
            Self::UpTo(tokens) if prompt < context => return Ok(tokens.min(context - prompt)),
            Self::Given(tokens, ref field) if prompt < context => {
                ApiError::invalid(field, format!("is {tokens} and the prompt has {prompt} tokens, but {limit}"))
            }
            _ => ApiError::invalid(prompt_field, format!("has {prompt} tokens, leaving no room for a reply: {limit}")),
        };
        Err(refusal.with_code("context_length_exceeded"))
    }
}

pub(super) struct Options {
    pub choices: usize,
    pub min_tokens: usize,
    pub stops: StopStrings,
    pub logprobs: Option<usize>,
    length: Length,
    ignore_eos: bool,
    /// Without one, each prompt gets a seed of its own.
    seed: Option<u64>,
    sampling: Sampling,
}

impl Options {
    /// Reads what all dialects spell alike. `logprobs` starts off.
    pub fn read(fields: &mut Fields, model: &ServedModel, length: Length) -> ApiResult<Self> {
        Ok(Self {
            choices: fields.optional("n", |n| n.integer(1..=MAX_CHOICES))?.unwrap_or(1),
            min_tokens: fields.optional("min_tokens", |least| least.integer(0..=MAX_COUNT))?.unwrap_or(0),
            stops: StopStrings::new(fields.optional("stop", stops)?.unwrap_or_default()),
            logprobs: None,
            length,
            ignore_eos: fields.flag("ignore_eos", false)?,
            seed: fields.optional("seed", seed)?,
            sampling: sampling(fields, model)?,
        })
    }

    /// The engine's request for a prompt that came in `field`.
    pub fn request(&self, prompt: Vec<Token>, field: &str, model: &ServedModel) -> ApiResult<Request> {
        if prompt.is_empty() {
            return Err(ApiError::invalid(field, "must have at least one token"));
        }
        let (min_tokens, max_tokens) = (self.min_tokens, self.length.fit(prompt.len(), field, model.context)?);
        if min_tokens > max_tokens {
            let complaint = format!("must be at most `max_tokens`, which is {max_tokens}, not {min_tokens}");
            return Err(ApiError::invalid("min_tokens", complaint));
        }
        Ok(Request {
            prompt,
            choices: self.choices,
            max_tokens,
            min_tokens,
            end_tokens: if self.ignore_eos { Vec::new() } else { model.language.end_tokens().to_vec() },
            sampling: Sampling { seed: self.seed.unwrap_or_else(|| fastrand::u64(..)), ..self.sampling.clone() },
            logprobs: self.logprobs,
            score_prompt: false,
        })
    }
}

fn sampling(fields: &mut Fields, model: &ServedModel) -> ApiResult<Sampling> {
    let (configured, neutral) = (&model.sampling, Sampling::default());
    let top_k = fields.optional("top_k", |k| if k.value == -1 { Ok(0) } else { k.integer(0..=MAX_COUNT) })?;
    let logit_bias = fields.optional("logit_bias", |bias| logit_bias(bias, &model.language))?.unwrap_or_default();
    let mut number = |name, range, configured: Option<f32>, neutral| -> ApiResult<f32> {
        Ok(fields.optional(name, |field| field.number(range))?.or(configured).unwrap_or(neutral))
    };
    let temperature = number("temperature", 0.0..=2.0, configured.temperature, neutral.temperature)?;
    Ok(Sampling {
        seed: neutral.seed,
        temperature: if temperature < MIN_TEMPERATURE { 0.0 } else { temperature },
        top_k: top_k.or(configured.top_k).unwrap_or(neutral.top_k),
        // The likeliest token is always kept.
        top_p: number("top_p", 0.0..=1.0, configured.top_p, neutral.top_p)?.max(f32::EPSILON),
        min_p: number("min_p", 0.0..=1.0, configured.min_p, neutral.min_p)?,
        presence_penalty: number(
            "presence_penalty",
            -2.0..=2.0,
            configured.presence_penalty,
            neutral.presence_penalty,
        )?,
        frequency_penalty: number(
            "frequency_penalty",
            -2.0..=2.0,
            configured.frequency_penalty,
            neutral.frequency_penalty,
        )?,
        repetition_penalty: number(
            "repetition_penalty",
            0.01..=100.0,
            configured.repetition_penalty,
            neutral.repetition_penalty,
        )?,
        logit_bias,
    })
}

fn seed(field: Field) -> ApiResult<u64> {
    let signed = field.value.as_i64().map(i64::cast_unsigned);
    signed.or(field.value.as_u64()).ok_or_else(|| field.expected("a 64-bit integer"))
}

fn stops(field: Field) -> ApiResult<Vec<String>> {
    let stop = |field: Field| match field.value.as_str().map(str::len) {
        Some(bytes) if bytes > MAX_STOP_BYTES => {
            Err(field.refuse(format!("may have at most {MAX_STOP_BYTES} bytes, not {bytes}")))
        }
        _ => field.string(),
    };
    if field.value.is_array() { field.items(MAX_STOPS)?.map(stop).collect() } else { Ok(vec![stop(field)?]) }
}

fn logit_bias(field: Field, language: &Language) -> ApiResult<Vec<(Token, f32)>> {
    let path = field.path.clone();
    let entries = field.object()?;
    check_count(&path, entries.len(), MAX_BIASES)?;
    let mut biases = BTreeMap::new();
    for (key, value) in entries {
        let Some(token) = key.parse().ok().filter(|&token: &Token| (token as usize) < language.vocab_len()) else {
            let (last, key) = (language.vocab_len() - 1, excerpt(&key));
            return Err(ApiError::invalid(&path, format!("must have token ids from 0 to {last} as keys, not {key:?}")));
        };
        biases.insert(token, Field { path: format!("{path}.{token}"), value }.number(-100.0..=100.0)?);
    }
    Ok(biases.into_iter().collect())
}

/// Reads an array of token ids.
pub(super) fn tokens(field: Field, language: &Language) -> ApiResult<Vec<Token>> {
    let Value::Array(ids) = &field.value else { return Err(field.expected("an array of token ids")) };
    let token = |(index, id): (usize, &Value)| match id.as_u64() {
        Some(id) if id < language.vocab_len() as u64 => Ok(id as Token),
        _ => {
            let item = Field { path: format!("{}[{index}]", field.path), value: id.clone() };
            Err(item.expected(format!("a token id from 0 to {}", language.vocab_len() - 1)))
        }
    };
    ids.iter().enumerate().map(token).collect()
}
