//! `pacectl status`.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use bytesize::ByteSize;
use humantime::format_duration;

use super::{
    table::table,
    terminal::{print, printable},
};
use crate::api::control::{self, ModelStatus, ReloadState, State, Status};

pub fn show(socket: &Path, json: bool) -> Result<()> {
    let status = control::status(socket)?;
    print(&if json { serde_json::to_string_pretty(&status)? } else { render(&status, SystemTime::now()) })
}

fn render(status: &Status, now: SystemTime) -> String {
    let Status { version, pid, listen, instruction_set, health, reload, models, .. } = status;
    let uptime = roughly(Duration::from_secs(status.uptime_seconds));
    let daemon = format!("paced {version} is {health} on http://{listen} (pid {pid}, up {uptime}, {instruction_set})");
    let header = ["MODEL", "STATE", "PLACE", "WEIGHTS", "KV", "RUNNING", "WAITING", "TOKENS/S"];
    let parts = [
        [daemon, memory(status), config(reload, now)].join("\n"),
        table(header, models.iter().map(row)),
        models.iter().flat_map(details).collect::<Vec<_>>().join("\n"),
    ];
    parts.join("\n\n").lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// In its two largest units.
fn roughly(duration: Duration) -> String {
    format_duration(Duration::from_secs(duration.as_secs()))
        .to_string()
        .split(' ')
        .take(2)
        .collect::<Vec<_>>()
        .join(" ")
}

fn memory(Status { memory, models, .. }: &Status) -> String {
    let kv: u64 = models.iter().filter_map(kv_bytes).sum();
    let [used, budget, weights, kv] = [memory.weights + kv, memory.budget, memory.weights, kv].map(ByteSize);
    format!("Memory: {used} of {budget} in use (weights {weights}, KV {kv})")
}

fn kv_bytes(model: &ModelStatus) -> Option<u64> {
    let State::Ready { activity, .. } = &model.state else { return None };
    Some(activity.kv_used_bytes + activity.kv_cached_bytes)
}

fn config(ReloadState { file, in_progress, last, .. }: &ReloadState, now: SystemTime) -> String {
    let waiting = if *in_progress { " (a reload is under way)" } else { "" };
    let config = format!("Config: {}{waiting}", file.as_deref().unwrap_or("no file"));
    let Some(last) = last else { return config };
    let age = now.duration_since(SystemTime::UNIX_EPOCH + Duration::from_secs(last.time)).unwrap_or_default();
    format!("{config}\n{} ago, {last}", roughly(age))
}

fn row(model: &ModelStatus) -> [String; 8] {
    let state = match model.state {
        State::Unloaded if model.on_demand => "on demand",
        State::Unloaded => "unloaded",
        State::Loading => "loading",
        State::Failed { .. } => "failed",
        State::Ready { .. } if model.swapping => "swapping",
        State::Ready { .. } if model.swap_error.is_some() => "outdated",
        State::Ready { .. } => "ready",
    };
    let [weights, kv, running, waiting, speed] = match &model.state {
        State::Ready { weight_bytes, activity, .. } => [
            ByteSize(*weight_bytes).to_string(),
            ByteSize(kv_bytes(model).unwrap_or(0)).to_string(),
            activity.running.to_string(),
            activity.waiting.to_string(),
            format!("{:.1}", activity.tokens_per_second),
        ],
        _ => ["-"; 5].map(String::from),
    };
    [model.name.clone(), state.to_owned(), model.placement.clone(), weights, kv, running, waiting, speed]
}

/// What is too long for a column.
fn details(model: &ModelStatus) -> Vec<String> {
    let mut notes = Vec::new();
    match &model.state {
        State::Unloaded if model.on_demand => {}
        State::Unloaded => notes.push("refuses requests until `pacectl load`".to_owned()),
        State::Loading => {}
        State::Failed { error } => notes.push(error.clone()),
        State::Ready { formats, context, activity, .. } => notes.push(format!(
            "{formats}, context {context}; has read {} tokens ({} from the cache) and generated {}",
            activity.prompt_tokens, activity.cached_prompt_tokens, activity.generated_tokens
        )),
    }
    notes
        .extend(model.swap_error.iter().map(|error| format!("the new version failed, so the old one serves: {error}")));
    notes.extend((model.retiring > 0).then(|| format!("old versions still finishing requests: {}", model.retiring)));

    let aliases =
        if model.aliases.is_empty() { String::new() } else { format!(" (also {})", model.aliases.join(", ")) };
    let notes = notes.iter().flat_map(|note| note.lines()).map(|line| format!("  {line}"));
    [format!("{}{aliases}: {}", model.name, model.source)].into_iter().chain(notes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        actors::{Activity, MemoryUse},
        api::control::ReloadOutcome,
    };

    #[test]
    fn models_line_up_and_control_characters_are_spelled_out() {
        let model = |name: &str, state| ModelStatus {
            name: name.into(),
            aliases: Vec::new(),
            source: format!("/{name}.gguf"),
            placement: "cpus:0-1".into(),
            on_demand: true,
            state,
            swapping: false,
            swap_error: None,
            retiring: 0,
        };
        let activity =
            Activity { running: 2, kv_used_bytes: 512 << 20, tokens_per_second: 41.26, ..Activity::default() };
        let ready = State::Ready { formats: "Q4_K+Q6_K".into(), context: 8192, weight_bytes: 1 << 30, activity };
        let (aliases, swap_error) = (vec!["default".into()], Some("it is cut short".into()));
        let failed = State::Failed { error: "bad \u{1b}[2J name".into() };
        let last = ReloadOutcome { time: 1000, needs_restart: vec!["listen".into()], ..ReloadOutcome::default() };
        let status = Status {
            version: "1.2.3".into(),
            pid: 7,
            uptime_seconds: 3725,
            listen: "127.0.0.1:8080".parse().unwrap(),
            instruction_set: "avx2".into(),
            health: "serving".into(),
            memory: MemoryUse { budget: 8 << 30, weights: 1 << 30 },
            reload: ReloadState { file: Some("/paced.toml".into()), count: 1, in_progress: false, last: Some(last) },
            models: vec![
                ModelStatus { aliases, swap_error, retiring: 1, ..model("smol", ready) },
                model("b\u{7}", failed),
                model("c", State::Unloaded),
            ],
        };
        let expected = r"paced 1.2.3 is serving on http://127.0.0.1:8080 (pid 7, up 1h 2m, avx2)
Memory: 1.5 GiB of 8.0 GiB in use (weights 1.0 GiB, KV 512.0 MiB)
Config: /paced.toml
1m 5s ago, reloaded: no model changed; the new `listen` needs a restart

MODEL   STATE      PLACE     WEIGHTS  KV         RUNNING  WAITING  TOKENS/S
smol    outdated   cpus:0-1  1.0 GiB  512.0 MiB  2        0        41.3
b\u{7}  failed     cpus:0-1  -        -          -        -        -
c       on demand  cpus:0-1  -        -          -        -        -

smol (also default): /smol.gguf
  Q4_K+Q6_K, context 8192; has read 0 tokens (0 from the cache) and generated 0
  the new version failed, so the old one serves: it is cut short
  old versions still finishing requests: 1
b\u{7}: /b\u{7}.gguf
  bad \u{1b}[2J name
c: /c.gguf";
        assert_eq!(render(&status, SystemTime::UNIX_EPOCH + Duration::from_secs(1065)), expected);
    }
}
