//! A folder as `transformers` saves it: `config.json`, and safetensors whole or in shards.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::{
    Checkpoint, Settings, Tensor, Tensors,
    file::{WeightsFile, join_within, read_json},
    has_extension,
};

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const INDEX: &str = "model.safetensors.index.json";

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// `chosen` is a file of weights that the user named: it is read alone, unless it is one of the shards.
pub fn open(folder: &Path, chosen: Option<&Path>) -> Result<Checkpoint> {
    let config = read_json(&folder.join(CONFIG))?.ok_or_else(|| lacks(folder, CONFIG))?;
    let mut tensors = Tensors::new();
    for path in weights_files(folder, chosen)? {
        let file = WeightsFile::open(&path)?;
        let read = add_tensors(&file, &mut tensors);
        read.with_context(|| format!("cannot read {} as safetensors", path.display()))?;
    }
    let settings = Settings::Folder { config: serde_json::Value::Object(config) };
    Ok(Checkpoint { path: folder.to_owned(), settings, tensors })
}

/// The files that the folder's index names, if it has one.
pub fn shard_names(folder: &Path) -> Result<Option<BTreeSet<String>>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    Ok(read_json::<Index>(&folder.join(INDEX))?.map(|index| index.weight_map.into_values().collect()))
}

fn weights_files(folder: &Path, chosen: Option<&Path>) -> Result<Vec<PathBuf>> {
    let whole = folder.join(WEIGHTS);
    if chosen.is_none() && whole.exists() {
        return Ok(vec![whole]);
    }
    let shards = shard_names(folder)?.unwrap_or_default();
    if let Some(chosen) = chosen.filter(|chosen| !shards.iter().any(|shard| chosen.ends_with(shard))) {
        return Ok(vec![chosen.to_owned()]);
    }
    ensure!(!shards.is_empty(), lacks(folder, &format!("{WEIGHTS}, nor shards listed in {INDEX}")));
    let paths: Result<_> = shards.iter().map(|shard| join_within(folder, shard)).collect();
    paths.with_context(|| format!("cannot follow {}", folder.join(INDEX).display()))
}

fn lacks(folder: &Path, what: &str) -> anyhow::Error {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let gguf = files.filter(|path| has_extension(path, "gguf")).min();
    let hint = gguf.map(|path| format!("; for a GGUF model, name the file, such as {}", path.display()));
    anyhow!("{} has no {what}{}", folder.display(), hint.unwrap_or_default())
}

fn add_tensors(file: &Arc<WeightsFile>, tensors: &mut Tensors) -> Result<()> {
    let mut length = [0; 8];
    file.ensure_size(8)?;
    file.file.read_exact_at(&mut length, 0)?;
    let length = u64::from_le_bytes(length);
    ensure!(length <= MAX_HEADER_BYTES, "the file is corrupt or of another kind: its header claims {length} bytes");
    let data_start = 8 + length;
    file.ensure_size(data_start)?;

    let mut header = vec![0; length as usize];
    file.file.read_exact_at(&mut header, 8)?;
    let header: safetensors::tensor::Metadata = serde_json::from_slice(&header).context("the header is corrupt")?;
    file.ensure_size(data_start.saturating_add(header.data_len() as u64))?;

    for (name, info) in header.tensors() {
        let (start, end) = info.data_offsets;
        let tensor = Tensor {
            shape: info.shape.clone(),
            name,
            type_name: info.dtype.to_string(),
            file: Arc::clone(file),
            start: data_start + start as u64,
            size: (end - start) as u64,
        };
        tensor.add_to(tensors)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use safetensors::{Dtype, tensor::TensorView};
    use serde_json::json;
    use tempfile::TempDir;

    use super::*;
    use crate::kernels::Format;

    fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(CONFIG), "\u{feff}{\r\n\"model_type\": \"llama\"}").unwrap();
        for (name, bytes) in files {
            fs::write(folder.path().join(name), bytes).unwrap();
        }
        folder
    }

    /// One tensor of two rows, whose bytes are 0 to 11.
    fn weights(name: &str, dtype: Dtype) -> Vec<u8> {
        let data: Vec<u8> = (0..12).collect();
        let view = TensorView::new(dtype, vec![2, 48 / dtype.bitsize()], &data).unwrap();
        safetensors::serialize([(name, view)], None).unwrap()
    }

    fn refusal(files: &[(&str, &[u8])]) -> String {
        format!("{:#}", Checkpoint::open(folder_with(files).path()).unwrap_err())
    }

    #[test]
    fn a_folder_opens_by_its_own_path_or_a_file_in_it() {
        let folder = folder_with(&[(WEIGHTS, &weights("w", Dtype::BF16)), ("note.txt", "\u{feff}hi".as_bytes())]);
        for name in ["", CONFIG, WEIGHTS] {
            let checkpoint = Checkpoint::open(&folder.path().join(name)).unwrap();
            assert_eq!(checkpoint.path(), folder.path());
            assert!(matches!(checkpoint.settings(), Settings::Folder { config } if config["model_type"] == "llama"));
            assert_eq!(checkpoint.read_text("note.txt").unwrap().unwrap(), "hi");
            assert_eq!(checkpoint.read_json("absent.json").unwrap(), None);

            let (tensor, mut bytes) = (checkpoint.tensor("w").unwrap(), [0; 3]);
            assert_eq!((tensor.shape.as_slice(), tensor.format().unwrap()), (&[2, 3][..], Format::BF16));
            tensor.read_at(9, &mut bytes).unwrap();
            assert_eq!(bytes, [9, 10, 11]);
            assert!(tensor.read_at(10, &mut bytes).is_err());
        }
    }

    #[test]
    fn shards_are_found_through_the_index() {
        let index = json!({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).to_string();
        let (a, b) = (weights("a", Dtype::F16), weights("b", Dtype::F16));
        let files = [(INDEX, index.as_bytes()), ("1.safetensors", &a), ("2.safetensors", &b)];
        let folder = folder_with(&files);
        for name in ["", "2.safetensors"] {
            assert!(Checkpoint::open(&folder.path().join(name)).unwrap().tensor_names().eq(["a", "b"]));
        }
        assert!(refusal(&files[..2]).contains("2.safetensors: No such file"));
    }

    #[test]
    fn a_shard_cannot_lie_outside_the_folder() {
        for shard in ["../other.safetensors", "/other.safetensors", "a/../../other.safetensors"] {
            let index = json!({"weight_map": {"a": shard}}).to_string();
            assert!(refusal(&[(INDEX, index.as_bytes())]).contains("is not a file inside"));
        }
    }

    #[test]
    fn a_file_cut_anywhere_is_reported_as_truncated() {
        let whole = weights("w", Dtype::F16);
        for size in 0..whole.len() {
            let message = refusal(&[(WEIGHTS, &whole[..size])]);
            assert!(message.contains(&format!("{WEIGHTS} as safetensors: the file is truncated: it has {size} bytes")));
        }
    }

    #[test]
    fn an_unsupported_type_is_named_with_its_tensor_and_file() {
        let folder = folder_with(&[(WEIGHTS, &weights("w", Dtype::F8_E4M3))]);
        let message = Checkpoint::open(folder.path()).unwrap().tensor("w").unwrap().format().unwrap_err().to_string();
        assert!(message.starts_with("tensor \"w\" in ") && message.contains("model.safetensors has type F8_E4M3"));
    }

    #[test]
    fn a_file_emptied_after_opening_gives_an_error() {
        let folder = folder_with(&[(WEIGHTS, &weights("w", Dtype::F16))]);
        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        fs::write(folder.path().join(WEIGHTS), "").unwrap();
        let error = checkpoint.tensor("w").unwrap().read_at(0, &mut [0; 4]).unwrap_err();
        assert!(error.to_string().contains("has the file changed"));
    }

    #[test]
    fn common_mistakes_are_told_apart() {
        assert!(refusal(&[("m.gguf", b"")]).contains("for a GGUF model, name the file"));
        assert!(refusal(&[(WEIGHTS, b"version https://git-lfs.github.com/spec/v1\n")]).contains("git lfs pull"));
        assert!(refusal(&[(WEIGHTS, b"<!DOCTYPE html>")]).contains("corrupt or of another kind"));
        assert!(refusal(&[(CONFIG, b"[]")]).contains("config.json: invalid type"));
    }
}
