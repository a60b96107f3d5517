//! How ranks divide a block.

use std::ops::Range;

use anyhow::{Result, ensure};

/// One of the ranks that share every block of a model. Each takes some of a block's heads or MLP columns, and the
/// block's output is the sum of theirs.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub rank: usize,
    pub ranks: usize,
}

impl Share {
    pub const WHOLE: Self = Self { rank: 0, ranks: 1 };

    /// This rank's part of `count` things that are each `width` columns of a matrix, cut only between its
    /// quantization blocks.
    pub(super) fn of(self, count: usize, width: usize, block_len: usize) -> Result<Range<usize>> {
        let unit = (1..count).find(|unit| (unit * width).is_multiple_of(block_len)).unwrap_or(count);
        let units = count.div_ceil(unit);
        ensure!(units >= self.ranks, "a block of {units} parts cannot be shared by {} ranks", self.ranks);
        let bound = |rank: usize| (rank * units / self.ranks * unit).min(count);
        Ok(bound(self.rank)..bound(self.rank + 1))
    }
}
