use std::{fs, os::unix::fs::FileExt};

use tempfile::{NamedTempFile, TempDir};

use super::*;
use crate::kernels::Format;

/// Writes a file as the GGUF specification lays it out.
#[derive(Default)]
struct Writer {
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
    data: Vec<u8>,
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

impl Writer {
    fn key(mut self, key: &str, type_id: u32, value: &[u8]) -> Self {
        self.keys.push([&string(key)[..], &type_id.to_le_bytes(), value].concat());
        self
    }

    fn array(self, key: &str, type_id: u32, count: u64, items: &[u8]) -> Self {
        self.key(key, 9, &[&type_id.to_le_bytes()[..], &count.to_le_bytes(), items].concat())
    }

    /// A matrix whose bytes count up from zero.
    fn tensor(mut self, name: &str, type_id: u32, [rows, columns]: [u64; 2], bytes: u8) -> Self {
        self.data.resize(self.data.len().next_multiple_of(32), 0);
        let shape = [&2_u32.to_le_bytes()[..], &columns.to_le_bytes(), &rows.to_le_bytes()].concat();
        let place = [&type_id.to_le_bytes()[..], &(self.data.len() as u64).to_le_bytes()].concat();
        self.tensors.push([string(name), shape, place].concat());
        self.data.extend(0..bytes);
        self
    }

    fn bytes(self) -> Vec<u8> {
        let counts = [self.tensors.len(), self.keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
        let mut file = [b"GGUF\x03\0\0\0".to_vec(), counts, self.keys.concat(), self.tensors.concat()].concat();
        if !self.tensors.is_empty() {
            file.resize(file.len().next_multiple_of(32), 0);
        }
        [file, self.data].concat()
    }
}

fn sample() -> Vec<u8> {
    Writer::default()
        .key("name", 8, &string("gpt-oss"))
        .key("byte", 0, &[200])
        .key("long", 10, &u64::MAX.to_le_bytes())
        .key("negative", 3, &(-2_i16).to_le_bytes())
        .key("epsilon", 6, &0.25_f32.to_le_bytes())
        .key("double", 12, &0.1_f64.to_le_bytes())
        .key("flag", 7, &[1])
        .array("tokens", 8, 2, &[string("a"), string("é")].concat())
        .array("scores", 5, 2, &[-1000_i32, 7].map(i32::to_le_bytes).concat())
        .tensor("q8", 8, [2, 32], 68)
        .tensor("foreign", 139, [1, 256], 32)
        .tensor("q5", 13, [1, 256], 176)
        .bytes()
}

fn open_bytes(bytes: &[u8]) -> Result<Checkpoint> {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("m.gguf"), bytes).unwrap();
    Checkpoint::open(&folder.path().join("m.gguf"))
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", open_bytes(bytes).unwrap_err())
}

fn metadata(checkpoint: &Checkpoint) -> &Metadata {
    let Settings::Gguf(metadata) = checkpoint.settings() else { panic!("not GGUF") };
    metadata
}

#[test]
fn values_are_read_at_any_width() -> Result<()> {
    let checkpoint = open_bytes(&sample())?;
    let metadata = metadata(&checkpoint);
    assert_eq!(metadata.string("name")?, Some("gpt-oss"));
    assert_eq!((metadata.integer("byte")?, metadata.integer("long")?), (Some(200), Some(u64::MAX)));
    assert_eq!(["negative", "epsilon", "double"].map(|key| metadata.float(key).unwrap().unwrap()), [-2.0, 0.25, 0.1]);
    assert_eq!((metadata.boolean("flag")?, metadata.boolean("absent")?), (Some(true), None));
    assert_eq!(metadata.strings("tokens")?.unwrap(), ["a", "é"]);
    assert_eq!(metadata.integers("scores")?.unwrap(), [-1000, 7]);
    assert_eq!(metadata.floats("scores")?.unwrap(), [-1000.0, 7.0]);
    let error = metadata.integer("negative").unwrap_err();
    assert_eq!(error.to_string(), "GGUF key negative is -2, not an integer of zero or more");
    Ok(())
}

#[test]
fn tensors_have_pytorch_shapes_and_named_types() {
    let checkpoint = open_bytes(&sample()).unwrap();
    let (tensor, mut bytes) = (checkpoint.tensor("q8").unwrap(), [0; 2]);
    assert_eq!((tensor.shape.as_slice(), tensor.format().unwrap()), (&[2, 32][..], Format::Q8_0));
    tensor.read_at(66, &mut bytes).unwrap();
    assert_eq!(bytes, [66, 67]);

    let unsupported = |name| checkpoint.tensor(name).unwrap().format().unwrap_err().to_string();
    assert!(unsupported("q5").contains("m.gguf has type Q5_K, which is not supported"));
    assert!(unsupported("foreign").contains("has type number 139"));
}

#[test]
fn a_file_cut_anywhere_is_reported_as_truncated() {
    let whole = sample();
    for size in 0..whole.len() {
        let message = refusal(&whole[..size]);
        assert!(
            message.contains("m.gguf") && message.contains(&format!("truncated: it has {size} bytes")),
            "{message}"
        );
    }
    assert!(refusal(&whole[..whole.len() - 100]).ends_with(&format!("needs at least {}", whole.len())));
}

#[test]
fn malformed_headers_get_their_cause() {
    let new = Writer::default;
    for (bytes, cause) in [
        (b"<!DOCTYPE html>".to_vec(), "does not start with \"GGUF\""),
        (b"GGUF\x01\0\0\0".to_vec(), "version 1 is not supported"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        (new().array("huge", 8, 1 << 60, &[]).bytes(), "at key \"huge\": the header is corrupt"),
        (new().key("general.alignment", 0, &[0]).bytes(), "not a power of two"),
        (new().key("k", 0, &[0]).key("k", 0, &[0]).bytes(), "repeats key \"k\""),
        (new().tensor("t", 0, [1, 1], 4).tensor("t", 0, [1, 1], 4).bytes(), "repeats tensor \"t\""),
        (new().tensor("t", 12, [4, 576], 0).bytes(), "rows of 576 values are not whole Q4_K blocks"),
        (new().tensor("t", 0, [1 << 40, 1 << 40], 0).bytes(), "impossibly large"),
    ] {
        assert!(refusal(&bytes).contains(cause), "{}", refusal(&bytes));
    }
}

#[test]
fn a_split_model_opens_from_its_first_shard() {
    let folder = TempDir::new().unwrap();
    let path = |number: u8| folder.path().join(format!("m-0000{number}-of-00003.gguf"));
    let shard = |index| Writer::default().key("split.no", 2, &[index, 0]).key("split.count", 2, &[3, 0]);
    let refusal = |number| format!("{:#}", Checkpoint::open(&path(number)).unwrap_err());

    fs::write(path(1), shard(0).key("split.tensors.count", 5, &[2, 0, 0, 0]).bytes()).unwrap();
    fs::write(path(2), shard(1).tensor("a", 0, [1, 1], 4).bytes()).unwrap();
    assert!(refusal(1).contains("m-00003-of-00003.gguf: No such file"));
    fs::write(path(3), shard(2).bytes()).unwrap();
    assert!(refusal(1).contains("its shards hold 1 tensors, not 2"));
    fs::write(path(3), shard(2).tensor("b", 0, [1, 1], 4).bytes()).unwrap();
    assert!(Checkpoint::open(&path(1)).unwrap().tensor_names().eq(["a", "b"]));
    assert!(refusal(2).contains("name its first shard, m-00001-of-00003.gguf"));
}

#[test]
fn a_mutated_file_is_refused_or_wholly_readable() {
    let (mut random, whole, mut opened) = (fastrand::Rng::with_seed(1), sample(), 0);
    let file = NamedTempFile::new().unwrap();
    for _ in 0..4000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..4) {
            let (at, value) = (random.usize(..bytes.len() - 8), random.u64(..) >> random.u32(..64));
            match random.u8(..4) {
                0 => bytes[at] ^= 1 << random.u8(..8),
                1 => bytes[at] = random.u8(..14),
                2 => bytes[at..at + 8].fill(255),
                _ => bytes[at..at + 8].copy_from_slice(&value.to_le_bytes()),
            }
        }
        file.as_file().write_all_at(&bytes, 0).unwrap();
        let Ok(checkpoint) = Checkpoint::open(file.path()) else { continue };
        opened += 1;
        for tensor in checkpoint.tensors.values() {
            let Ok(format) = tensor.format() else { continue };
            tensor.read_at(0, &mut vec![0; format.bytes(tensor.shape.iter().product())]).unwrap();
        }
    }
    assert!((500..3500).contains(&opened), "{opened} opened, so one outcome was hardly tried");
}

#[test]
fn a_published_vocabulary_without_tensors_opens() -> Result<()> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/vocab/ggml-vocab-gpt-2.gguf");
    if !path.exists() {
        eprintln!("skipped: {} is absent", path.display());
        return Ok(());
    }
    let checkpoint = Checkpoint::open(&path)?;
    let tokens = metadata(&checkpoint).strings("tokenizer.ggml.tokens")?.unwrap();
    assert_eq!((tokens.len(), &*tokens[262], &*tokens[50256]), (50257, "Ġthe", "<|endoftext|>"));
    assert_eq!(checkpoint.tensor_names().count(), 0);
    Ok(())
}
