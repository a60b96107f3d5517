//! Reads a header front to back. No count or length is believed until the file is known to have room for it.

use std::{
    fs::File,
    io::{BufReader, Read},
};

use anyhow::{Result, ensure};

use crate::checkpoint::file::WeightsFile;

/// Real headers reach some 20 MB. Without a limit, one bad length in a large file could exhaust memory.
const MAX_HEADER_BYTES: u64 = 256 << 20;

pub struct Reader<'a> {
    file: &'a WeightsFile,
    input: BufReader<&'a File>,
    position: u64,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a WeightsFile) -> Self {
        Self { file, input: BufReader::with_capacity(1 << 16, &file.file), position: 0 }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// The number of items to come, each of at least `item_bytes`.
    pub fn count(&mut self, item_bytes: usize) -> Result<usize> {
        let count = self.u64()?;
        self.ensure_room(count.saturating_mul(item_bytes as u64))?;
        Ok(count as usize)
    }

    /// A count, and then that many items of `item_bytes`.
    pub fn items(&mut self, item_bytes: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.count(item_bytes)? * item_bytes];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8(self.items(1)?).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
    }

    pub fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.ensure_room(bytes.len() as u64)?;
        self.position += bytes.len() as u64;
        Ok(self.input.read_exact(bytes)?)
    }

    fn ensure_room(&self, bytes: u64) -> Result<()> {
        let end = self.position.saturating_add(bytes);
        ensure!(end <= MAX_HEADER_BYTES, "the header is corrupt: it claims more than {MAX_HEADER_BYTES} bytes");
        self.file.ensure_size(end)
    }
}
