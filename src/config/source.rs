//! Where a model comes from.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Error, Result, ensure};

const HUB_FORMS: &str = "hf:OWNER/REPO, hf:OWNER/REPO/FILE.gguf or hf:OWNER/REPO:Q4_K_M, with any @REVISION after REPO";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Path(PathBuf),
    Hub(HubSource),
}

/// A model on the Hugging Face Hub. No part of a parsed one can lead out of a folder that it is joined to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubSource {
    /// `OWNER/REPO`.
    pub repo: String,
    /// A branch, a tag or a commit.
    pub revision: String,
    pub selection: Selection,
}

/// Which of a repository's files make the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    Safetensors,
    /// A GGUF file, by its path.
    File(String),
    /// The GGUF file whose name has this tag, such as `Q4_K_M`.
    Tag(String),
}

impl Source {
    pub fn is_gguf(&self) -> bool {
        match self {
            // Some tools store GGUF files under a hash, with no extension.
            Self::Path(path) => {
                let is_part_of_folder = has_extension(path, "safetensors") || has_extension(path, "json");
                has_extension(path, "gguf") || (path.is_file() && !is_part_of_folder)
            }
            Self::Hub(hub) => hub.selection != Selection::Safetensors,
        }
    }

    /// The name of the GGUF file, the folder or the repository.
    pub fn model_name(&self) -> String {
        let path = match self {
            Self::Path(path) => &std::path::absolute(path).unwrap_or_default(),
            Self::Hub(HubSource { selection: Selection::File(file), .. }) => Path::new(file),
            Self::Hub(hub) => Path::new(&hub.repo),
        };
        let name = if has_extension(path, "gguf") {
            path.file_stem()
        } else if has_extension(path, "safetensors") || has_extension(path, "json") {
            path.parent().and_then(Path::file_name)
        } else {
            path.file_name()
        };
        let name = name.map_or("model".into(), |name| name.to_string_lossy());
        name.split_once("-00001-of-").map_or(&*name, |(stem, _)| stem).replace(char::is_control, "_")
    }
}

pub fn has_extension(path: impl AsRef<Path>, extension: &str) -> bool {
    path.as_ref().extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

impl FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(!text.is_empty(), "the source is empty");
        ensure!(!text.contains("://"), "{text:?} is a URL; give a path, or {HUB_FORMS}");
        match text.split_at_checked(3) {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("hf:") => HubSource::parse(rest.trim_start())
                .map(Self::Hub)
                .with_context(|| format!("{text:?} is not {HUB_FORMS}")),
            _ => Ok(Self::Path(text.into())),
        }
    }
}

impl HubSource {
    const MAIN: &str = "main";

    fn parse(text: &str) -> Option<Self> {
        let (text, tag) = text.split_once(':').map_or((text, None), |(text, tag)| (text, Some(tag)));
        let (owner, rest) = text.split_once('/')?;
        let (name, rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
        let (revision, rest) = match rest.strip_prefix('@') {
            // Only a revision such as `refs/pr/1` has slashes.
            Some(rest) => {
                let slash_after = rest.match_indices('/').nth(if rest.starts_with("refs/") { 2 } else { 0 });
                rest.split_at(slash_after.map_or(rest.len(), |(at, _)| at))
            }
            None => (Self::MAIN, rest),
        };
        let selection = match (rest.trim_matches('/'), tag) {
            ("", None) => Selection::Safetensors,
            ("", Some(tag)) if is_word(tag) => Selection::Tag(tag.to_owned()),
            (file, None) if has_extension(file, "gguf") && file.split('/').all(is_name) => {
                Selection::File(file.to_owned())
            }
            _ => return None,
        };
        let is_valid = [owner, name].into_iter().chain(revision.split('/')).all(is_word);
        is_valid.then(|| Self { repo: format!("{owner}/{name}"), revision: revision.to_owned(), selection })
    }
}

fn is_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(char::is_control)
}

fn is_word(text: &str) -> bool {
    is_name(text) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Hub(hub) => hub.fmt(f),
        }
    }
}

impl fmt::Display for HubSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "hf:{}", self.repo)?;
        if self.revision != Self::MAIN {
            write!(f, "@{}", self.revision)?;
        }
        match &self.selection {
            Selection::Safetensors => Ok(()),
            Selection::File(file) => write!(f, "/{file}"),
            Selection::Tag(tag) => write!(f, ":{tag}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hub_form_parses_and_prints_as_written() {
        let (file, tag) = (|file: &str| Selection::File(file.into()), |tag: &str| Selection::Tag(tag.into()));
        for (text, revision, selection) in [
            ("hf:o/r.1", "main", Selection::Safetensors),
            ("hf:o/r.1@v2.0", "v2.0", Selection::Safetensors),
            ("hf:o/r.1/m.gguf", "main", file("m.gguf")),
            ("hf:o/r.1@dev/Q8 0/m.GGUF", "dev", file("Q8 0/m.GGUF")),
            ("hf:o/r.1@refs/pr/7/m.gguf", "refs/pr/7", file("m.gguf")),
            ("hf:o/r.1:Q4_K_M", "main", tag("Q4_K_M")),
            ("hf:o/r.1@refs/pr/7:UD-Q4_K_XL", "refs/pr/7", tag("UD-Q4_K_XL")),
        ] {
            let source = Source::Hub(HubSource { repo: "o/r.1".into(), revision: revision.into(), selection });
            assert_eq!(text.parse::<Source>().unwrap(), source);
            assert_eq!(source.to_string(), text);
        }
    }

    #[test]
    fn malformed_sources_are_shown_the_right_forms() {
        let malformed = "hf: hf:gpt2 hf:o/ hf:../r hf:o/r@ hf:o/r@.. hf:o/r: hf:o/r/m.bin hf:o/r/../m.gguf \
                         hf:o/r/m.gguf:Q4_0 hf:o/r?x hf://o/r https://example.com/m.gguf";
        for text in malformed.split(' ') {
            assert!(text.parse::<Source>().unwrap_err().to_string().contains(HUB_FORMS), "{text}");
        }
    }

    #[test]
    fn a_model_is_named_after_its_file_folder_or_repository() {
        for (source, name) in [
            (" HF:o/Smol-1.7B@dev", "Smol-1.7B"),
            ("hf:o/r/Q8/big-Q8_0-00001-of-00003.gguf", "big-Q8_0"),
            ("models/smol-1.7B.gguf", "smol-1.7B"),
            ("/models/qwen3.5/", "qwen3.5"),
            ("/models/smol/config.json", "smol"),
        ] {
            assert_eq!(source.parse::<Source>().unwrap().model_name(), name);
        }
    }
}
