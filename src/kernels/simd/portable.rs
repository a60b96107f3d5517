//! Plain Rust, for any CPU. It also says exactly what each operation means.

use std::array::from_fn;

use bytemuck::cast;
use half::f16;

use super::{LANES, Line, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

type Floats = [f32; LANES];
type Halves = [i16; 2 * LANES];

fn pairwise<T: Copy, const N: usize>(a: [T; N], b: [T; N], op: impl Fn(T, T) -> T) -> [T; N] {
    from_fn(|i| op(a[i], b[i]))
}

fn add_halves(a: Line, b: Line) -> Line {
    cast::<Halves, _>(pairwise(cast(a), cast(b), i16::wrapping_add))
}

impl Simd for Portable {
    type Floats = Floats;
    type Ints = Line;

    #[inline(never)]
    fn vectorized<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    fn prefetch(self, _: *const u8) {}

    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    fn load(self, values: &Floats) -> Floats {
        *values
    }

    fn load_f16(self, values: &[f16; LANES]) -> Floats {
        values.map(f16::to_f32)
    }

    fn load_i8(self, values: &[i8; LANES]) -> Floats {
        values.map(f32::from)
    }

    fn store(self, values: Floats) -> Floats {
        values
    }

    fn store_f16(self, values: Floats) -> [f16; LANES] {
        values.map(f16::from_f32)
    }

    fn store_i8(self, values: Floats) -> [i8; LANES] {
        values.map(|value| value.round_ties_even() as i8)
    }

    fn add(self, a: Floats, b: Floats) -> Floats {
        pairwise(a, b, |a, b| a + b)
    }

    fn sub(self, a: Floats, b: Floats) -> Floats {
        pairwise(a, b, |a, b| a - b)
    }

    fn mul(self, a: Floats, b: Floats) -> Floats {
        pairwise(a, b, |a, b| a * b)
    }

    fn div(self, a: Floats, b: Floats) -> Floats {
        pairwise(a, b, |a, b| a / b)
    }

    /// Rounds twice: where the CPU has no fused form, `f32::mul_add` is a slow library call.
    fn mul_add(self, a: Floats, b: Floats, sum: Floats) -> Floats {
        from_fn(|i| a[i] * b[i] + sum[i])
    }

    fn max(self, a: Floats, b: Floats) -> Floats {
        pairwise(a, b, |a, b| if a > b { a } else { b })
    }

    fn min(self, a: Floats, b: Floats) -> Floats {
        pairwise(a, b, |a, b| if a < b { a } else { b })
    }

    fn abs(self, values: Floats) -> Floats {
        values.map(f32::abs)
    }

    fn sum_lanes(self, values: Floats) -> f32 {
        values.iter().sum()
    }

    fn max_lane(self, values: Floats) -> f32 {
        values.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    fn to_floats(self, words: Line) -> Floats {
        words.map(|word| word.cast_signed() as f32)
    }

    fn floats_from_bits(self, bits: Line) -> Floats {
        cast(bits)
    }

    fn floats_to_bits(self, values: Floats) -> Line {
        cast(values)
    }

    fn splat_word(self, word: u32) -> Line {
        [word; LANES]
    }

    fn load_line(self, line: &Line) -> Line {
        *line
    }

    fn store_line(self, words: Line) -> Line {
        words
    }

    fn and(self, a: Line, b: Line) -> Line {
        pairwise(a, b, |a, b| a & b)
    }

    fn or(self, a: Line, b: Line) -> Line {
        pairwise(a, b, |a, b| a | b)
    }

    fn shift_left(self, words: Line, bits: u32) -> Line {
        words.map(|word| word << bits)
    }

    fn shift_right(self, words: Line, bits: u32) -> Line {
        words.map(|word| word >> bits)
    }

    fn add_words(self, a: Line, b: Line) -> Line {
        pairwise(a, b, u32::wrapping_add)
    }

    fn sub_words(self, a: Line, b: Line) -> Line {
        pairwise(a, b, u32::wrapping_sub)
    }

    fn spread_byte(self, bytes: Line, index: usize) -> Line {
        bytes.map(|word| cast([i16::from(word.to_le_bytes()[index].cast_signed()); 2]))
    }

    fn split_bytes(self, bytes: Line) -> [Line; 2] {
        [8, 0].map(|shift| cast(cast::<_, Halves>(bytes).map(|half| half << shift >> 8)))
    }

    fn dot_bytes(self, codes: Line, inputs: u32) -> Line {
        let dot = |codes: i16, inputs: i16| (codes & 255) * (inputs << 8 >> 8) + (codes >> 8) * (inputs >> 8);
        cast::<Halves, _>(pairwise(cast(codes), cast(self.splat_word(inputs)), dot))
    }

    #[inline(never)] // Inlined into every unrolled tile, it takes minutes to compile.
    fn add_dot_bytes(self, sums: Line, codes: Line, inputs: u32) -> Line {
        add_halves(sums, self.dot_bytes(codes, inputs))
    }

    #[inline(never)]
    fn add_dot_of_sums(self, sums: Line, a: [Line; 2], b: [u32; 2]) -> Line {
        let [first, second] = [0, 1].map(|i| add_halves(a[i], self.splat_word(b[i])));
        self.add_words(sums, self.dot_halves(first, second))
    }

    fn dot_halves(self, a: Line, b: Line) -> Line {
        let (a, b): (Halves, Halves) = (cast(a), cast(b));
        let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
        from_fn(|lane| (product(2 * lane) + product(2 * lane + 1)).cast_unsigned())
    }

    fn add_dot_halves(self, sums: Line, a: Line, b: u32) -> Line {
        self.add_widened(sums, a, self.splat_word(b))
    }

    #[inline(never)]
    fn add_widened(self, sums: Line, halves: Line, scales: Line) -> Line {
        self.add_words(sums, self.dot_halves(halves, scales))
    }

    fn sum_by_half(self, inputs: &[i8; LANES]) -> [i16; 2] {
        from_fn(|half| inputs.chunks(4).flat_map(|lane| &lane[2 * half..][..2]).map(|&input| i16::from(input)).sum())
    }
}
