//! A model's source spells its weights' size, then `+` and its context if that is not 320. A last `!` or `?` makes
//! its load or its preparation fail.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::*;
use crate::{config::Source, engine::Limits};

const BUDGET: u64 = 10_000;
/// One slab, which holds a whole context.
const KV: u64 = 320;

fn model(name: &str, source: &str) -> ModelConfig {
    ModelConfig::new(name.to_owned(), Source::Path(source.into()))
}

fn on_demand(name: &str, source: &str) -> ModelConfig {
    ModelConfig { load: LoadPolicy::OnDemand, ..model(name, source) }
}

fn footprint(source: &str) -> Footprint {
    let limits = Limits {
        pages_per_slab: 10,
        max_pages: 999,
        state_pages: 0,
        max_running: 1,
        max_chunk: 1,
        attention_parity: 1.0,
    };
    let (weights, context) =
        source.trim_matches(['!', '?']).split_once('+').unwrap_or((source.trim_matches(['!', '?']), "320"));
    Footprint { weights: weights.parse().unwrap(), kv_bytes_per_token: 1, context: context.parse().unwrap(), limits }
}

/// Plays the supervisor's part.
struct World {
    roster: Roster,
    now: Instant,
    sources: BTreeMap<Version, String>,
    /// Work that has been asked for and has not ended.
    jobs: VecDeque<Action>,
    in_memory: BTreeSet<Version>,
    dropped: BTreeSet<Version>,
    busy: BTreeSet<Version>,
    last_used: BTreeMap<Version, Instant>,
    /// Of every model's requests.
    longest: usize,
    wait: Option<Duration>,
}

impl World {
    fn new(models: &[ModelConfig]) -> Self {
        let (roster, sources, jobs, in_memory, dropped, busy, last_used) = Default::default();
        let mut world = Self {
            roster,
            now: Instant::now(),
            sources,
            jobs,
            in_memory,
            dropped,
            busy,
            last_used,
            longest: 0,
            wait: None,
        };
        world.apply(models);
        world.settle();
        world
    }

    fn apply(&mut self, models: &[ModelConfig]) -> Vec<(String, ChangeKind)> {
        self.roster.apply(models, BUDGET)
    }

    fn act(&mut self) {
        let idle = |version| (!self.busy.contains(&version)).then(|| self.now - self.last_used[&version]);
        let (actions, wait) =
            self.roster.actions(self.now, |version| Usage { idle: idle(version), longest: self.longest });
        self.wait = wait;
        for action in actions {
            match &action {
                Action::Prepare(version, config) => drop(self.sources.insert(*version, config.source.to_string())),
                Action::Load(version) => assert!(self.in_memory.insert(*version)),
                Action::Refused { .. } => continue,
                Action::Drop(version) => {
                    self.dropped.insert(*version);
                    continue;
                }
            }
            self.jobs.push_back(action);
        }
        let weights: u64 = self.in_memory.iter().map(|version| footprint(&self.sources[version]).weights).sum();
        assert!(weights == self.roster.weights() && weights + KV <= BUDGET);
    }

    /// Ends one job, or lets one dropped version go. False if there is nothing to do.
    fn step(&mut self) -> bool {
        self.act();
        match self.jobs.pop_front() {
            Some(Action::Prepare(version, _)) => {
                let source = &self.sources[&version];
                let result = if source.ends_with('?') { Err("missing".into()) } else { Ok(footprint(source)) };
                self.roster.prepared(version, result, self.now);
            }
            Some(Action::Load(version)) => {
                let result = if self.sources[&version].ends_with('!') { Err("broken".into()) } else { Ok(()) };
                self.last_used.insert(version, self.now);
                self.roster.loaded(version, result, self.now);
            }
            _ => {
                let done = self.in_memory.intersection(&self.dropped).find(|version| !self.busy.contains(version));
                let Some(&version) = done else { return false };
                self.in_memory.remove(&version);
                self.roster.gone(version, self.now);
            }
        }
        true
    }

    fn settle(&mut self) {
        assert!((0..1000).any(|_| !self.step()), "it never settles");
    }

    fn pass(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.settle();
    }

    fn request(&mut self, name: &str) {
        self.roster.demand(name, self.now);
        self.settle();
    }

    fn slot(&self, name: &str) -> &Slot {
        self.roster.slot(name).unwrap()
    }

    fn serving(&self, name: &str) -> Option<&str> {
        self.slot(name).serving.map(|version| self.sources[&version].as_str())
    }

    fn hold(&mut self, name: &str) {
        self.busy.insert(self.slot(name).serving.unwrap());
    }

    fn release_all(&mut self) {
        self.busy.clear();
        self.settle();
    }
}

#[test]
fn a_reload_touches_only_what_changed() {
    let mut world = World::new(&[model("same", "10"), model("live", "20"), model("swap", "30"), model("gone", "40")]);
    let before = [world.slot("same").serving, world.slot("live").serving];
    let live = ModelConfig { aliases: vec!["alias".into()], max_queue: 1, ..model("live", "20") };
    let changes = world.apply(&[model("new", "50"), model("same", "10"), live, model("swap", "31")]);
    world.settle();

    let changes: Vec<_> = changes.iter().map(|(name, kind)| format!("{name} {kind}")).collect();
    assert_eq!(changes, ["new added", "live updated", "swap swapped", "gone removed"]);
    assert_eq!([world.slot("same").serving, world.slot("alias").serving], before);
    assert_eq!(world.roster.weights(), 50 + 10 + 20 + 31);
}

#[test]
fn the_old_version_serves_until_the_new_is_ready_and_stays_until_its_requests_end() {
    let mut world = World::new(&[model("a", "4000")]);
    world.hold("a");
    world.apply(&[model("a", "4001")]);
    while world.step() {
        assert!(world.serving("a").is_some());
    }
    assert_eq!((world.serving("a"), world.roster.retiring("a")), (Some("4001"), 1));
    world.release_all();
    assert_eq!(world.roster.weights(), 4001);
}

#[test]
fn a_failed_swap_leaves_the_old_version_serving() {
    for (source, is_retried) in [("11?", true), ("11!", false), ("9999", true)] {
        let mut world = World::new(&[model("a", "10")]);
        let old = world.slot("a").serving;
        world.apply(&[model("a", source)]);
        world.settle();
        assert!(world.slot("a").serving == old && world.slot("a").failure.is_some(), "{source}");
        assert_eq!(world.wait.is_some(), is_retried, "{source}");

        world.apply(&[model("a", "10")]);
        world.settle();
        assert!(world.slot("a").serving == old && world.slot("a").failure.is_none());
    }
}

#[test]
fn without_room_for_both_the_old_goes_first_and_comes_back_if_the_new_fails() {
    for (source, served) in [("6001", "6001"), ("6001!", "6000")] {
        let mut world = World::new(&[model("a", "6000")]);
        world.hold("a");
        world.apply(&[model("a", source)]);
        world.settle();
        assert!(world.serving("a").is_none() && world.roster.is_loading(world.slot("a")), "requests are held");
        world.busy.clear();
        while world.step() {
            assert!(world.serving("a").is_some() || world.roster.is_loading(world.slot("a")));
        }
        assert_eq!((world.serving("a"), world.slot("a").failure.is_some()), (Some(served), source != served));
    }
}

#[test]
fn only_idle_on_demand_models_are_evicted_and_the_longest_idle_first() {
    let mut world =
        World::new(&[model("fixed", "1000"), on_demand("a", "4000"), on_demand("b", "4000"), on_demand("c", "4000")]);
    assert_eq!(world.roster.weights(), 1000);
    for name in ["b", "a", "c"] {
        world.request(name);
        world.pass(1);
    }
    assert_eq!(["a", "b", "c"].map(|name| world.serving(name).is_some()), [true, false, true]);

    world.hold("a");
    world.hold("c");
    world.request("b");
    assert!(world.roster.is_loading(world.slot("b")) && world.serving("a").is_some() && world.serving("c").is_some());
    world.release_all();
    assert_eq!(["fixed", "a", "b", "c"].map(|name| world.serving(name).is_some()), [true, false, true, true]);
}

#[test]
fn a_load_that_waits_for_a_busy_model_lets_a_smaller_one_pass() {
    let mut world = World::new(&[on_demand("a", "4000"), on_demand("big", "8000"), on_demand("c", "4000")]);
    world.request("a");
    world.hold("a");
    world.request("big");
    world.request("c");
    assert_eq!((world.serving("big"), world.serving("c")), (None, Some("4000")));
    world.release_all();
    assert_eq!(world.serving("big"), Some("8000"));
}

#[test]
fn neither_a_new_model_nor_a_lower_budget_takes_the_memory_of_a_running_request() {
    let long = model("a", "1000+6400");
    let mut world = World::new(std::slice::from_ref(&long));
    let context = |world: &World| world.roster.context_of(world.slot("a").serving.unwrap());
    world.longest = 6400;

    world.roster.apply(std::slice::from_ref(&long), 4200);
    world.act();
    assert_eq!((world.roster.budget(), context(&world)), (7400, 3200));

    world.apply(&[long, model("b", "5800")]);
    world.settle();
    assert_eq!((world.serving("b"), context(&world)), (None, 3200), "new requests are held to what will be left");
    world.longest = 3200;
    world.settle();
    assert_eq!((world.serving("b"), context(&world)), (Some("5800"), 3200));
}

#[test]
fn a_model_that_can_never_fit_fails_at_once() {
    let mut world = World::new(&[model("fixed", "6000"), on_demand("a", "4000")]);
    world.request("a");
    assert!(world.slot("a").failure.as_ref().unwrap().contains("`memory`"));
}

#[test]
fn a_lower_budget_never_leaves_a_loaded_model_without_kv_memory() {
    let mut world = World::new(&[model("a", "6000")]);
    world.roster.apply(&[model("a", "6000")], 100);
    assert_eq!((world.roster.budget(), world.roster.context_of(world.slot("a").serving.unwrap())), (6000 + KV, 320));
}

#[test]
fn an_idle_model_unloads_and_a_request_brings_it_back() {
    let mut world = World::new(&[ModelConfig { idle_unload: Some(Duration::from_secs(60)), ..model("a", "10") }]);
    world.pass(59);
    assert_eq!((world.serving("a"), world.wait), (Some("10"), Some(Duration::from_secs(1))));
    world.pass(1);
    assert_eq!((world.serving("a"), world.wait), (None, None));
    world.request("a");
    assert_eq!(world.serving("a"), Some("10"));
}

#[test]
fn failures_and_crashes_are_retried_with_back_off() {
    let mut world = World::new(&[model("a", "10?")]);
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
        assert_eq!(world.wait, Some(Duration::from_secs(seconds)));
        world.pass(seconds);
    }

    let mut world = World::new(&[model("a", "10")]);
    for (uptime, delay) in [(0, 0), (0, 2), (0, 4), (60, 0)] {
        world.pass(uptime);
        world.roster.crashed(world.slot("a").serving.unwrap(), "panicked".into(), world.now);
        world.settle();
        assert_eq!(world.wait.map_or(0, |wait| wait.as_secs()), delay);
        world.pass(delay);
        assert_eq!(world.serving("a"), Some("10"));
    }
}

#[test]
fn whatever_happens_memory_stays_in_budget_and_the_last_config_wins() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    for seed in 0..2000 {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new(&[]));
        for _ in 0..100 {
            let name = NAMES[rng.usize(..3)];
            let serving = world.roster.slot(name).and_then(|slot| slot.serving);
            match (rng.u8(..16), serving) {
                (0 | 1, _) => {
                    let models = NAMES.map(|name| {
                        let source = ["2000", "3000", "6000", "3000!", "6000!", "3000?"][rng.usize(..6)];
                        let idle_unload = rng.bool().then_some(Duration::from_secs(5));
                        ModelConfig { idle_unload, ..[model, on_demand][rng.usize(..2)](name, source) }
                    });
                    world.apply(&models[rng.usize(..2)..]);
                }
                (2 | 3, _) => world.roster.demand(name, world.now),
                (4, _) => world.roster.load(name),
                (5, _) => world.roster.unload(name),
                (6, Some(version)) => world.roster.crashed(version, "panicked".into(), world.now),
                (7, Some(version)) => drop(world.busy.insert(version)),
                (8, _) => drop(world.busy.pop_first()),
                (9, _) => world.now += Duration::from_secs(3),
                _ => drop(world.step()),
            }
            world.act();
        }
        world.release_all();
        assert!(world.roster.slots().iter().all(|slot| slot.incoming.is_none()), "seed {seed}: a load is stuck");
        world.apply(&NAMES.map(|name| model(name, "3001")));
        world.release_all();
        world.pass(300);
        assert_eq!(NAMES.map(|name| world.serving(name)), [Some("3001"); 3], "seed {seed}");
        assert_eq!(world.in_memory.len(), 3);
    }
}
