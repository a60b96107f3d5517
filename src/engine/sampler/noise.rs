//! Sampling as a race: each token gets an exponential time, and the greatest weight over time wins. That is the
//! argmax of logit plus Gumbel noise.
//!
//! A token's time depends only on the seed, the choice, the position and the token. So a draw is the same in any
//! batch, and two models that race with the same times tend to agree.

use crate::engine::Token;

/// The least of a block's times is drawn first, so that most blocks can be passed over. As exponentials have no
/// memory, the other times are that least one plus fresh exponentials.
const BLOCK: usize = 32;

/// SplitMix64's output function.
fn mix(state: u64, counter: usize) -> u64 {
    let z = state.wrapping_add((counter as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

/// In (0, 1), from the high bits.
fn uniform(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

/// Never less than `uniform(bits)`.
fn exponential(bits: u64) -> f64 {
    -(-uniform(bits)).ln_1p()
}

pub struct Race {
    key: u64,
    pub leader: Token,
    lead: f64,
}

impl Race {
    pub fn new(seed: u64, choice: usize, position: usize) -> Self {
        Self { key: mix(mix(mix(seed, 0), choice), position), leader: 0, lead: 0.0 }
    }

    /// Whether a token of this weight, in the block with these bits, could take the lead.
    fn could_lead(&self, block_bits: u64, weight: f32) -> bool {
        f64::from(weight) * BLOCK as f64 > self.lead * uniform(block_bits)
    }

    pub fn enter(&mut self, token: Token, weight: f32) {
        let (block_bits, index) = (mix(self.key, token as usize / BLOCK), token as usize % BLOCK);
        if !self.could_lead(block_bits, weight) {
            return;
        }
        let is_first = index == block_bits as usize % BLOCK;
        let delay = if is_first { 0.0 } else { exponential(mix(block_bits, index)) };
        let score = f64::from(weight) / (exponential(block_bits) / BLOCK as f64 + delay);
        if score > self.lead {
            (self.leader, self.lead) = (token, score);
        }
    }

    /// Enters the whole vocabulary.
    pub fn enter_all(&mut self, weights: &[f32]) {
        for (block, weights) in weights.chunks(BLOCK).enumerate() {
            // Weights are not negative, so their bits order as they do; and integers' maximum vectorises.
            let heaviest = weights.iter().map(|weight| weight.to_bits().cast_signed()).max().unwrap_or(0);
            if self.could_lead(mix(self.key, block), f32::from_bits(heaviest.cast_unsigned())) {
                for (index, &weight) in weights.iter().enumerate() {
                    self.enter((block * BLOCK + index) as Token, weight);
                }
            }
        }
    }
}
