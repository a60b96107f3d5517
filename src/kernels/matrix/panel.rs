//! What a layout of weights must provide.

use super::inputs::Inputs;
use crate::kernels::{memory::Plain, simd::Simd};

/// 16 rows of a matrix, as deep as one block of inputs. A lane belongs to a row, so no sum crosses lanes.
pub trait Panel: Plain {
    type Inputs: Inputs;

    /// Adds this panel's part of each token's 16 outputs. A token's arithmetic is the same for every `T`.
    /// Calls `ahead.fetch` once for each 32 inputs.
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: [&Self::Inputs; T],
        totals: &mut [S::Floats; T],
        ahead: &mut impl Ahead,
    );
}

/// A panel in the form that stays in memory.
pub trait PackedPanel: Panel {
    /// The same weights, larger and with less work left to do. It pays when many tokens use it.
    type Unpacked: Panel<Inputs = Self::Inputs>;

    fn unpack<S: Simd>(&self, simd: S, into: &mut Self::Unpacked);

    /// Sets a row from one block of the file's format. The last block of a row of floats may be short.
    fn set_row(&mut self, row: usize, stored: &[u8]);

    /// Sets a row to the nearest that this layout has to `values`.
    fn quantize_row(&mut self, row: usize, values: &[f32]);

    fn read_row(&self, row: usize, values: &mut [f32]);
}

/// Asks memory for the weights that come next, a little at a time.
pub trait Ahead {
    fn fetch<S: Simd>(&mut self, simd: S);
}
