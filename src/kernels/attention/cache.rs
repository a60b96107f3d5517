//! The paged KV cache's memory.
//!
//! A page holds 32 tokens of every layer. Each KV head of a layer has its tiles together: the keys', then the
//! values', one for each 32 channels.

use std::{ptr, slice};

use anyhow::{Context, Result};

use super::tile::{CHANNELS, Tile, with_tile};
use crate::{
    config::KvType,
    kernels::{CacheEdit, PageId, memory::Region},
};

/// Large enough that leases are rare, and small enough to move between models.
const SLAB_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug)]
pub struct KvShape {
    pub layers: usize,
    pub heads: usize,
    pub head_size: usize,
    pub kind: KvType,
}

impl KvShape {
    pub fn page_bytes(self) -> usize {
        // An odd count keeps a head's tiles in successive pages out of the same cache sets.
        ((self.layers * self.heads) | 1) * self.head_bytes()
    }

    pub fn pages_per_slab(self) -> usize {
        SLAB_BYTES.div_ceil(self.page_bytes())
    }

    /// Tiles of keys in one head's part of a page. There are as many of values.
    pub(in crate::kernels) fn tiles(self) -> usize {
        self.head_size.div_ceil(CHANNELS)
    }

    fn head_bytes(self) -> usize {
        2 * self.tiles() * with_tile!(self.kind, |T| size_of::<T>())
    }
}

pub struct KvCache {
    pub(in crate::kernels) shape: KvShape,
    pages_per_slab: usize,
    page_bytes: usize,
    slabs: Vec<Option<Region>>,
}

/// Which KV head of which layer.
#[derive(Clone, Copy)]
pub struct HeadId {
    pub layer: usize,
    pub head: usize,
}

impl KvCache {
    pub(in crate::kernels) fn new(shape: KvShape) -> Self {
        Self { shape, pages_per_slab: shape.pages_per_slab(), page_bytes: shape.page_bytes(), slabs: Vec::new() }
    }

    pub(in crate::kernels) fn edit(&mut self, edit: CacheEdit) -> Result<()> {
        match edit {
            CacheEdit::AddSlab(slab) => {
                let region = Region::new(self.pages_per_slab * self.page_bytes).context("cannot map KV memory")?;
                self.slabs.resize_with(self.slabs.len().max(slab + 1), || None);
                self.slabs[slab] = Some(region);
            }
            // Mapping it may have failed.
            CacheEdit::DropSlab(slab) => drop(self.slabs.get_mut(slab).map(Option::take)),
            // SAFETY: both are whole mapped pages, and `&mut self` excludes every other use.
            CacheEdit::CopyPage { from, to } => unsafe { ptr::copy(self.page(from), self.page(to), self.page_bytes) },
        }
        Ok(())
    }

    fn page(&self, page: PageId) -> *mut u8 {
        let (slab, index) = (page as usize / self.pages_per_slab, page as usize % self.pages_per_slab);
        self.slabs[slab].as_ref().expect("the page's slab is mapped").as_ptr().wrapping_add(index * self.page_bytes)
    }

    fn head_start<T: Tile>(&self, page: PageId, HeadId { layer, head }: HeadId) -> *mut T {
        assert!(T::KIND == self.shape.kind && layer < self.shape.layers && head < self.shape.heads);
        self.page(page).cast::<T>().wrapping_add((layer * self.shape.heads + head) * 2 * self.shape.tiles())
    }

    /// A head's keys and values in one page.
    pub(super) fn tiles<T: Tile>(&self, page: PageId, head: HeadId) -> (&[T], &[T]) {
        let tiles = self.shape.tiles();
        // SAFETY: the tiles lie in the page, any bytes make one, and writers promise to have no readers.
        unsafe { slice::from_raw_parts(self.head_start(page, head), 2 * tiles) }.split_at(tiles)
    }

    /// A head's keys or values in one page.
    ///
    /// # Safety
    /// Nothing else may use that side of that head while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn tiles_mut<T: Tile>(&self, page: PageId, head: HeadId, side: Side) -> &mut [T] {
        let tiles = self.shape.tiles();
        // SAFETY: as in `tiles`, and the caller has them alone.
        unsafe { slice::from_raw_parts_mut(self.head_start::<T>(page, head).add(side as usize * tiles), tiles) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Keys,
    Values,
}
