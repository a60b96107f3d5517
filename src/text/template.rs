//! Chat templates, rendered as `transformers` renders them.

use anyhow::{Result, anyhow};
use minijinja::{Environment, Error, ErrorKind, Value, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;

use super::{
    marks::Mark,
    tojson::tojson,
    tokenizer::{Control, Segment},
};

const NAME: &str = "chat_template";

/// Bounds a render to about a second. A message costs some hundreds.
const FUEL: u64 = 20_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, Serialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A template's input.
#[derive(Clone, Debug, Serialize)]
pub struct Conversation {
    /// Further variables, such as `enable_thinking`.
    #[serde(flatten)]
    pub variables: serde_json::Map<String, serde_json::Value>,
    pub messages: Vec<Message>,
    /// Whether to end by opening the assistant's turn.
    pub add_generation_prompt: bool,
}

pub(super) struct ChatTemplate {
    environment: Environment<'static>,
    mark: Mark,
}

impl ChatTemplate {
    pub fn new(source: &str, named_tokens: &[(&'static str, String)], controls: &[Control]) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_debug(false);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", tojson);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_global("tools", ());
        environment.add_global("documents", ());

        let mark = Mark::random();
        for (name, text) in named_tokens {
            environment.add_global(*name, mark.apply(text, controls));
        }
        let source = without_generation_tags(&source.trim_start_matches('\u{FEFF}').replace("\r\n", "\n"));
        environment.add_template_owned(NAME, mark.apply(&source, controls))?;
        Ok(Self { environment, mark })
    }

    pub fn render<'a>(&self, conversation: &Conversation, controls: &'a [Control]) -> Result<Vec<Segment<'a>>> {
        match self.environment.get_template(NAME)?.render(Serde(conversation)) {
            Ok(output) => Ok(self.mark.split(&output, controls)),
            Err(error) => Err(anyhow!("the chat template failed: {}", self.mark.erase(&error.to_string()))),
        }
    }
}

/// `{% generation %}` blocks only show a trainer which text is the assistant's.
fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| match tag.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+', ' '])) {
        Some("generation") => tag.replacen("generation", "if true", 1),
        Some("endgeneration") => tag.replacen("endgeneration", "endif", 1),
        _ => tag.to_owned(),
    };
    source.split_inclusive("{%").map(rewrite).collect()
}

fn raise_exception(message: String) -> Result<Value, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    jiff::fmt::strtime::format(format, &jiff::Zoned::now())
        .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

#[cfg(test)]
mod tests;
