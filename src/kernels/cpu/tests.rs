//! The fused operations against naive loops in f64. Matrices are F32, so that only the operation's own error shows.

use fastrand::Rng;
use half::f16;

use super::*;
use crate::{
    config::KvType,
    kernels::{PAGE_TOKENS, Segment, matrix::tests::Stored},
};

struct Weights {
    columns: usize,
    values: Vec<f32>,
}

impl Weights {
    fn random(rng: &mut Rng, rows: usize, columns: usize, size: f32) -> Self {
        Self { columns, values: (0..rows * columns).map(|_| size * (2.0 * rng.f32() - 1.0)).collect() }
    }

    fn pack(&self, isa: Isa) -> Matrix {
        Stored::floats(self.columns, &self.values).pack(isa)
    }

    fn row(&self, row: usize) -> Vec<f64> {
        self.values[row * self.columns..][..self.columns].iter().map(|&value| f64::from(value)).collect()
    }

    fn times(&self, inputs: &[f64]) -> Vec<f64> {
        (0..self.values.len() / self.columns).map(|row| dot(&self.row(row), inputs)).collect()
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn random_norm(rng: &mut Rng, width: usize) -> Norm {
    Norm { weights: (0..width).map(|_| 0.5 + rng.f32()).collect(), epsilon: 1e-5 }
}

fn normalized(values: &[f64], norm: &Norm) -> Vec<f64> {
    let root = (dot(values, values) / values.len() as f64 + f64::from(norm.epsilon)).sqrt();
    values.iter().zip(&norm.weights).map(|(value, &weight)| value / root * f64::from(weight)).collect()
}

/// Within `tolerance` of the largest expected value.
fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64, case: &str) {
    let bound = tolerance * expected.iter().fold(1e-30, |largest, value| value.abs().max(largest));
    for (&actual, expected) in actual.iter().zip(expected) {
        assert!((f64::from(actual) - expected).abs() <= bound, "{case}: {actual} is not {expected}");
    }
}

/// Tokens `start..end` of a sequence whose token ids are its positions, and whose pages run backward.
fn batch(start: usize, end: usize, pages: u32) -> Batch {
    let (len, pages) = (end - start, (0..pages).rev().collect());
    let segments = vec![Segment { start, len, outputs: len, pages, state: Vec::new() }];
    Batch { tokens: (start as u32..end as u32).collect(), segments }
}

#[test]
fn norm_mlp_and_residual_equal_naive_loops() {
    let (mut rng, width, inner, tokens) = (Rng::with_seed(1), 37, 53, 21);
    for isa in Isa::available() {
        // Tiny and huge activations, and gates far into both tails of the sigmoid.
        for (input_size, gate_size) in [(1.0, 0.3), (0.0, 0.3), (1e-12, 0.3), (1e12, 0.3), (1.0, 100.0)] {
            let table = Weights::random(&mut rng, tokens, width, input_size);
            let (gate, up) =
                (Weights::random(&mut rng, inner, width, gate_size), Weights::random(&mut rng, inner, width, 0.3));
            let (down, head) =
                (Weights::random(&mut rng, width, inner, 0.3), Weights::random(&mut rng, 19, width, 1.0));
            let (norm, last_norm) = (random_norm(&mut rng, width), random_norm(&mut rng, width));

            let mut cpu = Cpu::new(isa, &Cores::Floating(2)).unwrap();
            cpu.embed(&batch(0, tokens, 1), &table.pack(isa), &[1.0]);
            cpu.gated_mlp(&norm, &gate.pack(isa), &up.pack(isa), &down.pack(isa));
            cpu.project_logits(&last_norm, &head.pack(isa));

            for token in 0..tokens {
                let inputs = normalized(&table.row(token), &norm);
                let gated = gate.times(&inputs).into_iter().zip(up.times(&inputs));
                let branch = down.times(&gated.map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect::<Vec<_>>());
                let stream: Vec<_> = table.row(token).iter().zip(&branch).map(|(old, new)| old + new).collect();
                let case = format!("{isa}, inputs of {input_size}, gates of {gate_size}");
                assert_close(&cpu.branch[token * width..], &branch, 1e-5, &case);
                assert_close(&cpu.logits[token * 19..], &head.times(&normalized(&stream, &last_norm)), 1e-5, &case);
            }
        }
    }
}

struct Layer {
    heads: Heads,
    table: Weights,
    norm: Norm,
    qkv: [Weights; 3],
    out: Weights,
    frequencies: Vec<f32>,
}

impl Layer {
    const WIDTH: usize = 23;
    /// Into a second span, and not to the end of a page.
    const TOKENS: usize = 301;

    fn random(rng: &mut Rng, heads: Heads, query_size: f32) -> Self {
        let Heads { queries, kv, size } = heads;
        let projections = [(queries, query_size), (kv, 0.3), (kv, 0.3)];
        Self {
            heads,
            table: Weights::random(rng, Self::TOKENS, Self::WIDTH, 1.0),
            norm: random_norm(rng, Self::WIDTH),
            qkv: projections.map(|(heads, scale)| Weights::random(rng, heads * size, Self::WIDTH, scale)),
            out: Weights::random(rng, Self::WIDTH, queries * size, 0.3),
            frequencies: (0..size / 2).map(|pair| 0.5f32.powi(pair as i32 % 12)).collect(),
        }
    }

    /// Each token's branch, with the sequence cut into chunks of `chunk` tokens.
    fn run(&self, isa: Isa, kind: KvType, threads: usize, chunk: usize) -> Vec<f32> {
        let mut cpu = Cpu::new(isa, &Cores::Floating(threads)).unwrap();
        let mut cache = KvCache::new(KvShape { layers: 2, heads: self.heads.kv, head_size: self.heads.size, kind });
        cache.edit(CacheEdit::AddSlab(0)).unwrap();
        let (table, qkv, out) = (self.table.pack(isa), self.qkv.each_ref().map(|w| w.pack(isa)), self.out.pack(isa));
        let mut branches = Vec::new();
        for start in (0..Self::TOKENS).step_by(chunk) {
            let batch = batch(start, Self::TOKENS.min(start + chunk), Self::TOKENS.div_ceil(PAGE_TOKENS) as u32);
            cpu.embed(&batch, &table, &self.frequencies);
            cpu.project_qkv(&batch, &self.norm, qkv.each_ref(), self.heads, &mut cache, 1);
            cpu.attend(&batch, &out, self.heads, &cache, 1);
            branches.extend(&cpu.branch[..batch.tokens.len() * Self::WIDTH]);
        }
        branches
    }

    fn naive(&self) -> Vec<f64> {
        let Heads { queries, kv, size } = self.heads;
        let project = |which: usize, position: usize| {
            let mut values = self.qkv[which].times(&normalized(&self.table.row(position), &self.norm));
            for head in values.chunks_mut(size).filter(|_| which < 2) {
                for (pair, &frequency) in self.frequencies.iter().enumerate() {
                    let (sin, cos) = (position as f64 * f64::from(frequency)).sin_cos();
                    let (a, b) = (head[pair], head[pair + size / 2]);
                    (head[pair], head[pair + size / 2]) = (a * cos - b * sin, b * cos + a * sin);
                }
            }
            values.into_iter().map(|value| if which == 0 { value } else { f16::from_f64(value).to_f64() }).collect()
        };
        let [q, k, v]: [Vec<Vec<f64>>; 3] =
            [0, 1, 2].map(|which| (0..Self::TOKENS).map(|position| project(which, position)).collect());

        let mut branches = Vec::new();
        for (position, q) in q.iter().enumerate() {
            let mut attended = Vec::new();
            for (head, query) in q.chunks(size).enumerate() {
                let first = head / (queries / kv) * size;
                let scores: Vec<_> =
                    k[..=position].iter().map(|k| dot(query, &k[first..]) / (size as f64).sqrt()).collect();
                let max = scores.iter().copied().fold(f64::MIN, f64::max);
                let weights: Vec<_> = scores.iter().map(|score| (score - max).exp()).collect();
                let mean = |channel| weights.iter().zip(&v).map(|(weight, v)| weight * v[channel]).sum::<f64>();
                attended.extend((first..first + size).map(|channel| mean(channel) / weights.iter().sum::<f64>()));
            }
            branches.extend(self.out.times(&attended));
        }
        branches
    }
}

const HEAD_SHAPES: [Heads; 4] = [
    Heads { queries: 2, kv: 2, size: 64 },
    Heads { queries: 3, kv: 1, size: 10 },
    Heads { queries: 14, kv: 2, size: 24 },
    Heads { queries: 2, kv: 1, size: 256 },
];

#[test]
fn qkv_rope_and_attention_equal_naive_loops() {
    let mut rng = Rng::with_seed(2);
    for heads in HEAD_SHAPES {
        // Flat, ordinary, and so sharp that scores are hundreds apart. Sharpness magnifies a key's rounding.
        for (query_size, tolerance) in [(0.0, 1e-4), (0.5, 3e-4), (100.0, 2e-2)] {
            let layer = Layer::random(&mut rng, heads, query_size);
            let expected = layer.naive();
            for isa in Isa::available() {
                let case = format!("{isa}, {heads:?}, queries of {query_size}");
                assert_close(&layer.run(isa, KvType::F16, 2, 100), &expected, tolerance, &case);
                if query_size < 1.0 {
                    assert_close(&layer.run(isa, KvType::Q8, 2, 100), &expected, 1e-2, &case);
                }
            }
        }
    }
}

#[test]
fn attention_has_the_same_bits_under_any_chunking_and_thread_count() {
    let mut rng = Rng::with_seed(3);
    for heads in HEAD_SHAPES {
        let layer = Layer::random(&mut rng, heads, 0.5);
        for (isa, kind) in Isa::available().into_iter().flat_map(|isa| [(isa, KvType::F16), (isa, KvType::Q8)]) {
            let whole = layer.run(isa, kind, 1, Layer::TOKENS);
            for (threads, chunk) in [(1, 1), (2, 5), (3, 37)] {
                assert!(layer.run(isa, kind, threads, chunk) == whole, "{isa}, {kind:?}, {heads:?}, chunks of {chunk}");
            }
        }
    }
}
