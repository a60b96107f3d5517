//! The file's JSON Schema, made from the types that read it.

pub mod conform;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::LazyLock};

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::Value;

use super::{
    model::{ModelKeys, OWN_KEYS},
    server::ServerKeys,
};

pub static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.with_transform(RecursiveTransform(suit_toml)).into_generator().into_root_schema_for::<File>().to_value()
});

/// The config of paced, an LLM inference daemon.
#[derive(JsonSchema)]
#[schemars(title = "paced.toml", deny_unknown_fields)]
#[expect(dead_code, reason = "the parser reads each table by itself, to keep its place in the file")]
struct File {
    /// The daemon as a whole.
    server: Option<ServerKeys>,
    /// Keys for every model that does not set them.
    #[schemars(transform = without_own_keys)]
    defaults: Option<ModelKeys>,
    /// Each model, under the name that clients send. Quote a name that has dots.
    #[schemars(extend("minProperties" = 1))]
    models: BTreeMap<String, ModelKeys>,
}

pub fn applies_live(key: &mut Schema) {
    mark_change(key, "live", "A change applies live.");
}

pub fn reloads_model(key: &mut Schema) {
    mark_change(key, "reloads", "A change reloads the model.");
}

pub fn needs_restart(key: &mut Schema) {
    mark_change(key, "restart", "A change needs a restart.");
}

fn mark_change(key: &mut Schema, mark: &str, sentence: &str) {
    let meaning = key.get("description").and_then(Value::as_str).unwrap_or_default().replace('\n', " ");
    key.insert("description".into(), format!("{meaning} {sentence}").into());
    key.insert("x-change".into(), mark.into());
}

fn without_own_keys(table: &mut Schema) {
    table.remove("required");
    if let Some(Value::Object(keys)) = table.get_mut("properties") {
        keys.retain(|key, _| !OWN_KEYS.contains(&key.as_str()));
    }
}

/// TOML has no null, and editors do not know Rust's number formats.
fn suit_toml(schema: &mut Schema) {
    schema.remove("format");
    if let Some(kinds) = schema.get_mut("type").filter(|kinds| kinds[1] == "null") {
        *kinds = kinds[0].take();
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
}
