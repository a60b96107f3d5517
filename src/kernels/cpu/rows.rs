//! Element-wise work on one token's values.

use crate::kernels::{
    Norm,
    simd::{LANES, Simd},
};

/// Adds `branch`, unless it is empty, to `residual`, and writes the normalised sum to `normed`.
#[inline(always)]
pub fn add_and_normalize<S: Simd>(simd: S, residual: &mut [f32], branch: &[f32], norm: &Norm, normed: &mut [f32]) {
    for (residual, branch) in residual.iter_mut().zip(branch) {
        *residual += branch;
    }
    let (vectors, tail) = residual.as_chunks::<LANES>();
    let mut squares = simd.splat(0.0);
    for values in vectors {
        squares = simd.mul_add(simd.load(values), simd.load(values), squares);
    }
    let squares = tail.iter().fold(simd.sum_lanes(squares), |sum, value| sum + value * value);
    let scale = 1.0 / (squares / residual.len() as f32 + norm.epsilon).sqrt();
    for ((normed, value), weight) in normed.iter_mut().zip(&*residual).zip(&norm.weights) {
        *normed = value * scale * weight;
    }
}

/// The cosines of a position's angles, then their sines.
pub fn rotation(position: usize, frequencies: &[f32], rotation: &mut [f32]) {
    let (cosines, sines) = rotation.split_at_mut(frequencies.len());
    for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(frequencies) {
        (*sin, *cos) = (position as f32 * frequency).sin_cos();
    }
}

/// RoPE, pairing the two halves of `head`, and then a scaling.
#[inline(always)]
pub fn rotate(head: &mut [f32], rotation: &[f32], scale: f32) {
    let (first, second) = head.split_at_mut(head.len() / 2);
    let (cosines, sines) = rotation.split_at(first.len());
    for ((a, b), (cos, sin)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines)) {
        (*a, *b) = ((*a * cos - *b * sin) * scale, (*b * cos + *a * sin) * scale);
    }
}

/// `silu(gate) * up`
#[inline(always)]
pub fn swiglu<S: Simd>(simd: S, gate: &[f32; LANES], up: &[f32; LANES]) -> [f32; LANES] {
    let gate = simd.load(gate);
    let decay = simd.exp2(simd.mul(gate, simd.splat(-std::f32::consts::LOG2_E)));
    simd.store(simd.mul(simd.div(gate, simd.add(simd.splat(1.0), decay)), simd.load(up)))
}
