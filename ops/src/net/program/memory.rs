//! Moving and adding elements, for helpers that serve the CPU and GPUs alike.

use std::ops::Range;

use varflow::cuda::Gpu;

use crate::array::{ArrayError, ArrayType, Blob, DType};
use crate::kernels::cuda::{Launcher, Region};
use crate::operators::{OpError, Result};

/// Where a helper runs, and so where what it writes ends up. What it reads may be anywhere.
///
/// Positions count elements. The caller has checked them, and that the blobs hold arrays.
pub(crate) enum Memory<'a, 'g> {
    Host,
    Device(&'a mut Gpu<'g>),
}

/// The target and the source of a copy or a sum: each a blob and a place in it.
type Target<'a> = (&'a mut Blob, usize);
type Source<'a> = (&'a Blob, Range<usize>);

const NO_ARRAY: OpError = OpError::NotAnArray { input: 0 };

fn dtype(blob: &Blob) -> Result<DType> {
    blob.ty().map(|ty| ty.dtype).ok_or(NO_ARRAY)
}

/// Moves `blob` to the launcher's device, to be written there.
fn writing<'a>(launcher: &mut Launcher<'a, '_>, blob: &'a mut Blob) -> Result<Region> {
    blob.move_to(launcher.gpu)?;
    let Blob::Device(array) = blob else { return Err(NO_ARRAY) };
    Ok(launcher.writing(array.buffer_mut()))
}

impl Memory<'_, '_> {
    /// Makes `blob` an array of type `ty`, whose values are arbitrary.
    #[inline]
    pub fn resize(&mut self, blob: &mut Blob, ty: &ArrayType) -> Result<()> {
        match self {
            Self::Host => _ = blob.resize_to(ty)?,
            Self::Device(gpu) => _ = blob.resize_on(gpu, ty)?,
        }
        Ok(())
    }

    /// Makes `blob` an array of zeros.
    pub fn zeros(&mut self, blob: &mut Blob, ty: &ArrayType) -> Result<()> {
        match self {
            Self::Host => blob.resize_to(ty)?.fill_zeros(),
            Self::Device(gpu) => {
                let buffer = blob.resize_on(gpu, ty)?.buffer_mut();
                gpu.fill_bytes(buffer, 0)?;
            }
        }
        Ok(())
    }

    /// Makes `blob` an array of type `ty`, with the elements of `source` from `first` on.
    #[inline]
    pub fn assign(
        &mut self,
        blob: &mut Blob,
        ty: &ArrayType,
        source: &Blob,
        first: usize,
    ) -> Result<()> {
        self.resize(blob, ty)?;
        self.copy((blob, 0), (source, first..first + ty.shape.elements()))
    }

    /// Copies between arrays of one element type.
    #[inline]
    pub fn copy(&mut self, (target, at): Target, (source, range): Source) -> Result<()> {
        let size = dtype(source)?.size();
        let (to, from, bytes) = (at * size, range.start * size, range.len() * size);
        match self {
            Self::Host => {
                let source = &source.try_array()?.ok_or(NO_ARRAY)?.as_bytes()[from..][..bytes];
                target.try_array_mut()?.ok_or(NO_ARRAY)?.as_bytes_mut()[to..][..bytes]
                    .copy_from_slice(source);
            }
            Self::Device(gpu) => {
                let launcher = &mut Launcher::new(gpu);
                let (target, source) = (writing(launcher, target)?, launcher.reading(source)?);
                launcher.copy(target.skip_bytes(to), source.skip_bytes(from), bytes)?;
            }
        }
        Ok(())
    }

    /// Adds to the target. Both arrays must be `float32`.
    pub fn add(&mut self, (target, at): Target, (source, range): Source) -> Result<()> {
        if let Some(found) =
            [dtype(target)?, dtype(source)?].into_iter().find(|&found| found != DType::F32)
        {
            return Err(ArrayError::WrongType { expected: DType::F32, found }.into());
        }
        match self {
            Self::Host => {
                let terms = &source.try_array()?.ok_or(NO_ARRAY)?.as_slice::<f32>()?[range];
                let sums =
                    &mut target.try_array_mut()?.ok_or(NO_ARRAY)?.as_mut_slice::<f32>()?[at..];
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
            Self::Device(gpu) => {
                let launcher = &mut Launcher::new(gpu);
                let sums = writing(launcher, target)?.skip_floats(at);
                let terms = launcher.reading(source)?.skip_floats(range.start);
                launcher.zip_flat("zip_add", range.len(), [sums, sums, terms])?;
            }
        }
        Ok(())
    }
}
