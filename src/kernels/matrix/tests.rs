use fastrand::Rng;
use half::{bf16, f16};

use super::*;
use crate::kernels::formats::{FlatBlock, MinsBlock, SignedBlock};

/// A stored matrix in memory.
pub struct Stored {
    pub shape: MatrixShape,
    bytes: Vec<u8>,
}

impl StoredRows for Stored {
    fn title(&self) -> String {
        "a test's matrix".to_owned()
    }

    fn format(&self) -> Format {
        self.shape.format
    }

    fn read(&self, rows: Range<usize>, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.bytes[rows.start * self.shape.format.bytes(self.shape.columns)..][..into.len()]);
        Ok(())
    }
}

impl Stored {
    pub fn floats(columns: usize, values: &[f32]) -> Self {
        let shape = MatrixShape { rows: values.len() / columns, columns, format: Format::F32 };
        Self { shape, bytes: bytemuck::cast_slice(values).to_vec() }
    }

    /// Codes and integer scales come from `byte`, and floats from `rng`.
    fn generate(shape: MatrixShape, rng: &mut Rng, byte: impl Fn(&mut Rng) -> u8) -> Self {
        let mut bytes = vec![0; shape.rows * shape.format.bytes(shape.columns)];
        for block in bytes.chunks_mut(shape.format.block_bytes()) {
            block.fill_with(|| byte(rng));
            let mut float = || rng.f32() - 0.5;
            match shape.format {
                Format::F32 => block.copy_from_slice(&float().to_le_bytes()),
                Format::BF16 => block.copy_from_slice(&bf16::from_f32(float()).to_le_bytes()),
                Format::Q6_K => block[208..].copy_from_slice(&f16::from_f32(float()).to_le_bytes()),
                _ => block[..2].copy_from_slice(&f16::from_f32(float()).to_le_bytes()),
            }
            if shape.format == Format::Q4_K {
                block[2..4].copy_from_slice(&f16::from_f32(float()).to_le_bytes());
            }
        }
        Self { shape, bytes }
    }

    fn values(&self) -> Vec<f32> {
        let format = self.shape.format;
        let decode = |block: &[u8]| match format {
            Format::F32 => vec![f32::from_le_bytes(block.try_into().unwrap())],
            Format::F16 => vec![f16::from_le_bytes(block.try_into().unwrap()).to_f32()],
            Format::BF16 => vec![bf16::from_le_bytes(block.try_into().unwrap()).to_f32()],
            Format::Q8_0 => FlatBlock::from_q8_0(block.try_into().unwrap()).values().to_vec(),
            Format::Q5_0 => FlatBlock::from_q5_0(block.try_into().unwrap()).values().to_vec(),
            Format::Q4_0 => FlatBlock::from_q4_0(block.try_into().unwrap()).values().to_vec(),
            Format::Q6_K => SignedBlock::from_q6_k(block.try_into().unwrap()).values().to_vec(),
            Format::Q4_K => MinsBlock::from_q4_k(block.try_into().unwrap()).values().to_vec(),
        };
        self.bytes.chunks(format.block_bytes()).flat_map(decode).collect()
    }

    pub fn pack(&self, isa: Isa) -> Matrix {
        Matrix::pack(isa, self.shape, self, Region::new(self.shape.packed_bytes()).unwrap()).unwrap()
    }
}

/// Every instruction set and format, with rows that fill no whole strip and floats that fill no whole panel.
fn cases() -> impl Iterator<Item = (Isa, MatrixShape)> {
    let shapes = Format::ALL.map(|format| {
        let columns = if format.block_len() == 1 { 75 } else { 3 * format.block_len() };
        MatrixShape { rows: 21, columns, format }
    });
    Isa::available().into_iter().flat_map(move |isa| shapes.map(|shape| (isa, shape)))
}

fn multiply(isa: Isa, matrix: &Matrix, inputs: &[f32]) -> Vec<Vec<f32>> {
    let MatrixShape { rows, columns, .. } = matrix.shape();
    let (tokens, mut activations, mut product) = (inputs.len() / columns, Activations::default(), Product::default());
    let writer = activations.writer(tokens, columns, matrix.form());
    for (token, values) in inputs.chunks(columns).enumerate() {
        // SAFETY: there is one thread.
        with_simd!(isa, |simd| unsafe { writer.write(simd, token, 0, values) });
    }
    matrix.multiply(isa, 0..rows, &activations, &mut product);
    let mut outputs = vec![vec![0.0; rows]; tokens];
    outputs.iter_mut().enumerate().for_each(|(token, outputs)| product.gather(token, outputs));
    outputs
}

/// `input_error` is how far rounding may move an input.
fn assert_product(isa: Isa, stored: &Stored, inputs: &[f32], input_error: f64) {
    let (weights, columns) = (stored.values(), stored.shape.columns);
    for (outputs, inputs) in multiply(isa, &stored.pack(isa), inputs).iter().zip(inputs.chunks(columns)) {
        for (&output, weights) in outputs.iter().zip(weights.chunks(columns)) {
            let terms = || weights.iter().zip(inputs).map(|(&weight, &input)| (f64::from(weight), f64::from(input)));
            let expected: f64 = terms().map(|(weight, input)| weight * input).sum();
            let tolerance: f64 = terms().map(|(weight, input)| weight.abs() * (input.abs() * 2e-6 + input_error)).sum();
            let error = (f64::from(output) - expected).abs();
            assert!(error <= tolerance, "{isa} {:?}: {output} is not {expected}", stored.shape);
        }
    }
}

#[test]
fn repacking_changes_no_weight() {
    for (isa, shape) in cases() {
        let stored = Stored::generate(shape, &mut Rng::with_seed(1), |rng| rng.u8(..));
        let (matrix, mut row) = (stored.pack(isa), vec![0.0; shape.columns]);
        for (index, expected) in stored.values().chunks(shape.columns).enumerate() {
            matrix.read_row(index, &mut row);
            assert_eq!(row, expected, "{shape:?}");
        }
    }
}

#[test]
fn a_scale_or_weight_that_is_not_a_number_is_refused() {
    for (isa, shape) in cases() {
        let mut stored = Stored::generate(shape, &mut Rng::with_seed(1), |rng| rng.u8(..));
        let last_block = stored.bytes.len() - shape.format.block_bytes();
        stored.bytes[last_block..].fill(0xff);
        let error = Matrix::pack(isa, shape, &stored, Region::new(shape.packed_bytes()).unwrap()).err().unwrap();
        assert_eq!(error.to_string(), "a test's matrix is damaged: it holds weights that are not finite");
    }
}

#[test]
fn products_equal_a_naive_loop_at_every_token_count() {
    let mut rng = Rng::with_seed(2);
    for (isa, shape) in cases() {
        let stored = Stored::generate(shape, &mut rng, |rng| rng.u8(..));
        for tokens in [1, 2, 3, 4, 5, 7, 17, 18, 23, 43] {
            // Whole numbers with a 127 in every block survive quantizing, so the tolerance can be tight.
            let input = |i: usize| if i % shape.columns % 32 == 5 { 127.0 } else { f32::from(rng.i8(-127..)) };
            assert_product(isa, &stored, &(0..tokens * shape.columns).map(input).collect::<Vec<_>>(), 0.0);
        }
    }
}

#[test]
fn extreme_codes_and_inputs_overflow_no_sum() {
    for (isa, shape) in cases() {
        for byte in [0x00, 0x7f, 0x80, 0xff] {
            let stored = Stored::generate(shape, &mut Rng::with_seed(3), |_| byte);
            let patterns: [fn(usize) -> f32; 4] = [|_| 1e6, |_| -1e-6, |i| if i % 4 < 2 { 1.0 } else { -1.0 }, |_| 0.0];
            let inputs: Vec<_> = patterns.iter().flat_map(|pattern| (0..shape.columns).map(pattern)).collect();
            assert_product(isa, &stored, &inputs, 0.0);
            assert_product(isa, &stored, &inputs.repeat(6), 0.0);
        }
    }
}

#[test]
fn a_token_has_the_same_bits_alone_and_in_any_batch() {
    let mut rng = Rng::with_seed(4);
    for (isa, shape) in cases() {
        let stored = Stored::generate(shape, &mut rng, |rng| rng.u8(..));
        let inputs: Vec<_> = (0..50 * shape.columns).map(|_| 2.0 * rng.f32() - 1.0).collect();
        assert_product(isa, &stored, &inputs, if shape.format.block_len() == 1 { 0.0 } else { 0.5 / 127.0 });

        let matrix = stored.pack(isa);
        let together = multiply(isa, &matrix, &inputs);
        for tokens in [1, 2, 3, 4, 9, 19] {
            let apart = inputs.chunks(tokens * shape.columns).flat_map(|inputs| multiply(isa, &matrix, inputs));
            assert_eq!(apart.collect::<Vec<_>>(), together, "{isa} {shape:?}");
        }
    }
}
