//! AVX2 with FMA and F16C. A vector is two registers.

mod pinned;

use std::{arch::x86_64::*, hint};

use bytemuck::cast;
use half::f16;

use super::{LANES, Line, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present =
            is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

type Floats = [__m256; 2];
type Ints = [__m256i; 2];

/// Defines methods whose bodies use the instructions that `Avx2::detect` found, on values alone.
macro_rules! methods {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and no body reads through a pointer.
            unsafe { $body }
        }
    )*};
}

/// `[body, body]`, for register 0 and register 1.
macro_rules! both {
    (|$register:ident| $body:expr) => {
        [
            {
                let $register = 0;
                $body
            },
            {
                let $register = 1;
                $body
            },
        ]
    };
}

/// Folds 16 floats to one, in a fixed order.
macro_rules! fold {
    ($values:ident, $wide:ident, $narrow:ident) => {{
        let eight = $wide($values[0], $values[1]);
        let four = $narrow(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
        let two = $narrow(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($narrow(two, _mm_movehdup_ps(two)))
    }};
}

#[target_feature(enable = "avx2,fma,f16c")]
fn with_features<R>(kernel: impl FnOnce() -> R) -> R {
    // Makes the compiler align the frame. Otherwise a spilled register may straddle two cache lines.
    hint::black_box(&_mm256_setzero_si256());
    kernel()
}

impl Simd for Avx2 {
    type Floats = Floats;
    type Ints = Ints;

    #[inline(always)]
    fn vectorized<R>(self, kernel: impl FnOnce() -> R) -> R {
        // Hidden from the optimiser, which would merge nested kernels and allocate their registers together.
        let call: unsafe fn(_) -> R = hint::black_box(with_features);
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { call(kernel) }
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Floats {
        cast(*values)
    }

    #[inline(always)]
    fn store(self, values: Floats) -> [f32; LANES] {
        cast(values)
    }

    #[inline(always)]
    fn load_line(self, line: &Line) -> Ints {
        cast(*line)
    }

    #[inline(always)]
    fn store_line(self, words: Ints) -> Line {
        cast(words)
    }

    methods! {
        fn prefetch(at: *const u8) -> () { _mm_prefetch::<_MM_HINT_T1>(at.cast()) }

        fn splat(value: f32) -> Floats { [_mm256_set1_ps(value); 2] }
        fn load_f16(values: &[f16; LANES]) -> Floats {
            let halves: [__m128i; 2] = cast(*values);
            both!(|r| _mm256_cvtph_ps(halves[r]))
        }
        fn load_i8(values: &[i8; LANES]) -> Floats {
            let eights: [i64; 2] = cast(*values);
            both!(|r| _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(eights[r]))))
        }
        fn store_f16(values: Floats) -> [f16; LANES] {
            cast(both!(|r| _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(values[r])))
        }
        fn store_i8(values: Floats) -> [i8; LANES] {
            let halves = _mm256_packs_epi32(_mm256_cvtps_epi32(values[0]), _mm256_cvtps_epi32(values[1]));
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            cast(_mm_shuffle_epi32::<0b11_01_10_00>(bytes))
        }

        fn add(a: Floats, b: Floats) -> Floats { both!(|r| _mm256_add_ps(a[r], b[r])) }
        fn sub(a: Floats, b: Floats) -> Floats { both!(|r| _mm256_sub_ps(a[r], b[r])) }
        fn mul(a: Floats, b: Floats) -> Floats { both!(|r| _mm256_mul_ps(a[r], b[r])) }
        fn div(a: Floats, b: Floats) -> Floats { both!(|r| _mm256_div_ps(a[r], b[r])) }
        fn mul_add(a: Floats, b: Floats, sum: Floats) -> Floats { both!(|r| _mm256_fmadd_ps(a[r], b[r], sum[r])) }
        fn max(a: Floats, b: Floats) -> Floats { both!(|r| _mm256_max_ps(a[r], b[r])) }
        fn min(a: Floats, b: Floats) -> Floats { both!(|r| _mm256_min_ps(a[r], b[r])) }
        fn abs(values: Floats) -> Floats { both!(|r| _mm256_andnot_ps(_mm256_set1_ps(-0.0), values[r])) }
        fn sum_lanes(values: Floats) -> f32 { fold!(values, _mm256_add_ps, _mm_add_ps) }
        fn max_lane(values: Floats) -> f32 { fold!(values, _mm256_max_ps, _mm_max_ps) }

        fn to_floats(words: Ints) -> Floats { both!(|r| _mm256_cvtepi32_ps(words[r])) }
        fn floats_from_bits(bits: Ints) -> Floats { both!(|r| _mm256_castsi256_ps(bits[r])) }
        fn floats_to_bits(values: Floats) -> Ints { both!(|r| _mm256_castps_si256(values[r])) }

        fn splat_word(word: u32) -> Ints { [_mm256_set1_epi32(word.cast_signed()); 2] }
        fn and(a: Ints, b: Ints) -> Ints { both!(|r| _mm256_and_si256(a[r], b[r])) }
        fn or(a: Ints, b: Ints) -> Ints { both!(|r| _mm256_or_si256(a[r], b[r])) }
        fn shift_left(words: Ints, bits: u32) -> Ints {
            both!(|r| _mm256_sll_epi32(words[r], _mm_cvtsi32_si128(bits.cast_signed())))
        }
        fn shift_right(words: Ints, bits: u32) -> Ints {
            both!(|r| _mm256_srl_epi32(words[r], _mm_cvtsi32_si128(bits.cast_signed())))
        }
        fn add_words(a: Ints, b: Ints) -> Ints { both!(|r| _mm256_add_epi32(a[r], b[r])) }
        fn sub_words(a: Ints, b: Ints) -> Ints { both!(|r| _mm256_sub_epi32(a[r], b[r])) }
        fn spread_byte(bytes: Ints, index: usize) -> Ints {
            let first_bytes = _mm_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c);
            let picks = _mm256_add_epi8(_mm256_broadcastsi128_si256(first_bytes), _mm256_set1_epi8(index as i8));
            both!(|r| _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(bytes[r], picks)))
        }
        fn split_bytes(bytes: Ints) -> [Ints; 2] {
            [both!(|r| _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(bytes[r]))), both!(|r| _mm256_srai_epi16::<8>(bytes[r]))]
        }

        fn dot_bytes(codes: Ints, inputs: u32) -> Ints { pinned::dot_bytes(codes, inputs) }
        fn add_dot_bytes(sums: Ints, codes: Ints, inputs: u32) -> Ints { pinned::add_dot_bytes(sums, codes, inputs) }
        fn add_dot_of_sums(sums: Ints, a: [Ints; 2], b: [u32; 2]) -> Ints {
            pinned::add_dot_of_sums(sums, a, both!(|i| _mm256_set1_epi32(b[i].cast_signed())))
        }
        fn dot_halves(a: Ints, b: Ints) -> Ints { both!(|r| _mm256_madd_epi16(a[r], b[r])) }
        fn add_dot_halves(sums: Ints, a: Ints, b: u32) -> Ints { pinned::add_dot_halves(sums, a, b) }
        fn add_widened(sums: Ints, halves: Ints, scales: Ints) -> Ints { pinned::add_widened(sums, halves, scales) }
        fn sum_by_half(inputs: &[i8; LANES]) -> [i16; 2] {
            let four = _mm_maddubs_epi16(_mm_set1_epi8(1), cast(*inputs));
            let two = _mm_add_epi16(four, _mm_unpackhi_epi64(four, four));
            cast(_mm_cvtsi128_si32(_mm_add_epi16(two, _mm_srli_epi64::<32>(two))))
        }
    }
}
