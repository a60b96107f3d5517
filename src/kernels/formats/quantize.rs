//! Quantizing at load. It runs on billions of weights with baseline CPU features, so the loops are written to
//! autovectorise there: comparisons stand in for `f32::max`, and additions for `round` and `as`.

use std::{array, iter::zip};

use half::f16;

use super::{FlatBlock, MinsBlock, SignedBlock};

/// Adding this to a small number rounds it to an integer, which the sum's low bits then hold.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[inline(always)]
fn nearest(x: f32) -> f32 {
    (x + ROUNDER) - ROUNDER
}

#[inline(always)]
fn floor(x: f32) -> f32 {
    nearest(x) - if nearest(x) > x { 1.0 } else { 0.0 }
}

#[inline(always)]
fn nearest_ties_away(x: f32) -> f32 {
    floor(x.abs() + 0.5f32.next_down()).copysign(x)
}

#[inline(always)]
fn nearest_byte(x: f32) -> u8 {
    (x + ROUNDER).to_bits() as u8
}

/// `x`, or `bound` if that is larger or `x` is NaN.
#[inline(always)]
fn at_least(x: f32, bound: f32) -> f32 {
    if x > bound { x } else { bound }
}

#[inline(always)]
fn at_most(x: f32, bound: f32) -> f32 {
    if x < bound { x } else { bound }
}

#[inline(always)]
fn inverse_or_zero(x: f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { 0.0 } else { 1.0 / x }
}

/// The least and the greatest of each lane and zero.
#[inline(always)]
fn lane_bounds<const LANES: usize>(rows: &[[f32; LANES]]) -> ([f32; LANES], [f32; LANES]) {
    let (mut low, mut high) = ([0.0; LANES], [0.0; LANES]);
    for row in rows {
        for lane in 0..LANES {
            (low[lane], high[lane]) = (at_most(row[lane], low[lane]), at_least(row[lane], high[lane]));
        }
    }
    (low, high)
}

/// The first of the values that are farthest from zero.
#[inline(always)]
fn extreme(values: &[f32]) -> f32 {
    let (low, high) = lane_bounds(values.as_chunks::<4>().0);
    let (low, high) = (low.into_iter().fold(0.0, at_most), high.into_iter().fold(0.0, at_least));
    if high == -low {
        return values.iter().copied().find(|value| value.abs() == high).unwrap_or(0.0);
    }
    if high > -low { high } else { low }
}

impl<const BITS: usize> FlatBlock<BITS> {
    /// Rounds as ggml does, so that a model quantized at load equals `llama-quantize`'s.
    pub fn quantize(values: &[f32; 32]) -> Self {
        let center = Self::CENTER as f32;
        let scale = if BITS == 8 { extreme(values).abs() / 127.0 } else { extreme(values) / -center };
        let inverse = inverse_or_zero(scale);
        let mut codes = [0; 32];
        for (code, value) in zip(&mut codes, values) {
            let steps = value * inverse;
            let rounded = if BITS == 8 { nearest_ties_away(steps) + center } else { floor(steps + (center + 0.5)) };
            *code = nearest_byte(at_most(at_least(rounded, 0.0), 2.0 * center - 1.0));
        }
        Self { scale: f16::from_f32(scale), codes }
    }
}

impl MinsBlock {
    pub fn quantize(values: &[f32; 256]) -> Self {
        /// Steps to add to a group's range, and the share of them that goes below its lowest value.
        const TRIALS: [(f32, f32); 6] = [(-0.5, 0.0), (-0.5, 1.0), (0.0, 0.5), (0.6, 0.0), (0.6, 1.0), (1.0, 0.5)];

        let groups = Groups::<8, 32>::new(values, 0.0, 15.0);
        let (low, high) = lane_bounds(&groups.values);
        let trials = TRIALS.map(|(extra, below)| {
            array::from_fn(|group| {
                let step = (high[group] - low[group]) / (15.0 + extra);
                Grid { step, base: low[group] + extra * below * step }
            })
        });
        let grids = groups.search(&trials, Moments::fit_with_base);

        let (scale, scales) = share_scale(grids.map(|grid| grid.step), 63.0);
        let (min_scale, mins) = share_scale(grids.map(|grid| -grid.base), 63.0);
        let stored = array::from_fn(|i| Grid { step: scale.to_f32() * scales[i], base: -min_scale.to_f32() * mins[i] });
        let codes = groups.codes(values, &stored);
        Self { scale, min_scale, scales: scales.map(nearest_byte), mins: mins.map(nearest_byte), codes }
    }
}

impl SignedBlock {
    pub fn quantize(values: &[f32; 256]) -> Self {
        /// The code that a group's extreme value gets, before rounding.
        const TRIALS: [f32; 3] = [-32.2, -31.2, -30.2];

        let groups = Groups::<16, 16>::new(values, -32.0, 31.0);
        let (low, high) = lane_bounds(&groups.values);
        let extremes: [f32; 16] = array::from_fn(|i| if high[i] > -low[i] { high[i] } else { low[i] });
        let trials = TRIALS.map(|code| extremes.map(|extreme| Grid { step: extreme / code, base: 0.0 }));
        let grids = groups.search(&trials, Moments::fit_through_zero);

        let (scale, scales) = share_scale(grids.map(|grid| grid.step), 127.0);
        let codes = groups.codes(values, &scales.map(|multiple| Grid { step: scale.to_f32() * multiple, base: 0.0 }));
        Self { scale, scales: scales.map(|multiple| nearest_byte(multiple).cast_signed()), codes }
    }
}

/// Expresses `values` as whole multiples of one scale, none more than `limit` from zero.
fn share_scale<const N: usize>(values: [f32; N], limit: f32) -> (f16, [f32; N]) {
    let exact = at_most(extreme(&values).abs() / limit, f16::MAX.to_f32());
    // Small weights have subnormal scales of a few bits. Rounded down, those would clip the largest values.
    let rounded = f16::from_f32(exact);
    let scale = f16::from_bits(rounded.to_bits() + u16::from(rounded.to_f32() < exact));
    let inverse = inverse_or_zero(scale.to_f32());
    (scale, values.map(|value| nearest(at_most(at_least(value * inverse, -limit), limit))))
}

/// The values that a group can take: `base + step * code`.
#[derive(Clone, Copy, Default)]
struct Grid {
    step: f32,
    base: f32,
}

/// A block's `N` groups of `LEN` values, with a group to a lane, so that no sum is horizontal.
struct Groups<const N: usize, const LEN: usize> {
    values: [[f32; N]; LEN],
    lowest_code: f32,
    highest_code: f32,
}

impl<const N: usize, const LEN: usize> Groups<N, LEN> {
    fn new(values: &[f32; 256], lowest_code: f32, highest_code: f32) -> Self {
        Self { values: array::from_fn(|i| array::from_fn(|group| values[group * LEN + i])), lowest_code, highest_code }
    }

    #[inline(always)]
    fn code(&self, steps: f32) -> f32 {
        nearest(at_most(at_least(steps, self.lowest_code), self.highest_code))
    }

    /// Rounds each group to each of its trial grids, fits a grid to the resulting codes, and keeps the closest fit.
    fn search(&self, trials: &[[Grid; N]], fit: impl Fn(&Moments) -> Grid) -> [Grid; N] {
        let mut best = [(Grid::default(), 0.0); N];
        for grids in trials {
            for (best, moments) in zip(&mut best, &self.moments(grids)) {
                let grid = fit(moments);
                let error = moments.error(grid);
                *best = if error < best.1 { (grid, error) } else { *best };
            }
        }
        best.map(|(grid, _)| grid)
    }

    fn moments(&self, grids: &[Grid; N]) -> [Moments; N] {
        let sums = self.sums(&grids.map(|grid| grid.base), &grids.map(|grid| inverse_or_zero(grid.step)));
        array::from_fn(|group| {
            let [value, code, code_squared, product] = sums.each_ref().map(|sums| sums[group] / LEN as f32);
            Moments { value, code, code_squared, product }
        })
    }

    #[inline(never)] // Inlined, it is vectorised across the four sums, with shuffles, and not across groups.
    fn sums(&self, bases: &[f32; N], inverse_steps: &[f32; N]) -> [[f32; N]; 4] {
        let [mut values, mut codes, mut squares, mut products] = [[0.0; N]; 4];
        for row in &self.values {
            for group in 0..N {
                let code = self.code((row[group] - bases[group]) * inverse_steps[group]);
                values[group] += row[group];
                codes[group] += code;
                squares[group] += code * code;
                products[group] += code * row[group];
            }
        }
        [values, codes, squares, products]
    }

    /// The nearest codes, counted from the lowest.
    fn codes(&self, values: &[f32; 256], grids: &[Grid; N]) -> [u8; 256] {
        let mut codes = [0; 256];
        for (grid, (codes, values)) in zip(grids, zip(codes.as_chunks_mut::<LEN>().0, values.as_chunks::<LEN>().0)) {
            let inverse = inverse_or_zero(grid.step);
            for (code, value) in zip(codes, values) {
                *code = nearest_byte(self.code((value - grid.base) * inverse) - self.lowest_code);
            }
        }
        codes
    }
}

/// Means over a group's values and codes: all that least squares needs.
struct Moments {
    value: f32,
    code: f32,
    code_squared: f32,
    product: f32,
}

impl Moments {
    fn fit_through_zero(&self) -> Grid {
        Grid { step: self.product * inverse_or_zero(self.code_squared), base: 0.0 }
    }

    /// Q4_K has no positive base, and no negative step.
    fn fit_with_base(&self) -> Grid {
        let variance = self.code_squared - self.code * self.code;
        let step = at_least((self.product - self.code * self.value) * inverse_or_zero(variance), 0.0);
        let base = self.value - step * self.code;
        if base > 0.0 { self.fit_through_zero() } else { Grid { step, base } }
    }

    /// The mean squared error on `grid`, less that of storing zeros.
    fn error(&self, Grid { step, base }: Grid) -> f32 {
        step * (step * self.code_squared + 2.0 * (base * self.code - self.product)) + base * (base - 2.0 * self.value)
    }
}
