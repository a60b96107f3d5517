use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;

use super::*;

fn sampler() -> Sampler {
    Sampler::new(Isa::detect().unwrap())
}

fn request(sampling: Sampling) -> Request {
    Request { sampling, ..Request::greedy(vec![0], 9) }
}

fn draw(sampler: &mut Sampler, logits: &[f32], request: Request, reply: &[Token]) -> Option<Picked> {
    let task = Task::Draw { choice: 0, drawn: reply.len(), reply: reply.to_vec() };
    sampler.read(logits, &Reading { request: Arc::new(request), task })
}

/// Each token's probability, by sorting.
fn naive_distribution(logits: &[f32], sampling: &Sampling) -> Vec<f64> {
    let weights: Vec<_> = logits.iter().map(|&logit| f64::from(logit / sampling.temperature).exp()).collect();
    let mut order: Vec<_> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
    order.truncate(if sampling.top_k > 0 { sampling.top_k } else { usize::MAX });
    let mass = |tokens: &[usize]| tokens.iter().map(|&token| weights[token]).sum::<f64>();
    let enough = (1..order.len()).find(|&count| mass(&order[..count]) >= f64::from(sampling.top_p) * mass(&order));
    order.truncate(enough.unwrap_or(usize::MAX));
    let heaviest = weights[order[0]];
    order.retain(|&token| weights[token] >= f64::from(sampling.min_p) * heaviest);
    (0..logits.len()).map(|token| if order.contains(&token) { weights[token] / mass(&order) } else { 0.0 }).collect()
}

#[test]
fn draws_follow_the_truncated_distribution() {
    const DRAWS: u64 = 20_000;
    let (mut rng, mut sampler) = (Rng::with_seed(1), sampler());
    let logits: Vec<_> = (0..150).map(|_| 6.0 * rng.f32().powi(3)).collect();
    let cases = [
        (1.0, 0, 1.0, 0.0),
        (0.5, 0, 1.0, 0.0),
        (1.5, 7, 1.0, 0.0),
        (0.7, 0, 0.9, 0.0),
        (1.0, 0, 1.0, 0.2),
        (2.0, 40, 0.6, 0.3),
        (1.0, 1000, 0.0, 0.0),
    ];
    for (temperature, top_k, top_p, min_p) in cases {
        let sampling = Sampling { temperature, top_k, top_p, min_p, ..Sampling::default() };
        let mut counts = vec![0.0; logits.len()];
        for seed in 0..DRAWS {
            let picked = draw(&mut sampler, &logits, request(Sampling { seed, ..sampling.clone() }), &[]);
            counts[picked.unwrap().token as usize] += 1.0;
        }
        for (token, (count, probability)) in counts.iter().zip(naive_distribution(&logits, &sampling)).enumerate() {
            let expected = probability * DRAWS as f64;
            let slack = if probability > 0.0 { 4.5 * expected.sqrt() + 3.0 } else { 0.0 };
            assert!(
                (count - expected).abs() <= slack,
                "{sampling:?}: token {token} came {count} times, not {expected}"
            );
        }
    }
}

#[test]
fn each_choice_and_position_has_noise_of_its_own() {
    let (mut sampler, request) = (sampler(), Arc::new(request(Sampling::default())));
    let mut token = |choice, drawn| {
        let reading = Reading { request: request.clone(), task: Task::Draw { choice, drawn, reply: Vec::new() } };
        sampler.read(&[0.0; 50_000], &reading).unwrap().token
    };
    assert_eq!(BTreeSet::from([token(0, 0), token(1, 0), token(0, 1), token(1, 1), token(0, 0)]).len(), 4);
}

#[test]
fn penalties_and_bias_move_the_logits_by_their_definitions() {
    let sampling = Sampling {
        presence_penalty: 0.5,
        frequency_penalty: 0.25,
        repetition_penalty: 2.0,
        logit_bias: vec![(3, 1.5)],
        ..Sampling::default()
    };
    let (mut sampler, mut adjusted) = (sampler(), Vec::new());
    for _ in 0..2 {
        let logits =
            sampler.adjust(&[4.0, 4.0, -4.0, 4.0, 4.0], &request(sampling.clone()), &[1, 2, 2], &[4], &mut adjusted);
        assert_eq!(logits, [2.0, 1.25, -9.0, 5.5, f32::NEG_INFINITY]);
    }
}

#[test]
fn end_tokens_wait_for_min_tokens_and_logprobs_stay_the_models_own() {
    let logits = [0.1f32, 0.6, 0.3].map(f32::ln);
    let request = Request { min_tokens: 1, end_tokens: vec![1], logprobs: Some(2), ..Request::greedy(vec![0], 9) };
    assert_eq!(draw(&mut sampler(), &logits, request.clone(), &[2]).unwrap().token, 1);

    let Picked { token, logprobs } = draw(&mut sampler(), &logits, request, &[]).unwrap();
    let Logprobs { chosen, top } = logprobs.unwrap();
    assert_eq!((token, top[0].0, top[1].0, top.len()), (2, 1, 2, 2));
    assert!((chosen - 0.3f32.ln()).abs() < 1e-6 && (top[0].1 - 0.6f32.ln()).abs() < 1e-6);
}

#[test]
fn the_greatest_equal_a_sort_with_ties_by_id() {
    let (mut rng, mut found) = (Rng::with_seed(2), Vec::new());
    for isa in Isa::available() {
        for _ in 0..200 {
            let values: Vec<_> = (0..rng.usize(1..400)).map(|_| f32::from(rng.i8(-20..20))).collect();
            let mut sorted: Vec<_> = (0..).zip(values.iter().copied()).collect();
            sorted.sort_by(|a, b| b.1.total_cmp(&a.1));
            assert_eq!(isa.max(&values), sorted[0].1);

            let count = rng.usize(..30);
            greatest(isa, &values, count, f32::MIN, &mut found);
            found.sort_by(rank);
            assert_eq!(found, sorted[..count.min(sorted.len())]);
        }
    }
}

#[test]
fn logits_that_are_not_numbers_give_no_token() {
    for temperature in [0.0, 1.0] {
        let request = request(Sampling { temperature, ..Sampling::default() });
        assert!(draw(&mut sampler(), &[f32::NAN; 40], request, &[]).is_none());
    }
}
