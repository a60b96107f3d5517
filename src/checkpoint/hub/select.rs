//! Which of a repository's files a model needs.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};

use crate::{
    checkpoint::{
        file::join_within,
        folder::{self, CONFIG, INDEX, WEIGHTS},
        gguf::ShardName,
    },
    config::{Selection, has_extension},
};

pub const USUAL_FILES: [&str; 3] = [CONFIG, "tokenizer.json", "tokenizer_config.json"];
const OPTIONAL_FILES: [&str; 3] = ["generation_config.json", "chat_template.jinja", "chat_template.json"];

/// Calls `obtain` to put each needed file in `snapshot`, and returns the model's path there.
pub fn gather(
    selection: &Selection,
    names: &BTreeSet<String>,
    snapshot: &Path,
    obtain: impl Fn(&str) -> Result<()>,
) -> Result<PathBuf> {
    let gguf = match selection {
        Selection::Safetensors => return gather_safetensors(names, snapshot, obtain),
        Selection::Tag(tag) => find_tagged(names, tag)?,
        Selection::File(name) if names.contains(name) => name,
        Selection::File(name) => bail!("the repository has no {name:?}{}", gguf_choices(names)),
    };
    let parts = match ShardName::parse(gguf) {
        Some(shard) => (1..=shard.count).map(|number| shard.numbered(number)).collect(),
        None => vec![gguf.to_owned()],
    };
    parts.iter().try_for_each(|part| obtain(part))?;
    join_within(snapshot, &parts[0])
}

fn gather_safetensors(
    names: &BTreeSet<String>,
    snapshot: &Path,
    obtain: impl Fn(&str) -> Result<()>,
) -> Result<PathBuf> {
    let is_whole = names.contains(WEIGHTS);
    ensure!(is_whole || names.contains(INDEX), "the repository has no {WEIGHTS}{}", gguf_choices(names));
    ensure!(names.contains(CONFIG), "the repository has no {CONFIG}");
    USUAL_FILES.into_iter().chain(OPTIONAL_FILES).filter(|&name| names.contains(name)).try_for_each(&obtain)?;
    if is_whole {
        obtain(WEIGHTS)?;
    } else {
        obtain(INDEX)?;
        folder::shard_names(snapshot)?.iter().flatten().try_for_each(|shard| obtain(shard))?;
    }
    Ok(snapshot.to_owned())
}

fn find_tagged<'a>(names: &'a BTreeSet<String>, tag: &str) -> Result<&'a str> {
    let tagged: Vec<_> = gguf_models(names).filter(|name| has_tag(name, tag)).collect();
    match tagged[..] {
        [] => bail!("no GGUF file in the repository is tagged {tag}{}", gguf_choices(names)),
        [only] => Ok(only),
        _ => bail!("several files are tagged {tag}; choose one with hf:OWNER/REPO/FILE.gguf: {tagged:?}"),
    }
}

/// `Q4_K` is no tag of `m-Q4_K_M.gguf`, nor `F16` of `m-BF16.gguf`.
fn has_tag(name: &str, tag: &str) -> bool {
    let (name, tag) = (format!("/{}", name.to_ascii_lowercase()), tag.to_ascii_lowercase());
    let stands_alone =
        |at: usize| name[..at].ends_with(['/', '-', '.', '_']) && name[at + tag.len()..].starts_with(['/', '-', '.']);
    name.match_indices(&tag).any(|(at, _)| stands_alone(at))
}

/// One file for each model: no later shards, split copies of a whole file, vision encoders or MTP heads.
fn gguf_models(names: &BTreeSet<String>) -> impl Iterator<Item = &str> {
    let is_accessory = |name: &str| name.contains("mmproj") || name.split('/').any(|part| part.starts_with("mtp-"));
    let is_repeat = |name: &str| {
        let shard = ShardName::parse(name);
        shard.is_some_and(|shard| shard.numbered(1) != name || names.contains(&format!("{}.gguf", shard.stem)))
    };
    names
        .iter()
        .map(String::as_str)
        .filter(move |name| has_extension(name, "gguf") && !is_accessory(name) && !is_repeat(name))
}

fn gguf_choices(names: &BTreeSet<String>) -> String {
    let models: Vec<_> = gguf_models(names).collect();
    if models.is_empty() {
        return String::new();
    }
    format!("; choose one of its GGUF files with hf:OWNER/REPO:TAG or hf:OWNER/REPO/FILE.gguf: {models:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_picks_one_model_or_lists_the_choices() {
        let names = "m-BF16.gguf m.f16.gguf mmproj-F16.gguf m-Q4_K_M.gguf m-Q4_K_M-00001-of-00002.gguf \
                     Q8_0/m-00001-of-00002.gguf Q8_0/m-00002-of-00002.gguf 1b-Q6_K.gguf 7b-Q6_K.gguf";
        let names = names.split(' ').map(str::to_owned).collect();
        assert_eq!(find_tagged(&names, "F16").unwrap(), "m.f16.gguf");
        assert_eq!(find_tagged(&names, "q4_k_m").unwrap(), "m-Q4_K_M.gguf");
        assert_eq!(find_tagged(&names, "Q8_0").unwrap(), "Q8_0/m-00001-of-00002.gguf");
        assert!(find_tagged(&names, "Q4_K").unwrap_err().to_string().contains("\"m-Q4_K_M.gguf\""));
        assert!(find_tagged(&names, "Q6_K").unwrap_err().to_string().ends_with(r#"["1b-Q6_K.gguf", "7b-Q6_K.gguf"]"#));
    }
}
