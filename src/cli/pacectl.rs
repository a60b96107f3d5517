//! `pacectl`'s command line.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use tracing::warn;

use super::{
    bench, chat, check, manuals, status,
    terminal::{note, print, printable},
    top,
};
use crate::{
    api::control,
    checkpoint,
    config::{Imported, SCHEMA, Source, find_socket},
    host::sandbox,
};

/// Inspects and controls the paced daemon, and does jobs that need none.
#[derive(Parser)]
#[command(name = "pacectl", version)]
pub struct Arguments {
    /// The daemon's control socket [default: where paced makes it]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the daemon and each of its models
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Apply the config file now, retry models that failed, and wait for the outcome
    Reload,
    /// Load a model, and wait until it serves
    Load {
        /// Its name or an alias
        name: String,
    },
    /// Let a model's requests finish, and free its memory
    Unload {
        /// Its name or an alias
        name: String,
    },
    /// Chat with a model in the terminal
    Chat(chat::Options),
    /// Watch live graphs of each model's speed, KV memory and queue
    Top,
    /// Validate a config file and show the memory that its models would get, with no daemon
    Check {
        /// The config file [default: /etc/paced/paced.toml, or else the built-in one]
        file: Option<PathBuf>,
        /// The same as FILE
        #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
        config: Option<PathBuf>,
    },
    /// Print a tp906 models.ini as paced.toml
    Import {
        /// The models.ini
        file: PathBuf,
    },
    /// Print the JSON Schema of paced.toml, for editors
    Schema,
    /// Download a model or bring it up to date, and print its path
    Pull {
        /// hf:OWNER/REPO, hf:OWNER/REPO:Q4_K_M or hf:OWNER/REPO/FILE.gguf
        source: Source,
    },
    /// Time a model's prompt processing and generation, with no daemon
    Bench(bench::Options),
    /// Write man pages and shell completions
    Manuals {
        /// Where to make man1/, bash/, fish/ and zsh/
        folder: PathBuf,
    },
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let socket = self.socket.unwrap_or_else(find_socket);
        match self.command {
            Command::Status { json } => status::show(&socket, json),
            Command::Reload => reload(&socket),
            Command::Load { name } => control::load(&socket, &name).and_then(|()| confirm(&name, "is ready")),
            Command::Unload { name } => control::unload(&socket, &name).and_then(|()| confirm(&name, "is unloaded")),
            Command::Chat(options) => chat::run(&socket, &options),
            Command::Top => top::run(&socket),
            Command::Check { file, config } => check::run(file.or(config).as_deref()),
            Command::Import { file } => import(&file),
            Command::Schema => print(&format!("{:#}", *SCHEMA)),
            Command::Pull { source } => pull(&source),
            Command::Bench(options) => bench::run(&options),
            Command::Manuals { folder } => manuals::write(&folder),
        }
    }
}

fn reload(socket: &Path) -> Result<()> {
    let outcome = control::reload(socket)?;
    ensure!(outcome.is_ok(), "{outcome}");
    print(&printable(&outcome.to_string()))
}

fn confirm(model: &str, state: &str) -> Result<()> {
    print(&format!("{} {state}", printable(model)))
}

fn import(file: &Path) -> Result<()> {
    let Imported { lines, notes } = Imported::load(file)?;
    for (line, remark) in notes {
        note(&format!("note: {}:{line}: {remark}", file.display()));
    }
    print(&lines.join("\n"))
}

fn pull(source: &Source) -> Result<()> {
    if let Source::Path(path) = source {
        ensure!(path.exists(), "there is no {source} here; a model on the hub is written hf:OWNER/REPO");
    } else if sandbox::is_root_beside_service() {
        warn!("this fills root's cache, which the service cannot see; for the service, use sudo -u paced pacectl pull");
    }
    print(&printable(&checkpoint::pull(source)?.to_string_lossy()))
}
