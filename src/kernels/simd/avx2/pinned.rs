//! The integer tiles' multiplies, in assembly so that they stay in this order.
//!
//! Left free, the compiler regroups a tile's sums and spills them. And on Zen 3, two multiplies and then two adds
//! run 8% faster than alternating them.

use std::arch::{asm, x86_64::*};

use super::Ints;

macro_rules! multiply_add {
    ($name:ident, $multiply:literal, $add:literal) => {
        #[target_feature(enable = "avx2")]
        #[inline]
        pub fn $name(mut sums: Ints, weights: Ints, inputs: u32) -> Ints {
            // SAFETY: AVX2 instructions on registers that the operands declare.
            unsafe {
                asm!(
                    concat!($multiply, " {product}, {weights0}, {inputs}"),
                    concat!($multiply, " {inputs}, {weights1}, {inputs}"),
                    concat!($add, " {sums0}, {sums0}, {product}"),
                    concat!($add, " {sums1}, {sums1}, {inputs}"),
                    sums0 = inout(ymm_reg) sums[0],
                    sums1 = inout(ymm_reg) sums[1],
                    weights0 = in(ymm_reg) weights[0],
                    weights1 = in(ymm_reg) weights[1],
                    inputs = inout(ymm_reg) _mm256_set1_epi32(inputs.cast_signed()) => _,
                    product = out(ymm_reg) _,
                    options(nomem, nostack, preserves_flags),
                );
            }
            sums
        }
    };
}

multiply_add!(add_dot_bytes, "vpmaddubsw", "vpaddw");
multiply_add!(add_dot_halves, "vpmaddwd", "vpaddd");

#[target_feature(enable = "avx2")]
#[inline]
pub fn dot_bytes(codes: Ints, inputs: u32) -> Ints {
    let (first, second);
    // SAFETY: AVX2 instructions on registers that the operands declare.
    unsafe {
        asm!(
            "vpmaddubsw {first}, {codes0}, {inputs}",
            "vpmaddubsw {inputs}, {codes1}, {inputs}",
            first = out(ymm_reg) first,
            codes0 = in(ymm_reg) codes[0],
            codes1 = in(ymm_reg) codes[1],
            inputs = inout(ymm_reg) _mm256_set1_epi32(inputs.cast_signed()) => second,
            options(nomem, nostack, preserves_flags),
        );
    }
    [first, second]
}

#[target_feature(enable = "avx2")]
#[inline]
pub fn add_widened(mut sums: Ints, halves: Ints, scales: Ints) -> Ints {
    // SAFETY: AVX2 instructions on registers that the operands declare.
    unsafe {
        asm!(
            "vpmaddwd {halves0}, {halves0}, {scales0}",
            "vpmaddwd {halves1}, {halves1}, {scales1}",
            "vpaddd {sums0}, {sums0}, {halves0}",
            "vpaddd {sums1}, {sums1}, {halves1}",
            sums0 = inout(ymm_reg) sums[0],
            sums1 = inout(ymm_reg) sums[1],
            halves0 = inout(ymm_reg) halves[0] => _,
            halves1 = inout(ymm_reg) halves[1] => _,
            scales0 = in(ymm_reg) scales[0],
            scales1 = in(ymm_reg) scales[1],
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[target_feature(enable = "avx2")]
#[inline]
pub fn add_dot_of_sums(mut sums: Ints, a: [Ints; 2], b: [__m256i; 2]) -> Ints {
    // SAFETY: AVX2 instructions on registers that the operands declare.
    unsafe {
        asm!(
            "vpaddw {first}, {a00}, {b0}",
            "vpaddw {second}, {a10}, {b1}",
            "vpaddw {b0}, {a01}, {b0}",
            "vpaddw {b1}, {a11}, {b1}",
            "vpmaddwd {first}, {first}, {second}",
            "vpmaddwd {b0}, {b0}, {b1}",
            "vpaddd {sums0}, {sums0}, {first}",
            "vpaddd {sums1}, {sums1}, {b0}",
            sums0 = inout(ymm_reg) sums[0],
            sums1 = inout(ymm_reg) sums[1],
            a00 = in(ymm_reg) a[0][0],
            a01 = in(ymm_reg) a[0][1],
            a10 = in(ymm_reg) a[1][0],
            a11 = in(ymm_reg) a[1][1],
            b0 = inout(ymm_reg) b[0] => _,
            b1 = inout(ymm_reg) b[1] => _,
            first = out(ymm_reg) _,
            second = out(ymm_reg) _,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}
