//! A request's tokens and logprobs do not depend on how the engine came to compute them.

use paced::{
    config::{KvType, Quantize},
    engine::{Event, Generator, Limits, Logprobs, Request, Runner, Sampling, Token, Workshop},
    host::Cores,
    kernels::{CpuStorage, Isa, Storage},
    models::Share,
};

use crate::tiny::{Tiny, VOCAB, prompt};

#[derive(Clone, Copy, Debug)]
struct Setup {
    isa: Isa,
    quantize: Option<Quantize>,
    kv_type: KvType,
}

/// Every format on the best instruction set, and one on each other.
fn setups() -> Vec<Setup> {
    let mut isas = Isa::available();
    let best = isas.pop().unwrap();
    let formats = [None, Some(Quantize::Q8_0), Some(Quantize::Q4_0), Some(Quantize::Q4_K)];
    let mut setups = formats.map(|quantize| Setup { isa: best, quantize, kv_type: KvType::F16 }).to_vec();
    setups.push(Setup { isa: best, quantize: Some(Quantize::Q6_K), kv_type: KvType::Q8 });
    setups.extend(isas.into_iter().map(|isa| Setup { isa, quantize: Some(Quantize::Q4_K), kv_type: KvType::F16 }));
    setups
}

struct Engine {
    generator: Generator,
    workshop: Workshop,
}

/// Each choice's tokens and logprobs, after the prompt's logprobs. Floats are compared exactly.
type Answer = (Vec<Logprobs>, Vec<Vec<(Token, Option<Logprobs>)>>);

impl Engine {
    fn new(Setup { isa, quantize, kv_type }: Setup, threads: usize, max_chunk: usize, max_pages: usize) -> Self {
        let (plan, storage) = (Tiny::new().plan(quantize, Share::WHOLE).unwrap(), CpuStorage(isa));
        let shape = plan.kv_shape(kv_type);
        let limits = Limits { max_chunk, ..Limits::new(shape, max_pages, plan.attention_parity()) };
        let runner = Runner { model: plan.load(&storage).unwrap(), cache: storage.cache(shape), vocab: VOCAB };
        let workshop = Workshop::new(isa, &Cores::Floating(threads)).unwrap();
        Self { generator: Generator::new(runner, limits), workshop }
    }

    fn answers(&mut self, requests: &[Request]) -> Vec<Answer> {
        let answer = |(events, request): (Vec<Event>, &Request)| {
            let mut answer = (Vec::new(), vec![Vec::new(); request.choices]);
            for event in events {
                match event {
                    Event::Prompt { logprobs, .. } => answer.0 = logprobs,
                    Event::Token { choice, token, logprobs, .. } => answer.1[choice].push((token, logprobs)),
                    Event::Failed(reason) => panic!("{reason}"),
                }
            }
            assert!(answer.1.iter().all(|reply| reply.len() == request.max_tokens));
            answer
        };
        self.generator.generate(&mut self.workshop, requests.to_vec()).into_iter().zip(requests).map(answer).collect()
    }
}

/// Greedy and sampled, with shared prefixes, and one that crosses from attention's first span into its second.
fn requests() -> Vec<Request> {
    let sampled = Sampling { seed: 7, temperature: 0.9, top_p: 0.95, frequency_penalty: 0.3, ..Sampling::default() };
    let request = |prompt, max_tokens| Request { logprobs: Some(3), ..Request::greedy(prompt, max_tokens) };
    vec![
        request(prompt(1, 245), 30),
        Request { sampling: sampled, choices: 2, ..request(prompt(1, 45), 70) },
        Request { score_prompt: true, ..request(prompt(2, 33), 70) },
        Request { sampling: Sampling::default(), ..request(prompt(3, 1), 70) },
    ]
}

#[test]
fn answers_are_bit_identical_in_any_batch_chunking_thread_count_and_cache_state() {
    let requests = requests();
    for setup in setups() {
        let alone = |request| Engine::new(setup, 1, 256, 100).answers(std::slice::from_ref(request)).remove(0);
        let expected: Vec<_> = requests.iter().map(alone).collect();
        assert!(expected[1].1[0] != expected[1].1[1], "the choices are not drawn apart");

        for (threads, max_chunk) in [(1, 1), (2, 7), (3, 50), (5, 256)] {
            let mut engine = Engine::new(setup, threads, max_chunk, 100);
            assert!(engine.answers(&requests) == expected, "{setup:?}: {threads} threads, chunks of {max_chunk}");
        }

        let mut warm = Engine::new(setup, 2, 256, 100);
        warm.answers(&requests);
        assert!(warm.answers(&requests) == expected, "{setup:?}: with a warm cache");
        assert!(warm.generator.totals().cached_prompt_tokens >= 244 + 44);

        let mut cramped = Engine::new(setup, 2, 256, 9);
        assert!(cramped.answers(&requests) == expected, "{setup:?}: with preemption");
        assert!(cramped.generator.totals().preemptions > 0);
    }
}
