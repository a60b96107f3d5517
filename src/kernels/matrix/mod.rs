//! Weight matrices, repacked for the multiply without changing a value.
//!
//! A matrix is a run of strips of 16 rows, and a strip is a run of panels. Each format has a panel type; the
//! multiply is written once over them.

mod bytes;
mod flat;
mod float;
mod inputs;
mod multiply;
mod nested;
mod panel;
mod planes;
#[cfg(test)]
pub(super) mod tests;

use std::ops::Range;

use anyhow::{Result, ensure};
use rayon::prelude::*;

pub(super) use self::inputs::{Activations, Forms, LONGEST_BLOCK, quantize};
use self::{inputs::Inputs, panel::PackedPanel, panel::Panel};
use super::{
    Format, Isa,
    formats::Block,
    memory::{Region, Spare},
    simd::{LANES, with_simd},
};

/// Runs `body` with `P` as the panel type of `format`.
macro_rules! with_panel {
    ($format:expr, |$P:ident| $body:expr) => {
        with_panel!($format, $P, $body;
            F32 => float::FloatPanel<f32>, F16 => float::FloatPanel<half::f16>, BF16 => float::FloatPanel<half::bf16>,
            Q8_0 => bytes::BytePanel, Q5_0 => flat::FlatPanel<5, 5>, Q4_0 => flat::FlatPanel<4, 4>,
            Q6_K => nested::SignedPanel, Q4_K => nested::MinsPanel)
    };
    ($format:expr, $P:ident, $body:expr; $($name:ident => $panel:ty),+) => {
        match $format {
            $(Format::$name => {
                type $P = $panel;
                $body
            })+
        }
    };
}

/// A matrix's size and format. `columns` is a whole number of the format's blocks.
#[derive(Clone, Copy, Debug)]
pub struct MatrixShape {
    pub rows: usize,
    pub columns: usize,
    pub format: Format,
}

impl MatrixShape {
    pub fn packed_bytes(self) -> usize {
        with_panel!(self.format, |P| self.rows.div_ceil(LANES) * panels_in_strip::<P>(self.columns) * size_of::<P>())
    }
}

fn panels_in_strip<P: Panel>(columns: usize) -> usize {
    columns.div_ceil(P::Inputs::LEN)
}

/// A matrix's rows as a file stores them.
pub trait StoredRows: Sync {
    /// Names it in errors.
    fn title(&self) -> String;
    fn format(&self) -> Format;
    fn read(&self, rows: Range<usize>, into: &mut [u8]) -> Result<()>;
}

pub struct Matrix {
    shape: MatrixShape,
    panels: Region,
}

impl Matrix {
    /// Packs `stored` into the zeroed `panels`, on all of rayon's threads. Only floats can change format.
    pub(super) fn pack(isa: Isa, shape: MatrixShape, stored: &dyn StoredRows, mut panels: Region) -> Result<Self> {
        assert_eq!(panels.len(), shape.packed_bytes());
        with_panel!(shape.format, |P| pack::<P>(isa, shape, stored, panels.view_mut()))?;
        Ok(Self { shape, panels })
    }

    pub fn shape(&self) -> MatrixShape {
        self.shape
    }

    /// The form in which this matrix takes its inputs.
    pub(super) fn form(&self) -> Forms {
        with_panel!(self.shape.format, |P| <P as Panel>::Inputs::FORM)
    }

    fn strip<P: Panel>(&self, index: usize) -> &[P] {
        let len = panels_in_strip::<P>(self.shape.columns);
        &self.panels.view()[index * len..][..len]
    }

    pub(super) fn read_row(&self, row: usize, values: &mut [f32]) {
        assert!(row < self.shape.rows && values.len() == self.shape.columns);
        with_panel!(self.shape.format, |P| {
            for (panel, values) in self.strip::<P>(row / LANES).iter().zip(values.chunks_mut(<P as Panel>::Inputs::LEN))
            {
                panel.row(row % LANES).dequantize(values);
            }
        });
    }

    /// Multiplies every token by `rows`.
    pub(super) fn multiply(&self, isa: Isa, rows: Range<usize>, inputs: &Activations, into: &mut Product) {
        assert!(inputs.depth == self.shape.columns && inputs.forms.includes(self.form()));
        let (strips, tokens) = (rows.start / LANES..rows.end.div_ceil(LANES), inputs.tokens);
        into.tokens = tokens;
        into.skipped = rows.start % LANES;
        let totals = into.totals.values(strips.len() * tokens);
        with_panel!(self.shape.format, |P| with_simd!(isa, |simd| {
            for (index, strip) in strips.enumerate() {
                let totals = &mut totals[index * tokens..][..tokens];
                multiply::multiply_strip(simd, self.strip::<P>(strip), Inputs::of(inputs), totals, &mut into.unpacked);
            }
        }));
    }
}

/// Some rows' outputs for every token, in a thread's own memory.
#[derive(Default)]
pub(super) struct Product {
    /// By strip, then token.
    totals: Spare,
    tokens: usize,
    /// Rows of the first strip that were not asked for.
    skipped: usize,
    unpacked: Spare,
}

impl Product {
    /// Each token's outputs in the first strip.
    #[inline(always)]
    pub fn strip(&self) -> &[[f32; LANES]] {
        &self.totals.view()[..self.tokens]
    }

    /// Copies a token's outputs, one for each row that was multiplied.
    #[inline(always)]
    pub fn gather(&self, token: usize, outputs: &mut [f32]) {
        let strips = self.totals.view::<[f32; LANES]>()[token..].iter().step_by(self.tokens);
        match outputs.as_chunks_mut() {
            (whole, []) if self.skipped == 0 => whole.iter_mut().zip(strips).for_each(|(into, strip)| *into = *strip),
            _ => outputs.iter_mut().zip(strips.flatten().skip(self.skipped)).for_each(|(into, value)| *into = *value),
        }
    }
}

fn pack<P: PackedPanel>(isa: Isa, shape: MatrixShape, stored: &dyn StoredRows, panels: &mut [P]) -> Result<()> {
    let (from, depth) = (stored.format(), P::Inputs::LEN);
    let row_bytes = from.bytes(shape.columns);
    let buffers = || (vec![0; LANES * row_bytes], vec![0.0; shape.columns]);
    let strips = panels.par_chunks_mut(panels_in_strip::<P>(shape.columns)).enumerate();
    strips.with_min_len(16).try_for_each_init(buffers, |(bytes, values), (index, strip)| {
        let rows = index * LANES..shape.rows.min((index + 1) * LANES);
        let bytes = &mut bytes[..rows.len() * row_bytes];
        stored.read(rows, bytes)?;
        let mut is_finite = true;
        for (row, bytes) in bytes.chunks(row_bytes).enumerate() {
            if from == shape.format {
                with_simd!(isa, |_simd| {
                    for (panel, stored) in strip.iter_mut().zip(bytes.chunks(from.bytes(depth))) {
                        let block = P::Block::decode(stored);
                        is_finite &= block.is_finite();
                        panel.set_row(row, &block);
                    }
                });
            } else {
                from.widen(bytes, values)?;
                is_finite &= values.iter().fold(true, |all, value| all & value.is_finite());
                for (panel, values) in strip.iter_mut().zip(values.chunks(depth)).filter(|_| is_finite) {
                    panel.set_row(row, &Block::nearest(values));
                }
            }
        }
        ensure!(is_finite, "{} is damaged: it holds weights that are not finite", stored.title());
        Ok(())
    })
}
