//! Reads the small files that people write by hand.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

const MAX_SIZE: ByteSize = ByteSize::mib(4);

/// UTF-8, or UTF-16 with a byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_SIZE.0 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_SIZE.0, "it is larger than {MAX_SIZE}");
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let flaw = text.lines().position(|line| line.contains('\0') || (is_malformed && line.contains('\u{fffd}')));
        if let Some(index) = flaw {
            bail!("line {} is not {} text; save the file as UTF-8", index + 1, encoding.name());
        }
        Ok(text.into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
