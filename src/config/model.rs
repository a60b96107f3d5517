//! The `[models.NAME]` tables, and the `[defaults]` that they inherit.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    KvType, LoadPolicy, Quantize, SamplingDefaults, Source,
    problem::Problem,
    schema::{applies_live, reloads_model},
    table::Table,
    text::{FromText, Text},
};

/// The keys that `[defaults]` cannot hold.
pub(super) const OWN_KEYS: [&str; 2] = ["source", "aliases"];

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("required" = ["source"]))]
pub(super) struct ModelKeys {
    /// A GGUF file, a safetensors folder, "hf:OWNER/REPO", "hf:OWNER/REPO/FILE.gguf" or "hf:OWNER/REPO:Q4_K_M".
    #[schemars(transform = reloads_model)]
    source: Option<Text<Source>>,
    /// Other names for the model.
    #[schemars(transform = applies_live, extend("default" = []))]
    aliases: Option<Vec<String>>,
    /// What safetensors weights are converted to as they load. By default, they are served as stored.
    #[schemars(transform = reloads_model)]
    quantize: Option<Text<Quantize>>,
    /// The longest prompt plus reply, in tokens. By default, the model's own.
    #[schemars(transform = reloads_model, range(min = 1))]
    context: Option<usize>,
    /// Whether the model loads at once, or when a request names it.
    #[schemars(transform = applies_live, extend("default" = "startup"))]
    load: Option<Text<LoadPolicy>>,
    /// Unloads the model after this long without a request, such as "10m".
    #[schemars(transform = applies_live, extend("default" = "never"))]
    idle_unload: Option<Text<IdleLimit>>,
    /// A cap on the model's KV cache, such as "4GiB". By default, whatever `memory` has free.
    #[schemars(transform = reloads_model)]
    kv_memory: Option<Text<ByteSize>>,
    /// How the KV cache stores its values. "q8" takes about half the memory.
    #[schemars(transform = reloads_model, extend("default" = "f16"))]
    kv_type: Option<Text<KvType>>,
    /// How many requests may wait. Past it, clients get 429.
    #[schemars(transform = applies_live, range(min = 1), extend("default" = 256))]
    max_queue: Option<usize>,
    /// A Jinja file that replaces the model's own chat template.
    #[schemars(transform = reloads_model)]
    chat_template: Option<Text<PathBuf>>,
    /// Sampling values for requests that give none.
    #[schemars(transform = applies_live)]
    sampling: Option<SamplingDefaults>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub name: String,
    pub source: Source,
    pub aliases: Vec<String>,
    /// Never set for a GGUF source.
    pub quantize: Option<Quantize>,
    /// `None` takes the model's own.
    pub context: Option<Context>,
    pub load: LoadPolicy,
    pub idle_unload: Option<Duration>,
    pub kv_memory: Option<u64>,
    pub kv_type: KvType,
    pub max_queue: usize,
    pub chat_template: Option<PathBuf>,
    pub sampling: SamplingDefaults,
}

/// The longest prompt plus reply, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Exactly(usize),
    /// Inherited from `[defaults]`, so a model whose own context is shorter keeps its own.
    AtMost(usize),
}

impl ModelConfig {
    /// With every other key at its default.
    pub fn new(name: String, source: Source) -> Self {
        Self {
            name,
            source,
            aliases: Vec::new(),
            quantize: None,
            context: None,
            load: LoadPolicy::default(),
            idle_unload: None,
            kv_memory: None,
            kv_type: KvType::default(),
            max_queue: 256,
            chat_template: None,
            sampling: SamplingDefaults::default(),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.aliases.iter().any(|alias| alias == name)
    }

    /// Whether the two differ only in keys that apply to a running model.
    pub fn loads_same_as(&self, other: &Self) -> bool {
        let Self { aliases, max_queue, load, idle_unload, sampling, .. } = other.clone();
        Self { aliases, max_queue, load, idle_unload, sampling, ..self.clone() } == *other
    }

    /// Sets the keys that `[defaults]` can hold too.
    fn overlay(self, keys: ModelKeys, table: &Table, context: fn(usize) -> Context) -> Self {
        Self {
            quantize: keys.quantize.map(|Text(format)| format).or(self.quantize),
            context: keys.context.map(context).or(self.context),
            load: keys.load.map_or(self.load, |Text(policy)| policy),
            idle_unload: keys.idle_unload.map_or(self.idle_unload, |Text(IdleLimit(limit))| limit),
            kv_memory: keys.kv_memory.map(|Text(size)| size.0).or(self.kv_memory),
            kv_type: keys.kv_type.map_or(self.kv_type, |Text(kind)| kind),
            max_queue: keys.max_queue.unwrap_or(self.max_queue),
            chat_template: keys.chat_template.map(|Text(path)| table.resolve(&path)).or(self.chat_template),
            sampling: keys.sampling.unwrap_or_default().or(&self.sampling),
            ..self
        }
    }

    fn read(name: String, table: &Table, defaults: &Self) -> Result<Self, Problem> {
        let mut keys: ModelKeys = table.read()?;
        let source = match keys.source.take() {
            Some(Text(Source::Path(path))) => Source::Path(table.resolve(&path)),
            Some(Text(hub)) => hub,
            None => return Err(Problem::new(table.span(), "this model has no `source`").help(EXAMPLE)),
        };
        let aliases = keys.aliases.take().unwrap_or_default();
        let mut model = Self { name, source, aliases, ..defaults.clone() }.overlay(keys, table, Context::Exactly);
        if model.source.is_gguf() {
            if let Some(span) = table.span_of("quantize") {
                let problem = Problem::new(span, "`quantize` is for safetensors, and this source is GGUF");
                return Err(problem.help("a GGUF file is served as it is stored"));
            }
            model.quantize = None;
        }
        Ok(model)
    }
}

const EXAMPLE: &str = "a model takes two lines:\n[models.smol]\nsource = \"hf:HuggingFaceTB/SmolLM2-360M-Instruct\"";

pub(super) fn read_all(tables: &Table, defaults: &Table) -> Result<Vec<ModelConfig>, Problem> {
    let nameless = ModelConfig::new(String::new(), Source::Path(PathBuf::new()));
    let defaults = nameless.overlay(defaults.read()?, defaults, Context::AtMost);
    let (mut models, mut owners) = (Vec::new(), HashMap::new());
    for (name, table) in tables.named_tables() {
        let model = ModelConfig::read(name, &table, &defaults)?;
        claim_names(&model, &table, &mut owners)?;
        models.push(model);
    }
    if models.is_empty() {
        return Err(Problem::new(tables.span(), "the file names no model").help(EXAMPLE));
    }
    Ok(models)
}

pub(super) fn refuse_own_keys(defaults: &Table) -> Result<(), Problem> {
    match OWN_KEYS.into_iter().find_map(|key| Some((key, defaults.span_of(key)?))) {
        Some((key, span)) => {
            Err(Problem::new(span, format!("`{key}` belongs to one model, and cannot be in [defaults]")))
        }
        None => Ok(()),
    }
}

/// `owners` maps each name and alias so far to its model.
fn claim_names(model: &ModelConfig, table: &Table, owners: &mut HashMap<String, String>) -> Result<(), Problem> {
    let aliases = model.aliases.iter().map(|alias| (alias, table.span_of("aliases").unwrap_or_default()));
    for (name, span) in [(&model.name, table.span())].into_iter().chain(aliases) {
        if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
            let problem = Problem::new(span, format!("{name:?} cannot name a model"));
            return Err(problem.help("a name is not empty, and has no control characters or spaces at its ends"));
        }
        if let Some(owner) = owners.insert(name.clone(), model.name.clone()) {
            return Err(Problem::new(span, format!("the name {name:?} is already taken by model {owner:?}")));
        }
    }
    Ok(())
}

/// With "never", a model can opt out of the limit in `[defaults]`.
struct IdleLimit(Option<Duration>);

impl FromText for IdleLimit {
    fn from_text(text: &str) -> anyhow::Result<Self> {
        (!text.eq_ignore_ascii_case("never")).then(|| Duration::from_text(text)).transpose().map(Self)
    }
}
