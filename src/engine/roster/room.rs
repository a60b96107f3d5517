//! Finding memory for a version that is ready to load.

use std::{cmp::Reverse, time::Instant};

use bytesize::ByteSize;

use super::{Action, IdleTimes, Phase, Record, Roster};
use crate::{
    config::LoadPolicy,
    engine::{Footprint, Version},
};

impl Record {
    /// `None` while it holds no memory.
    fn resident(&self) -> Option<Footprint> {
        self.footprint.filter(|_| self.phase != Phase::Waiting)
    }
}

impl Roster {
    /// The configured budget, or more while that is too little for the models that are already loaded.
    pub fn budget(&self) -> u64 {
        let least_kv = self.records.values().filter_map(Record::resident).map(|footprint| footprint.least_kv()).max();
        self.budget.max(self.weights() + least_kv.unwrap_or(0))
    }

    pub fn weights(&self) -> u64 {
        self.weights_of(|_| true)
    }

    /// Versions in memory that have left, or whose successors are loading.
    pub fn leaving(&self) -> Vec<Version> {
        let is_loading = |version: Version| self.records[&version].phase == Phase::Loading;
        let replaced = self.slots.iter().filter(|slot| slot.incoming.is_some_and(is_loading));
        let left = self.records.iter().filter(|(_, record)| record.phase == Phase::Leaving);
        left.map(|(&version, _)| version).chain(replaced.filter_map(|slot| slot.serving)).collect()
    }

    /// The longest sequence that fits beside the weights that stay.
    pub fn context_of(&self, version: Version) -> usize {
        let leaving = self.leaving();
        let weights = self.weights_of(|other| other == version || !leaving.contains(&other));
        let footprint = self.records[&version].footprint.expect("it has been loaded");
        footprint.context_within(self.budget() - weights)
    }

    fn weights_of(&self, counts: impl Fn(Version) -> bool) -> u64 {
        let counted = self.records.iter().filter(|&(&version, _)| counts(version));
        counted.filter_map(|(_, record)| record.resident()).map(|footprint| footprint.weights).sum()
    }

    /// Loads the waiting versions in order, until one has to wait.
    pub(super) fn make_room(&mut self, now: Instant, idle_times: IdleTimes) {
        while let Some((&version, record)) = self.records.iter().find(|(_, record)| record.phase == Phase::Waiting) {
            let new = record.footprint.expect("it is prepared");
            let index = self.slots.iter().position(|slot| slot.incoming == Some(version)).expect("it is incoming");
            let old = self.slots[index].serving;

            if self.fits(&new, old, &[]) {
                self.record(version).phase = Phase::Loading;
                self.actions.push(Action::Load(version));
                continue;
            }
            let on_demand = self.slots.iter().filter(|slot| slot.config.load == LoadPolicy::OnDemand);
            let movable = on_demand.flat_map(|slot| [slot.serving, slot.incoming]).flatten();
            let movable: Vec<_> = movable.chain(self.leaving()).chain(old).collect();
            if self.fits(&new, None, &movable) {
                return self.evict_for(index, &new, idle_times);
            }
            let cause = format!(
                "it needs {} and at least {} for KV, but `memory` is {}, of which other models' weights take {}",
                ByteSize(new.weights),
                ByteSize(new.least_kv()),
                ByteSize(self.budget),
                ByteSize(self.weights_of(|other| !movable.contains(&other))),
            );
            self.actions.push(Action::Refused { model: self.slots[index].config.name.clone(), cause: cause.clone() });
            self.fail(index, cause, now);
        }
    }

    /// Whether `new` can load once the `absent` versions have gone. Every model must keep some room for its KV, and
    /// `old` and the others that are leaving must keep enough to finish whatever request they have.
    fn fits(&self, new: &Footprint, old: Option<Version>, absent: &[Version]) -> bool {
        let present = self.records.iter().filter(|(version, _)| !absent.contains(version));
        let kv = present.filter_map(|(&version, record)| {
            let is_finishing = record.phase == Phase::Leaving || Some(version) == old;
            record.resident().map(|footprint| if is_finishing { footprint.full_kv() } else { footprint.least_kv() })
        });
        let kv = kv.fold(new.least_kv(), u64::max);
        self.weights_of(|version| !absent.contains(&version)) + new.weights + kv <= self.budget
    }

    /// Unloads the fewest idle on-demand models that make room, the longest idle first. Only if that cannot do it
    /// does the slot's own old version go too. If even that is not enough, nothing goes yet.
    fn evict_for(&mut self, index: usize, new: &Footprint, idle_times: IdleTimes) {
        let others = self.slots.iter().enumerate().filter(|&(other, slot)| {
            other != index && slot.config.load == LoadPolicy::OnDemand && slot.incoming.is_none()
        });
        let mut idle: Vec<_> = others.filter_map(|(other, slot)| Some((idle_times(slot.serving?)?, other))).collect();
        idle.sort_by_key(|&(time, _)| Reverse(time));

        let (old, leaving) = (self.slots[index].serving, self.leaving());
        let mut plans = [None, old].into_iter().flat_map(|old| (0..=idle.len()).map(move |count| (old, count)));
        let Some((old_goes, count)) = plans.find(|&(old_goes, count)| {
            let evicted = idle[..count].iter().filter_map(|&(_, other)| self.slots[other].serving);
            self.fits(new, old, &evicted.chain(old_goes).chain(leaving.iter().copied()).collect::<Vec<_>>())
        }) else {
            return;
        };
        idle[..count].iter().for_each(|&(_, other)| self.vacate(other));
        if let Some(old) = old_goes {
            self.slots[index].serving = None;
            self.slots[index].fallback = Some(self.records[&old].config.clone());
            self.dismiss(old);
        }
    }
}
