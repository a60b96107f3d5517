use std::{collections::BTreeMap, path::Path};

use serde_json::json;

use super::*;
use crate::config::Config;

/// Each table's heading in the reference, its place in a file, and its place in the schema.
const TABLES: [(&str, &str, &str); 3] = [
    ("## `[server]`", "server", "/properties/server"),
    ("## `[models.NAME]`", "models.m", "/properties/models/additionalProperties"),
    ("### `sampling`", "models.m.sampling", "/properties/models/additionalProperties/properties/sampling"),
];

fn keys_at(pointer: &str) -> impl Iterator<Item = (&'static String, &'static Value)> {
    SCHEMA.pointer(pointer).unwrap()["properties"].as_object().unwrap().iter()
}

/// The smallest file, with `line` added. Its keys are dotted.
fn parse_with(line: &str) -> anyhow::Result<Config> {
    let source = if line.starts_with("models.m.source") { "" } else { "models.m.source = 'm'" };
    Config::parse(&format!("{source}\n{line}"), Path::new("/paced.toml"))
}

/// A value other than the default, in TOML.
fn unusual_value(key: &str, schema: &Value) -> String {
    match (key, schema["type"].as_str().unwrap()) {
        ("listen", _) => "'127.0.0.1:1'".into(),
        ("memory" | "kv_memory" | "max_request_size", _) => "'1MB'".into(),
        ("drain_timeout" | "idle_unload", _) => "'1s'".into(),
        ("sampling", _) => "{ top_k = 1 }".into(),
        (_, "string") => schema["enum"].get(1).unwrap_or(&json!("other")).to_string(),
        (_, "array") => "['*']".into(),
        (_, "boolean") => "true".into(),
        _ => "1".into(),
    }
}

#[test]
fn the_committed_schema_is_current() {
    let committed: Value = serde_json::from_str(include_str!("../../../etc/paced.schema.json")).unwrap();
    assert!(committed == *SCHEMA, "run `pacectl schema > etc/paced.schema.json`");
}

#[test]
fn each_key_of_the_schema_changes_the_config_and_no_other_is_accepted() {
    let plain = parse_with("").unwrap();
    let tables = TABLES.map(|(_, table, pointer)| (table, pointer));
    for (table, pointer) in tables.into_iter().chain([("defaults", "/properties/defaults")]) {
        for (key, schema) in keys_at(pointer) {
            let line = format!("{table}.{key} = {}", unusual_value(key, schema));
            assert_ne!(parse_with(&line).unwrap(), plain, "{line}");
        }
        assert_eq!(SCHEMA.pointer(pointer).unwrap()["additionalProperties"], false);
        assert!(parse_with(&format!("{table}.other = 1")).unwrap_err().to_string().contains("unknown key `other`"));
    }
}

#[test]
fn the_schemas_defaults_are_the_parsers() {
    for (_, table, pointer) in TABLES {
        for (key, default) in keys_at(pointer).filter_map(|(key, schema)| Some((key, schema.get("default")?))) {
            assert_eq!(parse_with(&format!("{table}.{key} = {default}")).unwrap(), parse_with("").unwrap(), "{key}");
        }
    }
}

#[test]
fn a_reload_holds_back_the_keys_that_are_marked_as_needing_a_restart() {
    let running = parse_with("").unwrap().server;
    for (key, schema) in keys_at("/properties/server") {
        let mut server = parse_with(&format!("server.{key} = {}", unusual_value(key, schema))).unwrap().server;
        let held_back = server.keep_bound(&running);
        let is_marked = schema["x-change"] == "restart";
        assert_eq!((held_back == [key.as_str()], server == running), (is_marked, is_marked), "{key}");
    }
}

#[test]
fn a_model_is_reloaded_for_the_keys_that_are_marked_so() {
    let running = &parse_with("").unwrap().models[0];
    for (key, schema) in keys_at("/properties/models/additionalProperties") {
        let edited = &parse_with(&format!("models.m.{key} = {}", unusual_value(key, schema))).unwrap().models[0];
        assert_eq!(schema["x-change"], if edited.loads_same_as(running) { "live" } else { "reloads" }, "{key}");
    }
}

#[test]
fn the_reference_has_exactly_the_schemas_keys_and_says_how_each_changes() {
    let reference = include_str!("../../../docs/configuration.md");
    for (heading, _, pointer) in TABLES {
        let lines = reference.lines().skip_while(|line| *line != heading).skip_while(|line| !line.starts_with('|'));
        let rows = lines.take_while(|line| line.starts_with('|')).skip(2);
        let rows = rows.map(|row| row.split('|').map(|cell| cell.trim().trim_matches('`')).collect::<Vec<_>>());
        let documented: BTreeMap<_, _> = rows.map(|cells| (cells[1], (cells[2], cells[3]))).collect();
        assert_eq!(documented.len(), keys_at(pointer).count(), "{heading}");

        for (key, schema) in keys_at(pointer) {
            let (default, change) = documented.get(key.as_str()).unwrap_or_else(|| panic!("`{key}` is missing"));
            let mark = schema.get("x-change").unwrap_or(&SCHEMA.pointer(pointer).unwrap()["x-change"]);
            assert_eq!(mark, change, "{key}");
            assert!(schema.get("default").map(Value::to_string).is_none_or(|value| value == *default), "{key}");
        }
    }
}
