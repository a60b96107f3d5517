//! Codes of any width up to 8 bits, packed so that each line of them unpacks in a few vector operations.

use crate::kernels::simd::{LANES, Line, Simd, unroll};

/// `8 * N / BITS` lines of `BITS`-bit codes in `N` lines of memory. A lane is one matrix row's four codes.
///
/// Each plane holds a line in the low bits of its bytes. Its spare high bits join those of the planes before it,
/// and whenever they make a whole code, they are the next line. So a plane is done with soon after it is loaded.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Planes<const BITS: usize, const N: usize>([Line; N]);

/// 32 codes of each of 16 rows.
pub type Codes<const BITS: usize> = Planes<BITS, BITS>;

const EVERY_BYTE: u32 = 0x0101_0101;

/// The bits of a line that one plane holds: `plane >> shift & mask`.
#[derive(Clone, Copy)]
struct Piece {
    shift: u32,
    mask: u32,
}

impl<const BITS: usize, const N: usize> Planes<BITS, N> {
    const LINES: usize = 8 * N / BITS;

    /// By line, then plane.
    const PIECES: [[Piece; N]; 8] = {
        let mut pieces = [[Piece { shift: 0, mask: 0 }; N]; 8];
        let (mut plane, mut line, mut gathered) = (0, 0, 0);
        // The line that is being gathered from spare bits.
        let mut spare = [Piece { shift: 0, mask: 0 }; N];
        while plane < N {
            pieces[line][plane].mask = EVERY_BYTE * ((1 << BITS) - 1);
            line += 1;
            let mut bit = BITS;
            while bit < 8 {
                spare[plane] =
                    Piece { shift: (bit - gathered) as u32, mask: spare[plane].mask | EVERY_BYTE << gathered };
                (bit, gathered) = (bit + 1, gathered + 1);
                if gathered == BITS {
                    pieces[line] = spare;
                    (spare, line, gathered) = ([Piece { shift: 0, mask: 0 }; N], line + 1, 0);
                }
            }
            plane += 1;
        }
        pieces
    };

    /// Line `index`, a code to a byte.
    #[inline(always)]
    pub fn line<S: Simd>(&self, simd: S, index: usize) -> S::Ints {
        let mut line = simd.splat_word(0);
        unroll!(for plane in [0, 1, 2, 3, 4, 5, 6, 7] {
            if plane < N && Self::PIECES[index][plane].mask != 0 {
                let Piece { shift, mask } = Self::PIECES[index][plane];
                let piece = simd.shift_right(simd.load_line(&self.0[plane]), shift);
                line = simd.or(line, simd.and(piece, simd.splat_word(mask)));
            }
        });
        line
    }

    /// Stores one row's codes, four for each line.
    #[inline(always)]
    pub fn set_row(&mut self, row: usize, codes: &[u8]) {
        let words = &codes.as_chunks::<4>().0[..Self::LINES];
        for (plane, stored) in self.0.iter_mut().enumerate() {
            let mut word = 0;
            for (pieces, &codes) in Self::PIECES.iter().zip(words) {
                word |= (u32::from_le_bytes(codes) & pieces[plane].mask) << pieces[plane].shift;
            }
            stored[row % LANES] = word;
        }
    }

    /// One row's codes. Past the last line they are zero.
    pub fn row(&self, row: usize) -> [u8; 32] {
        let word = |pieces: [Piece; N]| {
            (0..N).fold(0, |word, plane| word | (self.0[plane][row] >> pieces[plane].shift & pieces[plane].mask))
        };
        bytemuck::cast(Self::PIECES.map(word).map(u32::to_le_bytes))
    }
}

impl<const BITS: usize> Codes<BITS> {
    #[inline(always)]
    pub fn unpack<S: Simd>(&self, simd: S, into: &mut Codes<8>) {
        unroll!(for index in [0, 1, 2, 3, 4, 5, 6, 7] {
            into.0[index] = simd.store_line(self.line(simd, index));
        });
    }

    /// For each token and row, the dot product of lines `FIRST..END` with the token's `values`, in two 16-bit halves
    /// that begin at its `start`.
    ///
    /// The halves wrap, so only their final values must fit. Starting them at minus the codes' centre times the
    /// inputs' sum both centres the codes and makes twice as many products fit.
    #[inline(always)]
    pub fn dot<S: Simd, I, const T: usize, const FIRST: usize, const END: usize>(
        &self,
        simd: S,
        inputs: &[I; T],
        values: impl Fn(&I) -> &[u32; 8],
        start: impl Fn(&I) -> Option<u32>,
    ) -> [S::Ints; T] {
        let mut sums = [simd.splat_word(0); T];
        unroll!(for index in [0, 1, 2, 3, 4, 5, 6, 7] {
            if FIRST <= index && index < END {
                let codes = self.line(simd, index);
                for t in 0..T {
                    let four = values(&inputs[t])[index];
                    sums[t] = match start(&inputs[t]) {
                        _ if index > FIRST => simd.add_dot_bytes(sums[t], codes, four),
                        Some(start) => simd.add_dot_bytes(simd.splat_word(start), codes, four),
                        None => simd.dot_bytes(codes, four),
                    };
                }
            }
        });
        sums
    }
}
