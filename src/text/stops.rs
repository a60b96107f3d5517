//! Finds stop strings in text that arrives in pieces, by Knuth, Morris and Pratt's method.

use std::sync::Arc;

struct Stop {
    bytes: Vec<u8>,
    /// For each length matched, the longest shorter match that ends at the same place.
    fallback: Vec<usize>,
}

impl Stop {
    fn new(text: String) -> Self {
        let mut stop = Self { bytes: text.into_bytes(), fallback: vec![0, 0] };
        for length in 1..stop.bytes.len() {
            stop.fallback.push(stop.advance(stop.fallback[length], stop.bytes[length]));
        }
        stop
    }

    /// The length matched once `byte` follows a match of length `matched`.
    fn advance(&self, mut matched: usize, byte: u8) -> usize {
        while matched > 0 && self.bytes[matched] != byte {
            matched = self.fallback[matched];
        }
        matched + usize::from(self.bytes[matched] == byte)
    }
}

/// A request's stop strings, prepared once for all its replies.
#[derive(Clone)]
pub struct StopStrings(Arc<[Stop]>);

impl StopStrings {
    /// Empty strings stop nothing.
    pub fn new(stops: impl IntoIterator<Item = String>) -> Self {
        Self(stops.into_iter().filter(|stop| !stop.is_empty()).map(Stop::new).collect())
    }

    pub fn matcher(&self) -> StopMatcher {
        StopMatcher { stops: self.clone(), matched: vec![0; self.0.len()], held: String::new() }
    }
}

/// Watches one reply. The stop that ends first wins, and the longest of those that end together.
pub struct StopMatcher {
    stops: StopStrings,
    matched: Vec<usize>,
    held: String,
}

impl StopMatcher {
    /// Returns the text that can no longer be part of a stop, and whether a stop follows it.
    /// Unless `armed`, a stop that ends in `text` passes as ordinary text.
    pub fn push(&mut self, text: &str, armed: bool) -> (String, bool) {
        let start = self.held.len();
        self.held.push_str(text);
        for (index, byte) in text.bytes().enumerate() {
            let mut found = 0;
            for (stop, matched) in self.stops.0.iter().zip(&mut self.matched) {
                *matched = stop.advance(*matched, byte);
                if *matched == stop.bytes.len() {
                    found = found.max(*matched);
                    *matched = stop.fallback[*matched];
                }
            }
            if armed && found > 0 {
                self.held.truncate(start + index + 1 - found);
                return (self.flush(), true);
            }
        }
        let undecided = self.matched.iter().copied().max().unwrap_or(0);
        let held = self.held.split_off(self.held.len() - undecided);
        (std::mem::replace(&mut self.held, held), false)
    }

    /// Gives up the text that was held back, as no more will come.
    pub fn flush(&mut self) -> String {
        self.matched.fill(0);
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a matcher should have released after seeing `text`, of which the first `unarmed` bytes stop nothing.
    fn naive(text: &str, stops: &[String], unarmed: usize) -> (String, bool) {
        for end in (unarmed + 1..=text.len()).filter(|&end| text.is_char_boundary(end)) {
            let ending_here = stops.iter().filter(|stop| !stop.is_empty() && text[..end].ends_with(*stop));
            if let Some(length) = ending_here.map(String::len).max() {
                return (text[..end - length].to_owned(), true);
            }
        }
        let may_grow = |tail: &str| stops.iter().any(|stop| stop.len() > tail.len() && stop.starts_with(tail));
        let held = text.char_indices().map(|(start, _)| start).find(|&start| may_grow(&text[start..]));
        (text[..held.unwrap_or(text.len())].to_owned(), false)
    }

    #[test]
    fn releases_exactly_what_a_naive_search_would() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut word = |longest| -> String {
            (0..random.usize(..=longest)).map(|_| ['a', 'a', 'é', 'è'][random.usize(..4)]).collect()
        };
        for round in 0..10_000 {
            let stops: Vec<String> = (0..round % 4).map(|_| word(6)).collect();
            let mut matcher = StopStrings::new(stops.clone()).matcher();
            let (mut seen, mut released, mut unarmed, mut stopped) = (String::new(), String::new(), 0, false);
            for step in 0..10 {
                let (piece, armed) = (word(3), step >= round % 3);
                seen += &piece;
                if !armed {
                    unarmed = seen.len();
                }
                let text;
                (text, stopped) = matcher.push(&piece, armed);
                released += &text;
                assert_eq!((released.clone(), stopped), naive(&seen, &stops, unarmed), "{stops:?} in {seen:?}");
                if stopped {
                    break;
                }
            }
            assert!(stopped || released + &matcher.flush() == seen);
        }
    }
}
