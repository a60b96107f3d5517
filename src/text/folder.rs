//! The tokenizer files of a Hugging Face folder.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{language::Declared, tokenizer::Tokenizer};
use crate::{checkpoint::Checkpoint, kernels::Token};

pub(super) fn read(checkpoint: &Checkpoint, config: &Value) -> Result<Declared> {
    let optional = |file_name| checkpoint.read_json(file_name).map(Option::<Value>::unwrap_or_default);
    let description = checkpoint.read_json("tokenizer.json")?.context("there is no tokenizer.json")?;
    let tokenizer = Tokenizer::new(description).context("tokenizer.json is invalid")?;
    let settings = optional("tokenizer_config.json")?;

    let text_of = |name| settings[name].as_str().or(settings[name]["content"].as_str());
    let named_tokens = ["bos_token", "eos_token", "unk_token", "pad_token"]
        .into_iter()
        .filter_map(|name| Some((name, text_of(name)?.to_owned())))
        .collect();

    let mut end_tokens = token_ids(&config["eos_token_id"]);
    end_tokens.extend(token_ids(&optional("generation_config.json")?["eos_token_id"]));
    end_tokens.extend(text_of("eos_token").and_then(|text| tokenizer.id(text)));

    let template = match checkpoint.read_text("chat_template.jinja")?.or_else(|| template_in(&settings)) {
        Some(template) => Some(template),
        None => template_in(&optional("chat_template.json")?),
    };
    Ok(Declared { start_token: tokenizer.start_token(), tokenizer, end_tokens, named_tokens, template })
}

/// Reads one id or a list of them.
fn token_ids(value: &Value) -> Vec<Token> {
    let ids = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

/// Reads one template, or the default of a named list.
fn template_in(settings: &Value) -> Option<String> {
    let template = match &settings["chat_template"] {
        Value::Array(named) => &named.iter().find(|entry| entry["name"] == "default")?["template"],
        template => template,
    };
    template.as_str().map(str::to_owned)
}
