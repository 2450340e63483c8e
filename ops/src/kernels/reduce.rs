//! Sums and extremes along axes.
//!
//! The order of a sum depends only on the shape: not on the threads, nor on the instruction set.

use super::broadcast::Arithmetic;
use super::copy::copy;
use super::map;
use super::number::{Number, vectorized_for, with_number};
use super::simd::{fold_lanes, vectorized};
use super::split::for_rows;
use crate::array::{Array, ArrayError, Shape};

/// Shorter rows are not worth setting up vectors for.
const SHORT: usize = 24;
/// Longer rows are folded in blocks of this length, which threads can share, and which bounds the
/// growth of rounding errors.
const BLOCK: usize = 8 << 10;
/// A thread takes at least this many columns of a reduction across rows.
const COLUMNS: usize = 128;

/// Combines `term(a[i], b[i])` over all `i`, starting from `identity`.
#[inline(always)]
pub fn fold_pairs<T: Copy>(
    (a, b): (&[T], &[T]),
    identity: T,
    term: impl Fn(T, T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let b = &b[..a.len()];
    if a.len() >= SHORT {
        return fold_lanes(a, b, identity, term, combine);
    }
    a.iter().zip(b).fold(identity, |total, (&a, &b)| combine(total, term(a, b)))
}

/// Combines all of `values`, starting from `identity`.
#[inline(always)]
pub fn fold<T: Copy>(values: &[T], identity: T, combine: impl Fn(T, T) -> T) -> T {
    fold_pairs((values, values), identity, |value, _| value, combine)
}

/// For each of the `y.len()` rows of `a` and `b`, the sum of `term` over its pairs of elements.
pub fn sum_pairs(y: &mut [f32], (a, b): (&[f32], &[f32]), term: impl Fn(f32, f32) -> f32 + Sync) {
    let width = a.len().checked_div(y.len()).unwrap_or(0);
    for_rows(y, 1, width, |first, y| {
        vectorized(
            #[inline(always)]
            || {
                for (row, y) in (first..).zip(y) {
                    let pair = (&a[row * width..][..width], &b[row * width..]);
                    *y = fold_pairs(pair, 0.0, &term, f32::add);
                }
            },
        )
    });
}

/// The sum of `a[i] * b[i]`.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sum = [0.0];
    sum_pairs(&mut sum, (a, b), f32::mul);
    sum[0]
}

/// How elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
}

impl Reduction {
    /// Reduces `x`, seen with the shape `from`, along the axes at which `to` has size 1 or, lined
    /// up at its last dimension, does not reach.
    pub fn apply(
        self,
        y: &mut Array,
        x: &Array,
        from: &[usize],
        to: &[usize],
    ) -> Result<(), ArrayError> {
        with_number!(x.dtype(), T => self.apply_to_slices::<T>(y.as_mut_slice()?, x.as_slice()?, from, to))
    }

    /// [`apply`](Self::apply) for a known type.
    pub fn apply_to_slices<T: Number>(
        self,
        y: &mut [T],
        x: &[T],
        from: &[usize],
        to: &[usize],
    ) -> Result<(), ArrayError> {
        if x.is_empty() {
            map::fill(y, self.of_nothing());
            return Ok(());
        }
        // One pass for each run of reduced axes, from the inside out.
        let (mut partial, mut inner) = (None::<Array>, 1);
        let runs = runs(from, to);
        for (&kept, &reduced) in runs.iter().step_by(2).zip(runs.iter().skip(1).step_by(2)) {
            let source = partial.as_ref().map_or(Ok(x), Array::as_slice)?;
            inner *= kept;
            if source.len() / reduced == y.len() {
                self.pass(y, source, reduced, inner)?;
                break;
            }
            let mut next = Array::unfilled(T::DTYPE, [source.len() / reduced])?;
            self.pass(next.as_mut_slice()?, source, reduced, inner)?;
            partial = Some(next);
        }
        if x.len() == y.len() {
            copy(bytemuck::cast_slice_mut(y), bytemuck::cast_slice(x));
        } else if self == Self::Mean {
            let count = T::from_f64((x.len() / y.len()) as f64);
            map::map(y, None, move |sum| sum.div(count));
        }
        Ok(())
    }

    /// The reduction of all of `x`.
    pub fn of<T: Number>(self, x: &[T]) -> Result<T, ArrayError> {
        let mut y = [T::ZERO];
        self.apply_to_slices(&mut y, x, &[x.len()], &[])?;
        Ok(y[0])
    }

    fn of_nothing<T: Number>(self) -> T {
        match self {
            Self::Sum | Self::Mean => T::ZERO,
            Self::Max => T::LOWEST,
            Self::Min => T::HIGHEST,
        }
    }

    /// Reduces the middle axis of `x`, whose last two are `count` and `inner`.
    fn pass<T: Number>(
        self,
        y: &mut [T],
        x: &[T],
        count: usize,
        inner: usize,
    ) -> Result<(), ArrayError> {
        if inner > 1 {
            match self {
                Self::Sum | Self::Mean => across_rows(y, x, count, inner, T::add),
                Self::Max => across_rows(y, x, count, inner, T::larger),
                Self::Min => across_rows(y, x, count, inner, T::smaller),
            }
        } else if count > BLOCK {
            let blocks = count.div_ceil(BLOCK);
            let mut partial = Array::unfilled(T::DTYPE, [y.len() * blocks])?;
            for_rows(partial.as_mut_slice()?, 1, BLOCK, |first, partial: &mut [T]| {
                for (index, partial) in (first..).zip(partial.chunks_mut(1)) {
                    let row = &x[index / blocks * count..][..count];
                    let rest = &row[index % blocks * BLOCK..];
                    self.along_rows(partial, rest, rest.len().min(BLOCK));
                }
            });
            self.pass(y, partial.as_slice()?, blocks, 1)?;
        } else {
            for_rows(y, 1, count, |first, y| self.along_rows(y, &x[first * count..], count));
        }
        Ok(())
    }

    fn along_rows<T: Number>(self, y: &mut [T], x: &[T], width: usize) {
        match self {
            Self::Sum | Self::Mean => along_rows(y, x, width, |_| T::ZERO, T::add),
            Self::Max => along_rows(y, x, width, |first| first, T::larger),
            Self::Min => along_rows(y, x, width, |first| first, T::smaller),
        }
    }

    /// The operation that joins two partial results.
    pub fn arithmetic(self) -> Arithmetic {
        match self {
            Self::Sum | Self::Mean => Arithmetic::Add,
            Self::Max => Arithmetic::Max,
            Self::Min => Arithmetic::Min,
        }
    }
}

/// The sizes of the runs of kept and of reduced axes in turn, innermost and kept first.
fn runs(from: &[usize], to: &[usize]) -> Shape {
    let mut runs = Shape::from([1]);
    let mut to = to.iter().rev();
    for &size in from.iter().rev() {
        let reduced = to.next().is_none_or(|&to| to == 1);
        let last = runs.len() - 1;
        if size == 1 || reduced == (last % 2 == 1) { runs[last] *= size } else { runs.push(size) }
    }
    runs
}

/// Folds each row of `width`, from the identity that its first element gives.
fn along_rows<T: Number>(
    y: &mut [T],
    x: &[T],
    width: usize,
    identity: impl Fn(T) -> T,
    combine: impl Fn(T, T) -> T,
) {
    const BATCH: usize = 128;
    if width >= SHORT {
        return vectorized_for::<T, _>(
            #[inline(always)]
            || {
                for (y, row) in y.iter_mut().zip(x.chunks(width)) {
                    *y = fold_lanes(row, row, identity(row[0]), |x, _| x, &combine);
                }
            },
        );
    }
    // Short rows go a column at a time, which makes for one long loop and not many short ones.
    for (y, x) in y.chunks_mut(BATCH).zip(x.chunks(BATCH * width)) {
        y.iter_mut().enumerate().for_each(|(row, y)| *y = x[row * width]);
        for col in 1..width {
            y.iter_mut().enumerate().for_each(|(row, y)| *y = combine(*y, x[row * width + col]));
        }
    }
}

fn across_rows<T: Number>(
    y: &mut [T],
    x: &[T],
    count: usize,
    inner: usize,
    combine: impl Fn(T, T) -> T + Sync,
) {
    for_rows(y, COLUMNS, COLUMNS * count, |first, mut y| {
        let (mut outer, mut col) = (first * COLUMNS / inner, first * COLUMNS % inner);
        vectorized_for::<T, _>(
            #[inline(always)]
            || {
                while let Some(totals) = y.split_off_mut(..y.len().min(inner - col))
                    && !totals.is_empty()
                {
                    let x = &x[outer * count * inner + col..];
                    totals.copy_from_slice(&x[..totals.len()]);
                    for row in x.chunks(inner).take(count).skip(1) {
                        totals.iter_mut().zip(row).for_each(|(y, &x)| *y = combine(*y, x));
                    }
                    (outer, col) = (outer + 1, 0);
                }
            },
        )
    });
}
