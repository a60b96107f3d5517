//! Reads a TOML table key by key, so that every error can point at its line.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Result, ensure};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// A mistake in the file.
pub struct Problem {
    span: Range<usize>,
    message: String,
    help: Vec<String>,
}

impl Problem {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: Vec::new() }
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help.push(help.into());
        self
    }

    pub fn render(self, text: &str, path: &Path) -> String {
        let snippet = Snippet::source(text).path(path.to_string_lossy());
        let report = (Level::ERROR.no_name().primary_title(self.message))
            .element(snippet.annotation(AnnotationKind::Primary.span(self.span)))
            .elements(self.help.into_iter().map(|help| Level::HELP.message(help)));
        Renderer::plain().render(&[report])
    }
}

pub struct Table<'a> {
    entries: DeTable<'a>,
    /// Of the table's name.
    span: Range<usize>,
    /// Where relative paths start.
    folder: &'a Path,
    /// The keys that have been asked for.
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn parse(text: &'a str, folder: &'a Path) -> Result<Self, Problem> {
        let document = DeTable::parse(text).map_err(|error| {
            Problem::new(error.span().unwrap_or(0..0), format!("invalid TOML: {}", error.message()))
        })?;
        Ok(Self { entries: document.into_inner(), span: 0..0, folder, known: Vec::new() })
    }

    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Where a key's value is written, if it is.
    pub fn span_of(&self, key: &str) -> Option<Range<usize>> {
        self.entries.get(key).map(Spanned::span)
    }

    /// A value of type `T`, put through `check`.
    pub fn checked<T: DeserializeOwned, U>(
        &mut self,
        key: &'static str,
        check: impl FnOnce(T) -> Result<U>,
    ) -> Result<Option<U>, Problem> {
        self.known.push(key);
        let Some(value) = self.entries.get(key) else { return Ok(None) };
        let invalid = |cause: &str| Problem::new(value.span(), format!("invalid `{key}`: {cause}"));
        let typed = T::deserialize(value.clone().into_deserializer()).map_err(|error| invalid(error.message()))?;
        check(typed).map(Some).map_err(|error| invalid(&format!("{error:#}")))
    }

    pub fn value<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>, Problem> {
        self.checked(key, Ok)
    }

    /// A string, without spaces around it, put through `parse`.
    pub fn parsed<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>, Problem> {
        self.checked(key, |text: String| parse(text.trim()))
    }

    pub fn path(&mut self, key: &'static str) -> Result<Option<PathBuf>, Problem> {
        let path = self.parsed(key, |text| {
            ensure!(!text.is_empty(), "the path is empty");
            Ok(PathBuf::from(text))
        })?;
        Ok(path.map(|path| self.resolve(&path)))
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
        in_home.map_or_else(|| self.folder.join(path), |(rest, home)| home.join(rest))
    }

    /// An absent table reads as an empty one.
    pub fn table(&mut self, key: &'static str) -> Result<Self, Problem> {
        self.known.push(key);
        match self.entries.get_key_value(key) {
            Some((name, value)) => self.child(name.span(), value),
            None => Ok(self.with_entries(self.span(), DeTable::new())),
        }
    }

    /// The entries of a table whose keys are names that the user chose.
    pub fn named_tables(&self) -> impl Iterator<Item = Result<(String, Self), Problem>> {
        self.entries.iter().map(|(name, value)| Ok((name.get_ref().to_string(), self.child(name.span(), value)?)))
    }

    /// Call it once every key has been asked for.
    pub fn refuse_unknown_keys(&self) -> Result<(), Problem> {
        let unknown = self.entries.iter().find(|(key, _)| !self.known.contains(&&**key.get_ref()));
        let Some((key, value)) = unknown else { return Ok(()) };
        let likeness = |known: &str| strsim::jaro_winkler(known, &key.get_ref().to_lowercase());
        let nearest = self.known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or(&"");
        let problem = Problem::new(key.span(), format!("unknown key `{}`", key.get_ref()))
            .help(format!("the nearest known key is `{nearest}`"))
            .help(format!("this table takes {}", self.known.join(", ")));
        let is_cut_name = value.get_ref().get("source").is_some() && self.known.contains(&"source");
        Err(if is_cut_name { problem.help("quote a name with dots, as in [models.\"qwen3.5\"]") } else { problem })
    }

    fn child(&self, name: Range<usize>, value: &Spanned<DeValue<'a>>) -> Result<Self, Problem> {
        match value.get_ref() {
            DeValue::Table(entries) => Ok(self.with_entries(name, entries.clone())),
            other => Err(Problem::new(value.span(), format!("expected a table, found {}", other.type_str()))),
        }
    }

    fn with_entries(&self, span: Range<usize>, entries: DeTable<'a>) -> Self {
        Self { entries, span, folder: self.folder, known: Vec::new() }
    }
}
