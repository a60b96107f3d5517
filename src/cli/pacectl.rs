//! `pacectl`'s command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use tracing::warn;

use super::{
    bench, manuals, status,
    terminal::{print, printable},
};
use crate::{
    checkpoint,
    config::{Source, find_socket},
    host::sandbox,
};

/// Inspects the paced daemon, and does jobs that need none.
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
        match self.command {
            Command::Status { json } => status::show(&self.socket.unwrap_or_else(find_socket), json),
            Command::Pull { source } => pull(&source),
            Command::Bench(options) => bench::run(&options),
            Command::Manuals { folder } => manuals::write(&folder),
        }
    }
}

fn pull(source: &Source) -> Result<()> {
    if let Source::Path(path) = source {
        ensure!(path.exists(), "there is no {source} here; a model on the hub is written hf:OWNER/REPO");
    } else if sandbox::is_root_beside_service() {
        warn!("this fills root's cache, which the service cannot see; for the service, use sudo -u paced pacectl pull");
    }
    print(&printable(&checkpoint::pull(source)?.to_string_lossy()))
}
