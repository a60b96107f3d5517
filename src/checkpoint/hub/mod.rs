//! Downloads from the Hugging Face Hub, into the cache that Python's `huggingface_hub` uses.

mod cache;
mod client;
mod download;
mod environment;
mod listing;
#[cfg(test)]
mod mock;
mod progress;
mod select;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tracing::warn;

use crate::config::{HubSource, Source};
use cache::RepoCache;
use client::Client;
use environment::Environment;

/// The path to give `Checkpoint::open`. Blocks while it downloads what the cache lacks; for a model that is all
/// there, it makes no request.
pub fn fetch(source: &Source) -> Result<PathBuf> {
    locate(source, Hub::fetch)
}

/// As `fetch`, but first asks the hub whether the revision has moved.
pub fn pull(source: &Source) -> Result<PathBuf> {
    locate(source, Hub::pull)
}

/// As `fetch`, but `None` where that would download.
pub fn find(source: &Source) -> Result<Option<PathBuf>> {
    match source {
        Source::Path(path) => Ok(Some(path.clone())),
        Source::Hub(source) => Ok(Hub(Environment::of_process()?).cached(source)),
    }
}

fn locate(source: &Source, get: fn(&Hub, &HubSource) -> Result<PathBuf>) -> Result<PathBuf> {
    match source {
        Source::Path(path) => Ok(path.clone()),
        Source::Hub(source) => get(&Hub(Environment::of_process()?), source),
    }
}

struct Hub(Environment);

impl Hub {
    fn fetch(&self, source: &HubSource) -> Result<PathBuf> {
        self.cached(source).map_or_else(|| self.download(source), Ok)
    }

    fn pull(&self, source: &HubSource) -> Result<PathBuf> {
        self.download(source).or_else(|error| {
            let Some(path) = self.cached(source) else { return Err(error) };
            warn!("keeping the cached copy, which may be out of date: {error:#}");
            Ok(path)
        })
    }

    fn cached(&self, source: &HubSource) -> Option<PathBuf> {
        let cache = RepoCache::new(&self.0.cache, &source.repo);
        let commit = cache.commit_of(&source.revision)?;
        let snapshot = cache.snapshot(&commit);
        let is_there = |name: &str| {
            ensure!(snapshot.join(name).is_file(), "{name} is not cached");
            Ok(())
        };
        select::gather(&source.selection, &cache.file_names(&commit), &snapshot, is_there).ok()
    }

    fn download(&self, source: &HubSource) -> Result<PathBuf> {
        let download = || {
            ensure!(!self.0.offline, "HF_HUB_OFFLINE is set (the cache is {})", self.0.cache.display());
            let (client, cache) = (Client::new(&self.0, &source.repo), RepoCache::new(&self.0.cache, &source.repo));
            let commit = client.commit_of(&source.revision)?;
            let listing = client.listing(&commit)?;
            cache.save_listing(&commit, &listing)?;

            let obtain = |name: &str| {
                let file = listing.files.get(name).with_context(|| format!("the repository has no {name:?}"))?;
                let fill = |partial: &_| download::resume(&client, &commit, name, file, partial);
                cache.add(&commit, name, file, fill).with_context(|| format!("at {name:?}"))
            };
            let path = select::gather(&source.selection, &listing.names(), &cache.snapshot(&commit), obtain)?;
            // Last, so that an update which fails leaves the older commit in use.
            cache.save_commit_of(&source.revision, &commit)?;
            Ok(path)
        };
        download().with_context(|| format!("cannot download {source}"))
    }
}
