//! Finding memory for a version that is ready to load.

use std::{cmp::Reverse, time::Instant};

use bytesize::ByteSize;

use super::{Action, Phase, Record, Roster};
use crate::{
    config::LoadPolicy,
    engine::{Footprint, Version},
};

/// Whether the requests that are under way count, or only the least KV memory that each model needs.
#[derive(Clone, Copy, PartialEq)]
enum Requests {
    Counted,
    Ignored,
}

impl Record {
    /// `None` while it holds no memory.
    fn resident(&self) -> Option<Footprint> {
        self.footprint.filter(|_| self.phase != Phase::Waiting)
    }

    fn kv_needed(&self, requests: Requests) -> u64 {
        let longest = if requests == Requests::Counted { self.usage.longest } else { 0 };
        self.resident().map_or(0, |footprint| footprint.least_kv().max(footprint.kv_for(longest)))
    }
}

impl Roster {
    /// The configured budget, or more while that is too little for the loaded models and their requests.
    pub fn budget(&self) -> u64 {
        self.budget_for(Requests::Counted)
    }

    /// Whether the budget will shrink when some requests end.
    pub(super) fn is_stretched(&self) -> bool {
        self.budget() > self.budget_for(Requests::Ignored)
    }

    fn budget_for(&self, requests: Requests) -> u64 {
        let kv = self.records.values().map(|record| record.kv_needed(requests)).max();
        self.budget.max(self.weights() + kv.unwrap_or(0))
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

    /// The longest sequence that fits beside the weights that stay. They include those of a version that waits only
    /// for longer sequences to end, or it could wait for ever.
    pub fn context_of(&self, version: Version) -> usize {
        let leaving = self.leaving();
        let staying = self.weights_of(|other| other == version || !leaving.contains(&other));
        let coming = self.waiting().filter(|&(_, index, new)| {
            let old = self.slots[index].serving;
            old != Some(version) && self.fits(&new, old, &Vec::from_iter(old), Requests::Ignored)
        });
        let growth = coming.map(|(_, index, new)| {
            new.weights.saturating_sub(self.weights_of(|other| Some(other) == self.slots[index].serving))
        });
        let footprint = self.records[&version].footprint.expect("it has been loaded");
        footprint.context_within(self.budget_for(Requests::Ignored) - staying - growth.max().unwrap_or(0))
    }

    /// In order, each with its slot's index.
    fn waiting(&self) -> impl Iterator<Item = (Version, usize, Footprint)> {
        self.records.iter().filter(|(_, record)| record.phase == Phase::Waiting).map(|(&version, record)| {
            let index = self.slots.iter().position(|slot| slot.incoming == Some(version)).expect("it is incoming");
            (version, index, record.footprint.expect("it is prepared"))
        })
    }

    fn weights_of(&self, counts: impl Fn(Version) -> bool) -> u64 {
        let counted = self.records.iter().filter(|&(&version, _)| counts(version));
        counted.filter_map(|(_, record)| record.resident()).map(|footprint| footprint.weights).sum()
    }

    /// Loads the waiting versions in order. One that waits for a busy model lets the others pass.
    pub(super) fn make_room(&mut self, now: Instant) {
        for (version, index, new) in self.waiting().collect::<Vec<_>>() {
            let old = self.slots[index].serving;
            if self.fits(&new, old, &[], Requests::Counted) {
                self.record(version).phase = Phase::Loading;
                self.actions.push(Action::Load(version));
                continue;
            }
            let on_demand = self.slots.iter().filter(|slot| slot.config.load == LoadPolicy::OnDemand);
            let movable = on_demand.flat_map(|slot| [slot.serving, slot.incoming]).flatten();
            let movable: Vec<_> = movable.chain(self.leaving()).chain(old).collect();
            if self.fits(&new, None, &movable, Requests::Ignored) {
                if self.evict_for(index, &new) {
                    return;
                }
                continue;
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

    /// Whether `new` can load once the `absent` versions have gone. Every model must keep some room for its KV. Those
    /// that are leaving, and `old`, which goes on taking requests meanwhile, keep their whole context.
    fn fits(&self, new: &Footprint, old: Option<Version>, absent: &[Version], requests: Requests) -> bool {
        let present = self.records.iter().filter(|(version, _)| !absent.contains(version));
        let kv = present.map(|(&version, record)| match record.resident() {
            Some(footprint) if record.phase == Phase::Leaving || Some(version) == old => footprint.full_kv(),
            _ => record.kv_needed(requests),
        });
        let kv = kv.fold(new.least_kv(), u64::max);
        self.weights_of(|version| !absent.contains(&version)) + new.weights + kv <= self.budget
    }

    /// Unloads the fewest idle on-demand models that make room, the longest idle first. Only if that cannot do it
    /// does the slot's own old version go too. If even that is not enough, nothing goes, and this is false.
    fn evict_for(&mut self, index: usize, new: &Footprint) -> bool {
        let (old, leaving) = (self.slots[index].serving, self.leaving());
        let others = self.slots.iter().enumerate().filter(|&(other, _)| other != index);
        let mut idle = Vec::from_iter(others.filter_map(|(other, slot)| {
            let version = slot.serving.filter(|version| !leaving.contains(version))?;
            (slot.config.load == LoadPolicy::OnDemand).then_some((self.records[&version].usage.idle?, other, version))
        }));
        idle.sort_by_key(|&(time, ..)| Reverse(time));

        let mut plans = [None, old].into_iter().flat_map(|old| (0..=idle.len()).map(move |count| (old, count)));
        let Some((old_goes, count)) = plans.find(|&(old_goes, count)| {
            let absent = idle[..count].iter().map(|&(.., version)| version).chain(old_goes).chain(leaving.clone());
            self.fits(new, old, &absent.collect::<Vec<_>>(), Requests::Counted)
        }) else {
            return false;
        };
        for &(_, other, _) in &idle[..count] {
            if self.slots[other].incoming.is_some() { self.make_way(other) } else { self.vacate(other) }
        }
        if old_goes.is_some() {
            self.make_way(index);
        }
        true
    }

    /// The slot's serving version leaves before its incoming one is ready.
    fn make_way(&mut self, index: usize) {
        let old = self.slots[index].serving.take().expect("a serving version");
        self.slots[index].fallback = Some(self.records[&old].config.clone());
        self.dismiss(old);
    }
}
