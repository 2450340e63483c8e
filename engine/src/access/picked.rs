//! Lists of accesses that are given as indices.

use std::marker::PhantomData;

use super::{Access, Many, Read, Single, Write};
use crate::Var;
use crate::raw::handle::{Claims, Handle};
use crate::raw::ticket::Mode;
use crate::sync::Arc;

/// Accesses to the variables at some indices of a slice. Nothing is collected, so this is the
/// cheapest list to push.
#[must_use = "an access does nothing until it is pushed"]
pub struct Picked<'h, T, I, K> {
    variables: &'h [Var<T>],
    indices: &'h [I],
    access: PhantomData<fn() -> K>,
}

/// An integer type that can index a slice of variables.
pub trait Position: Copy + position::Sealed {}

mod position {
    pub trait Sealed {
        fn index(self) -> usize;
    }
}

macro_rules! position {
    ($($integer:ty),*) => {$(
        impl Position for $integer {}

        impl position::Sealed for $integer {
            #[inline(always)]
            fn index(self) -> usize {
                self as usize
            }
        }
    )*};
}

position!(u16, u32, usize);

/// Reads `variables[index]` for each of the indices.
///
/// # Panics
/// If an index is out of range.
#[inline]
#[track_caller]
pub fn reads_at<'h, T: Sync, I: Position>(
    variables: &'h [Var<T>],
    indices: &'h [I],
) -> Picked<'h, T, I, Read<T>> {
    Picked::new(variables, indices)
}

/// Writes `variables[index]` for each of the indices.
///
/// # Panics
/// If an index is out of range.
#[inline]
#[track_caller]
pub fn writes_at<'h, T, I: Position>(
    variables: &'h [Var<T>],
    indices: &'h [I],
) -> Picked<'h, T, I, Write<T>> {
    Picked::new(variables, indices)
}

impl<'h, T, I: Position, K> Picked<'h, T, I, K> {
    #[inline(always)]
    #[track_caller]
    fn new(variables: &'h [Var<T>], indices: &'h [I]) -> Self {
        for index in indices {
            _ = &variables[index.index()];
        }
        Self { variables, indices, access: PhantomData }
    }
}

impl<T, I: Position, K: Single> Claims for Picked<'_, T, I, K> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.indices.len()
    }

    #[inline(always)]
    fn each(&self, visit: &mut impl FnMut(&Arc<Handle>, Mode)) {
        for index in self.indices {
            // SAFETY: `new` has checked the index.
            visit(unsafe { self.variables.get_unchecked(index.index()) }.write().handle, K::MODE);
        }
    }
}

impl<T, I: Position, K: Single> Access for Picked<'_, T, I, K> {
    type Kind = Many<K>;

    #[inline(always)]
    fn shape(&self) -> usize {
        self.count()
    }
}
