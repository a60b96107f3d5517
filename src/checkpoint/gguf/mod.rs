//! GGUF files, versions 2 and 3, whole or split.

mod metadata;
mod reader;
mod shard;
#[cfg(test)]
mod tests;
mod types;

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};

pub use metadata::Metadata;
pub use shard::ShardName;

use super::{Checkpoint, Settings, Tensor, Tensors, file::WeightsFile};
use reader::Reader;

const DEFAULT_ALIGNMENT: u64 = 32;
const MAX_DIMENSIONS: u32 = 4;

pub fn open(path: &Path) -> Result<Checkpoint> {
    let mut tensors = Tensors::new();
    let metadata = read(path, &mut tensors)?;
    let rest = read_other_shards(path, &metadata, &mut tensors);
    rest.with_context(|| format!("cannot read the split model {}", path.display()))?;
    Ok(Checkpoint { path: path.to_owned(), settings: Settings::Gguf(metadata), tensors })
}

fn read_other_shards(path: &Path, metadata: &Metadata, tensors: &mut Tensors) -> Result<()> {
    let Some(count @ 2..) = metadata.integer("split.count")? else { return Ok(()) };
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = ShardName::parse(&file_name).filter(|name| name.count == count);
    let name =
        name.with_context(|| format!("its {count} shards must be named NAME-00001-of-{count:05}.gguf and on"))?;
    ensure!(metadata.integer("split.no")?.unwrap_or(0) == 0, "name its first shard, {}", name.numbered(1));

    for number in 2..=count {
        let shard = name.numbered(number);
        let own = read(&path.with_file_name(&shard), tensors)?;
        ensure!(own.integer("split.no")? == Some(number - 1), "{shard} is not shard {number}, whatever its name says");
    }
    if let Some(expected) = metadata.integer("split.tensors.count")? {
        ensure!(tensors.len() as u64 == expected, "its shards hold {} tensors, not {expected}", tensors.len());
    }
    Ok(())
}

fn read(path: &Path, tensors: &mut Tensors) -> Result<Metadata> {
    read_header(&WeightsFile::open(path)?, tensors).with_context(|| format!("cannot read {} as GGUF", path.display()))
}

fn read_header(file: &Arc<WeightsFile>, tensors: &mut Tensors) -> Result<Metadata> {
    let mut reader = Reader::new(file);
    ensure!(reader.array()? == *b"GGUF", "the file is corrupt or of another kind: it does not start with \"GGUF\"");
    let version = reader.u32()?;
    ensure!(!matches!(version.swap_bytes(), 2 | 3), "big-endian files are not supported");
    ensure!(matches!(version, 2 | 3), "version {version} is not supported (2 and 3 are)");

    let (tensor_count, key_count) = (reader.count(24)?, reader.count(13)?);
    let metadata = Metadata::read(&mut reader, key_count)?;
    let table = (0..tensor_count).map(|_| read_tensor(&mut reader, file)).collect::<Result<Vec<_>>>()?;

    let alignment = metadata.integer("general.alignment")?.unwrap_or(DEFAULT_ALIGNMENT);
    ensure!(alignment.is_power_of_two(), "general.alignment is {alignment}, which is not a power of two");
    let data_start = reader.position().next_multiple_of(alignment);
    let mut end = 0;
    for mut tensor in table {
        ensure!(tensor.start % alignment == 0, "tensor {:?} is not aligned to {alignment} bytes", tensor.name);
        tensor.start = tensor.start.saturating_add(data_start);
        end = tensor.start.saturating_add(tensor.size).max(end);
        tensor.add_to(tensors)?;
    }
    file.ensure_size(end)?;
    Ok(metadata)
}

/// The result's `start` counts from the end of the header.
fn read_tensor(reader: &mut Reader, file: &Arc<WeightsFile>) -> Result<Tensor> {
    let name = reader.string()?;
    let rank = reader.u32()?;
    ensure!(rank <= MAX_DIMENSIONS, "tensor {name:?} has {rank} dimensions, and the limit is {MAX_DIMENSIONS}");
    let mut shape = (0..rank).map(|_| Ok(reader.u64()? as usize)).collect::<Result<Vec<_>>>()?;
    shape.reverse();
    let (type_name, size) = types::describe(reader.u32()?, &shape).with_context(|| format!("tensor {name:?}"))?;
    Ok(Tensor { shape, name, type_name, file: Arc::clone(file), start: reader.u64()?, size })
}
