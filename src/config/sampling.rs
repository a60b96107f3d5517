//! A model's `sampling` table.

use schemars::JsonSchema;
use serde::Deserialize;

/// Sampling values for requests that give none.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct SamplingDefaults {
    /// Higher is more random, and 0 always takes the likeliest token.
    #[schemars(range(min = 0, max = 2))]
    pub temperature: Option<f32>,
    /// Keeps the likeliest tokens whose probabilities add up to this.
    #[schemars(range(min = 0, max = 1))]
    pub top_p: Option<f32>,
    /// Keeps this many of the likeliest tokens, and 0 keeps them all.
    pub top_k: Option<usize>,
    /// Keeps tokens that have at least this share of the likeliest one's probability.
    #[schemars(range(min = 0, max = 1))]
    pub min_p: Option<f32>,
    /// Lowers the logit of each token that the reply already has.
    #[schemars(range(min = -2, max = 2))]
    pub presence_penalty: Option<f32>,
    /// Lowers the logit of a token for each time that the reply has it.
    #[schemars(range(min = -2, max = 2))]
    pub frequency_penalty: Option<f32>,
    /// Above 1, makes tokens that have appeared less likely.
    #[schemars(range(min = 0.01, max = 100))]
    pub repetition_penalty: Option<f32>,
}

impl SamplingDefaults {
    /// Takes the fields that are unset from `other`.
    pub(super) fn or(self, other: &Self) -> Self {
        Self {
            temperature: self.temperature.or(other.temperature),
            top_p: self.top_p.or(other.top_p),
            top_k: self.top_k.or(other.top_k),
            min_p: self.min_p.or(other.min_p),
            presence_penalty: self.presence_penalty.or(other.presence_penalty),
            frequency_penalty: self.frequency_penalty.or(other.frequency_penalty),
            repetition_penalty: self.repetition_penalty.or(other.repetition_penalty),
        }
    }
}
