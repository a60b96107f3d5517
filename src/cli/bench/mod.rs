//! `pacectl bench`: llama-bench's tests, on the engine that the daemon runs.

mod report;

use std::{
    num::NonZero,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};

use self::report::{Output, Row, Setup};
use crate::{
    checkpoint::{self, Checkpoint},
    config::{KvType, Quantize, Source},
    engine::{Event, Generator, Limits, Request, Runner, Token, Workshop},
    host::Cores,
    kernels::{CpuStorage, Isa, PAGE_TOKENS, Storage},
    models::{Plan, Share},
};

/// Lists take commas, and every combination is run.
#[derive(clap::Args)]
pub struct Options {
    /// A .gguf file, a safetensors folder or an hf: source
    #[arg(short, long, value_name = "SOURCE", required = true, value_delimiter = ',')]
    model: Vec<Source>,
    /// Prompt lengths to time; 0 for none
    #[arg(short = 'p', long, value_name = "N", default_value = "512", value_delimiter = ',')]
    n_prompt: Vec<u32>,
    /// Numbers of tokens to generate; 0 for none
    #[arg(short = 'n', long, value_name = "N", default_value = "128", value_delimiter = ',')]
    n_gen: Vec<u32>,
    /// Tokens already in the cache when a test starts
    #[arg(short = 'd', long, value_name = "N", default_value = "0", value_delimiter = ',')]
    n_depth: Vec<u32>,
    /// Compute threads [default: one for each physical core]
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    threads: Vec<NonZero<u16>>,
    /// Timed runs of each test
    #[arg(short, long, value_name = "N", default_value = "5")]
    repetitions: NonZero<usize>,
    /// Quantize float weights at load: q8_0, q6_k, q4_k or q4_0
    #[arg(long, value_name = "FORMAT")]
    quantize: Option<Quantize>,
    /// The KV cache's type: f16 or q8
    #[arg(long, value_name = "TYPE", default_value = "f16")]
    kv_type: KvType,
    #[arg(short, long, value_enum, default_value = "md")]
    output: Output,
}

/// Either `prompt` or `generated` is zero.
#[derive(Clone, Copy)]
struct Test {
    prompt: usize,
    generated: usize,
    depth: usize,
}

impl Test {
    fn tokens(&self) -> usize {
        self.depth + self.prompt + self.generated
    }
}

pub fn run(options: &Options) -> Result<()> {
    let mut groups =
        options.threads.iter().map(|&threads| Cores::exactly(threads.into())).collect::<Result<Vec<_>>>()?;
    if groups.is_empty() {
        groups.push(Cores::allowed()?);
    }
    let tests = options.tests();
    ensure!(!tests.is_empty(), "nothing to time: -p and -n are both 0");

    let mut report = options.output.begin();
    for source in &options.model {
        let mut bench = Bench::load(source, options, &tests)?;
        for cores in &groups {
            // A workshop pins its thread, and threads started from there would inherit that.
            let measure = || -> Result<()> {
                let mut workshop = Workshop::new(bench.setup.isa, cores)?;
                for &test in &tests {
                    let times = bench.time(&mut workshop, test, options.repetitions.get())?;
                    report.add(Row::new(&bench.setup, cores.threads(), test, &times))?;
                }
                Ok(())
            };
            thread::scope(|scope| scope.spawn(measure).join()).ok().context("the benchmark panicked")??;
        }
    }
    report.end()
}

impl Options {
    fn tests(&self) -> Vec<Test> {
        let prompts = self.n_prompt.iter().map(|&prompt| (prompt as usize, 0));
        let sizes = prompts.chain(self.n_gen.iter().map(|&generated| (0, generated as usize)));
        let at_depth = |&depth: &u32| {
            let sizes = sizes.clone().filter(|&size| size != (0, 0));
            sizes.map(move |(prompt, generated)| Test { prompt, generated, depth: depth as usize })
        };
        self.n_depth.iter().flat_map(at_depth).collect()
    }
}

struct Bench {
    setup: Setup,
    generator: Generator,
    limits: Limits,
    vocab: Token,
}

impl Bench {
    fn load(source: &Source, options: &Options, tests: &[Test]) -> Result<Self> {
        let plan = Plan::new(&Checkpoint::open(&checkpoint::fetch(source)?)?, options.quantize, Share::WHOLE)?;
        let longest = tests.iter().map(Test::tokens).max().unwrap_or(0);
        ensure!(longest <= plan.context, "a test has {longest} tokens, but the model's context is {}", plan.context);

        let (isa, shape, vocab) = (Isa::detect()?, plan.kv_shape(options.kv_type), plan.vocab());
        let (setup, storage) = (Setup::new(source, &plan, isa, options.kv_type), CpuStorage(isa));
        let limits = Limits::new(shape, 0, plan.attention_parity());
        let runner = Runner { model: plan.load(&storage)?, cache: storage.cache(shape), vocab };
        Ok(Self { setup, generator: Generator::new(runner, limits), limits, vocab: vocab as Token })
    }

    /// The times of `repetitions` runs. An untimed run comes first: it leaves the tokens up to the test's depth in
    /// the prefix cache, and touches all the KV memory that the others use.
    fn time(&mut self, workshop: &mut Workshop, test: Test, repetitions: usize) -> Result<Vec<Duration>> {
        self.generator.reset(Limits { max_pages: test.tokens().div_ceil(PAGE_TOKENS), ..self.limits });
        let mut prompt: Vec<_> = (0..test.depth + test.prompt.max(1)).map(|_| fastrand::u32(..self.vocab)).collect();
        let mut run = || {
            // A new first token keeps a run from finding its own work in the cache.
            prompt[test.depth] = (prompt[test.depth] + 1) % self.vocab;
            let request = Request::greedy(prompt.clone(), test.generated.max(1));

            let start = Instant::now();
            let events = self.generator.generate(workshop, vec![request]).remove(0);
            match events.last() {
                Some(Event::Failed(reason)) => bail!("{reason}"),
                _ => Ok(start.elapsed()),
            }
        };
        run()?;
        (0..repetitions).map(|_| run()).collect()
    }
}
