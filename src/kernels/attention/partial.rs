//! Attention over part of a sequence, and how parts combine.

use bytemuck::{cast_slice, cast_slice_mut};

use super::tile::Row;

/// Values summed with weights `2^(score - max)`, which add up to `total`.
pub struct Partial<'a> {
    pub max: f32,
    pub total: f32,
    pub channels: &'a [Row<f32>],
}

/// A `Partial` in a buffer: its channels, then `max` and `total`.
pub struct Stored<'a>(pub &'a mut [f32]);

impl<'a> Partial<'a> {
    /// Floats that a stored one takes. The padding keeps threads' writes to separate cache lines.
    pub const fn stored_len(tiles: usize) -> usize {
        32 * tiles + 16
    }

    #[inline(always)]
    pub fn load(stored: &'a [f32]) -> Self {
        let (channels, rest) = stored.split_at(stored.len() - 16);
        Self { max: rest[0], total: rest[1], channels: cast_slice(channels) }
    }

    /// The attention's result, if this covers the whole sequence.
    #[inline(always)]
    pub fn finish(&self, result: &mut [f32]) {
        let reciprocal = 1.0 / self.total;
        for (result, channel) in result.iter_mut().zip(cast_slice::<_, f32>(self.channels)) {
            *result = channel * reciprocal;
        }
    }
}

impl Stored<'_> {
    #[inline(always)]
    pub fn set(&mut self, partial: &Partial) {
        let (channels, rest) = self.0.split_at_mut(self.0.len() - 16);
        cast_slice_mut(channels).copy_from_slice(partial.channels);
        (rest[0], rest[1]) = (partial.max, partial.total);
    }

    /// Takes in span `index`, after the spans before it.
    #[inline(always)]
    pub fn merge(&mut self, index: usize, next: &Partial) {
        if index == 0 {
            return self.set(next);
        }
        let (channels, rest) = self.0.split_at_mut(self.0.len() - 16);
        let shrink = (-(rest[0] - next.max).abs()).exp2();
        let (old, new) = if next.max > rest[0] { (shrink, 1.0) } else { (1.0, shrink) };
        for (channel, next) in channels.iter_mut().zip(cast_slice::<_, f32>(next.channels)) {
            *channel = *channel * old + next * new;
        }
        (rest[0], rest[1]) = (rest[0].max(next.max), rest[1] * old + next.total * new);
    }
}
