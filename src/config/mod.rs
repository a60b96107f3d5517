//! `paced.toml`: its keys, its defaults and its errors.

mod model;
mod sampling;
mod server;
mod socket;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::{fs, net::SocketAddr, path::Path};

use anyhow::{Context as _, Result, anyhow};

pub use model::{Context, ModelConfig};
pub use sampling::SamplingDefaults;
pub use server::{DEFAULT_LISTEN, ServerConfig};
pub use socket::{default_socket, find_socket, is_squatted};
pub(crate) use source::has_extension;
pub use source::{HubSource, Selection, Source};
pub use values::{KvType, LoadPolicy, Memory, Quantize, parse_address};

use table::{Problem, Table};

/// What `paced` reads when it is given no file.
pub const DEFAULT_PATH: &str = "/etc/paced/paced.toml";

/// A checked config. Defaults are filled in, and relative paths have been joined to the file's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub server: ServerConfig,
    /// In the file's order, and never empty.
    pub models: Vec<ModelConfig>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&text, path)
    }

    /// `path` is named in errors, and relative paths start at its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        Self::read(text, path.parent().unwrap_or(path)).map_err(|problem| anyhow!(problem.render(text, path)))
    }

    pub fn built_in() -> Self {
        Self::parse(include_str!("../../etc/paced.toml"), Path::new(DEFAULT_PATH)).expect("a test checks this file")
    }

    /// One model, named after its source, that also answers to `default`.
    pub fn single(source: Source, listen: SocketAddr) -> Self {
        let mut model = ModelConfig::new(source.model_name(), source);
        model.aliases.extend((model.name != "default").then(|| "default".to_owned()));
        Self { server: ServerConfig { listen, ..ServerConfig::default() }, models: vec![model] }
    }

    fn read(text: &str, folder: &Path) -> Result<Self, Problem> {
        let mut file = Table::parse(text, folder)?;
        let (server, defaults, models) = (file.table("server")?, file.table("defaults")?, file.table("models")?);
        file.refuse_unknown_keys()?;
        Ok(Self { server: ServerConfig::read(server)?, models: model::read_all(&models, defaults)? })
    }
}
