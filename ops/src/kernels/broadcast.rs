//! Functions of two arrays whose shapes broadcast.

use super::map;
use super::number::{Number, vectorized_for, with_number};
use super::split::for_elements;
use super::walk::{Tile, Walk};
use crate::array::{Array, ArrayError, Element};

/// `y = f(a, b)`, where `walk` gives the strides of `a` and `b`.
pub fn zip<T: Element, U: Send>(
    y: &mut [U],
    (a, b): (&[T], &[T]),
    walk: &Walk<2>,
    f: impl Fn(T, T) -> U + Sync,
) {
    for_tiles(y, walk, &|y, Tile { cols, rows, offsets }| {
        vectorized_for::<T, _>(
            #[inline(always)]
            || {
                for (row, y) in y.chunks_mut(cols.size).enumerate() {
                    let a = &a[offsets[0] + row * rows.strides[0]..];
                    let b = &b[offsets[1] + row * rows.strides[1]..];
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
    for_tiles(y, walk, &|y, Tile { cols, rows, offsets }| {
        vectorized_for::<T, _>(
            #[inline(always)]
            || {
                for (row, y) in y.chunks_mut(cols.size).enumerate() {
                    let b = &b[offsets[1] + row * rows.strides[1]..];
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

fn for_tiles<U: Send>(y: &mut [U], walk: &Walk<2>, body: &(dyn Fn(&mut [U], Tile<2>) + Sync)) {
    for_elements(y, 1, |start, y| walk.for_tiles(start, y, body));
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
