//! Conversion to and from `ndarray`.

use ndarray::{ArrayBase, ArrayD, ArrayViewD, Data, Dimension};

use super::{Array, ArrayError, Element};

impl Array {
    /// A copy of an `ndarray` array of any memory order.
    pub fn from_ndarray<T, S, D>(source: &ArrayBase<S, D>) -> Result<Self, ArrayError>
    where
        T: Element,
        S: Data<Elem = T>,
        D: Dimension,
    {
        if let Some(values) = source.as_slice() {
            return Self::from_slice(source.shape(), values);
        }
        let mut array = Self::unfilled(T::DTYPE, source.shape())?;
        array.as_mut_slice()?.iter_mut().zip(source).for_each(|(to, &from)| *to = from);
        Ok(array)
    }

    /// An `ndarray` view of the elements, or an error if they are not of type `T`.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>, ArrayError> {
        let view = ArrayViewD::from_shape(&**self.shape(), self.as_slice()?);
        Ok(view.expect("an array's shape fits its elements"))
    }

    /// An `ndarray` copy, or an error if the elements are not of type `T`.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>, ArrayError> {
        Ok(self.view()?.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transposed_arrays_arrive_in_row_major_order() {
        let source = ndarray::array![[1, 2, 3], [4, 5, 6]].reversed_axes();
        let array = Array::from_ndarray(&source).unwrap();
        assert_eq!(array.as_slice::<i32>().unwrap(), [1, 4, 2, 5, 3, 6]);
        assert_eq!(array.to_ndarray::<i32>().unwrap(), source.into_dyn());
    }
}
