//! Reading a checkpoint's tensors, or parts of them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use crate::{
    checkpoint::{Checkpoint, Tensor},
    kernels::{Format, MatrixShape, StoredRows},
};

fn tensor<'a>(checkpoint: &'a Checkpoint, name: &str, shape: &[usize]) -> Result<&'a Tensor> {
    let tensor = checkpoint.tensor(name).with_context(|| format!("the tensor {name} is missing"))?;
    ensure!(
        tensor.shape == shape,
        "the tensor {name} is {:?}, but the model's settings make it {shape:?}",
        tensor.shape
    );
    Ok(tensor)
}

pub fn read_vector(checkpoint: &Checkpoint, name: &str, len: usize) -> Result<Vec<f32>> {
    let tensor = tensor(checkpoint, name, &[len])?;
    let format = tensor.format()?;
    let (mut bytes, mut values) = (vec![0; format.bytes(len)], vec![0.0; len]);
    tensor.read_at(0, &mut bytes)?;
    format.widen(&bytes, &mut values).with_context(|| format!("cannot read the tensor {name}"))?;
    ensure!(values.iter().all(|value| value.is_finite()), "the tensor {name} is damaged: not all of it is finite");
    Ok(values)
}

/// Part of a stored matrix, and the format to serve it in.
pub struct Slice {
    pub tensor: Tensor,
    pub stored: Format,
    pub served: Format,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// Within each head of this size, even rows are read first and odd rows after.
    pub deinterleave: Option<usize>,
}

impl Slice {
    pub fn whole(checkpoint: &Checkpoint, name: &str, rows: usize, columns: usize) -> Result<Self> {
        let tensor = tensor(checkpoint, name, &[rows, columns])?.clone();
        let stored = tensor.format()?;
        Ok(Self { tensor, stored, served: stored, rows: 0..rows, columns: 0..columns, deinterleave: None })
    }

    pub fn shape(&self) -> MatrixShape {
        MatrixShape { rows: self.rows.len(), columns: self.columns.len(), format: self.served }
    }
}

impl StoredRows for Slice {
    fn title(&self) -> String {
        self.tensor.title()
    }

    fn format(&self) -> Format {
        self.stored
    }

    fn read(&self, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        let stride = self.stored.bytes(self.tensor.shape[1]);
        let offset = |row: usize| {
            let row = self.rows.start + row;
            let stored_row = self.deinterleave.map_or(row, |size| {
                let (head_start, channel) = (row - row % size, row % size);
                head_start + 2 * (channel % (size / 2)) + channel / (size / 2)
            });
            stored_row * stride + self.stored.bytes(self.columns.start)
        };
        let row_bytes = self.stored.bytes(self.columns.len());
        if row_bytes == stride && self.deinterleave.is_none() {
            return self.tensor.read_at(offset(rows.start), into);
        }
        rows.zip(into.chunks_mut(row_bytes)).try_for_each(|(row, into)| self.tensor.read_at(offset(row), into))
    }
}
