//! Who gets time: a token for each stream, and chunks of prompts in what is left of a step.

use super::{Batcher, Effect, Part};
use crate::engine::{pacer::MIN_CHUNK, sequence::Key, step::Step};

impl Batcher {
    pub(super) fn plan(&mut self) {
        if self.grow_running().and_then(|()| self.admit_waiting()).is_err() {
            return;
        }
        // Admission can fail a ticket that has other sequences running.
        self.retire_done();

        let streams = self.running.iter().filter(|(_, sequence)| sequence.pending() == 1);
        let mut chunks: Vec<_> = streams.map(|(&key, _)| (key, 1)).collect();
        let streaming = chunks.iter().map(|(key, _)| self.pacer.work_at(self.running[key].table.len)).sum();
        chunks.extend(self.prompt_chunks(self.pacer.room(streaming, self.others_stream)));

        let mut step = Step { edits: self.pages.take_edits(), ..Step::default() };
        if chunks.is_empty() && step.edits.is_empty() {
            return;
        }
        let parts = chunks.into_iter().map(|(key, tokens)| {
            let sequence = &self.running[&key];
            let work = tokens as f64 * self.pacer.work_at(sequence.table.len + tokens / 2);
            Part { key, tokens, work, readings: sequence.schedule(key.choice, tokens, &mut step) }
        });
        self.in_flight = Some(parts.collect());
        self.effects.push(Effect::Run(step));
    }

    /// Shares `room` among the prompts. The shortest go first, so that they do not wait behind a long one, but
    /// the oldest always gets half, so that it cannot starve.
    fn prompt_chunks(&self, room: f64) -> Vec<(Key, usize)> {
        let mut prompts: Vec<_> = self.running.iter().filter(|(_, sequence)| sequence.pending() > 1).collect();
        let Some(&(&oldest, oldest_sequence)) = prompts.first() else { return Vec::new() };
        prompts.sort_by_key(|(_, sequence)| sequence.pending());

        // Time and tokens both limit a step, so a token takes whichever part of it is larger.
        let max_chunk = self.limits.max_chunk as f64;
        let part_of_step = |position| {
            (self.pacer.work_at(position) / room).clamp(1.0 / max_chunk, 1.0 / max_chunk.min(MIN_CHUNK as f64))
        };
        let reserved = (oldest_sequence.pending() as f64 * part_of_step(oldest_sequence.table.len)).min(0.5);

        let mut left = 1.0 - reserved;
        let chunks = prompts.into_iter().map(|(&key, sequence)| {
            let (part, least) = (part_of_step(sequence.table.len), usize::from(key == oldest));
            if key == oldest {
                left += reserved;
            }
            let tokens = ((left / part).round() as usize).clamp(least, sequence.pending());
            left -= tokens as f64 * part;
            (key, tokens)
        });
        chunks.filter(|&(_, tokens)| tokens > 0).collect()
    }
}
