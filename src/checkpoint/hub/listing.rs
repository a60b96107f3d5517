//! The files of one commit. They serialize as `huggingface_hub` caches them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Listing {
    format_version: u32,
    pub files: BTreeMap<String, RemoteFile>,
}

#[derive(Serialize, Deserialize)]
pub struct RemoteFile {
    pub size: u64,
    /// Git's SHA-1. Of a large file, it covers only the pointer.
    pub blob_id: String,
    pub lfs_sha256: Option<String>,
    lfs_size: Option<u64>,
    xet_hash: Option<String>,
}

/// A file or a folder, as the hub's API lists it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TreeEntry {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
}

impl Listing {
    pub fn new(entries: Vec<TreeEntry>) -> Self {
        let files = entries.into_iter().filter(|entry| entry.r#type == "file").map(|entry| {
            let TreeEntry { path, oid, size, lfs, xet_hash, .. } = entry;
            let (lfs_sha256, lfs_size) = lfs.map(|lfs| (lfs.oid, size)).unzip();
            (path, RemoteFile { size, blob_id: oid, lfs_sha256, lfs_size, xet_hash })
        });
        Self { format_version: 1, files: files.collect() }
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.files.keys().cloned().collect()
    }

    /// A gated repository masks its hashes for those without access.
    pub fn has_hashes(&self) -> bool {
        self.files.values().all(|file| is_hash(file.hash()))
    }
}

impl RemoteFile {
    /// The hash of its content, which names its blob.
    pub fn hash(&self) -> &str {
        self.lfs_sha256.as_ref().unwrap_or(&self.blob_id)
    }
}

pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
