//! Arrays in a GPU's memory.

use std::fmt;
use std::sync::{Arc, OnceLock};

use varflow::cuda::{self, DeviceBuffer, Gpu};

use super::{Array, ArrayError, ArrayType, Blob};

/// A dense, row-major array in a GPU's memory.
///
/// The host reads it through a copy, which is made when it is first asked for and kept until the
/// array changes. In the same way a GPU reads an [`Array`] through a copy that is kept with it.
pub struct DeviceArray {
    ty: ArrayType,
    buffer: DeviceBuffer,
    on_host: OnceLock<Array>,
}

impl DeviceArray {
    /// The element type and the shape.
    pub fn ty(&self) -> &ArrayType {
        &self.ty
    }

    /// The elements' bytes.
    pub fn buffer(&self) -> &DeviceBuffer {
        &self.buffer
    }

    /// The values, for a CPU operation. The engine has then waited for their writer.
    #[inline(never)]
    pub fn on_host(&self) -> Result<&Array, ArrayError> {
        self.download_with(|bytes| self.buffer.read_into(bytes))
    }

    /// [`on_host`](Self::on_host) for a GPU operation, which holds up its device's other operations
    /// until the values have been computed.
    pub(crate) fn wait_on_host(&self, gpu: &mut Gpu) -> Result<&Array, ArrayError> {
        self.download_with(|bytes| {
            bytes.copy_from_slice(&gpu.to_vec(&self.buffer)?);
            Ok(())
        })
    }

    fn download_with(
        &self,
        download: impl FnOnce(&mut [u8]) -> cuda::Result<()>,
    ) -> Result<&Array, ArrayError> {
        if let Some(array) = self.on_host.get() {
            return Ok(array);
        }
        let mut array = Array::unfilled(self.ty.dtype, &self.ty.shape)?;
        if !array.is_empty() {
            download(array.as_bytes_mut())?;
        }
        Ok(self.on_host.get_or_init(|| array))
    }

    /// The values, if the host has them already.
    pub(crate) fn known(&self) -> Option<&Array> {
        self.on_host.get()
    }

    /// Notes that the host has the values too, in any shape.
    pub(crate) fn remember(&mut self, mut values: Array) -> Result<(), ArrayError> {
        values.reshape(&self.ty.shape)?;
        self.on_host = values.into();
        Ok(())
    }

    /// Whether `gpu`'s kernels can reach it.
    pub(crate) fn is_on(&self, gpu: &Gpu) -> bool {
        self.buffer.device().is_none_or(|ordinal| ordinal == gpu.device().ordinal())
    }

    /// The bytes, to be written.
    pub(crate) fn buffer_mut(&mut self) -> &mut DeviceBuffer {
        self.on_host.take();
        &mut self.buffer
    }
}

impl fmt::Debug for DeviceArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on a GPU", self.ty)
    }
}

impl Array {
    /// A copy on `gpu`, made once for each version of the values.
    pub(crate) fn on_device(&self, gpu: &mut Gpu) -> cuda::Result<Arc<DeviceBuffer>> {
        self.derived(gpu.device().clone(), || {
            let mut buffer = gpu.alloc(self.as_bytes().len())?;
            gpu.upload(self.as_bytes(), &mut buffer)?;
            Ok(buffer)
        })
    }
}

impl Blob {
    /// The type of the array, if the blob holds one on any device.
    #[inline]
    pub fn ty(&self) -> Option<&ArrayType> {
        match self {
            Self::Array(array) => Some(array.ty()),
            Self::Device(array) => Some(&array.ty),
            _ => None,
        }
    }

    /// [`as_array`](Self::as_array), which also tells why a device's array cannot be read.
    #[inline]
    pub fn try_array(&self) -> Result<Option<&Array>, ArrayError> {
        match self {
            Self::Array(array) => Ok(Some(array)),
            Self::Device(array) => array.on_host().map(Some),
            _ => Ok(None),
        }
    }

    /// [`as_array_mut`](Self::as_array_mut), which also tells why a device's array cannot be read.
    #[inline]
    pub fn try_array_mut(&mut self) -> Result<Option<&mut Array>, ArrayError> {
        if let Self::Device(array) = self {
            array.on_host()?;
            self.leave_device();
        }
        Ok(if let Self::Array(array) = self { Some(array) } else { None })
    }

    /// Replaces a device's array with the host's copy of it, if there is one.
    #[cold]
    pub(super) fn leave_device(&mut self) {
        if let Self::Device(array) = self
            && let Some(copy) = array.on_host.take()
        {
            *self = Self::Array(copy);
        }
    }

    /// Makes the blob an array of type `ty` on `gpu`, whose values are arbitrary.
    pub(crate) fn resize_on(
        &mut self,
        gpu: &mut Gpu,
        ty: &ArrayType,
    ) -> Result<&mut DeviceArray, ArrayError> {
        let bytes = ty.bytes()?;
        if !matches!(self, Self::Device(array) if array.is_on(gpu) && array.buffer.len() == bytes) {
            let (ty, buffer) = (ty.clone(), gpu.alloc(bytes)?);
            *self = Self::Device(Box::new(DeviceArray { ty, buffer, on_host: OnceLock::new() }));
        }
        let Self::Device(array) = self else { unreachable!("the blob was just put on the device") };
        array.ty.clone_from(ty);
        array.on_host.take();
        Ok(array)
    }

    /// Moves the blob's array, if it holds one, to `gpu`. On failure it stays where it is.
    pub(crate) fn move_to(&mut self, gpu: &mut Gpu) -> Result<(), ArrayError> {
        let mut moved = Self::Unset;
        match &*self {
            Self::Array(array) => {
                let buffer = &mut moved.resize_on(gpu, array.ty())?.buffer;
                gpu.upload(array.as_bytes(), buffer)?;
            }
            Self::Device(array) if !array.is_on(gpu) => {
                let buffer = &mut moved.resize_on(gpu, &array.ty)?.buffer;
                gpu.copy(&array.buffer, buffer)?;
            }
            _ => return Ok(()),
        }
        *self = moved;
        Ok(())
    }
}

impl From<cuda::Error> for ArrayError {
    fn from(error: cuda::Error) -> Self {
        Self::Device(Box::new(error))
    }
}
