//! Completes a partial file, and checks it against its hash.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, Write},
};

use anyhow::{Context, Result, bail, ensure};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use ureq::http::StatusCode;

use super::{
    client::{Client, Transient, header},
    listing::RemoteFile,
    progress::Progress,
};
use crate::host;

const BUFFER_BYTES: usize = 1 << 20;

/// `partial` is open for appending. If this fails it holds what is worth resuming from.
pub fn resume(client: &Client, commit: &str, name: &str, file: &RemoteFile, partial: &File) -> Result<()> {
    let length = || partial.metadata().map_or(0, |found| found.len());
    let mut progress = Progress::start(name, file.size, length());
    loop {
        let was_empty = length() == 0;
        let attempt = || match length() {
            whole if whole >= file.size => Ok(()),
            start => {
                let response = client.file(commit, name, start)?;
                if response.status() == StatusCode::PARTIAL_CONTENT {
                    let range = header(&response, "content-range");
                    ensure!(range.starts_with(&format!("bytes {start}-")), "asked from byte {start}, got {range:?}");
                } else {
                    partial.set_len(0)?;
                }
                append(response.into_body().into_reader(), partial, file.size, &mut progress)
            }
        };
        client.retry(attempt, length)?;

        let hash = content_hash(file, partial)?;
        if hash.eq_ignore_ascii_case(file.hash()) {
            return Ok(());
        }
        // Bytes left by an earlier run may be at fault, so they earn one more try.
        partial.set_len(0)?;
        ensure!(!was_empty, "the download is corrupt: its hash is {hash}, not {}", file.hash());
    }
}

fn append(body: impl Read, mut partial: &File, size: u64, progress: &mut Progress) -> Result<()> {
    let mut written = partial.metadata()?.len();
    let mut body = BufReader::with_capacity(BUFFER_BYTES, body);
    while written < size {
        let bytes = match body.fill_buf() {
            Ok([]) => bail!(Transient(format!("the connection closed after {written} of {size} bytes"))),
            Err(error) => bail!(Transient(format!("the connection failed after {written} of {size} bytes: {error}"))),
            Ok(bytes) => bytes,
        };
        partial.write_all(bytes).context("cannot write to the cache")?;
        let count = bytes.len();
        body.consume(count);
        written += count as u64;
        progress.reach(written);
        host::progress::note();
    }
    Ok(())
}

fn content_hash(file: &RemoteFile, content: &File) -> Result<String> {
    match file.lfs_sha256 {
        Some(_) => digest(Sha256::new(), content),
        None => digest(Sha1::new_with_prefix(format!("blob {}\0", file.size)), content),
    }
}

fn digest(mut hasher: impl Digest, mut content: &File) -> Result<String> {
    let mut buffer = vec![0; BUFFER_BYTES];
    content.rewind()?;
    while let count @ 1.. = content.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
        host::progress::note();
    }
    Ok(hex::encode(hasher.finalize()))
}
