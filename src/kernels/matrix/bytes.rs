//! Signed 8-bit weights with one scale for 32: Q8_0. Two of their products overflow 16 bits, so they are multiplied
//! as 16-bit numbers.

use half::f16;

use super::{
    inputs::WideInputs,
    panel::{Ahead, PackedPanel, Panel, Totals, add_scaled_sums},
    planes::Codes,
};
use crate::kernels::{
    formats::FlatBlock,
    memory::Plain,
    simd::{LANES, Line, Simd, unroll},
};

#[derive(Clone, Copy)]
#[repr(C)]
pub struct BytePanel {
    weights: Codes<8>,
    scale: [f16; LANES],
}

/// For Winograd's inner product: `w0 x0 + w1 x1 = (w0 + x1)(w1 + x0) - w0 w1 - x0 x1`, whose last two terms are
/// known beforehand. The sum is exactly the same, and half of its multiplies become adds, which more ports can run.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct WinogradPanel {
    /// Each line's even weights, then its odd ones.
    weights: [[Line; 2]; 8],
    /// The sum of each even weight times the odd one after it.
    cross: Line,
    scale: [f16; LANES],
}

// SAFETY: arrays of numbers, each a multiple of 32 bytes long.
unsafe impl Plain for BytePanel {}
// SAFETY: likewise.
unsafe impl Plain for WinogradPanel {}

impl Panel for BytePanel {
    type Inputs = WideInputs;

    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: &[WideInputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    ) {
        ahead.fetch(simd);
        let mut sums = [simd.splat_word(0); T];
        unroll!(for line in [0, 1, 2, 3, 4, 5, 6, 7] {
            for (parity, weights) in simd.split_bytes(self.weights.line(simd, line)).into_iter().enumerate() {
                for t in 0..T {
                    sums[t] = simd.add_dot_halves(sums[t], weights, inputs[t].values[parity][line]);
                }
            }
        });
        add_scaled_sums(simd, totals, sums, simd.load_f16(&self.scale), |t| inputs[t].scale);
    }
}

impl Panel for WinogradPanel {
    type Inputs = WideInputs;

    #[inline(always)]
    fn accumulate<S: Simd, const T: usize>(
        &self,
        simd: S,
        inputs: &[WideInputs; T],
        totals: &mut Totals<T>,
        ahead: &mut impl Ahead,
    ) {
        ahead.fetch(simd);
        let mut sums = [simd.splat_word(0); T];
        for t in 0..T {
            sums[t] = simd.sub_words(simd.splat_word(inputs[t].start), simd.load_line(&self.cross));
        }
        unroll!(for line in [0, 1, 2, 3, 4, 5, 6, 7] {
            let weights = [simd.load_line(&self.weights[line][0]), simd.load_line(&self.weights[line][1])];
            for t in 0..T {
                let [even, odd] = &inputs[t].values;
                sums[t] = simd.add_dot_of_sums(sums[t], weights, [odd[line], even[line]]);
            }
        });
        add_scaled_sums(simd, totals, sums, simd.load_f16(&self.scale), |t| inputs[t].scale);
    }
}

impl PackedPanel for BytePanel {
    type Block = FlatBlock<8>;
    type Unpacked = WinogradPanel;

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, into: &mut WinogradPanel) {
        let mut cross = simd.splat_word(0);
        unroll!(for line in [0, 1, 2, 3, 4, 5, 6, 7] {
            let [even, odd] = simd.split_bytes(self.weights.line(simd, line));
            into.weights[line] = [simd.store_line(even), simd.store_line(odd)];
            cross = simd.add_words(cross, simd.dot_halves(even, odd));
        });
        (into.cross, into.scale) = (simd.store_line(cross), self.scale);
    }

    #[inline(always)]
    fn set_row(&mut self, row: usize, block: &FlatBlock<8>) {
        self.scale[row] = block.scale;
        self.weights.set_row(row, &block.codes.map(|code| code ^ 128));
    }

    fn row(&self, row: usize) -> FlatBlock<8> {
        FlatBlock { scale: self.scale[row], codes: self.weights.row(row).map(|weight| weight ^ 128) }
    }
}
