//! Holds a file to the schema's keys, types and ranges, so that paced and an editor agree on them.

use serde::{Deserialize, de::IntoDeserializer};
use serde_json::Value;
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use crate::config::problem::Problem;

pub fn table(entries: &DeTable, schema: &Value) -> Result<(), Problem> {
    entries.iter().try_for_each(|(key, value)| {
        let any_name = schema.get("additionalProperties").filter(|schema| schema.is_object());
        match schema["properties"].get(&**key.get_ref()).or(any_name) {
            Some(schema) => entry(key.get_ref(), value, schema),
            None => Err(unknown_key(key, value.get_ref(), schema)),
        }
    })
}

fn entry(key: &str, value: &Spanned<DeValue>, schema: &Value) -> Result<(), Problem> {
    let invalid = |cause: String| Problem::invalid(value.span(), key, &cause);
    match (schema["type"].as_str().unwrap_or_default(), value.get_ref()) {
        ("object", DeValue::Table(entries)) => table(entries, schema),
        ("array", DeValue::Array(items)) => items.iter().try_for_each(|item| entry(key, item, &schema["items"])),
        ("integer" | "number", DeValue::Integer(_)) | ("number", DeValue::Float(_)) => {
            let number = f64::deserialize(value.clone().into_deserializer());
            within_range(number.unwrap_or(f64::INFINITY), schema).map_err(invalid)
        }
        ("string", DeValue::String(_)) | ("boolean", DeValue::Boolean(_)) => Ok(()),
        (wanted, found) => {
            let wanted = match wanted {
                "object" => "a table",
                "array" => "a list in square brackets",
                "integer" => "a whole number",
                "number" => "a number",
                "boolean" => "true or false",
                _ => "a string in quotes",
            };
            Err(invalid(format!("expected {wanted}, found {}", found.type_str())))
        }
    }
}

fn within_range(number: f64, schema: &Value) -> Result<(), String> {
    match (schema["minimum"].as_f64(), schema["maximum"].as_f64()) {
        (Some(least), Some(most)) if !(least..=most).contains(&number) => {
            Err(format!("{number} is not between {least} and {most}"))
        }
        (Some(least), None) if number < least => Err(format!("{number} is less than {least}")),
        _ => Ok(()),
    }
}

fn unknown_key(key: &Spanned<DeString>, value: &DeValue, schema: &Value) -> Problem {
    let known: Vec<_> = schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    let likeness = |known: &str| strsim::jaro_winkler(known, &key.get_ref().to_lowercase());
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
    let problem = Problem::new(key.span(), format!("unknown key `{}`", key.get_ref()))
        .help(format!("the nearest known key is `{nearest}`"))
        .help(format!("this table takes {}", known.join(", ")));
    let is_cut_name = value.get("source").is_some() && known.contains(&"source");
    if is_cut_name { problem.help("quote a name with dots, as in [models.\"qwen3.5\"]") } else { problem }
}
