//! The likeliest tokens, found without sorting the vocabulary.

use std::cmp::Ordering;

use crate::{engine::Token, kernels::Isa};

pub type Candidate = (Token, f32);

/// Greatest first, and ties by id.
pub fn rank(a: &Candidate, b: &Candidate) -> Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

/// Sets `found` to the `count` greatest of `values` that reach `floor`, in no order.
pub fn greatest(isa: Isa, values: &[f32], count: usize, mut floor: f32, found: &mut Vec<Candidate>) {
    found.clear();
    if count == 0 {
        return;
    }
    let cut = |found: &mut Vec<Candidate>| {
        let least = found.select_nth_unstable_by(count - 1, rank).1.1;
        found.truncate(count);
        least
    };
    isa.scan(values, floor, |token, value| {
        found.push((token as Token, value));
        if found.len() / 2 >= count {
            floor = cut(found).next_up();
        }
        floor
    });
    if found.len() > count {
        cut(found);
    }
}

/// Keeps the fewest of the heaviest candidates whose weights add up to `mass`, and at least one.
pub fn keep_mass(candidates: &mut Vec<Candidate>, mut mass: f64) {
    let (mut kept, mut end) = (0, candidates.len());
    while end - kept > 1 {
        let half = (end - kept) / 2;
        let heavier = total(candidates[kept..end].select_nth_unstable_by(half, rank).0);
        if heavier >= mass {
            end = kept + half;
        } else {
            (kept, mass) = (kept + half, mass - heavier);
        }
    }
    candidates.truncate(end);
}

pub fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|&(_, weight)| f64::from(weight)).sum()
}
