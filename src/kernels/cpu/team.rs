//! The two parallel stages that every operation is made of: readying a batch's inputs, and multiplying them.

use std::ops::Range;

use crate::kernels::{
    Isa, Matrix,
    matrix::{Activations, Forms, Product},
    memory::SharedRows,
    pool::Pool,
    simd::LANES,
};

/// A thread's own memory.
#[derive(Default)]
#[repr(align(128))]
pub struct Scratch {
    pub row: Vec<f32>,
    pub products: [Product; 2],
}

/// The threads, and the inputs of the next matrices.
pub struct Team {
    pub isa: Isa,
    pub pool: Pool,
    pub scratch: Vec<Scratch>,
    pub inputs: Activations,
}

/// Cuts `0..len` into ranges of one strip.
pub fn strip_at(index: usize, len: usize) -> Range<usize> {
    index * LANES..len.min((index + 1) * LANES)
}

impl Team {
    /// Sets the inputs for `matrices`. `fill` gives each token's values.
    pub fn ready(&mut self, tokens: usize, matrices: &[&Matrix], fill: impl Fn(usize, &mut [f32]) + Sync) {
        let (isa, depth) = (self.isa, matrices[0].shape().columns);
        let forms = matrices.iter().fold(Forms::default(), |forms, matrix| forms.with(matrix.form()));
        let writer = self.inputs.writer(tokens, depth, forms);
        self.pool.for_each(tokens, &mut self.scratch, |token, Scratch { row, .. }| {
            if row.len() < depth {
                row.resize(depth, 0.0);
            }
            fill(token, &mut row[..depth]);
            // SAFETY: each token is one item.
            unsafe { writer.write(isa, token, &row[..depth]) };
        });
    }

    /// Multiplies the inputs by `matrix`, into a row of `outputs` for each token.
    pub fn project(&mut self, matrix: &Matrix, outputs: &mut Vec<f32>) {
        let (isa, inputs, width) = (self.isa, &self.inputs, matrix.shape().rows);
        let outputs = SharedRows::sized(outputs, inputs.tokens(), width);
        self.pool.for_each(width.div_ceil(LANES), &mut self.scratch, |index, scratch| {
            let (rows, product) = (strip_at(index, width), &mut scratch.products[0]);
            matrix.multiply(isa, rows.clone(), inputs, product);
            for token in 0..inputs.tokens() {
                // SAFETY: no other item has these columns.
                copy_strip(&product.vectors(token)[0], unsafe { outputs.part(token, rows.clone()) });
            }
        });
    }
}

/// A whole strip is copied without a call.
#[inline(always)]
pub fn copy_strip(strip: &[f32; LANES], into: &mut [f32]) {
    match <&mut [f32; LANES]>::try_from(&mut *into) {
        Ok(whole) => *whole = *strip,
        Err(_) => into.copy_from_slice(&strip[..into.len()]),
    }
}
