//! glibc's allocator keeps freed memory for reuse, which the memory budget knows nothing of.

/// From now on, large blocks go back to the OS as they are freed. By default glibc raises this size as it goes.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a threshold, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10)
    };
}

/// Returns the free pages among small blocks, such as a tokenizer leaves.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0)
    };
}
