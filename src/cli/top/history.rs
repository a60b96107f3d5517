//! The daemon's latest status, and what each model did before it.

use std::{
    collections::{HashMap, VecDeque},
    time::Instant,
};

use anyhow::Result;

use crate::{
    actors::Activity,
    api::control::{State, Status},
};

/// More than a graph can show on any screen.
const KEPT_SAMPLES: usize = 600;

pub struct History {
    pub status: Status,
    /// Why `status` is out of date.
    pub error: Option<String>,
    time: Instant,
    /// For each model of `status`, the newest first.
    pub samples: HashMap<String, VecDeque<Sample>>,
}

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub tokens_per_second: f64,
    pub kv_used_bytes: u64,
    pub kv_cached_bytes: u64,
    pub running: usize,
    pub waiting: usize,
}

impl History {
    pub fn new(status: Status, time: Instant) -> Self {
        let first = |name: &String| {
            let now = activity(&status, name);
            (name.clone(), VecDeque::from([Sample::between(&now, &now, 1.0)]))
        };
        let samples = status.models.iter().map(|model| first(&model.name)).collect();
        Self { status, error: None, time, samples }
    }

    pub fn add(&mut self, status: Result<Status>, time: Instant) {
        match status {
            Ok(status) => self.advance(status, time),
            Err(error) => {
                self.error = Some(format!("{error:#}"));
                self.samples.values_mut().for_each(|samples| push(samples, Sample::default()));
            }
        }
    }

    fn advance(&mut self, status: Status, time: Instant) {
        let (seconds, mut earlier) = ((time - self.time).as_secs_f64(), std::mem::take(&mut self.samples));
        for model in &status.models {
            let mut samples = earlier.remove(&model.name).unwrap_or_default();
            let (before, now) = (activity(&self.status, &model.name), activity(&status, &model.name));
            push(&mut samples, Sample::between(&before, &now, seconds));
            self.samples.insert(model.name.clone(), samples);
        }
        (self.status, self.error, self.time) = (status, None, time);
    }
}

fn activity(status: &Status, name: &str) -> Activity {
    match status.models.iter().find(|model| model.name == name).map(|model| &model.state) {
        Some(State::Ready { activity, .. }) => activity.clone(),
        _ => Activity::default(),
    }
}

fn push(samples: &mut VecDeque<Sample>, sample: Sample) {
    samples.push_front(sample);
    samples.truncate(KEPT_SAMPLES);
}

impl Sample {
    fn between(before: &Activity, now: &Activity, seconds: f64) -> Self {
        // A swap or a restart begins the count again.
        let generated = now.generated_tokens.checked_sub(before.generated_tokens).unwrap_or(now.generated_tokens);
        Self {
            tokens_per_second: generated as f64 / seconds,
            kv_used_bytes: now.kv_used_bytes,
            kv_cached_bytes: now.kv_cached_bytes,
            running: now.running,
            waiting: now.waiting,
        }
    }
}
