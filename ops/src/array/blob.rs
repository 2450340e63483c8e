//! What an engine variable holds.

use std::any::Any;

use super::{Array, ArrayError, ArrayType, DeviceArray};

/// The value of a named variable of a net, or of a tensor.
#[derive(Debug, Default)]
pub enum Blob {
    /// Nothing has been written yet.
    #[default]
    Unset,
    /// An array.
    Array(Array),
    /// An array in a GPU's memory.
    Device(Box<DeviceArray>),
    /// Anything else, such as a mutex or a scope.
    Opaque(Box<dyn Any + Send + Sync>),
}

impl Blob {
    /// A blob that holds `value`.
    pub fn opaque(value: impl Any + Send + Sync) -> Self {
        Self::Opaque(Box::new(value))
    }

    /// The array, if the blob holds one. That of a GPU is copied to the host, once.
    #[inline]
    pub fn as_array(&self) -> Option<&Array> {
        self.try_array().ok()?
    }

    /// The array, if the blob holds one. That of a GPU is moved to the host.
    #[inline]
    pub fn as_array_mut(&mut self) -> Option<&mut Array> {
        self.try_array_mut().ok()?
    }

    /// The opaque value, if the blob holds a `T`.
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        if let Self::Opaque(value) = self { value.downcast_ref() } else { None }
    }

    /// The opaque value, if the blob holds a `T`.
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        if let Self::Opaque(value) = self { value.downcast_mut() } else { None }
    }

    /// Makes the blob an array of type `ty`, as [`Array::resize`] does.
    #[inline]
    pub fn resize_to(&mut self, ty: &ArrayType) -> Result<&mut Array, ArrayError> {
        if !matches!(self, Self::Array(_)) {
            self.become_array(ty)?;
        }
        let Self::Array(array) = self else { unreachable!("the blob was just made an array") };
        array.resize_to(ty)?;
        Ok(array)
    }

    #[inline(never)]
    fn become_array(&mut self, ty: &ArrayType) -> Result<(), ArrayError> {
        // An operator that works in place has had a GPU's values copied, and needs them to stay.
        self.leave_device();
        if !matches!(self, Self::Array(_)) {
            *self = Self::Array(Array::unfilled(ty.dtype, &ty.shape)?);
        }
        Ok(())
    }
}

impl From<Array> for Blob {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}
