//! Inputs that hold indices, lengths or sizes.

use super::{Inputs, OpError, Result};
use crate::array::{DType, Shape};
use crate::kernels::indices::Indices;

impl<'a> Inputs<'a> {
    /// The shape of an input of either integer type.
    pub(super) fn integer_shape(&self, input: usize) -> Result<&'a Shape> {
        Ok(&self.one_of(input, &[DType::I32, DType::I64])?.shape)
    }

    /// The values of an input of either integer type.
    pub(super) fn integers(&self, input: usize) -> Result<Indices<'a>> {
        self.integer_shape(input)?;
        match self.dtype(input)? {
            DType::I32 => self.slice(input).map(Indices::I32),
            _ => self.slice(input).map(Indices::I64),
        }
    }

    /// [`integers`](Self::integers) for a shape rule, which may not see the values.
    pub(super) fn known_integers(&self, input: usize) -> Result<Option<Indices<'a>>> {
        self.integer_shape(input)?;
        self.known(input).map(|_| self.integers(input)).transpose()
    }

    /// The only value of an integer input, if it is known.
    pub(super) fn known_integer(&self, input: usize) -> Result<Option<i64>> {
        let values = self.known_integers(input)?;
        self.expect_len(input, self.dtype(input)?, 1)?;
        Ok(values.map(|values| values.get(0)))
    }

    /// Checks, if the values are known, that an input holds indices into `size` things.
    pub(super) fn check_indices(&self, input: usize, size: usize) -> Result<()> {
        self.check_indices_from(input, 0, size)
    }

    /// [`check_indices`](Self::check_indices) where they may be as low as `least`.
    pub(super) fn check_indices_from(&self, input: usize, least: i64, size: usize) -> Result<()> {
        match self
            .known_integers(input)?
            .and_then(|values| values.first_outside(least, size as i64))
        {
            Some(index) => Err(OpError::Index { input, index, size }),
            None => Ok(()),
        }
    }
}

/// A size that was given as a signed integer.
pub(super) fn size(value: i64) -> Result<usize> {
    value.try_into().map_err(|_| OpError::Invalid(format!("the size {value} is negative")))
}
