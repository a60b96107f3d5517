//! Memory for weights and the KV cache, and views of buffers that several threads write.

use std::{io, marker::PhantomData, ops::Range, slice, sync::Arc};

use memmap2::{Advice, MmapOptions, MmapRaw};

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

/// A type that bytes can be viewed as.
///
/// # Safety
/// Every bit pattern is a value, there is no padding, and the alignment divides a cache line.
pub unsafe trait Plain: Copy + Send + Sync {}

// SAFETY: any bits make a float.
unsafe impl<const N: usize> Plain for [f32; N] {}

/// Zeroed anonymous memory in huge pages, committed as it is first touched. It owns its bytes alone.
pub struct Region {
    start: *mut u8,
    len: usize,
    map: Arc<MmapRaw>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Region {}
// SAFETY: likewise.
unsafe impl Sync for Region {}

impl Region {
    pub fn new(len: usize) -> io::Result<Self> {
        // The spare huge page lets the region start on the boundary of one.
        let map = MmapRaw::from(MmapOptions::new().len(len + HUGE_PAGE).map_anon()?);
        let offset = map.as_ptr().align_offset(HUGE_PAGE);
        // A kernel without huge pages refuses, and is only slower.
        let _ = map.advise_range(Advice::HugePage, offset, len);
        Ok(Self { start: map.as_mut_ptr().wrapping_add(offset), len, map: Arc::new(map) })
    }

    /// What `take` uses up to give `len` bytes.
    pub fn footprint(len: usize) -> usize {
        len.next_multiple_of(CACHE_LINE)
    }

    /// Splits off the first `len` bytes. The memory is unmapped when all of its parts have been dropped.
    pub fn take(&mut self, len: usize) -> Self {
        let first = Self { start: self.start, len, map: self.map.clone() };
        self.len = self.len.checked_sub(Self::footprint(len)).expect("the region has room");
        self.start = self.start.wrapping_add(Self::footprint(len));
        first
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The first byte, on a cache line's boundary.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn view<T: Plain>(&self) -> &[T] {
        // SAFETY: the bytes are mapped, aligned and ours, and any of them make a `T`.
        unsafe { slice::from_raw_parts(self.as_ptr().cast(), self.len() / size_of::<T>()) }
    }

    pub fn view_mut<T: Plain>(&mut self) -> &mut [T] {
        // SAFETY: as in `view`, and no other region covers these bytes.
        unsafe { slice::from_raw_parts_mut(self.as_ptr().cast(), self.len() / size_of::<T>()) }
    }
}

/// A growing buffer that holds values of one type, then of another.
#[derive(Default)]
pub struct Spare(Vec<CacheLine>);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; CACHE_LINE]);

impl Spare {
    /// `len` values, of no particular content.
    pub fn values<T: Plain>(&mut self, len: usize) -> &mut [T] {
        let lines = (len * size_of::<T>()).div_ceil(CACHE_LINE);
        if self.0.len() < lines {
            self.0.resize(lines, CacheLine([0; CACHE_LINE]));
        }
        // SAFETY: the lines are initialised, aligned and enough, and any bytes make a `T`.
        unsafe { slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), len) }
    }

    /// At least as many values as the last call of `values` gave.
    pub fn view<T: Plain>(&self) -> &[T] {
        // SAFETY: as in `values`.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), size_of_val(&*self.0) / size_of::<T>()) }
    }
}

/// A buffer of equal rows, whose parts are written by different threads at once.
pub struct SharedRows<'a, T> {
    start: *mut T,
    len: usize,
    width: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out only parts that callers promise are disjoint, which is like sending them.
unsafe impl<T: Send> Sync for SharedRows<'_, T> {}

impl<'a, T> SharedRows<'a, T> {
    pub fn new(values: &'a mut [T], width: usize) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), width, borrow: PhantomData }
    }

    /// Grows `buffer` to hold `rows` rows, if it must. It never shrinks, so that later steps allocate nothing.
    pub fn sized(buffer: &'a mut Vec<T>, rows: usize, width: usize) -> Self
    where
        T: bytemuck::Zeroable,
    {
        if buffer.len() < rows * width {
            buffer.resize_with(rows * width, T::zeroed);
        }
        Self::new(&mut buffer[..rows * width], width)
    }

    pub fn width(&self) -> usize {
        self.width
    }

    /// # Safety
    /// Nothing else may use these values while the result lives.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, row: usize, columns: Range<usize>) -> &mut [T] {
        assert!(columns.start <= columns.end && columns.end <= self.width && (row + 1) * self.width <= self.len);
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { slice::from_raw_parts_mut(self.start.add(row * self.width + columns.start), columns.len()) }
    }

    /// # Safety
    /// As for `part`.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn row(&self, row: usize) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { self.part(row, 0..self.width) }
    }
}
