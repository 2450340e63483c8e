//! Buffers of floats: packed weights, and temporaries that each thread reuses.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::array::{Array, ArrayError, DType};

/// The result of a kernel that needs memory in proportion to its arguments.
pub type Allocated<T = ()> = Result<T, ArrayError>;

/// A thread keeps temporaries of up to this many floats. Larger ones go back to the arrays' pool.
const MOST_KEPT: usize = 1 << 20;

/// The product of `factors`, or a number that cannot be allocated if that overflows.
pub fn count(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// Floats that start on a cache line.
#[derive(Default)]
pub struct Floats(Array);

impl Floats {
    /// `len` floats with arbitrary values.
    pub fn new(len: usize) -> Allocated<Self> {
        Array::unfilled(DType::F32, [len]).map(Self)
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.0.as_slice().expect("it was made of floats")
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        self.0.as_mut_slice().expect("it was made of floats")
    }
}

thread_local! {
    /// A stack, so that a kernel gets the memory that the last one left in this core's cache.
    static SPARE: RefCell<Vec<Floats>> = const { RefCell::new(Vec::new()) };
}

/// A temporary.
pub struct Scratch {
    floats: Floats,
    len: usize,
}

impl Scratch {
    /// `len` floats with arbitrary values.
    pub fn new(len: usize) -> Allocated<Self> {
        let spare = if len <= MOST_KEPT { SPARE.with_borrow_mut(Vec::pop) } else { None };
        let floats =
            spare.filter(|spare| spare.len() >= len).map_or_else(|| Floats::new(len), Ok)?;
        Ok(Self { floats, len })
    }

    /// `len` zeros.
    pub fn zeros(len: usize) -> Allocated<Self> {
        let mut zeros = Self::new(len)?;
        zeros.fill(0.0);
        Ok(zeros)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.len <= MOST_KEPT {
            SPARE.with_borrow_mut(|spare| spare.push(std::mem::take(&mut self.floats)));
        }
    }
}

impl Deref for Scratch {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.floats[..self.len]
    }
}

impl DerefMut for Scratch {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.floats[..self.len]
    }
}
