//! Cuts a mixed batch's attention into work items.

use std::ops::Range;

use super::span::SPAN;
use crate::kernels::Heads;

/// Queries in an item of a prompt. They take turns with a span while it is in L2.
const BLOCK_QUERIES: usize = 96;
/// Runs this short have too few queries to keep every thread busy, so they are cut by span.
const FEW_TOKENS: usize = 8;

/// A token of the batch.
#[derive(Clone, Copy)]
pub struct Place {
    pub segment: usize,
    pub position: usize,
}

impl Place {
    fn spans(self) -> usize {
        self.position / SPAN + 1
    }
}

/// All the queries of some tokens that share a KV head, against some spans.
pub struct Item {
    pub tokens: Range<usize>,
    pub head: usize,
    pub spans: Range<usize>,
}

/// Where a token's results go: `count` rows, each a partial for every query head.
#[derive(Clone, Copy)]
pub struct Slots {
    pub first: usize,
    /// One for each span, or a single one into which the item merges them.
    pub count: usize,
}

#[derive(Default)]
pub struct Plan {
    pub items: Vec<Item>,
    /// By token.
    pub slots: Vec<Slots>,
    pub slot_count: usize,
}

impl Plan {
    pub fn rebuild(&mut self, places: &[Place], heads: Heads) {
        self.items.clear();
        self.slots.clear();
        self.slot_count = 0;
        for run in places.chunk_by(|a, b| a.segment == b.segment) {
            let (first, by_span) = (self.slots.len(), run.len() <= FEW_TOKENS);
            for place in run {
                let count = if by_span { place.spans() } else { 1 };
                self.slots.push(Slots { first: self.slot_count, count });
                self.slot_count += count;
            }
            let block = (BLOCK_QUERIES * heads.kv / heads.queries).max(FEW_TOKENS);
            for head in 0..heads.kv {
                for (index, block_places) in run.chunks(block).enumerate() {
                    let tokens = first + index * block..first + index * block + block_places.len();
                    let spans = block_places[block_places.len() - 1].spans();
                    let width = if by_span { 1 } else { spans };
                    let item = |start| Item { tokens: tokens.clone(), head, spans: start..start + width };
                    self.items.extend((0..spans).step_by(width).map(item));
                }
            }
        }
    }
}
