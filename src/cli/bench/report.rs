//! Results, with llama-bench's table and field names.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::Value;

use super::Test;
use crate::{
    config::{KvType, Source},
    kernels::Isa,
    models::Plan,
};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Md,
    Json,
    Csv,
}

/// What a model's rows have in common.
#[derive(Clone, Serialize)]
pub struct Setup {
    build_commit: &'static str,
    backends: String,
    model_filename: String,
    model_type: String,
    model_size: u64,
    model_n_params: u64,
    type_k: String,
    type_v: String,
    #[serde(skip)]
    pub isa: Isa,
}

impl Setup {
    pub fn new(source: &Source, plan: &Plan, isa: Isa, kv_type: KvType) -> Self {
        let kv_type = format!("{kv_type:?}").to_lowercase();
        Self {
            build_commit: concat!("paced ", env!("CARGO_PKG_VERSION")),
            backends: format!("CPU {isa}"),
            model_filename: source.to_string(),
            model_type: format!("{} {}", source.model_name(), plan.formats()),
            model_size: plan.weight_bytes(),
            model_n_params: plan.parameters(),
            type_k: kv_type.clone(),
            type_v: kv_type,
            isa,
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    setup: Setup,
    n_threads: usize,
    n_prompt: usize,
    n_gen: usize,
    n_depth: usize,
    test: String,
    test_time: String,
    avg_ns: u64,
    stddev_ns: u64,
    avg_ts: f64,
    stddev_ts: f64,
    samples_ns: Vec<u64>,
    samples_ts: Vec<f64>,
}

/// The mean, and the sample standard deviation.
fn spread(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0).max(1.0)).sqrt())
}

impl Row {
    pub(super) fn new(setup: &Setup, n_threads: usize, test: Test, times: &[Duration]) -> Self {
        let Test { prompt, generated, depth } = test;
        let nanos: Vec<_> = times.iter().map(|time| time.as_nanos() as f64).collect();
        let rates: Vec<_> = nanos.iter().map(|nanos| (prompt + generated) as f64 * 1e9 / nanos).collect();
        let ((avg_ns, stddev_ns), (avg_ts, stddev_ts)) = (spread(&nanos), spread(&rates));
        let name = if prompt > 0 { format!("pp{prompt}") } else { format!("tg{generated}") };
        Self {
            setup: setup.clone(),
            n_threads,
            n_prompt: prompt,
            n_gen: generated,
            n_depth: depth,
            test: if depth > 0 { format!("{name} @ d{depth}") } else { name },
            test_time: format!("{:.0}", jiff::Timestamp::now()),
            avg_ns: avg_ns as u64,
            stddev_ns: stddev_ns as u64,
            avg_ts,
            stddev_ts,
            samples_ns: nanos.iter().map(|&nanos| nanos as u64).collect(),
            samples_ts: rates,
        }
    }

    fn cells(&self) -> [String; 7] {
        let Setup { model_type, model_size, model_n_params, backends, .. } = &self.setup;
        let params = match *model_n_params as f64 {
            params if params < 1e9 => format!("{:.2} M", params / 1e6),
            params => format!("{:.2} B", params / 1e9),
        };
        [
            model_type.escape_debug().to_string().replace('|', "\\|"),
            format!("{:.2}", ByteSize(*model_size)),
            params,
            backends.clone(),
            self.n_threads.to_string(),
            self.test.clone(),
            format!("{:.2} ± {:.2}", self.avg_ts, self.stddev_ts),
        ]
    }
}

/// Tables grow a row at a time, as a run can take minutes.
pub struct Report {
    output: Output,
    rows: Vec<Row>,
}

impl Output {
    pub fn begin(self) -> Report {
        Report { output: self, rows: Vec::new() }
    }
}

impl Report {
    pub fn add(&mut self, row: Row) -> Result<()> {
        let (mut out, is_first) = (io::stdout(), self.rows.is_empty());
        match self.output {
            Output::Md => {
                const WIDTHS: [usize; 7] = [36, 11, 9, 12, 7, 15, 16];
                let line = |cells: [String; 7]| {
                    let padded = cells.iter().zip(WIDTHS).enumerate().map(|(column, (cell, width))| match column {
                        0 => format!("{cell:<width$}"),
                        _ => format!("{cell:>width$}"),
                    });
                    format!("| {} |", padded.collect::<Vec<_>>().join(" | "))
                };
                if is_first {
                    let titles = ["model", "size", "params", "backend", "threads", "test", "t/s"];
                    let mut rules = WIDTHS.map(|width| format!("{:->width$}", ':'));
                    rules[0] = "-".repeat(WIDTHS[0]);
                    writeln!(out, "{}\n{}", line(titles.map(String::from)), line(rules))?;
                }
                writeln!(out, "{}", line(row.cells()))?;
            }
            Output::Csv => {
                let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(&row)?)?;
                fields.retain(|_, value| !value.is_array());
                if is_first {
                    writeln!(out, "{}", fields.keys().cloned().collect::<Vec<_>>().join(","))?;
                }
                let quoted = fields.values().map(|value| match value {
                    Value::String(text) => format!("\"{}\"", text.replace('"', "\"\"")),
                    number => format!("\"{number}\""),
                });
                writeln!(out, "{}", quoted.collect::<Vec<_>>().join(","))?;
            }
            Output::Json => {}
        }
        self.rows.push(row);
        Ok(())
    }

    pub fn end(self) -> Result<()> {
        if self.output == Output::Json {
            writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&self.rows)?)?;
        }
        Ok(())
    }
}
