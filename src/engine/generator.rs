//! The engine on the caller's own thread, with no actors.

use super::{Batcher, Effect, Event, Grant, Limits, Request, Runner, Totals, Workshop};

pub struct Generator {
    batcher: Batcher,
    runner: Runner,
}

impl Generator {
    /// KV memory is bounded only by `limits`.
    pub fn new(runner: Runner, limits: Limits) -> Self {
        Self { batcher: Batcher::new(limits), runner }
    }

    /// Runs `requests` together to their end, and returns each one's events.
    pub fn generate(&mut self, workshop: &mut Workshop, requests: Vec<Request>) -> Vec<Vec<Event>> {
        let mut events = vec![Vec::new(); requests.len()];
        self.batcher.submit(0, requests);
        loop {
            let effects = self.batcher.effects();
            if effects.is_empty() {
                return events;
            }
            for effect in effects {
                match effect {
                    Effect::Run(step) => self.batcher.commit(self.runner.run(workshop, &step)),
                    Effect::Lease(slabs) => self.batcher.leased(Grant { slabs, ceiling: usize::MAX }),
                    Effect::Reply(_, request, event) => events[request].push(event),
                    Effect::RetryLater | Effect::Started(_) | Effect::Closed(_) => {}
                }
            }
        }
    }

    /// Starts again with an empty cache.
    pub fn reset(&mut self, limits: Limits) {
        self.batcher = Batcher::new(limits);
    }

    pub fn totals(&self) -> Totals {
        self.batcher.totals()
    }
}
