//! `pacectl chat`. Replies go to standard output, and all else to standard error.

mod client;
mod input;

use std::{
    env,
    num::NonZero,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use self::{
    client::{Client, Ending},
    input::{Action, HELP, Input},
};
use super::terminal::{self, note, printable_lines};
use crate::api::{
    self,
    control::{self, ModelStatus, State},
};

#[derive(clap::Args)]
pub struct Options {
    /// A model's name or alias [default: the first that is ready]
    name: Option<String>,
    /// A keys file, whose first key is used [default: the key in PACED_API_KEY, if any]
    #[arg(long, value_name = "PATH")]
    key_file: Option<PathBuf>,
    /// A system message to open the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// 0 always takes the likeliest token [default: the model's `sampling`, or 1]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// The longest reply [default: the rest of the context]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZero<usize>>,
}

#[derive(Serialize)]
struct Message {
    role: &'static str,
    content: String,
}

struct Chat<'a> {
    options: &'a Options,
    model: String,
    client: Client,
    history: Vec<Message>,
}

pub fn run(socket: &Path, options: &Options) -> Result<()> {
    let status = control::status(socket)?;
    let model = choose(&status.models, options.name.as_deref())?;
    let key = match &options.key_file {
        Some(path) => api::read_keys(path)?.into_iter().next(),
        None => env::var("PACED_API_KEY").ok(),
    };
    let mut chat = Chat { options, model, client: Client::connect(socket, key)?, history: Vec::new() };
    chat.reset();

    let mut input = Input::open()?;
    if input.is_typed() {
        note(&format!("Chatting with {}. /help lists the commands, and Ctrl-D leaves.", chat.model));
    }
    let mut failures = 0;
    while let Some(line) = input.line()? {
        let outcome = input.interpret(line).and_then(|action| chat.act(action, &input));
        match outcome {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) => {
                terminal::report(&error);
                failures += 1;
            }
        }
    }
    ensure!(failures == 0 || input.is_typed(), "{failures} of the lines failed");
    Ok(())
}

fn choose(models: &[ModelStatus], name: Option<&str>) -> Result<String> {
    let Some(name) = name else {
        let ready = models.iter().find(|model| matches!(model.state, State::Ready { .. }));
        return Ok(ready.or(models.first()).context("paced has no models; add one to its config")?.name.clone());
    };
    let is_named = |model: &ModelStatus| model.name == name || model.aliases.iter().any(|alias| alias == name);
    let names: Vec<_> = models.iter().map(|model| model.name.as_str()).collect();
    ensure!(models.iter().any(is_named), "there is no model {name:?}; paced has {}", names.join(", "));
    Ok(name.to_owned())
}

impl Chat<'_> {
    /// Returns whether the chat goes on.
    fn act(&mut self, action: Action, input: &Input) -> Result<bool> {
        match action {
            Action::Say(text) if text.trim().is_empty() => {}
            Action::Say(text) => self.take_turn(text, input)?,
            Action::Help => terminal::print(HELP)?,
            Action::History if self.history.is_empty() => note("Nothing has been said yet."),
            Action::History => {
                for Message { role, content } in &self.history {
                    terminal::print(&format!("{role}: {}", printable_lines(content)))?;
                }
            }
            Action::Reset => {
                self.reset();
                note("The conversation starts anew.");
            }
            Action::Quit => return Ok(false),
        }
        Ok(true)
    }

    fn reset(&mut self) {
        self.history =
            self.options.system.iter().map(|text| Message { role: "system", content: text.clone() }).collect();
    }

    /// A turn that fails, or is stopped before it has a reply, leaves the history as it was.
    fn take_turn(&mut self, text: String, input: &Input) -> Result<()> {
        let question = Message { role: "user", content: text };
        let request = json!({
            "model": self.model,
            "messages": self.history.iter().chain([&question]).collect::<Vec<_>>(),
            "temperature": self.options.temperature,
            "max_tokens": self.options.max_tokens,
            "stream": true,
            "stream_options": { "include_usage": true },
        });
        let mut reply = String::new();
        let ending = self.client.stream(&request, input.interruption(), |piece| {
            reply += piece;
            terminal::print_part(&printable_lines(piece))
        });
        if !reply.is_empty() {
            terminal::print("")?;
        }
        match ending? {
            Ending::Whole(summary) => note(&format!("[{summary}]")),
            Ending::Stopped => {
                note("[stopped]");
                if reply.is_empty() {
                    return Ok(());
                }
            }
        }
        self.history.extend([question, Message { role: "assistant", content: reply }]);
        Ok(())
    }
}
