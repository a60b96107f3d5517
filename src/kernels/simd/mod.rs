//! The instruction-set trait that every kernel is written against, and the choice of one at run time.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod isa;
mod portable;

use std::f32::consts::LN_2;

use half::f16;

pub use isa::Isa;
pub(super) use isa::{Unit, with_simd};

/// Lanes in a vector. An instruction set with narrower registers uses several for one vector.
pub const LANES: usize = 16;

/// A vector of integers in memory. Each lane is four bytes, two 16-bit halves or one 32-bit word.
pub type Line = [u32; LANES];

/// Holding a value proves that the CPU has the instructions, so the methods are safe.
///
/// They are fast only inside `vectorized`, with every function between marked `#[inline(always)]`.
pub trait Simd: Copy + Send + Sync {
    type Floats: Copy;
    type Ints: Copy;

    /// Runs `kernel` as a function of its own, compiled for this instruction set.
    fn vectorized<R>(self, kernel: impl FnOnce() -> R) -> R;
    /// Into L2, which on Intel has more requests in flight than L1.
    fn prefetch(self, at: *const u8);

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32; LANES]) -> Self::Floats;
    fn load_f16(self, values: &[f16; LANES]) -> Self::Floats;
    fn load_i8(self, values: &[i8; LANES]) -> Self::Floats;
    fn store(self, values: Self::Floats) -> [f32; LANES];
    fn store_f16(self, values: Self::Floats) -> [f16; LANES];
    /// Rounds to the nearest, saturating.
    fn store_i8(self, values: Self::Floats) -> [i8; LANES];

    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + sum`
    fn mul_add(self, a: Self::Floats, b: Self::Floats, sum: Self::Floats) -> Self::Floats;
    /// `b` where either is not a number, as is `min`.
    fn max(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn min(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn abs(self, values: Self::Floats) -> Self::Floats;
    fn sum_lanes(self, values: Self::Floats) -> f32;
    fn max_lane(self, values: Self::Floats) -> f32;

    fn to_floats(self, words: Self::Ints) -> Self::Floats;
    fn floats_from_bits(self, bits: Self::Ints) -> Self::Floats;
    fn floats_to_bits(self, values: Self::Floats) -> Self::Ints;

    fn splat_word(self, word: u32) -> Self::Ints;
    fn load_line(self, line: &Line) -> Self::Ints;
    fn store_line(self, words: Self::Ints) -> Line;
    fn and(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn or(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn shift_left(self, words: Self::Ints, bits: u32) -> Self::Ints;
    fn shift_right(self, words: Self::Ints, bits: u32) -> Self::Ints;
    fn add_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    fn sub_words(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// Each lane's signed byte `index`, in both of its halves.
    fn spread_byte(self, bytes: Self::Ints, index: usize) -> Self::Ints;
    /// Each half's low byte, then each half's high byte, as signed halves.
    fn split_bytes(self, bytes: Self::Ints) -> [Self::Ints; 2];

    /// In each half: two unsigned `codes`, each under 128, times their two of the four signed bytes of `inputs`.
    fn dot_bytes(self, codes: Self::Ints, inputs: u32) -> Self::Ints;
    /// `sums + dot_bytes(codes, inputs)`, wrapping in each half.
    fn add_dot_bytes(self, sums: Self::Ints, codes: Self::Ints, inputs: u32) -> Self::Ints;
    /// `sums + dot_halves(a[0] + b[0], a[1] + b[1])`, with each `b` in every lane.
    fn add_dot_of_sums(self, sums: Self::Ints, a: [Self::Ints; 2], b: [u32; 2]) -> Self::Ints;
    /// In each lane: two signed halves times two signed halves.
    fn dot_halves(self, a: Self::Ints, b: Self::Ints) -> Self::Ints;
    /// `sums + dot_halves(a, b)`, with `b` in every lane.
    fn add_dot_halves(self, sums: Self::Ints, a: Self::Ints, b: u32) -> Self::Ints;
    /// `sums + dot_halves(halves, scales)`
    fn add_widened(self, sums: Self::Ints, halves: Self::Ints, scales: Self::Ints) -> Self::Ints;
    /// What `dot_bytes` would gather in each half from these four lanes of inputs, if every code were 1.
    fn sum_by_half(self, inputs: &[i8; LANES]) -> [i16; 2];

    /// 2 to the power `x`, within 3e-7 of its value. Exactly zero from -127 down, and at most 2^127.
    #[inline(always)]
    fn exp2(self, x: Self::Floats) -> Self::Floats {
        // Adding this leaves the nearest integer, with the exponent's bias, in the mantissa's low bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        const SERIES: [f32; 6] = [1.326_472_7e-3, 9.671_513e-3, 5.550_733_6e-2, 2.402_224_2e-1, LN_2, 1.0];

        let x = self.min(self.splat(127.0), self.max(self.splat(-127.0), x));
        let shifted = self.add(x, self.splat(ROUNDER));
        let fraction = self.sub(x, self.sub(shifted, self.splat(ROUNDER)));
        let mut power = self.splat(SERIES[0]);
        for &coefficient in &SERIES[1..] {
            power = self.mul_add(power, fraction, self.splat(coefficient));
        }
        self.mul(power, self.floats_from_bits(self.shift_left(self.floats_to_bits(shifted), 23)))
    }
}

/// Repeats `body` for each literal, so that the index is a constant whatever the optimiser's unrolling budget.
macro_rules! unroll {
    (for $index:ident in [$($value:literal),+] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })+
    };
}
pub(super) use unroll;
