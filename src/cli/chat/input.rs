//! What the user types or pipes in.

use std::{
    env,
    io::{self, IsTerminal},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, bail, ensure};
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use signal_hook::consts::SIGINT;

use crate::{cli::terminal::note, config::read_text};

pub const HELP: &str = "\
/help       Show this list
/paste      Send several lines as one message; /end on a line of its own ends it
/file PATH  Send a text file as one message
/history    Show the conversation
/reset      Forget the conversation
/quit       Leave, as Ctrl-D does
Ctrl-C stops a reply.";

pub enum Action {
    Say(String),
    Help,
    History,
    Reset,
    Quit,
}

pub struct Input {
    /// `None` for a pipe or a file.
    editor: Option<DefaultEditor>,
    interrupted: Arc<AtomicBool>,
}

impl Input {
    /// Ctrl-C is caught only at a terminal. It ends a pipeline as usual.
    pub fn open() -> Result<Self> {
        let mut input = Self { editor: None, interrupted: Arc::default() };
        if io::stdin().is_terminal() {
            signal_hook::flag::register(SIGINT, input.interrupted.clone())?;
            let config = Config::builder().auto_add_history(true).behavior(Behavior::PreferTerm).build();
            input.editor = Some(DefaultEditor::with_config(config)?);
        }
        Ok(input)
    }

    pub fn is_typed(&self) -> bool {
        self.editor.is_some()
    }

    /// A flag that the next Ctrl-C raises.
    pub fn interruption(&self) -> &AtomicBool {
        self.interrupted.store(false, Ordering::Relaxed);
        &self.interrupted
    }

    /// `None` at the end of the input.
    pub fn line(&mut self) -> Result<Option<String>> {
        loop {
            match self.read(">>> ") {
                Err(ReadlineError::Interrupted) => note("/quit or Ctrl-D leaves the chat."),
                Err(ReadlineError::Eof) => return Ok(None),
                line => return line.map(Some).context("cannot read the input"),
            }
        }
    }

    pub fn interpret(&mut self, line: String) -> Result<Action> {
        let (command, argument) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        Ok(match (command.to_ascii_lowercase().as_str(), argument.trim()) {
            ("/help", "") => Action::Help,
            ("/paste", "") => Action::Say(self.paste()?),
            ("/file", "") => bail!("/file needs a path"),
            ("/file", path) => Action::Say(read_file(path)?),
            ("/history", "") => Action::History,
            ("/reset", "") => Action::Reset,
            ("/quit" | "/exit", "") => Action::Quit,
            // A pasted block may well open with a comment or a path.
            _ if command.starts_with('/') && !line.contains('\n') => {
                bail!("that is not a command: /help lists them, and /paste sends text that starts with a slash")
            }
            _ => Action::Say(line),
        })
    }

    /// Empty if Ctrl-C calls it off.
    fn paste(&mut self) -> Result<String> {
        if self.is_typed() {
            note("End with /end on a line of its own, or with Ctrl-D.");
        }
        let mut lines = Vec::new();
        loop {
            match self.read("... ") {
                Err(ReadlineError::Interrupted) => return Ok(String::new()),
                Err(ReadlineError::Eof) => return Ok(lines.join("\n")),
                Ok(line) if line.trim().eq_ignore_ascii_case("/end") => return Ok(lines.join("\n")),
                line => lines.push(line.context("cannot read the input")?),
            }
        }
    }

    fn read(&mut self, prompt: &str) -> rustyline::Result<String> {
        match &mut self.editor {
            Some(editor) => editor.readline(prompt),
            None => Ok(io::stdin().lines().next().ok_or(ReadlineError::Eof)??.trim_start_matches('\u{FEFF}').into()),
        }
    }
}

fn read_file(path: &str) -> Result<String> {
    let at_home = path.strip_prefix("~/").zip(env::home_dir()).map(|(rest, home)| home.join(rest));
    let text = read_text(&at_home.unwrap_or_else(|| path.into()))?;
    ensure!(!text.trim().is_empty(), "{path} is empty");
    Ok(text.replace("\r\n", "\n"))
}
