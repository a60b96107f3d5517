//! Flash-style attention over the paged cache.

mod cache;
mod partial;
mod plan;
mod span;
mod tile;

use std::array::from_fn;

use bytemuck::cast_slice;

pub(super) use self::{
    cache::{HeadId, Side},
    plan::{Place, Plan},
};
pub use cache::{KvCache, KvShape};

use self::{
    partial::{Partial, Stored},
    plan::Item,
    span::{MAX_HEAD_TILES, MAX_QUERIES, Query, SPAN, SPAN_PAGES, Span, Workspace},
    tile::{CHANNELS, Tile, with_tile},
};
use super::{
    Batch, Heads, Isa, PAGE_TOKENS,
    memory::{SharedRows, Spare},
    simd::{Simd, with_simd},
};

pub const MAX_HEAD_SIZE: usize = MAX_HEAD_TILES * CHANNELS;

/// Floats in a query, key or value, with the zeros that fill its last tile.
pub(super) fn padded(head_size: usize) -> usize {
    head_size.next_multiple_of(CHANNELS)
}

/// Floats in one row of results.
pub(super) fn slot_len(heads: Heads) -> usize {
    heads.queries * Partial::stored_len(heads.size.div_ceil(CHANNELS))
}

/// Stores one token's padded key or value.
///
/// # Safety
/// Nothing else may use that side of that head meanwhile.
#[inline(always)]
pub(super) unsafe fn store<S: Simd>(
    simd: S,
    cache: &KvCache,
    batch: &Batch,
    place: Place,
    (head, side): (HeadId, Side),
    channels: &[f32],
) {
    let page = batch.segments[place.segment].pages[place.position / PAGE_TOKENS];
    with_tile!(cache.shape.kind, |T| {
        // SAFETY: the caller's promise.
        let tiles = unsafe { cache.tiles_mut::<T>(page, head, side) };
        for (tile, channels) in tiles.iter_mut().zip(cast_slice(channels)) {
            tile.write(simd, side, place.position % PAGE_TOKENS, channels);
        }
    });
}

/// One layer's attention for a batch.
pub(super) struct Attention<'a> {
    pub isa: Isa,
    pub batch: &'a Batch,
    pub places: &'a [Place],
    pub plan: &'a Plan,
    pub heads: Heads,
    pub cache: &'a KvCache,
    pub layer: usize,
    /// By token, then head; padded.
    pub queries: &'a [f32],
}

impl Attention<'_> {
    /// Runs one of the plan's items.
    ///
    /// # Safety
    /// Only the plan's other items may use `slots` meanwhile.
    pub unsafe fn run(&self, index: usize, slots: &SharedRows<f32>, spare: &mut Spare) {
        let workspace = &mut spare.values(1)[0];
        with_tile!(self.cache.shape.kind, |T| with_simd!(self.isa, |simd| {
            for span in self.plan.items[index].spans.clone() {
                // SAFETY: the caller's promise.
                unsafe { self.run_span::<_, T>(simd, index, span, slots, workspace) }
            }
        }));
    }

    fn tiles<T: Tile>(&self, item: &Item, page: usize) -> (&[T], &[T]) {
        let pages = &self.batch.segments[self.places[item.tokens.start].segment].pages;
        self.cache.tiles(pages[page.min(pages.len() - 1)], HeadId { layer: self.layer, head: item.head })
    }

    #[inline(always)]
    unsafe fn run_span<S: Simd, T: Tile>(
        &self,
        simd: S,
        index: usize,
        span: usize,
        slots: &SharedRows<f32>,
        workspace: &mut Workspace,
    ) {
        let item = &self.plan.items[index];
        let pages: [_; SPAN_PAGES] = from_fn(|page| self.tiles::<T>(item, span * SPAN_PAGES + page));
        let (next_item, next_span) = match self.plan.items.get(index + 1) {
            Some(next) if span + 1 == item.spans.end => (next, next.spans.start),
            _ => (item, span + 1),
        };
        let mut then = Some(self.tiles::<T>(next_item, next_span * SPAN_PAGES).0.as_ptr());

        let (group, width) = (self.heads.queries / self.heads.kv, padded(self.heads.size));
        let stored_len = Partial::stored_len(width / CHANNELS);
        let locate = |query: usize| (item.tokens.start + query / group, item.head * group + query % group);
        let count = item.tokens.len() * group;
        let mut first = 0;
        for tiles_left in (1..=count.div_ceil(MAX_QUERIES)).rev() {
            let len = (count - first).div_ceil(tiles_left);
            let located: [_; MAX_QUERIES] = from_fn(|q| locate(first + q.min(len - 1)));
            let queries = located.map(|(token, head)| Query {
                channels: cast_slice(&self.queries[(token * self.heads.queries + head) * width..][..width]),
                visible: (self.places[token].position + 1).saturating_sub(span * SPAN).min(SPAN),
            });
            span::attend(
                simd,
                &Span { pages: &pages, then: then.take() },
                &queries[..len],
                workspace,
                #[inline(always)]
                |q, partial| {
                    let (token, head) = located[q];
                    let token_slots = self.plan.slots[token];
                    let (slot, order) = if token_slots.count == 1 { (0, span) } else { (span, 0) };
                    let columns = head * stored_len..(head + 1) * stored_len;
                    // SAFETY: no other item has this token, head and slot.
                    Stored(unsafe { slots.part(token_slots.first + slot, columns) }).merge(order, partial);
                },
            );
            first += len;
        }
    }

    /// Merges a token's results, once every item has run, into its heads' outputs side by side.
    pub fn finish(&self, token: usize, slots: &[f32], outputs: &mut [f32]) {
        let (row_len, token_slots) = (slot_len(self.heads), self.plan.slots[token]);
        let stored_len = row_len / self.heads.queries;
        let rows = &slots[token_slots.first * row_len..][..token_slots.count * row_len];
        let merged = &mut [0.0; Partial::stored_len(MAX_HEAD_TILES)][..stored_len];
        with_simd!(self.isa, |_simd| {
            for (head, output) in outputs.chunks_mut(self.heads.size).enumerate() {
                for (span, row) in rows.chunks(row_len).enumerate() {
                    Stored(merged).merge(span, &Partial::load(&row[head * stored_len..][..stored_len]));
                }
                Partial::load(merged).finish(output);
            }
        });
    }
}
