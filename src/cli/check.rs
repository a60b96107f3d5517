//! `pacectl check`: what a daemon would make of a config, found without loading or downloading a model.

use std::path::Path;

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::{
    table::table,
    terminal::{print, printable},
};
use crate::{
    actors::Prepared,
    api::read_keys,
    checkpoint,
    config::{Config, DEFAULT_PATH, LoadPolicy, ModelConfig, default_file},
    engine::Footprint,
    host::{self, Cores},
};

pub fn run(file: Option<&Path>) -> Result<()> {
    let (config, name) = match file.or(default_file()) {
        Some(file) => (Config::load(file)?, file.display().to_string()),
        None => (Config::built_in(), format!("the built-in config (there is no {DEFAULT_PATH})")),
    };
    let mut check = Check { budget: config.server.memory.of(host::memory_limit()?), ..Check::default() };
    if let Some(Err(error)) = config.server.api_keys_file.as_deref().map(read_keys) {
        check.errors.push(format!("{error:#}"));
    }
    let surveys: Vec<_> = config.models.iter().map(|model| check.survey(model)).collect();

    let placement = Cores::allowed()?.to_string();
    let rows = config.models.iter().zip(surveys).map(|(model, survey)| {
        let load = if model.load == LoadPolicy::Startup { "startup" } else { "on-demand" };
        let [formats, weights, context, kv] =
            survey.map_or(["-"; 4].map(String::from), |found| check.fit(model, found));
        [model.name.clone(), load.to_owned(), placement.clone(), formats, weights, context, kv]
    });
    print(&table(["MODEL", "LOAD", "PLACE", "FORMATS", "WEIGHTS", "CONTEXT", "FULL KV"], rows))?;
    let [budget, weights] = [check.budget, check.startup_weights].map(ByteSize);
    print(&format!("\nThe memory budget is {budget}, and the weights of startup models take {weights}."))?;
    check.notes.iter().try_for_each(|note| print(&printable(note)))?;
    ensure!(check.errors.is_empty(), "{name} would not serve as it is written:\n{}", check.errors.join("\n"));
    print(&printable(&format!("No error in {name}.")))
}

#[derive(Default)]
struct Check {
    budget: u64,
    startup_weights: u64,
    notes: Vec<String>,
    errors: Vec<String>,
}

/// What a model's files say of it.
struct Survey {
    formats: String,
    footprint: Footprint,
}

impl Check {
    fn survey(&mut self, model: &ModelConfig) -> Option<Survey> {
        let ModelConfig { name, source, load, .. } = model;
        match Survey::of(model) {
            Ok(Some(survey)) => {
                self.startup_weights += if *load == LoadPolicy::Startup { survey.footprint.weights } else { 0 };
                return Some(survey);
            }
            Ok(None) => self.notes.push(format!("{name}: {source} is not downloaded yet, so it is not counted")),
            Err(error) => self.errors.push(format!("{name}: {error:#}")),
        }
        None
    }

    /// The model's figures, once every model has been surveyed.
    fn fit(&mut self, model: &ModelConfig, Survey { formats, footprint }: Survey) -> [String; 4] {
        let (name, is_startup) = (&model.name, model.load == LoadPolicy::Startup);
        let others = self.startup_weights - if is_startup { footprint.weights } else { 0 };
        let needed = footprint.weights + footprint.least_kv();
        let fits_beside_others = others + needed <= self.budget;
        let room = self.budget.saturating_sub(if fits_beside_others || is_startup { others } else { 0 });

        let context = footprint.context_within(room.saturating_sub(footprint.weights));
        if room < needed {
            let [needed, room] = [needed, room].map(ByteSize);
            self.errors.push(format!(
                "{name}: it needs at least {needed}, but `memory` leaves it {room}; raise that, or load fewer at startup"
            ));
        } else if !fits_beside_others {
            self.notes.push(format!("{name}: it fits only once a startup model has been unloaded"));
        } else if context < footprint.context {
            self.notes.push(format!("{name}: KV memory cuts its context from {} to {context}", footprint.context));
        }
        let kv = context as u64 * footprint.kv_bytes_per_token;
        [formats, ByteSize(footprint.weights).to_string(), context.to_string(), ByteSize(kv).to_string()]
    }
}

impl Survey {
    /// `None` if the model is on the hub only.
    fn of(model: &ModelConfig) -> Result<Option<Self>> {
        let Some(path) = checkpoint::find(&model.source)? else { return Ok(None) };
        let Prepared { plan, footprint, .. } = Prepared::open(&path, model.clone())?;
        Ok(Some(Self { formats: plan.formats(), footprint }))
    }
}
