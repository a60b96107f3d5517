//! One tensor of a checkpoint.

use std::{os::unix::fs::FileExt, sync::Arc};

use anyhow::{Context, Result, bail, ensure};

use super::{Tensors, file::WeightsFile};
use crate::{host::progress, kernels::Format};

/// Where a tensor is stored, and how.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// In PyTorch's order: a matrix is `[out, in]`.
    pub shape: Vec<usize>,
    pub(super) name: String,
    /// Both file formats spell a type as `Format` does.
    pub(super) type_name: String,
    pub(super) file: Arc<WeightsFile>,
    pub(super) start: u64,
    pub(super) size: u64,
}

impl Tensor {
    pub fn format(&self) -> Result<Format> {
        Format::ALL.into_iter().find(|format| format.to_string() == self.type_name).with_context(|| {
            let supported = Format::ALL.map(|format| format.to_string()).join(", ");
            format!("{} has type {}, which is not supported (these are: {supported})", self.title(), self.type_name)
        })
    }

    /// Fills `into` with the stored bytes from `offset` on. Threads can read at once.
    pub fn read_at(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let (offset, size) = (offset as u64, self.size);
        let end = offset.saturating_add(into.len() as u64);
        ensure!(end <= size, "{} has {size} bytes, not {end}", self.title());
        progress::note();
        let read = self.file.file.read_exact_at(into, self.start + offset);
        read.with_context(|| format!("cannot read {}; has the file changed since it was opened?", self.title()))
    }

    pub(super) fn add_to(self, tensors: &mut Tensors) -> Result<()> {
        let earlier = tensors.insert(self.name.clone(), self);
        earlier.map_or(Ok(()), |earlier| bail!("it repeats {}", earlier.title()))
    }

    /// Names it and its file.
    pub fn title(&self) -> String {
        format!("tensor {:?} in {}", self.name, self.file.path.display())
    }
}
