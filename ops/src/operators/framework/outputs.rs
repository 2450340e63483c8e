//! An operator's view of its outputs.

use smallvec::SmallVec;

use super::{Generator, OpError, Result};
use crate::array::{Array, ArrayType, Blob, DType, Element, Shape};

/// The types that a shape rule gives an operator's outputs. It dereferences to a slice, in which
/// `None` is an output that is unknown or not an array.
#[derive(Clone, Debug, Default)]
pub struct OutputTypes(SmallVec<[Option<ArrayType>; 6]>);

impl OutputTypes {
    #[inline]
    pub(super) fn add_unknown(&mut self, count: usize) {
        (0..count).for_each(|_| self.0.push(None));
    }

    /// Sets the type of `output`, or does nothing if the operator was given fewer outputs.
    #[inline]
    pub fn set(&mut self, output: usize, dtype: DType, shape: impl AsRef<[usize]>) {
        if let Some(slot) = self.0.get_mut(output) {
            slot.insert(ArrayType { dtype, shape: Shape::scalar() }).shape.assign(shape.as_ref());
        }
    }

    /// [`set`](Self::set) from another array's type.
    #[inline]
    pub fn set_like(&mut self, output: usize, ty: &ArrayType) {
        self.set(output, ty.dtype, &ty.shape);
    }
}

impl std::ops::Deref for OutputTypes {
    type Target = [Option<ArrayType>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// What a running operator may write.
pub struct Outputs<'a, 'b> {
    pub(super) blobs: &'a mut [&'b mut Blob],
    pub(super) generator: Option<&'a mut Generator>,
}

impl Outputs<'_, '_> {
    /// The number of outputs.
    #[inline]
    pub fn len(&self) -> usize {
        self.blobs.len()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.blobs.is_empty()
    }

    /// An output's blob, to store what the shape rule does not describe.
    #[inline]
    pub fn blob(&mut self, output: usize) -> Result<&mut Blob> {
        self.blobs.get_mut(output).map(|blob| &mut **blob).ok_or_else(|| not_typed(output))
    }

    /// An output's array.
    #[inline]
    pub fn array(&mut self, output: usize) -> Result<&mut Array> {
        self.blob(output)?.as_array_mut().ok_or_else(|| not_typed(output))
    }

    /// An output's elements.
    #[inline(always)]
    pub fn slice<T: Element>(&mut self, output: usize) -> Result<&mut [T]> {
        Ok(self.array(output)?.as_mut_slice()?)
    }

    /// The arrays of the first `N` outputs at once; `None` for those that the operator lacks.
    #[inline]
    pub fn arrays<const N: usize>(&mut self) -> [Option<&mut Array>; N] {
        let mut blobs = self.blobs.iter_mut();
        std::array::from_fn(|_| blobs.next()?.as_array_mut())
    }

    /// The elements of the first `N` outputs at once; empty for those that the operator lacks.
    #[inline]
    pub fn slices<T: Element, const N: usize>(&mut self) -> Result<[&mut [T]; N]> {
        let mut slices: [&mut [T]; N] = std::array::from_fn(|_| Default::default());
        for (slice, array) in slices.iter_mut().zip(self.arrays::<N>()) {
            if let Some(array) = array {
                *slice = array.as_mut_slice()?;
            }
        }
        Ok(slices)
    }

    /// The random generator of an operator that [says it needs one](super::Operator::is_random).
    pub fn generator(&mut self) -> Result<&mut Generator> {
        let missing = || OpError::Invalid("a random operator was run without a generator".into());
        self.generator.as_deref_mut().ok_or_else(missing)
    }
}

#[cold]
fn not_typed(output: usize) -> OpError {
    OpError::Invalid(format!("output {output} is absent, or the shape rule gave it no type"))
}
