//! Tells the control tokens that a template wrote from those that its input quoted.
//!
//! A secret mark goes in front of each control token in the template's source. Input is never altered, and however
//! the template cuts and joins it, it cannot gain a mark.

use std::hash::{BuildHasher, RandomState};

use super::tokenizer::{Control, Segment};

pub(super) struct Mark(String);

impl Mark {
    pub fn random() -> Self {
        Self(format!("\u{FDD0}{:016x}", RandomState::new().hash_one(())))
    }

    /// Marks each control token in a template's source.
    pub fn apply(&self, source: &str, controls: &[Control]) -> String {
        let mut is_opener = [false; 256];
        controls.iter().filter_map(|control| control.text.bytes().next()).for_each(|b| is_opener[b as usize] = true);

        let mut marked = String::new();
        let mut rest = source;
        while let Some(first) = rest.chars().next() {
            let opens = is_opener[rest.as_bytes()[0] as usize];
            let length = opens.then(|| controls.iter().filter_map(|control| spelled(&control.text, rest)).max());
            if length.flatten().is_some() {
                marked += &self.0;
            }
            let (taken, after) = rest.split_at(length.flatten().unwrap_or(first.len_utf8()));
            marked += taken;
            rest = after;
        }
        marked
    }

    /// Cuts a template's output at its marked control tokens. `controls` has the longest first.
    pub fn split<'a>(&self, output: &str, controls: &'a [Control]) -> Vec<Segment<'a>> {
        let mut parts = output.split(&self.0);
        let mut segments = Vec::new();
        let mut current = Segment { control: None, text: parts.next().unwrap_or_default().to_owned() };
        for part in parts {
            match controls.iter().find_map(|control| Some((control, part.strip_prefix(&control.text)?))) {
                Some((control, text)) => {
                    let next = Segment { control: Some(control), text: text.to_owned() };
                    segments.push(std::mem::replace(&mut current, next));
                }
                None => current.text += part,
            }
        }
        segments.push(current);
        segments
    }

    pub fn erase(&self, text: &str) -> String {
        text.replace(&self.0, "")
    }
}

/// How much of `token` the start of `source` spells: all of it, or a head that the template goes on to complete, as
/// in `'<|' + role + '|>'`. One character is no head, or `message['role']` would open `[INST]`.
fn spelled(token: &str, source: &str) -> Option<usize> {
    let shared = || token.chars().zip(source.chars()).take_while(|(a, b)| a == b);
    let length = shared().map(|(character, _)| character.len_utf8()).sum();
    let is_head = || shared().count() > 1 && source[length..].starts_with(['\'', '"', '{']);
    (length == token.len() || is_head()).then_some(length)
}
