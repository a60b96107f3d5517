//! Model files: GGUF, safetensors folders, and downloads of both.

mod file;
mod folder;
mod gguf;
mod hub;
mod tensor;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub use gguf::Metadata;
pub use hub::{fetch, find, pull};
pub use tensor::Tensor;

use crate::{config::has_extension, host::sandbox};

type Tensors = BTreeMap<String, Tensor>;

/// A model's hyperparameters, as its files give them.
#[derive(Debug)]
pub enum Settings {
    Gguf(Metadata),
    /// `config` is the object in `config.json`.
    Folder {
        config: serde_json::Value,
    },
}

/// A model's files, open and checked to be whole. No weights have been read.
#[derive(Debug)]
pub struct Checkpoint {
    path: PathBuf,
    settings: Settings,
    tensors: Tensors,
}

impl Checkpoint {
    /// Opens a GGUF file, the first shard of a split one, or a safetensors folder. The folder's weights or one of
    /// its JSON files can stand for it.
    pub fn open(path: &Path) -> Result<Self> {
        let kind = fs::metadata(path).map_err(sandbox::explain(path));
        let kind = kind.with_context(|| format!("cannot open {}", path.display()))?;
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        if kind.is_dir() {
            folder::open(path, None)
        } else if has_extension(path, "safetensors") {
            folder::open(folder, Some(path))
        } else if has_extension(path, "json") {
            folder::open(folder, None)
        } else {
            gguf::open(path)
        }
    }

    /// The GGUF file, or the folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    /// In alphabetical order.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// A file beside the weights. `None` if it is absent, or the model is a GGUF file.
    pub fn read_text(&self, file_name: &str) -> Result<Option<String>> {
        self.side_file(file_name).map_or(Ok(None), |path| file::read_text(&path))
    }

    /// As `read_text`, parsed.
    pub fn read_json(&self, file_name: &str) -> Result<Option<serde_json::Value>> {
        self.side_file(file_name).map_or(Ok(None), |path| file::read_json(&path))
    }

    fn side_file(&self, file_name: &str) -> Option<PathBuf> {
        matches!(self.settings, Settings::Folder { .. }).then(|| self.path.join(file_name))
    }
}
