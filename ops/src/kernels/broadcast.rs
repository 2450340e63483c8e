//! Functions of two arrays whose shapes broadcast.

use super::copy::copy_band;
use super::map;
use super::number::{Number, vectorized_for, with_number};
use super::split::for_elements;
use super::walk::{Axis, Tile, Walk};
use crate::array::{Array, ArrayError, Element};

/// Rows shorter than this are joined before they are worked on.
const NARROW: usize = 16;
/// How many elements of such rows are joined at a time.
const JOINED: usize = 256;

/// `y = f(a, b)`, where `walk` gives the strides of `a` and `b`.
pub fn zip<T: Element, U: Send>(
    y: &mut [U],
    (a, b): (&[T], &[T]),
    walk: &Walk<2>,
    f: impl Fn(T, T) -> U + Sync,
) {
    for_tiles(y, [a, b], walk, &|y, [a, b], cols, row_strides| {
        vectorized_for::<T, _>(
            #[inline(always)]
            || {
                for (row, y) in y.chunks_mut(cols.size).enumerate() {
                    let (a, b) = (&a[row * row_strides[0]..], &b[row * row_strides[1]..]);
                    let (first_a, first_b) = (a[0], b[0]);
                    match cols.strides {
                        [_, 0] => y.iter_mut().zip(a).for_each(|(y, &a)| *y = f(a, first_b)),
                        [0, _] => y.iter_mut().zip(b).for_each(|(y, &b)| *y = f(first_a, b)),
                        _ => y.iter_mut().zip(a).zip(b).for_each(|((y, &a), &b)| *y = f(a, b)),
                    }
                }
            },
        )
    });
}

/// [`zip`], where `a` is `None` if its values are in `y`.
pub fn zip_or_update<T: Element>(
    y: &mut [T],
    (a, b): (Option<&[T]>, &[T]),
    walk: &Walk<2>,
    f: impl Fn(T, T) -> T + Sync,
) {
    if let Some(a) = a {
        return zip(y, (a, b), walk, f);
    }
    for_tiles(y, [&[], b], walk, &|y, [_, b], cols, row_strides| {
        vectorized_for::<T, _>(
            #[inline(always)]
            || {
                for (row, y) in y.chunks_mut(cols.size).enumerate() {
                    let b = &b[row * row_strides[1]..];
                    let first_b = b[0];
                    match cols.strides {
                        [_, 0] => y.iter_mut().for_each(|y| *y = f(*y, first_b)),
                        _ => y.iter_mut().zip(b).for_each(|(y, &b)| *y = f(*y, b)),
                    }
                }
            },
        )
    });
}

/// Fills rows from two sources, given the axis along a row and the strides between rows.
type RowKernel<'a, T, U> = dyn Fn(&mut [U], [&[T]; 2], Axis<2>, [usize; 2]) + Sync + 'a;

/// Runs `kernel` over the walk. A source that is empty stands for the output, and is not read.
fn for_tiles<T: Element, U: Send>(
    y: &mut [U],
    sources: [&[T]; 2],
    walk: &Walk<2>,
    kernel: &RowKernel<T, U>,
) {
    let fill_tile = |y: &mut [U], Tile { cols, rows, offsets }: Tile<2>| {
        let sources = [0, 1].map(|side| sources[side].get(offsets[side]..).unwrap_or_default());
        if cols.size < NARROW && rows.size >= NARROW {
            join_rows(y, sources, (cols, rows), kernel);
        } else {
            kernel(y, sources, cols, rows.strides);
        }
    };
    for_elements(y, 1, |start, y| walk.for_tiles(start, y, &fill_tile));
}

/// Runs `kernel` on many short rows at once, from copies of the sources that are not dense.
fn join_rows<T: Element, U>(
    y: &mut [U],
    sources: [&[T]; 2],
    (cols, rows): (Axis<2>, Axis<2>),
    kernel: &RowKernel<T, U>,
) {
    let dense = [0, 1].map(|side| cols.strides[side] == 1 && rows.strides[side] == cols.size);
    let (mut copies, batch) = ([[T::default(); JOINED]; 2], JOINED / cols.size);
    for (index, y) in y.chunks_mut(batch * cols.size).enumerate() {
        let from = [0, 1].map(|side| {
            sources[side].get(index * batch * rows.strides[side]..).unwrap_or_default()
        });
        for side in [0, 1] {
            // A source whose rows are all the same is copied once.
            if !dense[side] && (index == 0 || rows.strides[side] != 0) {
                let strides = (rows.strides[side], cols.strides[side]);
                copy_band(&mut copies[side][..y.len()], cols.size, from[side], strides);
            }
        }
        let joined = [0, 1].map(|side| if dense[side] { from[side] } else { &copies[side] });
        kernel(y, joined, Axis { size: y.len(), strides: [1, 1] }, [0, 0]);
    }
}

/// An operation on two numbers of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
}

impl Arithmetic {
    /// `y = a ∘ b`, where `a` is `None` if its values are in `y`. With no `walk`, the three have one
    /// length.
    #[inline]
    pub fn apply(
        self,
        y: &mut Array,
        (a, b): (Option<&Array>, &Array),
        walk: Option<&Walk<2>>,
    ) -> Result<(), ArrayError> {
        with_number!(y.dtype(), T => {
            let operands = (a.map(Array::as_slice).transpose()?, b.as_slice()?);
            self.apply_to_slices::<T>(y.as_mut_slice()?, operands, walk);
        });
        Ok(())
    }

    /// [`apply`](Self::apply) for a known type.
    #[inline]
    pub fn apply_to_slices<T: Number>(
        self,
        y: &mut [T],
        (a, b): (Option<&[T]>, &[T]),
        walk: Option<&Walk<2>>,
    ) {
        macro_rules! with {
            ($f:expr) => {
                match walk {
                    Some(walk) => zip_or_update(y, (a, b), walk, $f),
                    None => map::zip(y, a, b, $f),
                }
            };
        }
        match self {
            Self::Add => with!(T::add),
            Self::Sub => with!(T::sub),
            Self::Mul => with!(T::mul),
            Self::Div => with!(T::div),
            Self::Max => with!(T::larger),
            Self::Min => with!(T::smaller),
        }
    }
}
