//! Shapes, and the types that shape rules compute.

use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use super::{ArrayError, DType, MAX_BYTES};

/// An array's dimensions, outermost first. It dereferences to `[usize]`, and does not allocate up
/// to rank 6.
#[derive(Default, Eq)]
pub struct Shape(SmallVec<[usize; INLINE_RANK]>);

const INLINE_RANK: usize = 6;

impl Shape {
    /// The shape of rank 0, which holds one element.
    #[inline]
    pub fn scalar() -> Self {
        Self::default()
    }

    /// The product of the dimensions, or `usize::MAX` if that overflows.
    #[inline]
    pub fn elements(&self) -> usize {
        product(self)
    }

    /// The rows and columns of this shape seen as a matrix that is split before `axis`.
    ///
    /// # Panics
    /// If `axis` is greater than the rank.
    #[inline]
    pub fn matrix(&self, axis: usize) -> (usize, usize) {
        (product(&self[..axis]), product(&self[axis..]))
    }

    /// The number of elements before, along and after `axis`.
    ///
    /// # Panics
    /// If there is no such axis.
    #[inline]
    pub fn around(&self, axis: usize) -> (usize, usize, usize) {
        (product(&self[..axis]), self[axis], product(&self[axis + 1..]))
    }

    /// Takes on other dimensions. This is several times as fast as moving a new shape in, whose
    /// wide loads would wait for the narrow stores that built it.
    #[inline]
    pub fn assign(&mut self, dims: &[usize]) {
        self.0.clear();
        dims.iter().for_each(|&size| self.0.push(size));
    }

    /// Appends an innermost dimension.
    #[inline]
    pub fn push(&mut self, size: usize) {
        self.0.push(size);
    }

    /// Inserts a dimension before `axis`, which must be at most the rank.
    pub fn insert(&mut self, axis: usize, size: usize) {
        self.0.insert(axis, size);
    }

    /// Removes the dimension `axis`, which must exist, and returns its size.
    pub fn remove(&mut self, axis: usize) -> usize {
        self.0.remove(axis)
    }

    /// A copy in which the dimension `axis`, which must exist, has another size.
    #[inline]
    pub fn with(&self, axis: usize, size: usize) -> Self {
        let mut shape = self.clone();
        shape[axis] = size;
        shape
    }
}

#[inline]
fn product(dims: &[usize]) -> usize {
    dims.iter().fold(1, |product, &size| product.saturating_mul(size))
}

impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

// A plain loop: at these lengths, calling `memcmp` costs more than comparing.
impl PartialEq for Shape {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().zip(other.iter()).all(|(a, b)| a == b)
    }
}

impl std::hash::Hash for Shape {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<const N: usize> PartialEq<[usize; N]> for Shape {
    #[inline]
    fn eq(&self, other: &[usize; N]) -> bool {
        **self == *other
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl AsRef<[usize]> for Shape {
    #[inline]
    fn as_ref(&self) -> &[usize] {
        self
    }
}

impl DerefMut for Shape {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(dims: &[usize]) -> Self {
        if dims.len() > INLINE_RANK {
            return Self(SmallVec::from_slice(dims));
        }
        // A copy of fixed length needs no call to `memcpy`.
        let inline = std::array::from_fn(|axis| dims.get(axis).copied().unwrap_or(0));
        Self(SmallVec::from_buf_and_len(inline, dims.len()))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    #[inline]
    fn from(dims: [usize; N]) -> Self {
        Self::from(&dims[..])
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Self {
        Self::from(&dims[..])
    }
}

impl From<&Shape> for Shape {
    #[inline]
    fn from(shape: &Shape) -> Self {
        shape.clone()
    }
}

impl FromIterator<usize> for Shape {
    #[inline]
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        Self(dims.into_iter().collect())
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// All about an array but its values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArrayType {
    /// The type of the elements.
    pub dtype: DType,
    /// The dimensions.
    pub shape: Shape,
}

impl ArrayType {
    /// Pairs an element type with a shape.
    #[inline]
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The size of such an array, or an error if it is beyond [`MAX_BYTES`].
    ///
    /// The limit also binds the other dimensions of an empty array, so no product of an array's
    /// dimensions can overflow.
    #[inline]
    pub fn bytes(&self) -> Result<usize, ArrayError> {
        let size = self.dtype.size();
        let span = self.shape.iter().fold(size, |span, &dim| span.saturating_mul(dim.max(1)));
        if span as u64 > MAX_BYTES.min(isize::MAX as u64 / 2) {
            return Err(ArrayError::TooLarge(Box::new(self.clone())));
        }
        Ok(self.shape.elements() * size)
    }
}

impl fmt::Display for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dtype, self.shape)
    }
}
