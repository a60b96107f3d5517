//! `paced`'s command line.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;
use tracing::info;

use super::daemon::{self, OnFailure};
use crate::config::{Config, DEFAULT_LISTEN, DEFAULT_PATH, Source, default_file, parse_address};

/// Serves language models over an OpenAI-compatible HTTP API.
#[derive(Parser)]
#[command(name = "paced", version)]
pub struct Arguments {
    /// Serve one model with no config file: a GGUF file, a safetensors folder, hf:OWNER/REPO,
    /// hf:OWNER/REPO:Q4_K_M or hf:OWNER/REPO/FILE.gguf
    source: Option<Source>,

    /// The config file [default: /etc/paced/paced.toml, or else the built-in one]
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["source", "SourceOptions"])]
    config: Option<PathBuf>,

    #[command(flatten, next_help_heading = "With SOURCE")]
    options: SourceOptions,
}

#[derive(clap::Args)]
#[group(requires = "source")]
struct SourceOptions {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address, default_value_t = DEFAULT_LISTEN)]
    listen: SocketAddr,

    /// Require one of the keys in this file, one to a line
    #[arg(long, value_name = "FILE")]
    api_keys_file: Option<PathBuf>,

    /// Listen beyond loopback without keys
    #[arg(long)]
    allow_anonymous: bool,

    /// Where to make the control socket [default: where pacectl looks]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if let Some(source) = self.source {
            return daemon::run(None, &self.options.config(source)?, OnFailure::Exit);
        }
        let file = self.config.as_deref().or(default_file());
        let config = match file {
            Some(path) => Config::load(path)?,
            None => {
                info!("there is no {DEFAULT_PATH}, so the built-in config applies");
                Config::built_in()
            }
        };
        daemon::run(file, &config, OnFailure::KeepServing)
    }
}

impl SourceOptions {
    fn config(self, source: Source) -> Result<Config> {
        if let Source::Path(path) = &source {
            let shown = path.display();
            ensure!(path.extension().is_none_or(|end| end != "toml"), "a config file goes after --config: {shown}");
        }
        let mut config = Config::single(source, self.listen);
        let server = &mut config.server;
        (server.api_keys_file, server.allow_anonymous) = (self.api_keys_file, self.allow_anonymous);
        if let Some(socket) = self.socket {
            server.control_socket = socket;
        }
        ensure!(
            !server.is_exposed(),
            "listening beyond loopback needs --api-keys-file, or --allow-anonymous to serve anyone who can connect"
        );
        Ok(config)
    }
}
