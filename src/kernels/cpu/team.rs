//! The two parallel stages that every operation is made of: readying a batch's inputs, and multiplying them.

use std::ops::Range;

use crate::kernels::{
    Isa, Matrix,
    matrix::{Activations, Forms, LONGEST_BLOCK, Product},
    memory::{SharedRows, Spare},
    pool::Pool,
    simd::{LANES, with_simd},
};

/// A thread's own memory.
#[derive(Default)]
#[repr(align(128))]
pub struct Scratch {
    pub row: Vec<f32>,
    pub products: [Product; 2],
    pub attention: Spare,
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
            with_simd!(isa, |simd| unsafe { writer.write(simd, token, 0, &row[..depth]) });
        });
    }

    /// Sets the inputs for `matrix` from values that are stored by strip, then token.
    pub fn ready_strips(&mut self, tokens: usize, matrix: &Matrix, strips: &[[f32; LANES]]) {
        let (isa, depth) = (self.isa, matrix.shape().columns);
        let writer = self.inputs.writer(tokens, depth, matrix.form());
        self.pool.for_each(depth.div_ceil(LONGEST_BLOCK), &mut self.scratch, |block, _| {
            let start = block * LONGEST_BLOCK;
            let (len, strips) = ((depth - start).min(LONGEST_BLOCK), &strips[start / LANES * tokens..]);
            let mut values = [[0.0; LANES]; LONGEST_BLOCK / LANES];
            with_simd!(isa, |simd| {
                for token in 0..tokens {
                    for (strip, values) in values[..len.div_ceil(LANES)].iter_mut().enumerate() {
                        *values = strips[strip * tokens + token];
                    }
                    // SAFETY: each block is one item.
                    unsafe { writer.write(simd, token, start, &values.as_flattened()[..len]) };
                }
            });
        });
    }

    /// Multiplies the inputs by `matrix`, into a row of `outputs` for each token.
    pub fn project(&mut self, matrix: &Matrix, outputs: &mut Vec<f32>) {
        let (isa, inputs, width) = (self.isa, &self.inputs, matrix.shape().rows);
        let outputs = SharedRows::sized(outputs, inputs.tokens(), width);
        self.pool.for_each(width.div_ceil(LANES), &mut self.scratch, |index, scratch| {
            let (rows, product) = (strip_at(index, width), &mut scratch.products[0]);
            matrix.multiply(isa, rows.clone(), inputs, product);
            for (token, strip) in product.strip().iter().enumerate() {
                // SAFETY: no other item has these columns.
                copy_strip(strip, unsafe { outputs.part(token, rows.clone()) });
            }
        });
    }
}

/// A whole strip is copied without a call.
#[inline(always)]
fn copy_strip(strip: &[f32; LANES], into: &mut [f32]) {
    match <&mut [f32; LANES]>::try_from(&mut *into) {
        Ok(whole) => *whole = *strip,
        Err(_) => into.copy_from_slice(&strip[..into.len()]),
    }
}
