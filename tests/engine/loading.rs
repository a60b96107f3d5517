//! What a checkpoint's settings and a rank's share do to a model.

use std::{
    sync::{Barrier, Mutex},
    thread,
};

use paced::{
    config::{KvType, Quantize},
    host::Cores,
    kernels::{Alone, Batch, CacheEdit, Cpu, CpuStorage, Device, Isa, Ranks, Segment, Storage},
    models::{Plan, Share},
};
use serde_json::json;

use crate::tiny::{Tiny, prompt};

fn last_logits(plan: Plan, ranks: &dyn Ranks) -> Vec<f32> {
    let storage = CpuStorage(Isa::detect().unwrap());
    let (mut cpu, mut cache) =
        (Cpu::new(storage.0, &Cores::Floating(1)).unwrap(), storage.cache(plan.kv_shape(KvType::F16)));
    cpu.edit_cache(&mut cache, CacheEdit::AddSlab(0)).unwrap();
    let segment = Segment { start: 0, len: 20, outputs: 1, pages: vec![0], state: Vec::new() };
    plan.load(&storage).unwrap().forward(
        &mut cpu,
        ranks,
        &Batch { tokens: prompt(1, 20), segments: vec![segment] },
        &mut cache,
    );
    let mut logits = [Vec::new()];
    cpu.read_logits(&mut logits, &mut [()], |_, row, ()| row.to_vec());
    logits.concat()
}

struct Meeting {
    partials: Mutex<[Vec<f32>; 2]>,
    barrier: Barrier,
}

struct Rank<'a>(usize, &'a Meeting);

impl Ranks for Rank<'_> {
    fn sum(&self, partial: &mut [f32]) {
        let Self(rank, Meeting { partials, barrier }) = *self;
        partials.lock().unwrap()[rank] = partial.to_vec();
        barrier.wait();
        let [first, second] = partials.lock().unwrap().clone();
        barrier.wait();
        partial.iter_mut().enumerate().for_each(|(i, sum)| *sum = first[i] + second[i]);
    }
}

#[test]
fn two_uneven_shares_and_a_reduce_make_the_whole_model() {
    // Rounding activations to bytes magnifies the difference that the order of a sum makes.
    for (quantize, tolerance) in [(None, 2e-3), (Some(Quantize::Q4_K), 0.1)] {
        let (tiny, meeting) = (Tiny::new(), Meeting { partials: Mutex::default(), barrier: Barrier::new(2) });
        let whole = last_logits(tiny.plan(quantize, Share::WHOLE).unwrap(), &Alone);
        let share = |rank| last_logits(tiny.plan(quantize, Share { rank, ranks: 2 }).unwrap(), &Rank(rank, &meeting));
        let (first, second) = thread::scope(|scope| {
            let second = scope.spawn(|| share(1));
            (share(0), second.join().unwrap())
        });
        assert_eq!(first, second);
        assert!(whole.iter().any(|logit| logit.abs() > 2.0));
        assert!(first.iter().zip(&whole).all(|(shared, whole)| (shared - whole).abs() < tolerance), "{quantize:?}");
    }
}

#[test]
fn quantizing_keeps_six_bits_for_the_head_and_falls_back_where_blocks_do_not_fit() {
    let formats = |quantize| Tiny::new().plan(quantize, Share::WHOLE).unwrap().formats();
    assert_eq!(formats(None), "BF16");
    assert_eq!(formats(Some(Quantize::Q8_0)), "Q8_0");
    assert_eq!(formats(Some(Quantize::Q6_K)), "Q6_K+Q8_0");
    assert_eq!(formats(Some(Quantize::Q4_K)), "Q4_K+Q5_0+Q6_K");
    assert_eq!(formats(Some(Quantize::Q4_0)), "Q4_0+Q6_K");
}

#[test]
fn settings_that_would_give_wrong_answers_are_refused_by_name() {
    let cases = [
        ("model_type", json!("mamba"), "\"mamba\" is not supported"),
        ("hidden_act", json!("gelu"), "\"gelu\""),
        ("quantization_config", json!({"quant_method": "fp8"}), "\"fp8\""),
        ("rope_scaling", json!({"type": "yarn", "factor": 4}), "\"yarn\""),
        ("partial_rotary_factor", json!(0.5), "part of a head"),
        ("num_local_experts", json!(8), "experts"),
        ("num_key_value_heads", json!(4), "cannot share 4 KV heads"),
        ("num_hidden_layers", json!(1), "model.layers.1."),
        ("num_hidden_layers", json!(3), "model.layers.2."),
        ("num_hidden_layers", json!(1_000_000_000), "only 21 tensors"),
        ("intermediate_size", json!(512), "mlp.down_proj.weight is [256, 768]"),
        ("hidden_size", json!(-1), "hidden_size is -1"),
        ("head_dim", json!(1024), "head size of 1024"),
        ("rms_norm_eps", json!("small"), "rms_norm_eps"),
    ];
    for (key, value, cause) in cases {
        let mut tiny = Tiny::new();
        tiny.config[key] = value;
        let error = format!("{:#}", tiny.plan(None, Share::WHOLE).err().unwrap());
        assert!(error.starts_with("cannot serve /") && error.contains(cause), "{key}: {error}");
    }

    let mut tiny = Tiny::new();
    tiny.tensors.insert("model.layers.0.self_attn.q_proj.bias".to_owned(), tiny.tensors["model.norm.weight"].clone());
    assert!(format!("{:#}", tiny.plan(None, Share::WHOLE).err().unwrap()).contains("q_proj.bias"));
}
