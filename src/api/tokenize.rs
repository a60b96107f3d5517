//! `POST /tokenize` and `POST /detokenize`, as in vLLM.

use std::borrow::Cow;

use actix_web::{HttpResponse, http::header::ContentType, web};
use serde::Serialize;
use serde_json::json;

use super::{
    conversation,
    error::{ApiError, ApiResult},
    fields::{Fields, Unread::Only},
    intake::{Intake, Target},
    options,
};

#[derive(Serialize)]
struct Tokenized<'a> {
    count: usize,
    max_model_len: usize,
    tokens: &'a [u32],
    token_strs: Option<Vec<Cow<'a, str>>>,
}

pub(super) async fn tokenize(intake: web::Data<Intake>, payload: web::Payload) -> ApiResult<HttpResponse> {
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(intake.accept(payload, encode).await?))
}

pub(super) async fn detokenize(intake: web::Data<Intake>, payload: web::Payload) -> ApiResult<HttpResponse> {
    Ok(HttpResponse::Ok().content_type(ContentType::json()).body(intake.accept(payload, decode).await?))
}

fn encode(mut fields: Fields, Target { model, .. }: Target) -> ApiResult<String> {
    let language = &model.language;
    let (mut tokens, is_plain) = match (fields.take("prompt"), fields.take("messages")) {
        (Some(prompt), None) => (language.encode(&prompt.string()?).map_err(ApiError::internal)?, true),
        (None, Some(messages)) => (conversation::encode(&conversation::read(messages, &mut fields)?, language)?, false),
        _ => return Err(ApiError::invalid("prompt", "or `messages` is required, and not both")),
    };
    if fields.flag("add_special_tokens", is_plain)? {
        language.add_start_token(&mut tokens);
    }
    let spell = || tokens.iter().map(|&token| String::from_utf8_lossy(language.token_bytes(token))).collect();
    let token_strs = fields.flag("return_token_strs", false)?.then(spell);
    fields.finish(&[("tools", Only(&["[]"])), ("continue_final_message", Only(&["false"]))])?;
    let reply = Tokenized { count: tokens.len(), max_model_len: model.context, tokens: &tokens, token_strs };
    serde_json::to_string(&reply).map_err(ApiError::internal)
}

fn decode(mut fields: Fields, Target { model, .. }: Target) -> ApiResult<String> {
    let tokens = options::tokens(fields.required("tokens")?, &model.language)?;
    fields.finish(&[])?;
    Ok(json!({ "prompt": model.language.decode(&tokens) }).to_string())
}
