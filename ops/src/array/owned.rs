//! The array itself.

use std::fmt;
use std::sync::Arc;

use super::buffer::Buffer;
use super::derived::Derived;
use super::{ArrayError, ArrayType, DType, Element, Shape};
use crate::with_element;

/// A dense, row-major array whose storage starts on a 64-byte boundary.
///
/// Storage comes from a bounded pool, and returns to it on drop.
///
/// ```
/// use varflow_ops::array::Array;
///
/// let mut array = Array::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// array.as_mut_slice::<f32>()?[0] = 5.0;
/// assert_eq!(array.as_slice::<f32>()?, [5.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), varflow_ops::array::ArrayError>(())
/// ```
pub struct Array {
    ty: ArrayType,
    /// How much of the buffer is in use.
    bytes: usize,
    buffer: Buffer,
    derived: Derived,
}

impl Array {
    /// An array of arbitrary values, for a caller that will write them all.
    pub fn unfilled(dtype: DType, shape: impl Into<Shape>) -> Result<Self, ArrayError> {
        let mut array = Self::default();
        array.resize(dtype, shape)?;
        Ok(array)
    }

    /// An array of zeros.
    pub fn zeros(dtype: DType, shape: impl Into<Shape>) -> Result<Self, ArrayError> {
        let mut array = Self::unfilled(dtype, shape)?;
        array.fill_zeros();
        Ok(array)
    }

    /// An array in which every element is `value`.
    pub fn full<T: Element>(shape: impl Into<Shape>, value: T) -> Result<Self, ArrayError> {
        let mut array = Self::unfilled(T::DTYPE, shape)?;
        array.as_mut_slice()?.fill(value);
        Ok(array)
    }

    /// A copy of `values`, which are in row-major order.
    pub fn from_slice<T: Element>(
        shape: impl Into<Shape>,
        values: &[T],
    ) -> Result<Self, ArrayError> {
        let shape = holding(shape.into(), values.len())?;
        let mut array = Self::unfilled(T::DTYPE, shape)?;
        array.as_mut_slice()?.copy_from_slice(values);
        Ok(array)
    }

    /// A copy, or an error if there is no memory for one.
    pub fn try_clone(&self) -> Result<Self, ArrayError> {
        let mut copy = Self::default();
        copy.copy_from(self)?;
        Ok(copy)
    }

    /// The element type and the shape.
    #[inline]
    pub fn ty(&self) -> &ArrayType {
        &self.ty
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The dimensions.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.ty.shape
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes >> self.dtype().size().trailing_zeros()
    }

    /// Whether some dimension is 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The elements, or an error if they are not of type `T`.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> Result<&[T], ArrayError> {
        self.expect(T::DTYPE)?;
        Ok(T::view(self.as_bytes()))
    }

    /// The elements, or an error if they are not of type `T`.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], ArrayError> {
        self.expect(T::DTYPE)?;
        Ok(T::view_mut(self.as_bytes_mut()))
    }

    /// The elements' bytes, in the machine's byte order.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.buffer.bytes()[..self.bytes]
    }

    /// A `bool` must be left 0 or 1, or reading it as one will panic.
    #[inline]
    pub(crate) fn as_bytes_mut(&mut self) -> &mut [u8] {
        self.derived.clear();
        &mut self.buffer.bytes_mut()[..self.bytes]
    }

    /// Sets every element to zero.
    pub fn fill_zeros(&mut self) {
        self.as_bytes_mut().fill(0);
    }

    /// Changes the element type and the shape, allocating only if the storage is too small.
    ///
    /// The values stay if their type and number do, and are otherwise arbitrary. On failure nothing
    /// changes.
    #[inline]
    pub fn resize(&mut self, dtype: DType, shape: impl Into<Shape>) -> Result<(), ArrayError> {
        self.resize_to(&ArrayType::new(dtype, shape))
    }

    /// [`resize`](Self::resize) to an [`ArrayType`].
    #[inline]
    pub fn resize_to(&mut self, ty: &ArrayType) -> Result<(), ArrayError> {
        if self.ty == *ty { Ok(()) } else { self.change_type(ty) }
    }

    fn change_type(&mut self, ty: &ArrayType) -> Result<(), ArrayError> {
        let bytes = ty.bytes()?;
        if bytes > self.buffer.bytes().len() {
            self.buffer = Buffer::new(bytes)?;
        }
        let keeps_values = ty.dtype == self.ty.dtype && bytes == self.bytes;
        (self.ty.dtype, self.bytes) = (ty.dtype, bytes);
        self.ty.shape.assign(&ty.shape);
        self.derived.clear();
        if ty.dtype == DType::Bool && !keeps_values {
            self.fill_zeros();
        }
        Ok(())
    }

    /// Gives the same elements another shape.
    pub fn reshape(&mut self, shape: impl Into<Shape>) -> Result<(), ArrayError> {
        self.resize(self.dtype(), holding(shape.into(), self.len())?)
    }

    /// Becomes a copy of `source`, in its own storage if that is large enough.
    pub fn copy_from(&mut self, source: &Array) -> Result<(), ArrayError> {
        self.resize_to(&source.ty)?;
        self.as_bytes_mut().copy_from_slice(source.as_bytes());
        Ok(())
    }

    /// Data computed from this array's values, such as packed weights.
    ///
    /// The result of `make` is kept, under `key` and the types `K` and `T`, until the array is next
    /// changed, and all threads share it. Only the few newest results are kept.
    pub fn derived<K, T, E>(&self, key: K, make: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E>
    where
        K: PartialEq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        self.derived.get_or_make(key, make)
    }

    /// A number that no other array has, and that changes whenever this one may have. It serves in
    /// the key of data that is [derived](Self::derived) from several arrays.
    pub fn stamp(&self) -> u64 {
        self.derived.stamp()
    }

    #[inline]
    fn expect(&self, expected: DType) -> Result<(), ArrayError> {
        let found = self.dtype();
        if found == expected { Ok(()) } else { Err(ArrayError::WrongType { expected, found }) }
    }
}

fn holding(shape: Shape, elements: usize) -> Result<Shape, ArrayError> {
    if shape.elements() == elements {
        Ok(shape)
    } else {
        Err(ArrayError::WrongLength { elements, shape: Box::new(shape) })
    }
}

/// A `float32` vector with no elements.
impl Default for Array {
    #[inline]
    fn default() -> Self {
        let ty = ArrayType::new(DType::F32, [0]);
        Self { ty, bytes: 0, buffer: Buffer::default(), derived: Derived::default() }
    }
}

/// Panics if there is no memory; [`Array::try_clone`] does not.
impl Clone for Array {
    fn clone(&self) -> Self {
        self.try_clone().expect("memory for a copy of the array")
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty
            && with_element!(self.dtype(), T => self.as_slice::<T>() == other.as_slice::<T>())
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        let shown = &self.as_bytes()[..self.len().min(SHOWN) * self.dtype().size()];
        with_element!(self.dtype(), T => write!(f, "{} {:?}", self.ty, view::<T>(shown)))?;
        f.write_str(if self.len() > SHOWN { "…" } else { "" })
    }
}

fn view<T: Element>(bytes: &[u8]) -> &[T] {
    T::view(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resizing_reuses_storage() {
        let mut array = Array::full([4, 4], 7.0f32).unwrap();
        let address = array.as_bytes().as_ptr();
        array.resize(DType::I32, [3]).unwrap();
        array.resize(DType::Bool, [50]).unwrap();
        assert_eq!(array.as_bytes().as_ptr(), address);
        assert_eq!(array.as_slice::<bool>().unwrap(), [false; 50]);
    }

    #[test]
    fn oversized_shapes_are_errors() {
        for shape in [vec![usize::MAX, 2], vec![1 << 20, 1 << 20], vec![0, 1 << 40, 1 << 40]] {
            assert!(matches!(Array::zeros(DType::F32, shape), Err(ArrayError::TooLarge(_))));
        }
    }

    #[test]
    fn derived_data_lasts_until_a_write() {
        let sum = |array: &Array| {
            array.derived("sum", || array.as_slice::<i32>().map(|x| x.iter().sum::<i32>())).unwrap()
        };
        let mut array = Array::from_slice([2], &[1, 2]).unwrap();
        let (first, stamp) = (sum(&array), array.stamp());
        assert!(Arc::ptr_eq(&first, &sum(&array)));
        assert_eq!(array.stamp(), stamp);
        array.as_mut_slice().unwrap()[0] = 5;
        assert_eq!(*sum(&array), 7);
        assert_ne!(array.stamp(), stamp);
    }
}
