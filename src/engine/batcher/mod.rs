//! Continuous batching for one model. Things happen to a `Batcher`, and `effects` says what to do about them.
//!
//! A step is plan, run, commit, and at most one is in flight.

mod admit;
mod plan;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
};

use super::{
    Event, Grant, Request,
    pacer::Pacer,
    pages::Pages,
    sequence::{Key, Sequence, Ticket},
    step::{Outcome, Picked, Step},
};
use crate::kernels::KvShape;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub pages_per_slab: usize,
    /// KV pages in all.
    pub max_pages: usize,
    /// Pages that each sequence needs for state that is not KV. A model that has such state reuses no prefix.
    pub state_pages: usize,
    /// Sequences that run at once. One ticket gets at most half of the places.
    pub max_running: usize,
    /// Prompt tokens in a step.
    pub max_chunk: usize,
    /// The position at which a token's attention takes as long as its matrices.
    pub attention_parity: f64,
}

impl Limits {
    pub fn new(shape: KvShape, max_pages: usize, attention_parity: f64) -> Self {
        let (pages_per_slab, max_pages) = (shape.pages_per_slab(), max_pages.min(i32::MAX as usize));
        Self { pages_per_slab, max_pages, state_pages: 0, max_running: 256, max_chunk: 256, attention_parity }
    }
}

#[derive(Debug)]
pub enum Effect {
    /// Answer with `commit`.
    Run(Step),
    /// Ask for this many slabs, and answer with `leased`.
    Lease(usize),
    /// Call `retry_leasing` in a while.
    RetryLater,
    /// A ticket has left the queue.
    Started(Ticket),
    /// An event of one of a ticket's requests.
    Reply(Ticket, usize, Event),
    /// The ticket will have no more events.
    Closed(Ticket),
}

/// What the batcher holds now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub running: usize,
    pub waiting: usize,
    pub held_pages: usize,
    pub cached_pages: usize,
}

/// What it has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub prompt_tokens: u64,
    pub cached_prompt_tokens: u64,
    pub generated_tokens: u64,
    pub preemptions: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leasing {
    Open,
    Asked(usize),
    /// The last lease fell short, so make do until `retry_leasing`.
    Refused,
}

#[derive(Default)]
struct OpenTicket {
    /// Waiting or running.
    sequences: usize,
    last_turn: u64,
}

/// A sequence's part in the step in flight.
struct Part {
    key: Key,
    tokens: usize,
    readings: usize,
    work: f64,
}

pub struct Batcher {
    limits: Limits,
    pages: Pages,
    pacer: Pacer,
    waiting: BTreeMap<Key, Sequence>,
    running: BTreeMap<Key, Sequence>,
    tickets: HashMap<Ticket, OpenTicket>,
    /// The latest turn that has been admitted.
    turn: u64,
    in_flight: Option<Vec<Part>>,
    leasing: Leasing,
    /// Leased, and not needed since a step failed.
    unmapped_slabs: usize,
    /// Whether another model on the same cores has a stream that waits for this one's steps.
    pub others_stream: bool,
    /// The most pages that this model can have, by its own limit and by the memory budget.
    capacity: usize,
    totals: Totals,
    effects: Vec<Effect>,
}

impl Batcher {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            pages: Pages::new(limits.pages_per_slab, limits.max_pages),
            pacer: Pacer::new(limits.attention_parity),
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            tickets: HashMap::new(),
            turn: 0,
            in_flight: None,
            leasing: Leasing::Open,
            unmapped_slabs: 0,
            others_stream: false,
            capacity: limits.max_pages,
            totals: Totals::default(),
            effects: Vec::new(),
        }
    }

    /// Plans the next step if none is in flight, and returns all that there is to do.
    pub fn effects(&mut self) -> Vec<Effect> {
        if self.in_flight.is_none() {
            self.retire_done();
            if !matches!(self.leasing, Leasing::Asked(_)) {
                self.plan();
            }
        }
        mem::take(&mut self.effects)
    }

    /// `requests` is not empty.
    pub fn submit(&mut self, ticket: Ticket, requests: Vec<Request>) {
        for (index, request) in requests.into_iter().enumerate() {
            self.enqueue(ticket, index, 0, Arc::new(request));
        }
    }

    pub fn stop(&mut self, ticket: Ticket, request: usize, choice: usize) {
        self.end_where(|key| (key.ticket, key.request, key.choice) == (ticket, request, choice));
    }

    pub fn cancel(&mut self, ticket: Ticket) {
        if self.tickets.contains_key(&ticket) {
            self.end_where(|key| key.ticket == ticket);
        }
    }

    /// Fails every request, running or waiting.
    pub fn fail_all(&mut self, reason: &str) {
        let keys: Vec<_> = self.running.keys().chain(self.waiting.keys()).copied().collect();
        keys.into_iter().for_each(|key| self.fail(key, reason));
    }

    pub fn commit(&mut self, Outcome { picks, elapsed }: Outcome) {
        let parts = self.in_flight.take().expect("a step is in flight");
        let mut picks = match picks {
            Ok(picks) => picks.into_iter(),
            Err(reason) => return self.start_afresh(&reason),
        };
        let (tokens, work) =
            parts.iter().fold((0, 0.0), |(tokens, work), part| (tokens + part.tokens, work + part.work));
        self.pacer.observe(tokens, work, elapsed);
        for part in parts {
            let own: Vec<_> = picks.by_ref().take(part.readings).collect();
            match own.into_iter().collect() {
                Some(own) => self.advance(part.key, part.tokens, own),
                None => self.fail(part.key, "the model's logits are not finite; its weights may be damaged"),
            }
        }
    }

    pub fn leased(&mut self, Grant { slabs, ceiling }: Grant) {
        (0..slabs).for_each(|_| self.pages.add_slab());
        self.capacity = self.limits.max_pages.min(ceiling.saturating_mul(self.limits.pages_per_slab));
        if self.leasing == Leasing::Asked(slabs) {
            self.leasing = Leasing::Open;
        } else {
            self.leasing = Leasing::Refused;
            self.effects.push(Effect::RetryLater);
        }
    }

    pub fn retry_leasing(&mut self) {
        (self.leasing, self.capacity) = (Leasing::Open, self.limits.max_pages);
    }

    /// Gives up as many as `slabs` slabs that no running sequence uses, and returns how many. To `insist` preempts
    /// sequences until there are enough. No step may be in flight.
    pub fn reclaim(&mut self, slabs: usize, insist: bool) -> usize {
        assert!(self.in_flight.is_none());
        self.retire_done();
        let mut given = self.unmapped_slabs.min(slabs);
        self.unmapped_slabs -= given;
        given += self.pages.drop_slabs(slabs - given);
        while insist && given < slabs && !self.running.is_empty() {
            self.preempt_youngest();
            given += self.pages.drop_slabs(slabs - given);
        }
        given
    }

    pub fn load(&self) -> Load {
        let (held_pages, cached_pages) = (self.pages.held(), self.pages.cached());
        Load { running: self.running.len(), waiting: self.waiting.len(), held_pages, cached_pages }
    }

    /// Whether a reply is under way, whose client waits for each step.
    pub fn is_streaming(&self) -> bool {
        self.running.values().any(|sequence| sequence.pending() == 1)
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Panics if a page or a ticket is unaccounted for.
    pub fn audit(&self) {
        self.pages.audit(self.running.values().map(|sequence| &sequence.table));
        assert_eq!(
            self.tickets.values().map(|open| open.sequences).sum::<usize>(),
            self.running.len() + self.waiting.len()
        );
    }

    fn enqueue(&mut self, ticket: Ticket, index: usize, choice: usize, request: Arc<Request>) {
        let open = self.tickets.entry(ticket).or_default();
        (open.sequences, open.last_turn) = (open.sequences + 1, open.last_turn.max(self.turn) + 1);
        self.waiting
            .insert(Key { turn: open.last_turn, ticket, request: index, choice }, Sequence::new(request, choice));
    }

    fn advance(&mut self, key: Key, tokens: usize, picks: Vec<Picked>) {
        let sequence = self.running.get_mut(&key).expect("a sequence outlives its step");
        let stored = sequence.table.len + tokens;
        self.pages.record(&mut sequence.table, &sequence.tokens[..stored]);
        if sequence.done {
            return;
        }
        let request = sequence.request.clone();
        for event in sequence.accept(key.choice, picks) {
            if let Event::Prompt { cached_tokens, .. } = event {
                self.totals.prompt_tokens += request.prompt.len() as u64;
                self.totals.cached_prompt_tokens += cached_tokens as u64;
                // The other choices start only now, so that they find the prompt in the cache.
                for choice in (1..request.choices).filter(|_| request.max_tokens > 0) {
                    self.enqueue(key.ticket, key.request, choice, request.clone());
                }
            } else {
                self.totals.generated_tokens += 1;
            }
            self.effects.push(Effect::Reply(key.ticket, key.request, event));
        }
    }

    /// Ends the sequence's whole ticket with an error, unless the sequence has already ended.
    fn fail(&mut self, key: Key, reason: &str) {
        if self.running.get(&key).or(self.waiting.get(&key)).is_some_and(|sequence| !sequence.done) {
            self.effects.push(Effect::Reply(key.ticket, key.request, Event::Failed(reason.to_owned())));
            self.cancel(key.ticket);
        }
    }

    /// After a failed step, nothing in the cache can be trusted.
    fn start_afresh(&mut self, reason: &str) {
        let keys: Vec<_> = self.running.keys().copied().collect();
        keys.into_iter().for_each(|key| self.fail(key, reason));
        self.retire_done();
        self.unmapped_slabs += self.pages.drop_slabs(usize::MAX);
    }

    fn end_where(&mut self, matches: impl Fn(&Key) -> bool) {
        self.running.iter_mut().filter(|(key, _)| matches(key)).for_each(|(_, sequence)| sequence.done = true);
        let gone: Vec<_> = self.waiting.extract_if(.., |key, _| matches(key)).collect();
        gone.into_iter().for_each(|(key, sequence)| self.retire(key, sequence));
    }

    fn retire_done(&mut self) {
        let done: Vec<_> = self.running.extract_if(.., |_, sequence| sequence.done).collect();
        done.into_iter().for_each(|(key, sequence)| self.retire(key, sequence));
    }

    fn retire(&mut self, key: Key, sequence: Sequence) {
        self.pages.close(sequence.table);
        let left = &mut self.tickets.get_mut(&key.ticket).expect("an open ticket").sequences;
        *left -= 1;
        if *left == 0 {
            self.tickets.remove(&key.ticket);
            self.effects.push(Effect::Closed(key.ticket));
        }
    }
}
