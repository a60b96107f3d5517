//! What one forward pass computes.

use super::Token;

/// Tokens in a page of the KV cache.
pub const PAGE_TOKENS: usize = 32;

pub type PageId = u32;

/// Runs of new tokens from many sequences, one after another.
#[derive(Debug, Default)]
pub struct Batch {
    pub tokens: Vec<Token>,
    pub segments: Vec<Segment>,
}

/// One sequence's run of tokens.
#[derive(Debug)]
pub struct Segment {
    /// The first token's position in its sequence.
    pub start: usize,
    pub len: usize,
    /// How many of the last tokens need logits.
    pub outputs: usize,
    /// The sequence's KV pages, through this run's end.
    pub pages: Vec<PageId>,
    /// Pages of its own for state that is not KV, such as a recurrent layer's. Position zero resets it.
    pub state: Vec<PageId>,
}

impl Batch {
    pub fn outputs(&self) -> usize {
        self.segments.iter().map(|segment| segment.outputs).sum()
    }
}

/// A change to the KV cache's memory, made before a batch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheEdit {
    /// Slab `n` holds the pages from `n` times the pages in a slab.
    AddSlab(usize),
    DropSlab(usize),
    CopyPage {
        from: PageId,
        to: PageId,
    },
}
