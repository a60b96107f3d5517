//! OpenAI's `messages`, as a prompt.

use super::{
    error::{ApiError, ApiResult},
    fields::{
        Field, Fields,
        Unread::{Ignored, Only},
    },
};
use crate::{
    engine::Token,
    text::{Conversation, Language, Message, Role},
};

const MAX_MESSAGES: usize = 10_000;
const MAX_PARTS: usize = 10_000;

/// Reads `messages`, and from `fields` whatever else the template takes.
pub(super) fn read(messages: Field, fields: &mut Fields) -> ApiResult<Conversation> {
    let messages: Vec<_> = messages.items(MAX_MESSAGES)?.map(message).collect::<Result<_, _>>()?;
    if messages.is_empty() {
        return Err(ApiError::invalid("messages", "must have at least one message"));
    }
    let variables = fields.optional("chat_template_kwargs", Field::object)?.unwrap_or_default();
    if let Some(name) = ["messages", "add_generation_prompt"].into_iter().find(|name| variables.contains_key(*name)) {
        return Err(ApiError::invalid("chat_template_kwargs", format!("cannot set `{name}`, a field of the request")));
    }
    Ok(Conversation { variables, messages, add_generation_prompt: fields.flag("add_generation_prompt", true)? })
}

pub(super) fn encode(conversation: &Conversation, language: &Language) -> ApiResult<Vec<Token>> {
    language
        .encode_chat(conversation)
        .map_err(|cause| ApiError::invalid("messages", format!("cannot be used: {cause}")))
}

fn message(field: Field) -> ApiResult<Message> {
    let mut fields = field.fields()?;
    let role = role(fields.required("role")?)?;
    let content = if role == Role::Assistant { fields.take("content") } else { Some(fields.required("content")?) };
    let content = content.map(text).transpose()?.unwrap_or_default();
    let name = fields.optional("name", Field::string)?;
    // Clients send an earlier reply back with whatever it came with.
    fields.finish(&[
        ("tool_calls", Only(&["[]"])),
        ("reasoning_content", Only(&[r#""""#])),
        ("refusal", Ignored),
        ("annotations", Ignored),
        ("id", Ignored),
        ("cache_control", Ignored),
    ])?;
    Ok(Message { role, content, name })
}

fn role(field: Field) -> ApiResult<Role> {
    match field.value.as_str() {
        Some("system" | "developer") => Ok(Role::System),
        Some("user") => Ok(Role::User),
        Some("assistant") => Ok(Role::Assistant),
        _ => Err(field.expected(r#""system", "developer", "user" or "assistant""#)),
    }
}

fn text(content: Field) -> ApiResult<String> {
    if content.value.is_array() { content.items(MAX_PARTS)?.map(part).collect() } else { content.string() }
}

fn part(field: Field) -> ApiResult<String> {
    let mut fields = field.fields()?;
    let kind = fields.required("type")?;
    if kind.value != "text" {
        return Err(kind.expected(r#""text""#));
    }
    let text = fields.required("text")?.string()?;
    fields.finish(&[("cache_control", Ignored)])?;
    Ok(text)
}
