//! A model's `sampling` table.

use anyhow::{Context, Result, ensure};

use super::table::{Problem, Table};

/// Sampling values for requests that give none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SamplingDefaults {
    pub temperature: Option<f32>,
    pub top_p: Option<f32>,
    pub top_k: Option<usize>,
    pub min_p: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub repetition_penalty: Option<f32>,
}

impl SamplingDefaults {
    /// Sets the fields that `table` gives, and keeps the others.
    pub(super) fn overlay(&self, mut table: Table) -> Result<Self, Problem> {
        let count = |count: i64| usize::try_from(count).ok().context("it must be 0, which keeps every token, or more");
        let merged = Self {
            temperature: table.checked("temperature", between(0.0, 2.0))?.or(self.temperature),
            top_p: table.checked("top_p", between(0.0, 1.0))?.or(self.top_p),
            top_k: table.checked("top_k", count)?.or(self.top_k),
            min_p: table.checked("min_p", between(0.0, 1.0))?.or(self.min_p),
            presence_penalty: table.checked("presence_penalty", between(-2.0, 2.0))?.or(self.presence_penalty),
            frequency_penalty: table.checked("frequency_penalty", between(-2.0, 2.0))?.or(self.frequency_penalty),
            repetition_penalty: table.checked("repetition_penalty", between(0.01, 100.0))?.or(self.repetition_penalty),
        };
        table.refuse_unknown_keys()?;
        Ok(merged)
    }
}

fn between(least: f32, most: f32) -> impl FnOnce(f32) -> Result<f32> {
    move |value| {
        ensure!((least..=most).contains(&value), "{value} is not between {least} and {most}");
        Ok(value)
    }
}
