//! Notices when files may have changed, however they are saved.

use std::{
    collections::BTreeSet,
    fs, future,
    path::{self, Component, Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use notify::{
    Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, ModifyKind},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tracing::warn;

/// Saves this close together count as one.
const QUIET: Duration = Duration::from_millis(500);
/// A run of saves that never pauses is cut off here.
const LONGEST_RUN: Duration = Duration::from_millis(1500);
/// The first half of a file can be a valid config, so a writer that has not closed it gets longer.
const SLOW_WRITER: Duration = Duration::from_secs(10);
/// As in Linux.
const MAX_LINKS: usize = 40;

/// Good for one change, since that can replace the links and folders that are watched.
pub struct Watch {
    _watcher: Option<RecommendedWatcher>,
    /// Marked at each event.
    is_being_written: watch::Receiver<bool>,
}

impl Watch {
    pub fn new(files: &[PathBuf]) -> Self {
        let (sender, is_being_written) = watch::channel(false);
        let entries = entries_behind(files);
        let watcher = start(&entries, sender.clone()).inspect_err(|error| warn_unwatched(error.to_string())).ok();
        // A link can be swapped before its folder is watched.
        if entries_behind(files) != entries {
            sender.send_replace(false);
        }
        Self { _watcher: watcher, is_being_written }
    }

    /// Resolves once something has happened to the files, and has stopped.
    pub async fn changed(&mut self) {
        if self.is_being_written.changed().await.is_err() {
            return future::pending().await;
        }
        let cut_off = Instant::now() + LONGEST_RUN;
        while Instant::now() < cut_off || *self.is_being_written.borrow() {
            let now = Instant::now();
            let deadline = if *self.is_being_written.borrow() { now + SLOW_WRITER } else { cut_off.min(now + QUIET) };
            if !matches!(timeout_at(deadline, self.is_being_written.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }
}

fn start(entries: &BTreeSet<PathBuf>, is_being_written: watch::Sender<bool>) -> Result<RecommendedWatcher> {
    let wanted = entries.clone();
    let on_event = move |event: notify::Result<Event>| {
        // An event can name an entry, or its folder. One that names nothing says that others were lost.
        let event = event.unwrap_or_default();
        let is_wanted = |path: &PathBuf| wanted.iter().any(|entry| entry.starts_with(path));
        if event.paths.is_empty() || event.paths.iter().any(is_wanted) {
            is_being_written.send_modify(|is_open| match event.kind {
                EventKind::Modify(ModifyKind::Data(_)) => *is_open = true,
                EventKind::Access(AccessKind::Close(_)) | EventKind::Modify(ModifyKind::Name(_)) => *is_open = false,
                _ => {}
            });
        }
    };
    // Opening and reading a file, as a reload does, are not among these.
    let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
    let mut watcher = RecommendedWatcher::new(on_event, notify::Config::default().with_event_kinds(kinds))?;
    for folder in entries.iter().filter_map(|entry| entry.parent()).collect::<BTreeSet<_>>() {
        watcher.watch(folder, RecursiveMode::NonRecursive).unwrap_or_else(|error| warn_unwatched(error.to_string()));
    }
    // A file that is mounted into a container, or has a hard link, can be written without its folder hearing of it.
    for file in entries.iter().filter(|entry| entry.symlink_metadata().is_ok_and(|found| found.is_file())) {
        _ = watcher.watch(file, RecursiveMode::NonRecursive);
    }
    Ok(watcher)
}

fn warn_unwatched(cause: String) {
    warn!("cannot watch for edits, so they will need `pacectl reload` or SIGHUP: {cause}");
}

/// The entries that decide what `files` hold: each link on the way to one, and the file itself or the first part
/// of its path that is missing.
fn entries_behind(files: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mut entries = BTreeSet::new();
    for file in files.iter().filter_map(|file| path::absolute(file).ok()) {
        let mut next = Some(file);
        for _ in 0..MAX_LINKS {
            let Some(path) = next else { break };
            let entry;
            (entry, next) = first_stop(&path);
            entries.insert(entry);
        }
    }
    entries
}

/// Walks `path` up to a link, a missing part or its end. After a link, also gives the path with that link resolved.
fn first_stop(path: &Path) -> (PathBuf, Option<PathBuf>) {
    let (mut reached, mut parts) = (PathBuf::new(), path.components());
    while let Some(part) = parts.next() {
        match part {
            Component::ParentDir => _ = reached.pop(),
            part => reached.push(part),
        }
        if let Ok(target) = fs::read_link(&reached) {
            let resolved = reached.with_file_name(target).join(parts.as_path());
            return (reached, Some(resolved));
        }
        if !reached.exists() {
            break;
        }
    }
    (reached, None)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_on_the_way_counts_and_a_loop_or_a_gap_ends_the_walk() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        ["etc", "v1"].iter().for_each(|folder| fs::create_dir(root.join(folder)).unwrap());
        for (link, target) in [("etc/a", "../data/a"), ("data", "v1"), ("loop", "loop"), ("lost", "no/such/file")] {
            symlink(target, root.join(link)).unwrap();
        }
        for (file, entries) in
            [("etc/a", &["etc/a", "data", "v1/a"][..]), ("loop", &["loop"]), ("lost", &["lost", "no"])]
        {
            assert_eq!(entries_behind(&[root.join(file)]), entries.iter().map(|entry| root.join(entry)).collect());
        }
    }
}
