use std::time::{Duration, Instant};

use anyhow::anyhow;
use ratatui::{Terminal, backend::TestBackend};

use super::{history::History, view};
use crate::{
    actors::{Activity, MemoryUse},
    api::control::{ModelStatus, ReloadState, State, Status},
};

fn status(models: Vec<(&str, State)>) -> Status {
    let model = |(name, state): (&str, State)| ModelStatus {
        name: name.into(),
        aliases: Vec::new(),
        source: String::new(),
        placement: "cpus:0-1".into(),
        on_demand: false,
        state,
        swapping: false,
        swap_error: None,
        retiring: 0,
    };
    Status {
        version: "1.2.3".into(),
        pid: 7,
        uptime_seconds: 125,
        listen: "127.0.0.1:8080".parse().unwrap(),
        instruction_set: "avx2".into(),
        health: "serving".into(),
        memory: MemoryUse { budget: 8 << 30, weights: 1 << 30 },
        reload: ReloadState::default(),
        models: models.into_iter().map(model).collect(),
    }
}

fn ready(generated_tokens: u64, running: usize) -> State {
    let (kv_used_bytes, waiting) = ((running as u64) << 20, running / 2);
    let activity = Activity { generated_tokens, running, waiting, kv_used_bytes, ..Activity::default() };
    State::Ready { formats: "Q8_0".into(), context: 8192, weight_bytes: 1 << 30, activity }
}

/// One model's states, two seconds apart. `None` is a daemon that does not answer.
fn history(first: State, later: Vec<Option<State>>) -> History {
    let start = Instant::now();
    let mut history = History::new(status(vec![("smol", first)]), start);
    for (index, state) in (1..).zip(later) {
        let status = state.map(|state| status(vec![("smol", state)])).ok_or(anyhow!("paced is not running"));
        history.add(status, start + Duration::from_secs(2 * index));
    }
    history
}

fn screen(history: &History, (width, height): (u16, u16), mut first_shown: usize) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| view::draw(frame, history, &mut first_shown)).unwrap();
    let buffer = terminal.backend().buffer();
    let row = |y| (0..width).map(|x| buffer[(x, y)].symbol()).collect::<String>().trim_end().to_owned();
    (0..height).map(row).collect::<Vec<_>>().join("\n")
}

#[test]
fn graphs_show_speed_kv_and_requests_with_the_newest_on_the_right() {
    let history = history(ready(1000, 0), vec![Some(ready(1160, 4)), Some(ready(1240, 2)), Some(ready(1280, 1))]);
    let expected = "\
paced 1.2.3 is serving on http://127.0.0.1:8080, up 2m 5s
╭ smol ready, Q8_0, 1.0 GiB, cpus:0-1 ───────────────────────────────────╮
│ 20.0 tokens/s           KV in use 1.0 MiB       1 running, 0 waiting   │
│                    █                       █                       █   │
│                    ██▄                     ██▄                     ██▂ │
│ peak 80.0               cached 0 B              peak 6 in all          │
╰────────────────────────────────────────────────────────────────────────╯
q quits; a column is a second";
    assert_eq!(screen(&history, (74, 8), 0), expected);
}

#[test]
fn a_daemon_that_goes_away_is_reported_and_picked_up_again() {
    let gone = screen(&history(ready(1000, 1), vec![None]), (80, 8), 0);
    assert!(gone.starts_with("paced is not running\n╭ smol unknown") && gone.contains("0 running"), "{gone}");
    let back = screen(&history(ready(1000, 1), vec![None, Some(ready(40, 1))]), (80, 8), 0);
    assert!(back.starts_with("paced 1.2.3 is serving") && back.contains(" 10.0 tokens/s"), "{back}");
}

#[test]
fn models_scroll_and_fit_any_window() {
    let failed = State::Failed { error: "bad \u{1b}[2J file".into() };
    let models = vec![("a", ready(5, 1)), ("b", State::Unloaded), ("c", State::Loading), ("d\u{7}", failed)];
    let history = History::new(status(models), Instant::now());
    let end = screen(&history, (80, 14), 9);
    for text in ["╭ c loading", r"╭ d\u{7} failed", r"bad \u{1b}[2J file", "(models 3-4 of 4)"] {
        assert!(end.contains(text), "{end}");
    }
    for history in [history, History::new(status(Vec::new()), Instant::now())] {
        for size in (0..12).flat_map(|width| (0..16).map(move |height| (width, height))) {
            screen(&history, size, 1);
        }
    }
}
