//! `pacectl status`.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use comfy_table::{Table, presets};

use super::terminal::{print, printable};
use crate::api::control::{self, Command, ModelStatus, Reply, State, Status};

pub fn show(socket: &Path, json: bool) -> Result<()> {
    match control::ask(socket, &Command::Status)? {
        Reply::Status(status) if json => print(&serde_json::to_string_pretty(&status)?),
        Reply::Status(status) => print(&render(&status)),
        Reply::Error(error) => bail!("paced refused: {error}"),
    }
}

fn render(status: &Status) -> String {
    let Status { version, pid, listen, instruction_set, health, .. } = status;
    let uptime = humantime::format_duration(Duration::from_secs(status.uptime_seconds));
    let daemon = format!("paced {version} is {health} on http://{listen} (pid {pid}, up {uptime}, {instruction_set})");

    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["MODEL", "STATE", "PLACE", "FORMATS", "WEIGHTS", "KV", "RUNNING", "WAITING", "TOKENS/S"]);
    table.add_rows(status.models.iter().map(|model| row(model).map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));

    let details: Vec<_> = status.models.iter().flat_map(details).map(|line| printable(&line)).collect();
    [printable(&daemon), table.trim_fmt(), details.join("\n")].join("\n\n")
}

fn row(model: &ModelStatus) -> [String; 9] {
    let (state, figures) = match &model.state {
        State::Unloaded => ("unloaded", None),
        State::Loading => ("loading", None),
        State::Failed { .. } => ("failed", None),
        State::Ready { formats, weight_bytes, activity, .. } => {
            let figures = [
                formats.clone(),
                ByteSize(*weight_bytes).to_string(),
                ByteSize(activity.kv_used_bytes + activity.kv_cached_bytes).to_string(),
                activity.running.to_string(),
                activity.waiting.to_string(),
                format!("{:.1}", activity.tokens_per_second),
            ];
            ("ready", Some(figures))
        }
    };
    let [formats, weights, kv, running, waiting, speed] = figures.unwrap_or_else(|| ["-"; 6].map(String::from));
    [model.name.clone(), state.to_owned(), model.placement.clone(), formats, weights, kv, running, waiting, speed]
}

/// What is too long for a column.
fn details(model: &ModelStatus) -> Vec<String> {
    let aliases =
        if model.aliases.is_empty() { String::new() } else { format!(" (also {})", model.aliases.join(", ")) };
    let mut lines = vec![format!("{}{aliases}: {}", model.name, model.source)];
    match &model.state {
        State::Unloaded => {}
        State::Loading => {}
        State::Failed { error } => lines.extend(error.lines().map(|line| format!("  {line}"))),
        State::Ready { context, activity, .. } => lines.push(format!(
            "  context {context}; has read {} tokens ({} from the cache) and generated {}",
            activity.prompt_tokens, activity.cached_prompt_tokens, activity.generated_tokens
        )),
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::actors::Activity;

    #[test]
    fn models_line_up_and_control_characters_are_spelled_out() {
        let model = |name: &str, aliases: &[&str], state| ModelStatus {
            name: name.into(),
            aliases: aliases.iter().map(|&alias| alias.into()).collect(),
            source: format!("/{name}.gguf"),
            placement: "cpus:0-1".into(),
            state,
        };
        let activity = Activity { running: 2, kv_used_bytes: 3 << 20, tokens_per_second: 41.26, ..Activity::default() };
        let ready = State::Ready { formats: "Q4_K+Q6_K".into(), context: 8192, weight_bytes: 1 << 30, activity };
        let failed = State::Failed { error: "bad \u{1b}[2J name".into() };
        let status = Status {
            version: "1.2.3".into(),
            pid: 7,
            uptime_seconds: 125,
            listen: "127.0.0.1:8080".parse().unwrap(),
            instruction_set: "avx2".into(),
            health: "serving".into(),
            models: vec![model("smol", &["default"], ready), model("b\u{7}", &[], failed)],
        };
        let expected = r"paced 1.2.3 is serving on http://127.0.0.1:8080 (pid 7, up 2m 5s, avx2)

MODEL   STATE   PLACE     FORMATS    WEIGHTS  KV       RUNNING  WAITING  TOKENS/S
smol    ready   cpus:0-1  Q4_K+Q6_K  1.0 GiB  3.0 MiB  2        0        41.3
b\u{7}  failed  cpus:0-1  -          -        -        -        -        -

smol (also default): /smol.gguf
  context 8192; has read 0 tokens (0 from the cache) and generated 0
b\u{7}: /b\u{7}.gguf
  bad \u{1b}[2J name";
        assert_eq!(render(&status), expected);
    }
}
