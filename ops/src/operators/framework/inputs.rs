//! An operator's view of its inputs.

use super::{OpError, Result, ensure};
use crate::array::{Array, ArrayType, Blob, DType, Element, Shape};

/// What is known of one input.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// Its value.
    Blob(&'a Blob),
    /// Only that it is an array of this type.
    Type(&'a ArrayType),
}

/// An operator's inputs. Asking for one that is absent or of the wrong kind gives an error that
/// names its position.
#[derive(Clone, Copy, Debug)]
pub struct Inputs<'a>(pub(super) &'a [Operand<'a>]);

impl<'a> Inputs<'a> {
    pub(crate) fn new(operands: &'a [Operand<'a>]) -> Self {
        Self(operands)
    }

    /// The number of inputs.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Some of the inputs, numbered from 0.
    #[inline]
    pub(crate) fn range(&self, inputs: std::ops::Range<usize>) -> Self {
        Self(&self.0[inputs])
    }

    #[inline]
    pub(crate) fn operands(&self) -> &'a [Operand<'a>] {
        self.0
    }

    /// An input's element type and shape.
    #[inline]
    pub fn ty(&self, input: usize) -> Result<&'a ArrayType> {
        match self.0.get(input) {
            Some(Operand::Blob(Blob::Array(array))) => Ok(array.ty()),
            Some(Operand::Blob(Blob::Device(array))) => Ok(array.ty()),
            Some(Operand::Type(ty)) => Ok(ty),
            _ => Err(OpError::NotAnArray { input }),
        }
    }

    /// An input's element type.
    #[inline]
    pub fn dtype(&self, input: usize) -> Result<DType> {
        Ok(self.ty(input)?.dtype)
    }

    /// An input's shape, whatever its element type.
    #[inline]
    pub fn shape(&self, input: usize) -> Result<&'a Shape> {
        Ok(&self.ty(input)?.shape)
    }

    /// The type of an input whose elements must be one of `allowed`.
    #[inline]
    pub fn one_of(&self, input: usize, allowed: &[DType]) -> Result<&'a ArrayType> {
        let ty = self.ty(input)?;
        if allowed.contains(&ty.dtype) { Ok(ty) } else { Err(wrong_type(input, ty.dtype, allowed)) }
    }

    /// The shape of an input whose elements must be `dtype`.
    #[inline]
    pub fn shape_of(&self, input: usize, dtype: DType) -> Result<&'a Shape> {
        Ok(&self.one_of(input, &[dtype])?.shape)
    }

    /// The dimensions of an input that must have elements of `dtype` and rank `N`.
    #[inline]
    pub fn dims<const N: usize>(&self, input: usize, dtype: DType) -> Result<[usize; N]> {
        let shape = self.shape_of(input, dtype)?;
        ensure!(shape.len() == N, "input {input} must have rank {N}, but has the shape {shape}");
        Ok(std::array::from_fn(|axis| shape[axis]))
    }

    /// Checks that an input has exactly this element type and shape.
    #[inline]
    pub fn expect(&self, input: usize, dtype: DType, dims: &[usize]) -> Result<()> {
        let shape = self.shape_of(input, dtype)?;
        ensure!(
            shape.iter().eq(dims),
            "input {input} must have the shape {dims:?}, but has {shape}"
        );
        Ok(())
    }

    /// Checks that an input has this element type and number of elements, in any shape.
    #[inline]
    pub fn expect_len(&self, input: usize, dtype: DType, len: usize) -> Result<()> {
        let shape = self.shape_of(input, dtype)?;
        ensure!(
            shape.elements() == len,
            "input {input} must have {len} element(s), but has the shape {shape}"
        );
        Ok(())
    }

    /// An input's value, if it is at hand. It is not in a shape rule called ahead of time, nor in a
    /// run that works in place on this input.
    #[inline]
    pub fn blob(&self, input: usize) -> Option<&'a Blob> {
        if let Operand::Blob(blob) = self.0.get(input)? { Some(blob) } else { None }
    }

    /// The array in [`blob`](Self::blob), if there is one.
    #[inline]
    pub fn known(&self, input: usize) -> Option<&'a Array> {
        self.blob(input)?.as_array()
    }

    /// An input's array.
    #[inline]
    pub fn array(&self, input: usize) -> Result<&'a Array> {
        match self.known(input) {
            Some(array) => Ok(array),
            None => Err(OpError::NotAnArray { input }),
        }
    }

    /// An input's elements.
    #[inline(always)]
    pub fn slice<T: Element>(&self, input: usize) -> Result<&'a [T]> {
        let array = self.array(input)?;
        array.as_slice().map_err(|_| wrong_type(input, array.dtype(), &[T::DTYPE]))
    }

    /// The elements of several inputs.
    #[inline]
    pub fn slices<T: Element, const N: usize>(&self, inputs: [usize; N]) -> Result<[&'a [T]; N]> {
        let mut slices = [&[][..]; N];
        for (slice, input) in slices.iter_mut().zip(inputs) {
            *slice = self.slice(input)?;
        }
        Ok(slices)
    }

    /// The only element of an input.
    #[inline]
    pub fn scalar<T: Element>(&self, input: usize) -> Result<T> {
        self.expect_len(input, T::DTYPE, 1)?;
        Ok(self.slice(input)?[0])
    }

    /// An input's elements, or `None` if they are not at hand: the operator has fewer inputs, they
    /// are in the output already ([`InPlace::Direct`](super::InPlace::Direct)), or the shape rule
    /// is being called ahead of time.
    #[inline]
    pub fn separate<T: Element>(&self, input: usize) -> Result<Option<&'a [T]>> {
        self.blob(input).map(|_| self.slice(input)).transpose()
    }
}

#[cold]
fn wrong_type(input: usize, found: DType, expected: &[DType]) -> OpError {
    OpError::InputType { input, found, expected: expected.to_vec() }
}
