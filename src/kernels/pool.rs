//! The compute threads. The calling thread is one of them.
//!
//! Each thread starts on a contiguous share of a job's items, which keeps its prefetching useful, and then takes
//! from the others' shares. A job ends when its items are done, so a thread that the OS has preempted between
//! items delays nobody.

use std::{
    cell::UnsafeCell,
    hint, io, mem,
    num::NonZero,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*, fence},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use super::memory::SharedRows;
use crate::host::Cores;

/// Longer than the gap between two steps, so that a busy model never pays for a wake-up.
const PARK_AFTER: Duration = Duration::from_millis(2);
/// About 20 µs, after which a waiting thread offers its core to others.
const SPINS_BEFORE_YIELD: u32 = 1000;

/// Takes a thread's index and an item's.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

struct Shared {
    shares: Box<[Share]>,
    current: Current,
    panicked: AtomicBool,
    closed: AtomicBool,
}

#[repr(align(128))]
struct Current {
    job: UnsafeCell<Job<'static>>,
    unfinished: AtomicUsize,
}

// SAFETY: `job` is written only while `unfinished` is zero, and read only by a thread that holds an unfinished item.
unsafe impl Sync for Current {}

#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The next item in the low half, and the end in the high half.
    items: AtomicU64,
    parked: AtomicBool,
}

impl Share {
    fn unclaimed(items: u64) -> Range<usize> {
        items as u32 as usize..(items >> 32) as usize
    }

    fn has_work(&self) -> bool {
        !Self::unclaimed(self.items.load(SeqCst)).is_empty()
    }

    /// Takes a quarter of what is left: few claims, each of which stalls the core, and yet a fine finish.
    fn claim(&self) -> Option<Range<usize>> {
        let count = NonZero::new(Self::unclaimed(self.items.load(Relaxed)).len().div_ceil(4))?.get();
        let Range { start, end } = Self::unclaimed(self.items.fetch_add(count as u64, Acquire));
        (start < end).then_some(start..end.min(start + count))
    }
}

impl Pool {
    /// Makes the calling thread the first of the pool, and starts the others.
    pub fn new(cores: &Cores) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            shares: (0..cores.threads()).map(|_| Share::default()).collect(),
            current: Current { job: UnsafeCell::new(&|_, _| {}), unfinished: AtomicUsize::new(0) },
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let mut pool = Self { shared, helpers: Vec::new() };
        for index in 1..cores.threads() {
            let (shared, cores) = (pool.shared.clone(), cores.clone());
            pool.helpers.push(thread::Builder::new().name(Self::thread_name(index)).spawn(move || {
                cores.pin(index);
                while shared.wait_for_work(index) {
                    shared.work(index);
                }
            })?);
        }
        cores.pin(0);
        Ok(pool)
    }

    pub fn thread_name(index: usize) -> String {
        format!("paced-compute-{index}")
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// Runs `work` once for each of `items`, with the running thread's own `scratch`. If any run panics, this does.
    pub fn for_each<T: Send>(&mut self, items: usize, scratch: &mut [T], work: impl Fn(usize, &mut T) + Sync) {
        if items <= 1 || self.helpers.is_empty() {
            return (0..items).for_each(|item| work(item, &mut scratch[0]));
        }
        let scratch = SharedRows::new(scratch, 1);
        // SAFETY: each thread has an index of its own, and runs one item at a time.
        self.run(items, &|thread, item| work(item, unsafe { &mut scratch.row(thread)[0] }));
    }

    fn run(&mut self, items: usize, job: Job<'_>) {
        let Shared { shares, current, panicked, .. } = &*self.shared;
        assert!(i32::try_from(items).is_ok());
        // SAFETY: no item is unfinished, so no thread reads the job; and none calls it after this function returns.
        unsafe { *current.job.get() = mem::transmute::<Job<'_>, Job<'static>>(job) };
        current.unfinished.store(items, Relaxed);
        let bound = |index: usize| (index * items).div_ceil(shares.len()) as u64;
        for (index, share) in shares.iter().enumerate().rev() {
            share.items.store(bound(index) | bound(index + 1) << 32, Release);
        }
        // A helper that is about to park either sees its work, or is seen here.
        fence(SeqCst);
        for (share, helper) in shares[1..].iter().zip(&self.helpers) {
            if share.parked.load(Relaxed) {
                helper.thread().unpark();
            }
        }

        self.shared.work(0);
        while !spin_until(|| current.unfinished.load(Acquire) == 0) {
            thread::yield_now();
        }
        if panicked.load(Relaxed) {
            panicked.store(false, Relaxed);
            panic!("a compute thread panicked");
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, SeqCst);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

impl Shared {
    fn work(&self, thread: usize) {
        let (earlier, own_and_later) = self.shares.split_at(thread);
        let mut finished = 0;
        for share in own_and_later.iter().chain(earlier) {
            while let Some(items) = share.claim() {
                finished += items.len();
                // SAFETY: these items are unfinished, so the job is alive and is not being replaced.
                let job = unsafe { *self.current.job.get() };
                if panic::catch_unwind(AssertUnwindSafe(|| items.for_each(|item| job(thread, item)))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
            }
        }
        self.current.unfinished.fetch_sub(finished, Release);
    }

    /// False once the pool has closed.
    fn wait_for_work(&self, thread: usize) -> bool {
        let share = &self.shares[thread];
        let mut idle_since = None;
        while !spin_until(|| share.has_work()) {
            if self.closed.load(SeqCst) {
                return false;
            }
            if idle_since.get_or_insert_with(Instant::now).elapsed() < PARK_AFTER {
                thread::yield_now();
                continue;
            }
            share.parked.store(true, SeqCst);
            if !share.has_work() {
                thread::park();
            }
            share.parked.store(false, Relaxed);
            idle_since = None;
        }
        true
    }
}

fn spin_until(ready: impl Fn() -> bool) -> bool {
    (0..SPINS_BEFORE_YIELD).any(|_| {
        let ready = ready();
        if !ready {
            hint::spin_loop();
        }
        ready
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_runs_once_also_after_the_threads_have_parked() {
        let mut pool = Pool::new(&Cores::Floating(3)).unwrap();
        for items in (0..300).chain([10_000]) {
            if items % 100 == 0 {
                thread::sleep(3 * PARK_AFTER);
            }
            let mut seen = [Vec::new(), Vec::new(), Vec::new()];
            pool.for_each(items, &mut seen, |item, seen| seen.push(item));
            let mut seen = seen.concat();
            seen.sort_unstable();
            assert_eq!(seen, (0..items).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(&Cores::Floating(2)).unwrap();
        let failing = AssertUnwindSafe(|| pool.for_each(8, &mut [(); 2], |item, ()| assert_ne!(item, 6)));
        assert!(panic::catch_unwind(failing).is_err());

        let mut sums = [0; 2];
        pool.for_each(5, &mut sums, |item, sum| *sum += item);
        assert_eq!(sums[0] + sums[1], 10);
    }
}
