//! Logging to systemd's journal through standard error, where a line that starts with `<N>` has priority N.
//!
//! The journal's native protocol would move an event's fields, such as the model's name, out of the text that
//! `journalctl` shows.

use std::io::{self, Write};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

pub struct Journal;

/// Takes whole lines.
pub struct JournalEntry(pub Level);

impl MakeWriter<'_> for Journal {
    type Writer = JournalEntry;

    fn make_writer(&self) -> JournalEntry {
        JournalEntry(Level::INFO)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> JournalEntry {
        JournalEntry(*event.level())
    }
}

impl Write for JournalEntry {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let priority = match self.0 {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let lines: String = String::from_utf8_lossy(text).lines().map(|line| format!("<{priority}>{line}\n")).collect();
        io::stderr().write_all(lines.as_bytes()).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
