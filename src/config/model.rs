//! The `[models.NAME]` tables, and the `[defaults]` that they inherit.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use super::{
    SamplingDefaults, Source,
    table::{Problem, Table},
    values::{KvType, LoadPolicy, Quantize, at_least_one, parse_duration, parse_size},
};

#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub name: String,
    pub source: Source,
    pub aliases: Vec<String>,
    /// Never set for a GGUF source.
    pub quantize: Option<Quantize>,
    /// `None` takes the model's own.
    pub context: Option<Context>,
    pub kv_memory: Option<u64>,
    pub kv_type: KvType,
    pub max_queue: usize,
    pub load: LoadPolicy,
    pub idle_unload: Option<Duration>,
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
            kv_memory: None,
            kv_type: KvType::default(),
            max_queue: 256,
            load: LoadPolicy::default(),
            idle_unload: None,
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

    /// Reads the keys that `[defaults]` can hold too.
    fn overlay(self, table: &mut Table, context: fn(usize) -> Context) -> Result<Self, Problem> {
        Ok(Self {
            quantize: table.parsed("quantize", str::parse)?.or(self.quantize),
            context: table.checked("context", at_least_one)?.map(context).or(self.context),
            kv_memory: table.parsed("kv_memory", parse_size)?.or(self.kv_memory),
            kv_type: table.parsed("kv_type", str::parse)?.unwrap_or(self.kv_type),
            max_queue: table.checked("max_queue", at_least_one)?.unwrap_or(self.max_queue),
            load: table.parsed("load", str::parse)?.unwrap_or(self.load),
            idle_unload: table.parsed("idle_unload", parse_duration)?.or(self.idle_unload),
            chat_template: table.path("chat_template")?.or(self.chat_template),
            sampling: self.sampling.overlay(table.table("sampling")?)?,
            ..self
        })
    }

    fn read(name: String, table: &mut Table, defaults: &Self) -> Result<Self, Problem> {
        let source = table.parsed("source", str::parse)?;
        let aliases = table.value("aliases")?.unwrap_or_default();
        let mut model = Self { name, aliases, ..defaults.clone() }.overlay(table, Context::Exactly)?;
        table.refuse_unknown_keys()?;

        model.source = match source {
            Some(Source::Path(path)) => Source::Path(table.resolve(&path)),
            Some(hub) => hub,
            None => return Err(Problem::new(table.span(), "this model has no `source`").help(EXAMPLE)),
        };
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

pub(super) fn read_all(tables: &Table, defaults: Table) -> Result<Vec<ModelConfig>, Problem> {
    let defaults = read_defaults(defaults)?;
    let (mut models, mut owners) = (Vec::new(), HashMap::new());
    for entry in tables.named_tables() {
        let (name, mut table) = entry?;
        let model = ModelConfig::read(name, &mut table, &defaults)?;
        claim_names(&model, &table, &mut owners)?;
        models.push(model);
    }
    if models.is_empty() {
        return Err(Problem::new(tables.span(), "the file names no model").help(EXAMPLE));
    }
    Ok(models)
}

/// The result is a pattern for models to start from, and has no name or source of its own.
fn read_defaults(mut table: Table) -> Result<ModelConfig, Problem> {
    for key in ["source", "aliases"] {
        if let Some(span) = table.span_of(key) {
            return Err(Problem::new(span, format!("`{key}` belongs to one model, and cannot be in [defaults]")));
        }
    }
    let defaults =
        ModelConfig::new(String::new(), Source::Path(PathBuf::new())).overlay(&mut table, Context::AtMost)?;
    table.refuse_unknown_keys()?;
    Ok(defaults)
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
