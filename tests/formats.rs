//! Block decoders and quantizers. `scripts/reference_blocks.py` makes the fixture with the `gguf` package.

use std::{array, iter::zip};

use paced::kernels::formats::{FlatBlock, MinsBlock, SignedBlock};
use serde_json::Value;

fn fixture_bytes(pointer: &str) -> Vec<u8> {
    let fixture: Value = serde_json::from_str(include_str!("fixtures/blocks.json")).unwrap();
    hex::decode(fixture.pointer(pointer).unwrap().as_str().unwrap()).unwrap()
}

fn fixture_values(pointer: &str) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&fixture_bytes(pointer))
}

fn assert_decodes<const BYTES: usize, const LEN: usize>(format: &str, decode: fn(&[u8; BYTES]) -> [f32; LEN]) {
    let blocks = fixture_bytes(&format!("/decoded/{format}/blocks"));
    let values: Vec<_> = blocks.as_chunks().0.iter().flat_map(decode).collect();
    assert_eq!(values, fixture_values(&format!("/decoded/{format}/values")), "{format}");
}

#[test]
fn random_blocks_decode_as_in_the_gguf_package() {
    assert_decodes("Q4_0", |bytes| FlatBlock::from_q4_0(bytes).values());
    assert_decodes("Q5_0", |bytes| FlatBlock::from_q5_0(bytes).values());
    assert_decodes("Q8_0", |bytes| FlatBlock::from_q8_0(bytes).values());
    assert_decodes("Q4_K", |bytes| MinsBlock::from_q4_k(bytes).values());
    assert_decodes("Q6_K", |bytes| SignedBlock::from_q6_k(bytes).values());
}

fn assert_quantizes<const BYTES: usize, const BITS: usize>(format: &str, decode: fn(&[u8; BYTES]) -> FlatBlock<BITS>) {
    let ours: Vec<_> = fixture_values("/quantized/values").as_chunks().0.iter().map(FlatBlock::quantize).collect();
    let theirs: Vec<_> = fixture_bytes(&format!("/quantized/{format}")).as_chunks().0.iter().map(decode).collect();
    assert_eq!(ours, theirs, "{format}");
}

#[test]
fn flat_blocks_quantize_as_in_the_gguf_package() {
    assert_quantizes("Q4_0", FlatBlock::from_q4_0);
    assert_quantizes("Q5_0", FlatBlock::from_q5_0);
    assert_quantizes("Q8_0", FlatBlock::from_q8_0);
}

fn through_q4_k(values: &[f32; 256]) -> [f32; 256] {
    let block = MinsBlock::quantize(values);
    assert!(block.codes.iter().all(|&code| code < 16), "{block:?}");
    assert!(block.scales.iter().chain(&block.mins).all(|&scale| scale < 64), "{block:?}");
    block.values()
}

fn through_q6_k(values: &[f32; 256]) -> [f32; 256] {
    let block = SignedBlock::quantize(values);
    assert!(block.codes.iter().all(|&code| code < 64), "{block:?}");
    block.values()
}

fn bell_curve(rng: &mut fastrand::Rng, width: f32) -> [f32; 256] {
    array::from_fn(|_| width * (0..12).map(|_| rng.f32() - 0.5).sum::<f32>())
}

fn squared_error(values: &[f32], rounded: &[f32]) -> f32 {
    zip(values, rounded).map(|(value, rounded)| (value - rounded).powi(2)).sum()
}

/// The squared error of `steps` equal steps across each group's `range`, with scales of unlimited precision.
fn plain_rounding_error(values: &[f32], group_len: usize, steps: f32, range: fn(f32, f32) -> (f32, f32)) -> f32 {
    let group_error = |group: &[f32]| {
        let (low, high) = range(group.iter().copied().fold(0.0, f32::min), group.iter().copied().fold(0.0, f32::max));
        let step = (high - low) / steps;
        squared_error(group, &group.iter().map(|x| low + step * ((x - low) / step).round()).collect::<Vec<_>>())
    };
    values.chunks(group_len).map(group_error).sum()
}

#[test]
fn the_scale_search_beats_plain_rounding() {
    let mut rng = fastrand::Rng::with_seed(1);
    for width in [0.01, 0.2, 50.0] {
        let blocks: Vec<_> = (0..100).map(|_| bell_curve(&mut rng, width)).collect();
        let error = |through: fn(&[f32; 256]) -> [f32; 256]| -> f32 {
            blocks.iter().map(|block| squared_error(block, &through(block))).sum()
        };
        let values = blocks.as_flattened();
        assert!(error(through_q4_k) < 0.9 * plain_rounding_error(values, 32, 15.0, |low, high| (low, high)));
        let symmetric = |low: f32, high: f32| (low.min(-high), high.max(-low));
        assert!(error(through_q6_k) < 0.9 * plain_rounding_error(values, 16, 64.0, symmetric));
    }
}

#[test]
fn every_value_stays_within_a_few_steps_whatever_the_block_looks_like() {
    let mut rng = fastrand::Rng::with_seed(2);
    for width in [0.0, 1e-42, 1e-20, 1e-7, 1e-5, 1e-3, 1.0, 1e3] {
        for _ in 0..20 {
            let bell = bell_curve(&mut rng, width);
            let (mut outlier, mut lone) = (bell, [0.0; 256]);
            outlier[rng.usize(..256)] *= 500.0;
            lone[rng.usize(..256)] = bell[0];
            let shifted = bell.map(|x| x + 20.0 * width);
            for values in [bell, outlier, lone, shifted, shifted.map(|x| -x), bell.map(f32::abs), [bell[0]; 256]] {
                let largest = values.iter().fold(0.0, |largest, x| x.abs().max(largest));
                for (rounded, share) in [(through_q4_k(&values), 0.2), (through_q6_k(&values), 0.04)] {
                    // No scale is finer than the least f16, 6e-8.
                    let close = zip(values, rounded).all(|(x, rounded)| (x - rounded).abs() <= share * largest + 1e-6);
                    assert!(close, "{values:?} became {rounded:?}");
                }
            }
        }
    }
}

#[test]
fn zeros_stay_zeros() {
    assert_eq!(through_q4_k(&[0.0; 256]), [0.0; 256]);
    assert_eq!(through_q6_k(&[0.0; 256]), [0.0; 256]);
}

#[test]
fn codes_stay_in_range_for_any_bits_at_all() {
    let mut rng = fastrand::Rng::with_seed(3);
    for special in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN].repeat(20) {
        for mut values in [bell_curve(&mut rng, 1.0), array::from_fn(|_| f32::from_bits(rng.u32(..)))] {
            values[rng.usize(..32)] = special;
            through_q4_k(&values);
            through_q6_k(&values);
            let flat = values.first_chunk().unwrap();
            assert!(FlatBlock::<4>::quantize(flat).codes.iter().all(|&code| code < 16));
            assert!(FlatBlock::<5>::quantize(flat).codes.iter().all(|&code| code < 32));
        }
    }
}
