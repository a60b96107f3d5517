//! Whether any model is really downloading or loading, and not just stuck there.

use std::sync::atomic::{AtomicBool, Ordering};

static HAS_ADVANCED: AtomicBool = AtomicBool::new(false);

/// Records that some of a model's bytes have moved.
pub fn note() {
    // Many threads load at once, and writing each time would make them fight over the cache line.
    if !HAS_ADVANCED.load(Ordering::Relaxed) {
        HAS_ADVANCED.store(true, Ordering::Relaxed);
    }
}

/// Whether any have moved since the last call.
pub fn take() -> bool {
    HAS_ADVANCED.swap(false, Ordering::Relaxed)
}
