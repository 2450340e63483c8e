//! Tensors on GPUs.

use super::{Call, Result, Tensor};
use crate::array::{ArrayError, Device};

impl Tensor {
    /// Pushes a copy to `device`.
    ///
    /// What is computed from a tensor on a GPU is on that GPU too, the first such operand deciding.
    /// Other operands are copied there, and an operator with no kernel runs on the CPU.
    ///
    /// ```no_run
    /// use varflow_ops::array::Device;
    /// use varflow_ops::tensor::Tensor;
    ///
    /// let engine = varflow::default_engine()?;
    /// let x = Tensor::from_slice(&engine, [2], &[-1.0f32, 2.0])?.to_device(Device::Cuda(0))?;
    /// assert_eq!((&x * &x).to_vec::<f32>()?, [1.0, 4.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If there is no CUDA driver, or no such device.
    #[track_caller]
    pub fn to_device(&self, device: Device) -> Result<Self> {
        if let Device::Cuda(ordinal) = device {
            self.engine().cuda_device(ordinal).map_err(ArrayError::from)?;
        }
        let copy = Self::unset(self.engine(), device);
        Call::new("Copy").run_into(&[self], &[&copy])?;
        Ok(copy)
    }
}

/// Where what is computed from `operands` goes.
pub(super) fn device_of<'a>(operands: impl IntoIterator<Item = &'a Tensor>) -> Device {
    operands
        .into_iter()
        .map(Tensor::device)
        .find(|&device| device != Device::Cpu)
        .unwrap_or_default()
}
