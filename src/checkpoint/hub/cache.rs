//! One repository's part of the cache:
//!
//! ```text
//! .locks/models--OWNER--REPO/HASH.lock    held while a blob is written
//! models--OWNER--REPO/
//!     blobs/HASH                          a file's content; HASH.incomplete until it has been checked
//!     refs/REVISION                       a commit
//!     snapshots/COMMIT/NAME               a link to a blob
//!     trees/COMMIT.json                   the commit's files, cached or not
//! ```

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use tracing::info;

use super::{
    listing::{Listing, RemoteFile, is_hash},
    select::USUAL_FILES,
};
use crate::{
    checkpoint::file::{join_within, read_json},
    host::progress,
};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let saved = fs::read_to_string(self.ref_path(revision));
        Some(saved.as_deref().unwrap_or(revision).trim().to_owned()).filter(|commit| is_hash(commit))
    }

    pub fn save_commit_of(&self, revision: &str, commit: &str) -> Result<()> {
        if revision == commit { Ok(()) } else { replace(&self.ref_path(revision), commit.as_bytes()) }
    }

    /// The commit's files. Older tools cache no listing: then, those at hand and those that any model has.
    pub fn file_names(&self, commit: &str) -> BTreeSet<String> {
        if let Ok(Some(listing)) = read_json::<Listing>(&self.listing_path(commit)) {
            return listing.names();
        }
        let mut names = USUAL_FILES.map(str::to_owned).into();
        add_names(&self.snapshot(commit), "", &mut names);
        names
    }

    pub fn save_listing(&self, commit: &str, listing: &Listing) -> Result<()> {
        replace(&self.listing_path(commit), &serde_json::to_vec(listing)?)
    }

    /// Puts a file in the commit's snapshot. If its blob is missing, `fill` completes the partial one.
    pub fn add(&self, commit: &str, name: &str, file: &RemoteFile, fill: impl Fn(&File) -> Result<()>) -> Result<()> {
        let is_whole = |path: &Path| fs::metadata(path).is_ok_and(|found| found.len() == file.size);
        let link = join_within(&self.snapshot(commit), name)?;
        if is_whole(&link) {
            return Ok(());
        }
        let _lock = self.lock(file.hash(), name)?;
        let blob = self.folder.join("blobs").join(file.hash());
        if !is_whole(&blob) {
            let partial_path = blob.with_extension("incomplete");
            let partial = write(&partial_path, |path| File::options().read(true).append(true).create(true).open(path))?;
            fill(&partial)?;
            write(&blob, |blob| partial.sync_all().and_then(|()| fs::rename(&partial_path, blob)))?;
        }
        let depth = Path::new(name).components().filter(|&part| part != Component::CurDir).count();
        let target = format!("{}blobs/{}", "../".repeat(depth + 1), file.hash());
        put_in_place(&link, |temporary| symlink(&target, temporary))
    }

    fn lock(&self, hash: &str, name: &str) -> Result<File> {
        write(&self.locks.join(format!("{hash}.lock")), |path| {
            let lock = File::options().append(true).create(true).open(path)?;
            if let Err(TryLockError::WouldBlock) = lock.try_lock() {
                info!("waiting for another download of {name:?}");
                // The other download gives up if it stalls, so the wait counts as progress.
                while let Err(TryLockError::WouldBlock) = lock.try_lock() {
                    progress::note();
                    thread::sleep(LOCK_POLL_INTERVAL);
                }
            }
            Ok(lock)
        })
    }

    fn ref_path(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join(format!("trees/{commit}.json"))
    }
}

fn add_names(folder: &Path, prefix: &str, names: &mut BTreeSet<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            add_names(&entry.path(), &format!("{name}/"), names);
        } else {
            names.insert(name);
        }
    }
}

/// Makes the folder that `path` is in, then lets `action` write it.
fn write<T>(path: &Path, action: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| action(path));
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Other processes see the old file or the new one, and nothing between.
fn put_in_place(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let temporary = path.with_file_name(format!(".{:016x}.tmp", fastrand::u64(..)));
    write(path, |path| create(&temporary).and_then(|()| fs::rename(&temporary, path)))
}

fn replace(path: &Path, content: &[u8]) -> Result<()> {
    put_in_place(path, |temporary| fs::write(temporary, content))
}
