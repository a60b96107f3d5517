//! From a row of logits to a token: penalties and bias, then temperature, top-k, top-p and min-p, then the draw.

mod noise;
mod select;
#[cfg(test)]
mod tests;

use std::mem;

use self::{
    noise::Race,
    select::{Candidate, greatest, keep_mass, rank, total},
};
use super::{
    Logprobs, Request, Sampling, Token,
    step::{Picked, Reading, Task},
};
use crate::kernels::Isa;

/// Holds only scratch memory: a pick is a function of its logits and its reading.
pub struct Sampler {
    isa: Isa,
    adjusted: Vec<f32>,
    /// By token: 1 if it has been seen, plus its count in the reply. All zero between picks.
    seen: Vec<u32>,
    weights: Vec<f32>,
    candidates: Vec<Candidate>,
}

impl Sampler {
    pub fn new(isa: Isa) -> Self {
        Self { isa, adjusted: Vec::new(), seen: Vec::new(), weights: Vec::new(), candidates: Vec::new() }
    }

    /// `None` if no token has a finite logit.
    pub fn read(&mut self, logits: &[f32], Reading { request, task }: &Reading) -> Option<Picked> {
        let token = match task {
            Task::Score(token) => *token,
            Task::Draw { choice, drawn, reply } => {
                let banned = if *drawn < request.min_tokens { &request.end_tokens[..] } else { &[] };
                let race = Race::new(request.sampling.seed, *choice, request.prompt.len() + drawn);
                let mut adjusted = mem::take(&mut self.adjusted);
                let logits = self.adjust(logits, request, reply, banned, &mut adjusted);
                let token = self.draw(logits, &request.sampling, race);
                self.adjusted = adjusted;
                token?
            }
        };
        let logprobs = request.logprobs.map(|count| self.logprobs(logits, token, count));
        logprobs.as_ref().is_none_or(|logprobs| logprobs.chosen.is_finite()).then_some(Picked { token, logprobs })
    }

    fn adjust<'a>(
        &mut self,
        logits: &'a [f32],
        Request { prompt, sampling, .. }: &Request,
        reply: &[Token],
        banned: &[Token],
        adjusted: &'a mut Vec<f32>,
    ) -> &'a [f32] {
        if !sampling.has_penalties() && sampling.logit_bias.is_empty() && banned.is_empty() {
            return logits;
        }
        logits.clone_into(adjusted);
        if sampling.has_penalties() {
            self.seen.resize(logits.len(), 0);
            let history = || prompt.iter().chain(reply).map(|&token| token as usize);
            history().for_each(|token| self.seen[token] = 1);
            reply.iter().for_each(|&token| self.seen[token as usize] += 1);
            for token in history() {
                if let Some(count) = mem::take(&mut self.seen[token]).checked_sub(1) {
                    adjusted[token] = penalize(adjusted[token], count, sampling);
                }
            }
        }
        sampling.logit_bias.iter().for_each(|&(token, bias)| adjusted[token as usize] += bias);
        banned.iter().for_each(|&token| adjusted[token as usize] = f32::NEG_INFINITY);
        adjusted
    }

    fn draw(&mut self, logits: &[f32], sampling: &Sampling, mut race: Race) -> Option<Token> {
        let Self { isa, weights, candidates, .. } = self;
        let &Sampling { temperature, top_k, top_p, min_p, .. } = sampling;
        let max = Some(isa.max(logits)).filter(|max| max.is_finite())?;
        if temperature == 0.0 {
            greatest(*isa, logits, 1, max, candidates);
            return Some(candidates[0].0);
        }

        // The likeliest token weighs 1.
        let mut mass = f64::from(isa.softmax_weights(logits, max, temperature, weights));
        if !mass.is_finite() {
            return None;
        } else if top_k > 0 {
            greatest(*isa, weights, top_k, f32::MIN_POSITIVE, candidates);
            mass = total(candidates);
        } else if top_p < 1.0 || min_p > 0.0 {
            // All the tokens lighter than this weigh less together than top-p leaves out.
            let negligible = (1.0 - top_p) * mass as f32 / weights.len() as f32;
            greatest(*isa, weights, usize::MAX, negligible.max(min_p).min(1.0), candidates);
        } else {
            race.enter_all(weights);
            return Some(race.leader);
        }
        if top_p < 1.0 {
            keep_mass(candidates, f64::from(top_p) * mass);
        }
        for &(token, weight) in candidates.iter().filter(|&&(_, weight)| weight >= min_p) {
            race.enter(token, weight);
        }
        Some(race.leader)
    }

    fn logprobs(&mut self, logits: &[f32], token: Token, count: usize) -> Logprobs {
        let max = self.isa.max(logits);
        let log_mass = self.isa.softmax_weights(logits, max, 1.0, &mut self.weights).ln();
        let logprob = |logit: f32| logit - max - log_mass;
        greatest(self.isa, logits, count, f32::MIN, &mut self.candidates);
        self.candidates.sort_unstable_by(rank);
        let top = self.candidates.iter().map(|&(token, logit)| (token, logprob(logit))).collect();
        Logprobs { chosen: logprob(logits[token as usize]), top }
    }
}

/// For a token that the prompt or the reply holds, the reply `count` times.
fn penalize(logit: f32, count: u32, sampling: &Sampling) -> f32 {
    let scaled = if logit > 0.0 { logit / sampling.repetition_penalty } else { logit * sampling.repetition_penalty };
    let presence = if count > 0 { sampling.presence_penalty } else { 0.0 };
    scaled.clamp(f32::MIN, f32::MAX) - presence - count as f32 * sampling.frequency_penalty
}
