//! Standard output and standard error.

use std::{
    env,
    io::{self, ErrorKind, IsTerminal, Write},
};

use anyhow::{Context, Error, Result};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use super::journal::{Journal, JournalEntry};
use crate::host::systemd;

/// `PACED_LOG` sets paced's own level. Libraries log only errors: the rest is noise, or could quote requests.
pub fn start_logging() -> Result<()> {
    let level = match env::var("PACED_LOG").unwrap_or_default().trim() {
        "" => Level::INFO,
        level => level.parse().ok().context("PACED_LOG must be error, warn, info, debug or trace")?,
    };
    let is_coloured = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let filter = Targets::new().with_default(Level::ERROR).with_target("paced", level);
    let lines = if systemd::is_logging_to_journal() {
        lines.with_ansi(false).without_time().with_level(false).with_writer(Journal).boxed()
    } else {
        lines.with_ansi(is_coloured).boxed()
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

/// Writes a line.
pub fn print(text: &str) -> Result<()> {
    print_part(&format!("{text}\n"))
}

/// Writes at once. A reader that has seen enough, as `head` does, is no error.
pub fn print_part(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn report(error: &Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
    let text = format!("error: {}\n", lines.join("\n"));
    _ = if systemd::is_logging_to_journal() {
        JournalEntry(Level::ERROR).write_all(text.as_bytes())
    } else {
        io::stderr().write_all(text.as_bytes())
    };
}

/// Spells out control characters, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// As `printable`, but line ends and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.replace("\r\n", "\n").split('\n').map(line).collect::<Vec<_>>().join("\n")
}
