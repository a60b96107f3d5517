//! A TOML table that knows where each of its parts is written, so that every error can point at its line.

use std::{
    ops::Range,
    path::{Path, PathBuf},
};

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::Value;
use serde_path_to_error::Segment;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{problem::Problem, schema::conform};

pub struct Table<'a> {
    entries: DeTable<'a>,
    /// Of the table's name.
    span: Range<usize>,
    /// Where relative paths start.
    folder: &'a Path,
}

impl<'a> Table<'a> {
    pub fn parse(text: &'a str, folder: &'a Path) -> Result<Self, Problem> {
        let document = DeTable::parse(text).map_err(|error| {
            Problem::new(error.span().unwrap_or(0..0), format!("invalid TOML: {}", error.message()))
        })?;
        Ok(Self { entries: document.into_inner(), span: 0..0, folder })
    }

    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Where a key's value is written, if it is.
    pub fn span_of(&self, key: &str) -> Option<Range<usize>> {
        self.entries.get(key).map(Spanned::span)
    }

    pub fn conform_to(&self, schema: &Value) -> Result<(), Problem> {
        conform::table(&self.entries, schema)
    }

    pub fn read<Keys: DeserializeOwned>(&self) -> Result<Keys, Problem> {
        let table = Spanned::new(self.span(), DeValue::Table(self.entries.clone()));
        serde_path_to_error::deserialize(table.into_deserializer()).map_err(|error| {
            let key = error.path().iter().next().map(Segment::to_string).unwrap_or_default();
            Problem::invalid(error.inner().span().unwrap_or(self.span()), &key, error.inner().message())
        })
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        let in_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
        in_home.map_or_else(|| self.folder.join(path), |(rest, home)| home.join(rest))
    }

    /// An absent table reads as an empty one.
    pub fn table(&self, key: &str) -> Self {
        let found = self.entries.get_key_value(key);
        self.child(found.map_or(self.span(), |(name, _)| name.span()), found.map(|(_, value)| value.get_ref()))
    }

    /// The entries of a table whose keys are names that the user chose.
    pub fn named_tables(&self) -> impl Iterator<Item = (String, Self)> {
        (self.entries.iter())
            .map(|(name, value)| (name.get_ref().to_string(), self.child(name.span(), Some(value.get_ref()))))
    }

    fn child(&self, span: Range<usize>, value: Option<&DeValue<'a>>) -> Self {
        Self { entries: value.and_then(DeValue::as_table).cloned().unwrap_or_default(), span, folder: self.folder }
    }
}
