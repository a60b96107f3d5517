//! `paced.toml`: its keys, its defaults and its errors.

mod file;
mod import;
mod model;
mod problem;
mod sampling;
mod schema;
mod server;
mod socket;
mod source;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod values;

use std::{net::SocketAddr, path::Path};

use anyhow::Result;

pub use file::read_text;
pub use import::Imported;
pub use model::{Context, ModelConfig};
pub use sampling::SamplingDefaults;
pub use schema::SCHEMA;
pub use server::{DEFAULT_LISTEN, ServerConfig};
pub use socket::{default_socket, find_socket, is_squatted};
pub(crate) use source::has_extension;
pub use source::{HubSource, Selection, Source};
pub use values::{KvType, LoadPolicy, Memory, Quantize, parse_address};

use problem::Problem;
use table::Table;

/// What `paced` reads when it is given no file.
pub const DEFAULT_PATH: &str = "/etc/paced/paced.toml";

/// `DEFAULT_PATH`, unless nothing is there. A link that leads nowhere is a config that is broken, not absent.
pub fn default_file() -> Option<&'static Path> {
    Some(Path::new(DEFAULT_PATH)).filter(|path| path.symlink_metadata().is_ok())
}

/// A checked config. Defaults are filled in, and relative paths have been joined to the file's folder.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub server: ServerConfig,
    /// In the file's order, and never empty.
    pub models: Vec<ModelConfig>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?, path)
    }

    /// `path` is named in errors, and relative paths start at its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        Self::read(text, path.parent().unwrap_or(path)).map_err(|problem| problem.locate(text, path))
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
        let file = Table::parse(text, folder)?;
        let [server, defaults, models] = ["server", "defaults", "models"].map(|key| file.table(key));
        model::refuse_own_keys(&defaults)?;
        file.conform_to(&SCHEMA)?;
        Ok(Self { server: ServerConfig::read(&server)?, models: model::read_all(&models, &defaults)? })
    }
}
