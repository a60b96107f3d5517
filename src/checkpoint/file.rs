//! Opening a model's files, with errors that name them.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;

use crate::host::sandbox;

/// What `git clone` leaves in place of a large file when Git LFS is not installed.
const LFS_POINTER: &[u8; 23] = b"version https://git-lfs";

/// A file of weights. It is read and never mapped, so overwriting it gives an error rather than SIGBUS.
#[derive(Debug)]
pub struct WeightsFile {
    pub path: PathBuf,
    pub file: File,
    pub size: u64,
}

impl WeightsFile {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let cannot_open = || format!("cannot open {}", path.display());
        // Checked first, as opening a pipe would block.
        let kind = fs::metadata(path).map_err(sandbox::explain(path)).with_context(cannot_open)?;
        ensure!(kind.is_file(), "{} is not a regular file", path.display());
        let file = File::open(path).map_err(sandbox::explain(path)).with_context(cannot_open)?;
        let size = file.metadata().with_context(cannot_open)?.len();

        let mut start = [0; LFS_POINTER.len()];
        let is_pointer = file.read_exact_at(&mut start, 0).is_ok() && start == *LFS_POINTER;
        ensure!(!is_pointer, "{} is a Git LFS pointer, not the weights: run `git lfs pull`", path.display());
        Ok(Arc::new(Self { path: path.to_owned(), file, size }))
    }

    pub fn ensure_size(&self, needed: u64) -> Result<()> {
        let size = self.size;
        ensure!(needed <= size, "the file is truncated: it has {size} bytes and needs at least {needed}");
        Ok(())
    }
}

/// `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(sandbox::explain(path)(error)).with_context(|| format!("cannot read {}", path.display())),
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = read_text(path)?.map(|text| serde_json::from_str(&text));
    parsed.transpose().with_context(|| format!("cannot parse {}", path.display()))
}

/// Joins a name that came from a file or from the network, which must not lead out of `folder`.
pub fn join_within(folder: &Path, name: &str) -> Result<PathBuf> {
    let descends = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(descends && !name.is_empty(), "{name:?} is not a file inside {}", folder.display());
    Ok(folder.join(name))
}
