//! From tp906's `models.ini` to `paced.toml`.

mod ini;
#[cfg(test)]
mod tests;

use std::{num::NonZero, path::Path};

use anyhow::Result;
use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use super::{Source, problem::Problem, read_text};
use ini::{Section, Setting};

#[derive(Debug, Default)]
pub struct Imported {
    /// Of `paced.toml`.
    pub lines: Vec<String>,
    /// What did not carry over as it was written, each with its line's number.
    pub notes: Vec<(usize, String)>,
}

impl Imported {
    pub fn load(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        Self::parse(&text).map_err(|problem| problem.locate(&text, path))
    }

    fn parse(text: &str) -> Result<Self, Problem> {
        let sections = ini::parse(text)?;
        if sections.is_empty() {
            return Err(Problem::new(0..0, "the file names no model").help("a model is a `[name]` and its `path`"));
        }
        let mut imported = Self::default();
        for (index, section) in sections.iter().enumerate() {
            imported.add_model(section, index == 0)?;
        }
        Ok(imported)
    }

    fn add_model(&mut self, section: &Section, is_first: bool) -> Result<(), Problem> {
        self.lines.extend((!is_first).then(String::new));
        self.lines.push(format!("[models.{}]", TomlKeyBuilder::new(section.name).as_default().to_toml_key()));
        let given = || section.settings.iter().filter(|setting| !setting.value.is_empty());
        if !given().any(|setting| setting.key == "path") {
            return Err(Problem::new(section.line.span.clone(), "this model has no `path`"));
        }
        given().try_for_each(|setting| self.add_setting(setting))?;
        self.lines.extend((!is_first).then(|| "load = \"on-demand\"".to_owned()));
        Ok(())
    }

    fn add_setting(&mut self, Setting { key, value, is_cut, line }: &Setting) -> Result<(), Problem> {
        let invalid = |cause: &str| Problem::invalid(line.span.clone(), key, cause);
        let mut note = |note: &str| self.notes.push((line.number, note.to_owned()));
        let quoted = TomlStringBuilder::new(value).as_basic().to_toml_value();
        let count = value.parse::<NonZero<u32>>().map(|count| count.to_string());
        self.lines.push(match key.as_str() {
            "path" => {
                let source: Source = value.parse().map_err(|error| invalid(&format!("{error:#}")))?;
                if *is_cut {
                    note(&format!("the path ends at {quoted}, where a comment starts; quote it to keep the rest"));
                }
                if matches!(source, Source::Path(path) if path.is_relative() && !path.starts_with("~")) {
                    note("this path is relative, so it will start at the folder of paced.toml");
                }
                format!("source = {quoted}")
            }
            "max_seq" => format!("context = {}", count.map_err(|_| invalid("expected a whole number above 0"))?),
            "mtp" | "tp" => {
                note(&format!("paced has no `{key}` yet, so it became a comment"));
                format!("# {key} = {}", count.unwrap_or(quoted))
            }
            _ => {
                note(&format!("unknown key `{key}` became a comment; tp906's keys are path, mtp, tp and max_seq"));
                format!("# {key} = {quoted}")
            }
        });
        Ok(())
    }
}
