//! The CPUs that this process may compute on.

use std::{collections::HashSet, fmt, fs, num::NonZero, thread};

use anyhow::{Context, Result};
use core_affinity::CoreId;

/// Where a pool's threads run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cores {
    /// One thread on each of these CPUs.
    Pinned(Vec<usize>),
    /// This many threads, placed by the OS.
    Floating(usize),
}

impl Cores {
    /// One thread for each physical core in the cpuset, or as many as the CPU quota pays for.
    pub fn allowed() -> Result<Self> {
        Ok(Allowance::read()?.cores(None))
    }

    /// Exactly `threads` threads, on cores of their own where there are enough.
    pub fn exactly(threads: NonZero<usize>) -> Result<Self> {
        Ok(Allowance::read()?.cores(Some(threads.get())))
    }

    pub fn threads(&self) -> usize {
        match self {
            Self::Pinned(cpus) => cpus.len(),
            Self::Floating(threads) => *threads,
        }
    }

    /// Pins the calling thread as thread `index`. Where the OS refuses, the thread floats.
    pub fn pin(&self, index: usize) {
        if let Self::Pinned(cpus) = self {
            core_affinity::set_for_current(CoreId { id: cpus[index] });
        }
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Floating(threads) => write!(f, "{threads} unpinned"),
            Self::Pinned(cpus) => {
                let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
                    [first, .., last] => format!("{first}-{last}"),
                    _ => run[0].to_string(),
                });
                write!(f, "cpus:{}", ranges.collect::<Vec<_>>().join(","))
            }
        }
    }
}

struct Allowance {
    /// The first allowed CPU of each physical core.
    cores: Vec<usize>,
    /// The other allowed CPUs.
    siblings: Vec<usize>,
    /// CPUs' worth of time, never more than are allowed.
    quota: usize,
}

impl Allowance {
    fn read() -> Result<Self> {
        let allowed = core_affinity::get_core_ids().context("cannot read the CPU affinity")?;
        let mut seen = HashSet::new();
        let (cores, siblings) = allowed.iter().map(|cpu| cpu.id).partition(|cpu| {
            let siblings =
                fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
            siblings.map_or(true, |siblings| seen.insert(siblings))
        });
        let quota = thread::available_parallelism().context("cannot read the CPU quota")?.get();
        Ok(Self { cores, siblings, quota })
    }

    fn cores(&self, wanted: Option<usize>) -> Cores {
        let threads = wanted.unwrap_or(self.cores.len().min(self.quota));
        // Containers with a quota share their CPUs. If each pinned to the first few, they would all collide.
        if threads > self.quota || self.quota < self.cores.len() {
            return Cores::Floating(threads);
        }
        let mut cpus: Vec<_> = self.cores.iter().chain(&self.siblings).copied().take(threads).collect();
        cpus.sort_unstable();
        Cores::Pinned(cpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placement(quota: usize, wanted: Option<usize>) -> String {
        Allowance { cores: vec![0, 1, 2, 6], siblings: vec![8, 9, 10, 14], quota }.cores(wanted).to_string()
    }

    #[test]
    fn threads_fit_the_physical_cores_and_the_quota() {
        assert_eq!(placement(8, None), "cpus:0-2,6");
        assert_eq!(placement(2, None), "2 unpinned");
    }

    #[test]
    fn a_given_count_takes_cores_then_siblings_then_floats() {
        assert_eq!(placement(8, Some(2)), "cpus:0-1");
        assert_eq!(placement(8, Some(6)), "cpus:0-2,6,8-9");
        assert_eq!(placement(8, Some(9)), "9 unpinned");
    }
}
