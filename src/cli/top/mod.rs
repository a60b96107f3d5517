//! `pacectl top`.

mod history;
#[cfg(test)]
mod tests;
mod view;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyModifiers},
};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::history::History;
use crate::api::control::{self, Status};

const SAMPLE_PERIOD: Duration = Duration::from_secs(1);
/// How long a new sample or a signal may go unnoticed.
const POLL: Duration = Duration::from_millis(100);

pub fn run(socket: &Path) -> Result<()> {
    let mut history = History::new(control::status(socket)?, Instant::now());
    ensure!(io::stdout().is_terminal(), "top needs a terminal; scripts can use `pacectl status --json`");
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let mut terminal = ratatui::try_init().context("cannot use the terminal")?;
    let outcome = watch(&mut terminal, &mut history, &sample(socket.to_owned()), &stop);
    ratatui::restore();
    outcome
}

/// On a thread of its own, so that keys still work while a daemon does not answer.
fn sample(socket: PathBuf) -> Receiver<(Result<Status>, Instant)> {
    let (sender, samples) = mpsc::channel();
    thread::spawn(move || {
        thread::sleep(SAMPLE_PERIOD);
        while sender.send((control::status(&socket), Instant::now())).is_ok() {
            thread::sleep(SAMPLE_PERIOD);
        }
    });
    samples
}

fn watch(
    terminal: &mut DefaultTerminal,
    history: &mut History,
    samples: &Receiver<(Result<Status>, Instant)>,
    stop: &AtomicBool,
) -> Result<()> {
    let (mut first_shown, mut is_stale) = (0, true);
    while !stop.load(Ordering::Relaxed) {
        if is_stale {
            terminal.draw(|frame| view::draw(frame, history, &mut first_shown))?;
        }
        is_stale = event::poll(POLL)?;
        if is_stale && let Some(key) = event::read()?.as_key_press_event() {
            match key.code {
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Up | KeyCode::Char('k') => first_shown = first_shown.saturating_sub(1),
                KeyCode::Down | KeyCode::Char('j') => first_shown += 1,
                _ => {}
            }
        }
        for (status, time) in samples.try_iter() {
            history.add(status, time);
            is_stale = true;
        }
    }
    Ok(())
}
