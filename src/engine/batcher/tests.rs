//! Drives the batcher against a toy model whose cache holds a hash of each prefix. A wrong, stale or shared page
//! then changes a token or trips an assertion.

use std::time::Duration;

use fastrand::Rng;

use super::*;
use crate::{
    engine::{Finish, Logprobs, Token, step::Task},
    kernels::{CacheEdit, PAGE_TOKENS, PageId},
};

const LIMITS: Limits = Limits {
    pages_per_slab: 4,
    max_pages: 1000,
    state_pages: 0,
    max_running: 16,
    max_chunk: 256,
    attention_parity: 1e9,
};
const TOKEN_TIME: Duration = Duration::from_millis(10);

fn hash(before: u64, token: Token) -> u64 {
    Rng::with_seed(before ^ u64::from(token + 1)).u64(..)
}

/// Two tokens, so that sequences often share pages.
fn next_token(prefix_hash: u64, choice: usize) -> Token {
    (prefix_hash >> choice) as Token % 2
}

fn score(prefix_hash: u64) -> Logprobs {
    Logprobs { chosen: (prefix_hash % 1000) as f32, top: Vec::new() }
}

fn expected_reply(request: &Request, choice: usize) -> Vec<Token> {
    let mut state = request.prompt.iter().fold(0, |state, &token| hash(state, token));
    let mut next = || {
        let token = next_token(state, choice);
        state = hash(state, token);
        token
    };
    (0..request.max_tokens).map(|_| next()).collect()
}

struct World {
    batcher: Batcher,
    cache: HashMap<PageId, [u64; PAGE_TOKENS]>,
    step: Option<Step>,
    /// Slabs that the allocator has left.
    spare_slabs: usize,
    retry_due: bool,
    events: HashMap<Ticket, Vec<Event>>,
    started: Vec<Ticket>,
    closed: Vec<Ticket>,
    /// Tokens in each step so far.
    step_sizes: Vec<usize>,
}

impl World {
    fn new(limits: Limits) -> Self {
        let (cache, events, started, closed, step_sizes) = Default::default();
        let batcher = Batcher::new(limits);
        Self { batcher, cache, step: None, spare_slabs: 1000, retry_due: false, events, started, closed, step_sizes }
    }

    fn submit(&mut self, ticket: Ticket, request: Request) {
        self.batcher.submit(ticket, vec![request]);
        self.settle();
    }

    fn settle(&mut self) {
        while let effects = self.batcher.effects()
            && !effects.is_empty()
        {
            for effect in effects {
                match effect {
                    Effect::Run(step) => assert!(self.step.replace(step).is_none(), "two steps are in flight"),
                    Effect::Lease(wanted) => {
                        let slabs = wanted.min(self.spare_slabs);
                        self.spare_slabs -= slabs;
                        self.batcher.leased(Grant { slabs, ceiling: 1000 });
                    }
                    Effect::RetryLater => self.retry_due = true,
                    Effect::Started(ticket) => self.started.push(ticket),
                    Effect::Reply(ticket, _, event) => {
                        assert!(!self.closed.contains(&ticket));
                        self.events.entry(ticket).or_default().push(event);
                    }
                    Effect::Closed(ticket) => self.closed.push(ticket),
                }
            }
        }
        self.batcher.audit();
    }

    /// Completes the step in flight, or else fires the timer. False if there is neither.
    fn tick(&mut self) -> bool {
        match self.step.take() {
            Some(step) => {
                let outcome = self.compute(&step);
                self.batcher.commit(outcome);
            }
            None if mem::take(&mut self.retry_due) => self.batcher.retry_leasing(),
            None => return false,
        }
        self.settle();
        true
    }

    fn finish(&mut self) {
        assert!((0..100_000).any(|_| !self.tick()), "the work never ends");
        let Load { running, waiting, held_pages, .. } = self.batcher.load();
        assert_eq!((running, waiting, held_pages), (0, 0, 0));
    }

    fn compute(&mut self, step: &Step) -> Outcome {
        let ids =
            |slab: usize| (slab * LIMITS.pages_per_slab..(slab + 1) * LIMITS.pages_per_slab).map(|id| id as PageId);
        for &edit in &step.edits {
            match edit {
                CacheEdit::AddSlab(slab) => self.cache.extend(ids(slab).map(|id| (id, [0; PAGE_TOKENS]))),
                CacheEdit::DropSlab(slab) => ids(slab).for_each(|id| _ = self.cache.remove(&id)),
                CacheEdit::CopyPage { from, to } => *self.cache.get_mut(&to).unwrap() = self.cache[&from],
            }
        }
        let (mut tokens, mut outputs) = (step.batch.tokens.iter(), Vec::new());
        for segment in &step.batch.segments {
            let slot = |position: usize| (segment.pages[position / PAGE_TOKENS], position % PAGE_TOKENS);
            for position in segment.start..segment.start + segment.len {
                // Like attention, it reads every earlier position.
                let stored = (0..position).map(slot).map(|(page, index)| self.cache[&page][index]);
                let (mut before, mut sum) = (0, 0u64);
                for entry in stored {
                    assert!([0, 1].iter().any(|&token| hash(before, token) == entry), "a page holds the wrong keys");
                    (before, sum) = (entry, sum.wrapping_add(entry));
                }
                if let Some(state) = segment.state.first() {
                    let state = &mut self.cache.get_mut(state).unwrap()[0];
                    assert!(position == 0 || *state == sum, "the state is not the sequence's own");
                    *state = sum.wrapping_add(hash(before, tokens.as_slice()[0]));
                }
                let ((page, index), entry) = (slot(position), hash(before, *tokens.next().unwrap()));
                self.cache.get_mut(&page).unwrap()[index] = entry;
                outputs.extend((position + segment.outputs >= segment.start + segment.len).then_some(entry));
            }
        }
        assert_eq!(outputs.len(), step.readings.len());
        let picks = step.readings.iter().zip(outputs).map(|(reading, entry)| match reading.task {
            Task::Score(token) => Some(Picked { token, logprobs: Some(score(entry)) }),
            Task::Draw { choice, .. } => Some(Picked { token: next_token(entry, choice), logprobs: None }),
        });
        self.step_sizes.push(step.batch.tokens.len());
        Outcome { picks: Ok(picks.collect()), elapsed: TOKEN_TIME * step.batch.tokens.len() as u32 }
    }

    fn reply(&self, ticket: Ticket, wanted: usize) -> Vec<Token> {
        let tokens = self.events.get(&ticket).into_iter().flatten().filter_map(|event| match event {
            Event::Token { choice, token, .. } if *choice == wanted => Some(*token),
            _ => None,
        });
        tokens.collect()
    }

    fn cached_tokens(&self, ticket: Ticket) -> usize {
        let Event::Prompt { cached_tokens, .. } = self.events[&ticket][0] else { panic!("no prompt event") };
        cached_tokens
    }

    fn computed_tokens(&self) -> usize {
        self.step_sizes.iter().sum()
    }
}

fn prompt(seed: u64, len: usize) -> Vec<Token> {
    let mut rng = Rng::with_seed(seed);
    (0..len).map(|_| rng.u32(..2)).collect()
}

#[test]
fn under_arrivals_cancellations_and_memory_pressure_no_page_leaks_and_no_request_starves() {
    let mut preemptions = 0;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let (max_pages, state_pages) = (rng.usize(8..30), usize::from(seed % 5 == 0));
        let (max_running, max_chunk) = (rng.usize(1..8), rng.usize(1..100));
        let mut world = World::new(Limits { max_pages, state_pages, max_running, max_chunk, ..LIMITS });
        let (mut requests, mut cut_short, mut taken_slabs) = (Vec::new(), Vec::new(), 0);
        world.spare_slabs = rng.usize(2..8);

        for _ in 0..250 {
            match rng.u8(..40) {
                0..3 => {
                    let mut tokens = prompt(rng.u64(..3), rng.usize(..120));
                    tokens.extend(prompt(rng.u64(..), rng.usize(1..20)));
                    let (choices, score_prompt) = (rng.usize(1..4), rng.u8(..5) == 0);
                    let request = Request { choices, score_prompt, ..Request::greedy(tokens, rng.usize(..80)) };
                    world.batcher.submit(requests.len() as Ticket, vec![request.clone()]);
                    requests.push(request);
                }
                3 if !requests.is_empty() => {
                    let ticket = rng.usize(..requests.len()) as Ticket;
                    if rng.bool() {
                        world.batcher.cancel(ticket)
                    } else {
                        world.batcher.stop(ticket, 0, rng.usize(..2))
                    }
                    cut_short.push(ticket);
                }
                4 => {
                    if let Some(step) = world.step.take() {
                        let outcome = world.compute(&step);
                        world.batcher.commit(outcome);
                    }
                    taken_slabs += world.batcher.reclaim(rng.usize(1..4), rng.bool());
                }
                5 => world.spare_slabs += mem::take(&mut taken_slabs),
                _ => _ = world.tick(),
            }
            world.settle();
        }
        world.spare_slabs += taken_slabs;
        world.finish();

        assert_eq!(world.closed.len(), requests.len(), "seed {seed}");
        for (ticket, request) in (0..).zip(&requests) {
            for choice in 0..request.choices {
                let (reply, expected) = (world.reply(ticket, choice), expected_reply(request, choice));
                assert!(
                    reply == expected || (cut_short.contains(&ticket) && expected.starts_with(&reply)),
                    "seed {seed}"
                );
            }
            if let Some(Event::Prompt { logprobs, .. }) = world.events.get(&ticket).map(|events| &events[0]) {
                let scored = if request.score_prompt { request.prompt.len() - 1 } else { 0 };
                let states =
                    (1..=scored).map(|len| request.prompt[..len].iter().fold(0, |state, &token| hash(state, token)));
                assert_eq!(*logprobs, states.map(score).collect::<Vec<_>>(), "seed {seed}");
            } else {
                assert!(cut_short.contains(&ticket), "seed {seed}");
            }
        }
        preemptions += world.batcher.totals().preemptions;
    }
    assert!(preemptions > 100, "only {preemptions} preemptions: the pressure is too low to test anything");
}

#[test]
fn a_later_turn_reuses_every_token_before_it() {
    let (mut world, first) = (World::new(LIMITS), Request::greedy(prompt(1, 70), 10));
    world.submit(0, first.clone());
    world.finish();
    world.submit(1, Request::greedy([first.prompt.clone(), expected_reply(&first, 0), prompt(2, 5)].concat(), 1));
    world.finish();
    // The reply's last token was drawn, but never computed.
    assert_eq!((world.cached_tokens(0), world.cached_tokens(1), world.computed_tokens()), (0, 79, 85));
}

#[test]
fn choices_and_simultaneous_requests_share_one_prefill() {
    let mut world = World::new(LIMITS);
    world.submit(0, Request { choices: 4, ..Request::greedy(prompt(1, 500), 1) });
    world.submit(1, Request::greedy(prompt(1, 510), 1));
    world.finish();
    assert_eq!((world.cached_tokens(1), world.computed_tokens()), (500, 500 + 3 + 10));
}

#[test]
fn the_prefix_that_was_used_longest_ago_is_evicted_first() {
    let mut world = World::new(Limits { max_pages: 7, ..LIMITS });
    let start_with = |token: Token, seed| [vec![token; 8], prompt(seed, 57)].concat();
    for (ticket, tokens) in (0..).zip([start_with(0, 1), start_with(1, 2), start_with(0, 1), start_with(0, 3)]) {
        world.submit(ticket, Request::greedy(tokens, 1));
        world.finish();
    }
    assert_eq!(world.batcher.pages.longest_prefix(&start_with(0, 1)).tokens(), 65);
    assert_eq!(world.batcher.pages.longest_prefix(&start_with(1, 2)).tokens(), PAGE_TOKENS, "it shrinks from its end");
}

#[test]
fn a_long_prompt_arrives_in_chunks_that_keep_a_stream_flowing() {
    let mut world = World::new(LIMITS);
    world.submit(0, Request::greedy(prompt(1, 20), 200));
    world.tick();
    world.submit(1, Request::greedy(prompt(2, 1000), 1));
    world.finish();
    assert_eq!(world.step_sizes.iter().max(), Some(&20), "200 ms of 10 ms tokens");
    assert_eq!(world.closed, [1, 0]);
}

#[test]
fn a_short_prompt_overtakes_a_long_one_but_cannot_starve_it() {
    let mut world = World::new(LIMITS);
    world.submit(0, Request::greedy(prompt(0, 2000), 1));
    for ticket in 1..40 {
        world.submit(ticket, Request::greedy(prompt(ticket, 150), 1));
        world.tick();
    }
    assert_eq!(world.closed[0], 1);
    assert!(world.closed.contains(&0), "the long prompt waited for every newcomer");
}

#[test]
fn a_ticket_with_many_prompts_and_choices_does_not_hold_up_the_next() {
    let mut world = World::new(LIMITS);
    let many = (0..4).map(|seed| Request { choices: 20, ..Request::greedy(prompt(seed, 5), 30) });
    world.batcher.submit(0, many.collect());
    world.settle();
    (0..5).for_each(|_| assert!(world.tick()));
    world.submit(1, Request::greedy(prompt(99, 5), 1));
    (0..2).for_each(|_| assert!(world.tick()));
    assert_eq!(world.closed, [1]);
    world.finish();
}

#[test]
fn a_few_shared_tokens_are_not_worth_waiting_behind_anothers_document() {
    let mut world = World::new(LIMITS);
    world.submit(0, Request::greedy(prompt(1, 1000), 1));
    world.submit(1, Request::greedy(prompt(2, 1100), 1));
    world.submit(2, Request::greedy([prompt(2, 20), prompt(3, 10)].concat(), 1));
    (0..2).for_each(|_| assert!(world.tick()));
    assert_eq!(world.closed, [2]);
}

#[test]
fn a_prompt_is_paced_for_another_models_stream_too() {
    let mut world = World::new(LIMITS);
    world.batcher.others_stream = true;
    world.submit(0, Request::greedy(prompt(1, 500), 1));
    world.finish();
    assert_eq!(world.step_sizes[1..].iter().max(), Some(&20));
}

#[test]
fn memory_that_cannot_be_mapped_fails_a_request_once_and_is_tried_again_for_the_next() {
    let (mut world, request) = (World::new(LIMITS), Request::greedy(prompt(1, 40), 5));
    world.submit(0, request.clone());
    world.step = None;
    world.batcher.commit(Outcome { picks: Err("cannot map".to_owned()), elapsed: TOKEN_TIME });
    world.settle();
    assert_eq!(world.step.as_ref().unwrap().edits, [CacheEdit::DropSlab(0)]);
    world.finish();

    world.spare_slabs = 0;
    world.submit(1, request.clone());
    world.finish();
    assert_eq!(world.reply(1, 0), expected_reply(&request, 0));
}

#[test]
fn cancelling_frees_pages_as_soon_as_the_running_step_returns() {
    let mut world = World::new(LIMITS);
    world.submit(0, Request::greedy(prompt(1, 1000), 100));
    world.batcher.cancel(0);
    world.settle();
    assert_ne!(world.batcher.load().held_pages, 0, "the worker is still writing to them");
    world.tick();
    assert_eq!((world.batcher.load().held_pages, world.step.is_some(), &world.closed[..]), (0, false, &[0][..]));
}

#[test]
fn an_end_token_finishes_a_reply() {
    let (mut world, request) = (World::new(LIMITS), Request::greedy(prompt(1, 5), 50));
    let reply = expected_reply(&request, 0);
    world.submit(0, Request { end_tokens: vec![1 - reply[0]], ..request });
    world.finish();
    assert_eq!(world.reply(0, 0).len(), reply.iter().position(|&token| token != reply[0]).unwrap() + 1);
    assert!(matches!(world.events[&0].last(), Some(Event::Token { finish: Some(Finish::EndToken), .. })));
}

#[test]
fn a_failed_step_fails_the_running_and_spares_the_waiting() {
    let (mut world, request) = (World::new(Limits { max_running: 1, ..LIMITS }), Request::greedy(prompt(1, 40), 5));
    world.submit(0, request.clone());
    world.submit(1, request.clone());
    world.step = None;
    world.batcher.commit(Outcome { picks: Err("broken".to_owned()), elapsed: TOKEN_TIME });
    world.settle();
    world.finish();
    assert_eq!(world.events[&0], [Event::Failed("broken".to_owned())]);
    assert_eq!(world.reply(1, 0), expected_reply(&request, 0));
}

#[test]
fn a_reply_that_outgrows_all_memory_fails_instead_of_waiting_for_ever() {
    let mut world = World::new(Limits { max_pages: 2, ..LIMITS });
    world.submit(0, Request::greedy(prompt(1, 40), 100));
    world.finish();
    assert!(matches!(world.events[&0].last(), Some(Event::Failed(reason)) if reason.contains("64 tokens")));
}
