//! Which models should be in memory. Things happen to a `Roster`, and `actions` says what to do about them.
//!
//! Each loading of a model is a version. It is prepared (downloaded and checked), waits for room, loads, serves,
//! and leaves once its last request has ended. While a new version comes, the old one serves.

mod room;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fmt, mem,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Footprint, Version};
use crate::config::{LoadPolicy, ModelConfig};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// A version that crashes after serving this long starts its back-off afresh.
const STABLE: Duration = Duration::from_secs(60);
/// How often to look whether a busy model has become idle: while another waits for its memory, and otherwise.
const LOOK_SOON: Duration = Duration::from_millis(50);
const LOOK_LATER: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Answer with `prepared`.
    Prepare(Version, Box<ModelConfig>),
    /// Answer with `loaded`, and with `gone` when its memory is back, even if it fails.
    Load(Version),
    /// Report that a model cannot fit.
    Refused { model: String, cause: String },
    /// Let go of it. Requests that have it still finish.
    Drop(Version),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Removed,
    Swapped,
    /// Only in keys that apply to the running model.
    Updated,
    Retried,
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A model that the config names.
pub struct Slot {
    pub config: ModelConfig,
    pub serving: Option<Version>,
    pub incoming: Option<Version>,
    /// Why `config` is not what serves.
    pub failure: Option<String>,
    wanted: bool,
    /// Failures in a row, and when the next try is due. Without a time, only a reload or `load` tries again.
    failures: u32,
    retry_at: Option<Instant>,
    /// The version that left to make room for `incoming`, which comes back if that fails.
    fallback: Option<ModelConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Preparing,
    Waiting,
    Loading,
    Serving { since: Instant },
    Leaving,
}

struct Record {
    config: ModelConfig,
    phase: Phase,
    /// Known once it is prepared.
    footprint: Option<Footprint>,
    /// It stands in for a version that failed, though the config has moved on.
    is_fallback: bool,
    /// As of the last `actions`.
    usage: Usage,
}

/// What a serving version's requests are up to.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// How long it has had none.
    pub idle: Option<Duration>,
    /// The most tokens that one of them may reach.
    pub longest: usize,
}

#[derive(Default)]
pub struct Roster {
    budget: u64,
    slots: Vec<Slot>,
    records: BTreeMap<Version, Record>,
    versions: Version,
    actions: Vec<Action>,
}

impl Roster {
    /// Makes `models` the wanted config, and says what differs from the last one.
    pub fn apply(&mut self, models: &[ModelConfig], budget: u64) -> Vec<(String, ChangeKind)> {
        self.budget = budget;
        let (mut old, mut changes) = (mem::take(&mut self.slots), Vec::new());
        for config in models {
            let found = old.iter().position(|slot| slot.config.name == config.name).map(|index| old.remove(index));
            let kind = match &found {
                None => Some(ChangeKind::Added),
                Some(slot) if !slot.config.loads_same_as(config) => Some(ChangeKind::Swapped),
                Some(slot) if slot.failure.is_some() => Some(ChangeKind::Retried),
                Some(slot) => (slot.config != *config).then_some(ChangeKind::Updated),
            };
            let mut slot = found.unwrap_or_else(|| Slot::new(config.clone()));
            if let Some(kind) = kind {
                slot.config = config.clone();
                slot.wanted |= config.load == LoadPolicy::Startup || kind == ChangeKind::Retried;
                slot.forgive();
                changes.push((config.name.clone(), kind));
            }
            self.slots.push(slot);
        }
        for slot in old {
            [slot.serving, slot.incoming].into_iter().flatten().for_each(|version| self.dismiss(version));
            changes.push((slot.config.name, ChangeKind::Removed));
        }
        changes
    }

    /// A request needs the model.
    pub fn demand(&mut self, name: &str, now: Instant) {
        let Some(slot) = self.index_of(name).map(|index| &mut self.slots[index]) else { return };
        let sleeps = slot.config.load == LoadPolicy::OnDemand || slot.config.idle_unload.is_some();
        if sleeps && !slot.wanted && slot.retry_at.is_none_or(|due| due <= now) {
            (slot.wanted, slot.failure) = (true, None);
        }
    }

    pub fn load(&mut self, name: &str) {
        if let Some(slot) = self.index_of(name).map(|index| &mut self.slots[index]) {
            slot.wanted = true;
            slot.forgive();
        }
    }

    pub fn unload(&mut self, name: &str) {
        if let Some(index) = self.index_of(name) {
            self.vacate(index);
        }
    }

    pub fn prepared(&mut self, version: Version, result: Result<Footprint, String>, now: Instant) {
        match (self.slots.iter().position(|slot| slot.incoming == Some(version)), result) {
            (Some(_), Ok(footprint)) => {
                let record = self.record(version);
                (record.phase, record.footprint) = (Phase::Waiting, Some(footprint));
            }
            (Some(index), Err(cause)) => self.fail(index, cause, now),
            (None, _) => self.actions.push(Action::Drop(version)),
        }
    }

    pub fn loaded(&mut self, version: Version, result: Result<(), String>, now: Instant) {
        match (self.slots.iter().position(|slot| slot.incoming == Some(version)), result) {
            (Some(index), Ok(())) => {
                let record = self.record(version);
                record.phase = Phase::Serving { since: now };
                let (is_fallback, slot) = (record.is_fallback, &mut self.slots[index]);
                (slot.incoming, slot.fallback) = (None, None);
                slot.failure.take_if(|_| !is_fallback);
                if let Some(old) = slot.serving.replace(version) {
                    self.dismiss(old);
                }
            }
            (Some(index), Err(cause)) => self.fail(index, cause, now),
            (None, _) => self.actions.push(Action::Drop(version)),
        }
    }

    /// A step failed. The model restarts: at once the first time, and then with back-off.
    pub fn crashed(&mut self, version: Version, cause: String, now: Instant) {
        let Some(index) = self.slots.iter().position(|slot| slot.serving == Some(version)) else { return };
        let record = &self.records[&version];
        let (phase, config) = (record.phase, record.config.clone());
        self.dismiss(version);
        let slot = &mut self.slots[index];
        slot.serving = None;
        if matches!(phase, Phase::Serving { since } if now - since >= STABLE) {
            slot.failures = 0;
        }
        if !config.loads_same_as(&slot.config) {
            // It was standing in for a version that does not load, and will have to again.
            slot.fallback = Some(config);
        }
        if slot.failures == 0 {
            (slot.failures, slot.failure) = (1, None);
        } else {
            slot.back_off(cause, now);
        }
    }

    pub fn gone(&mut self, version: Version, now: Instant) {
        self.crashed(version, "its scheduler stopped".to_owned(), now);
        self.records.remove(&version);
    }

    /// What to do now, and how soon to ask again if nothing happens.
    pub fn actions(&mut self, now: Instant, usage: impl Fn(Version) -> Usage) -> (Vec<Action>, Option<Duration>) {
        for version in self.slots.iter().filter_map(|slot| slot.serving) {
            self.records.entry(version).and_modify(|record| record.usage = usage(version));
        }
        let mut waits = Vec::from_iter(self.is_stretched().then_some(LOOK_LATER));
        for index in 0..self.slots.len() {
            waits.extend(self.unload_if_idle(index));
            self.bring_up_to_date(index, now);
        }
        self.make_room(now);
        let retries = self.slots.iter().filter(|slot| slot.wanted && slot.failure.is_some() && slot.incoming.is_none());
        waits.extend(retries.filter_map(|slot| slot.retry_at).map(|due| due.saturating_duration_since(now)));
        waits.extend(self.records.values().any(|record| record.phase == Phase::Waiting).then_some(LOOK_SOON));
        (mem::take(&mut self.actions), waits.into_iter().min())
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// By name or alias.
    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.index_of(name).map(|index| &self.slots[index])
    }

    /// Whether requests should wait for the slot's incoming version. A mere retry is likely to fail again.
    pub fn is_loading(&self, slot: &Slot) -> bool {
        let record = slot.incoming.map(|version| &self.records[&version]);
        record.is_some_and(|record| slot.failure.is_none() || record.is_fallback || record.phase != Phase::Preparing)
    }

    pub fn name_of(&self, version: Version) -> Option<&str> {
        self.records.get(&version).map(|record| record.config.name.as_str())
    }

    /// A model's old versions that are still in memory.
    pub fn retiring(&self, name: &str) -> usize {
        self.records.values().filter(|record| record.phase == Phase::Leaving && record.config.name == name).count()
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| slot.config.is_named(name))
    }

    fn record(&mut self, version: Version) -> &mut Record {
        self.records.get_mut(&version).expect("a slot's version has a record")
    }

    fn unload_if_idle(&mut self, index: usize) -> Option<Duration> {
        let slot = &self.slots[index];
        let (limit, serving) = (slot.config.idle_unload?, slot.serving?);
        match self.records[&serving].usage.idle.filter(|_| slot.incoming.is_none()) {
            None => Some(LOOK_LATER),
            Some(idle) if idle < limit => Some(limit - idle),
            Some(_) => {
                self.vacate(index);
                None
            }
        }
    }

    /// Abandons an incoming version that the config has overtaken, and starts one if it is needed and due.
    fn bring_up_to_date(&mut self, index: usize, now: Instant) {
        let Self { slots, records, .. } = self;
        let slot = &mut slots[index];
        let is_current = |version: Version| records[&version].config.loads_same_as(&slot.config);
        let is_served = slot.serving.is_some_and(is_current);
        let is_useful =
            |version: Version| is_current(version) || (records[&version].is_fallback && slot.failure.is_some());
        let overtaken = slot.incoming.filter(|&version| is_served || !is_useful(version));
        let is_due = slot.failure.is_none() || slot.retry_at.is_some_and(|due| due <= now);
        let is_needed = slot.wanted && !is_served && is_due && (slot.incoming.is_none() || overtaken.is_some());
        if let Some(version) = overtaken {
            slot.incoming = None;
            self.dismiss(version);
        }
        if is_needed {
            self.start(index, self.slots[index].config.clone(), false);
        }
    }

    fn start(&mut self, index: usize, config: ModelConfig, is_fallback: bool) {
        self.versions += 1;
        self.slots[index].incoming = Some(self.versions);
        self.actions.push(Action::Prepare(self.versions, Box::new(config.clone())));
        self.records.insert(
            self.versions,
            Record { config, phase: Phase::Preparing, footprint: None, is_fallback, usage: Usage::default() },
        );
    }

    /// The slot's incoming version has failed.
    fn fail(&mut self, index: usize, cause: String, now: Instant) {
        let version = self.slots[index].incoming.take().expect("an incoming version");
        let Record { phase, is_fallback, .. } = self.records[&version];
        let cause = match self.slots[index].failure.as_ref().filter(|_| is_fallback) {
            Some(first) => format!("{first}; and the version before it no longer loads: {cause}"),
            None => cause,
        };
        self.dismiss(version);
        let slot = &mut self.slots[index];
        slot.back_off(cause, now);
        // A load that would disturb a working model each time is not tried again unasked.
        if phase == Phase::Loading && (slot.serving.is_some() || slot.fallback.is_some()) {
            slot.retry_at = None;
        }
        if let Some(old) = slot.fallback.take().filter(|_| slot.serving.is_none()) {
            self.start(index, old, true);
        } else if slot.serving.is_none() && slot.config.load == LoadPolicy::OnDemand {
            slot.wanted = false;
        }
    }

    fn vacate(&mut self, index: usize) {
        let config = self.slots[index].config.clone();
        let old = mem::replace(&mut self.slots[index], Slot::new(config));
        [old.serving, old.incoming].into_iter().flatten().for_each(|version| self.dismiss(version));
    }

    fn dismiss(&mut self, version: Version) {
        match self.record(version) {
            Record { phase: Phase::Preparing | Phase::Waiting, .. } => drop(self.records.remove(&version)),
            record => record.phase = Phase::Leaving,
        }
        self.actions.push(Action::Drop(version));
    }
}

impl Slot {
    fn new(config: ModelConfig) -> Self {
        let (serving, incoming, failure, retry_at, fallback) = Default::default();
        Self { config, serving, incoming, failure, wanted: false, failures: 0, retry_at, fallback }
    }

    fn forgive(&mut self) {
        (self.failure, self.failures, self.retry_at) = (None, 0, None);
    }

    fn back_off(&mut self, cause: String, now: Instant) {
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_RETRY);
        (self.failure, self.failures, self.retry_at) = (Some(cause), self.failures + 1, Some(now + delay));
    }
}
