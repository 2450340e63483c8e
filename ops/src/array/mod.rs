//! Storage and shapes: the values that operators read and write.
//!
//! An [`Array`] is dense, row-major and owns its storage. A [`Blob`] is what an engine variable
//! holds: an array, some other value, or nothing yet.

mod blob;
mod buffer;
mod derived;
mod device;
mod dtype;
mod interop;
mod on_device;
mod owned;
mod shape;

pub use blob::Blob;
pub use device::Device;
pub use dtype::{DType, Element};
pub use on_device::DeviceArray;
pub use owned::Array;
pub use shape::{ArrayType, Shape};

/// The most bytes that one array may hold: 64 GiB.
pub const MAX_BYTES: u64 = 1 << 36;

/// Why an array could not be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ArrayError {
    /// The shape is beyond [`MAX_BYTES`].
    #[error("an array of {0} is beyond the limit of {limit} GiB", limit = MAX_BYTES >> 30)]
    TooLarge(Box<ArrayType>),
    /// The allocator refused.
    #[error("out of memory: cannot allocate {bytes} bytes")]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },
    /// A GPU could not hold, copy or compute the array.
    #[error("{0}")]
    Device(Box<varflow::cuda::Error>),
    /// The elements were asked for as another type than they have.
    #[error("expected {expected} elements, found {found}")]
    WrongType {
        /// The type asked for.
        expected: DType,
        /// The array's type.
        found: DType,
    },
    /// The shape does not hold the given number of elements.
    #[error("{elements} elements do not fit the shape {shape}")]
    WrongLength {
        /// How many elements there are.
        elements: usize,
        /// The shape asked for.
        shape: Box<Shape>,
    },
}
