//! Who gets memory: growing the running sequences, preempting them, and admitting the waiting ones.

use std::{
    mem,
    ops::Bound::{Excluded, Unbounded},
};

use super::{Batcher, Effect, Leasing};
use crate::{
    engine::{
        Token,
        pages::{Prefix, common_prefix},
        sequence::{Key, Sequence},
    },
    kernels::PAGE_TOKENS,
};

/// Tokens worth waiting for while another sequence computes them: the oldest prompt, which advances in every step,
/// and any other, which may itself have to wait.
const WORTH_A_STEP: usize = 16;
const WORTH_A_QUEUE: usize = 256;

/// Planning must wait for the allocator's answer.
pub struct AwaitingLease;

impl Batcher {
    /// Gives each running sequence a page for its newest token. Where there is none, the youngest makes way.
    pub(super) fn grow_running(&mut self) -> Result<(), AwaitingLease> {
        let is_short = |sequence: &Sequence| sequence.table.pages.len() < sequence.pages_needed();
        while let Some((&key, _)) = self.running.iter().find(|(_, sequence)| is_short(sequence)) {
            self.lease_for(1)?;
            if self.pages.available_beside(&Prefix::default()) > 0 {
                self.pages.grow(&mut self.running.get_mut(&key).expect("just found").table);
            } else {
                self.preempt_youngest();
            }
        }
        Ok(())
    }

    /// Admits in order, until one does not fit: nothing overtakes a large request for lack of memory.
    pub(super) fn admit_waiting(&mut self) -> Result<(), AwaitingLease> {
        let (mut after, mut full_ticket) = (Unbounded, None);
        while self.running.len() < self.limits.max_running
            && let Some((&key, sequence)) = self.waiting.range((after, Unbounded)).next()
        {
            after = Excluded(key);
            let places = || self.running.keys().filter(|other| other.ticket == key.ticket).count();
            if full_ticket == Some(key.ticket) || 2 * places() >= self.limits.max_running {
                full_ticket = Some(key.ticket);
                continue;
            }
            let reusable = if self.limits.state_pages == 0 { sequence.reusable() } else { &[] };
            let prefix = self.pages.longest_prefix(reusable);
            if self.is_being_computed(reusable, prefix.tokens()) {
                continue;
            }
            let pages = sequence.pages_needed() + self.limits.state_pages;
            if pages > self.capacity {
                let room = self.capacity.saturating_sub(self.limits.state_pages) * PAGE_TOKENS;
                self.fail(key, &format!("the request has outgrown the KV memory, which has room for {room} tokens"));
                continue;
            }
            // A spare page for each running sequence keeps the newcomer from being preempted at once.
            let wanted = pages - prefix.shared_pages() + self.running.len();
            self.lease_for(wanted)?;
            if self.pages.available_beside(&prefix) < wanted {
                break;
            }
            self.admit(key, prefix);
        }
        Ok(())
    }

    /// Whether a running sequence is about to store much more of `tokens` than the `stored` that are there.
    fn is_being_computed(&self, tokens: &[Token], stored: usize) -> bool {
        let mut prompts = self.running.values().filter(|other| other.pending() > 1).enumerate();
        prompts.any(|(age, other)| {
            let worth = if age == 0 { WORTH_A_STEP } else { WORTH_A_QUEUE };
            common_prefix(&other.tokens, tokens) >= stored.max(other.table.len) + worth
        })
    }

    fn admit(&mut self, key: Key, prefix: Prefix) {
        let mut sequence = self.waiting.remove(&key).expect("it was waiting");
        sequence.table = self.pages.open(&sequence.tokens, prefix, self.limits.state_pages);
        if let Some(report) = &mut sequence.prompt_report {
            report.cached_tokens.get_or_insert(sequence.table.len);
            self.effects.push(Effect::Started(key.ticket));
        }
        self.turn = self.turn.max(key.turn);
        self.running.insert(key, sequence);
    }

    /// Its pages stay cached, so it resumes from as many as survive.
    pub(super) fn preempt_youngest(&mut self) {
        let (key, mut sequence) = self.running.pop_last().expect("a sequence is running");
        self.pages.close(mem::take(&mut sequence.table));
        self.waiting.insert(key, sequence);
        self.totals.preemptions += 1;
    }

    /// Asks for slabs if fewer than `pages` pages are free, before anything is evicted.
    fn lease_for(&mut self, pages: usize) -> Result<(), AwaitingLease> {
        while self.unmapped_slabs > 0 && self.pages.slabs_to_free(pages) > 0 {
            self.unmapped_slabs -= 1;
            self.pages.add_slab();
        }
        let slabs = self.pages.slabs_to_free(pages);
        if slabs == 0 || self.leasing == Leasing::Refused {
            return Ok(());
        }
        self.leasing = Leasing::Asked(slabs);
        self.effects.push(Effect::Lease(slabs));
        Err(AwaitingLease)
    }
}
