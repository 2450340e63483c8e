//! Buffers in device memory and in pinned host memory, and views of the former.
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::ptr::NonNull;

use bytemuck::Pod;

use super::driver::{Route, Stream};
use super::memory::{Block, Lease, is_over};
use super::{Error, Result};

/// Elements in a device's memory, from [`Gpu::alloc`](super::Gpu::alloc). The default is empty.
///
/// Keep it in a variable, alone or inside any value. It may be moved or dropped at any time: its
/// memory returns to the device's cache, and the next user's stream waits for the last one's work.
pub struct DeviceBuffer<T = u8> {
    pub(super) lease: Lease,
    pub(super) len: usize,
    element: PhantomData<T>,
}

/// Elements in page-locked host memory, which a device can copy to and from while it computes.
/// Make one with [`Device::pinned`](super::Device::pinned). The default is empty.
pub struct PinnedBuffer<T = u8> {
    pub(super) lease: Lease,
    pub(super) len: usize,
    element: PhantomData<T>,
}

macro_rules! buffer {
    ($($buffer:ident),*) => {$(
        impl<T> $buffer<T> {
            /// The block has room for `len` elements.
            pub(super) fn new(lease: Lease, len: usize) -> Self {
                const { assert!(size_of::<T>() > 0 && align_of::<T>() <= 64) };
                Self { lease, len, element: PhantomData }
            }

            /// The number of elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether there are none.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            pub(super) fn capacity(&self) -> usize {
                self.lease.as_ref().map_or(0, |block| block.allocation.bytes / size_of::<T>())
            }

            pub(super) fn span(&self) -> Span<'_> {
                Span { block: self.lease.as_deref(), start: 0, bytes: self.len * size_of::<T>() }
            }
        }

        impl<T> Default for $buffer<T> {
            fn default() -> Self {
                Self::new(Lease::default(), 0)
            }
        }

        impl<T> fmt::Debug for $buffer<T> {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_struct(stringify!($buffer)).field("len", &self.len).finish_non_exhaustive()
            }
        }
    )*};
}

buffer!(DeviceBuffer, PinnedBuffer);

impl<T: Pod> DeviceBuffer<T> {
    /// The number of the device that has its memory, if it has any.
    pub fn device(&self) -> Option<u32> {
        self.lease.as_ref().map(|block| block.allocation.context.ordinal)
    }

    /// A view for the device to read.
    pub fn as_slice(&self) -> DeviceSlice<'_, T> {
        DeviceSlice(self.span(), PhantomData)
    }

    /// A view for the device to read and write.
    pub fn as_mut_slice(&mut self) -> DeviceSliceMut<'_, T> {
        DeviceSliceMut(self.span(), PhantomData)
    }

    /// Copies the elements to ordinary memory, and blocks until they are there. It is for a CPU
    /// body or a wait on the buffer's variable, where the engine has waited for the last writer.
    ///
    /// # Errors
    /// [`Invalid`](Error::Invalid) if the lengths differ or that writer has not retired.
    pub fn read_into(&self, to: &mut [T]) -> Result<()> {
        Error::check_lengths(self.len, to.len())?;
        let Some(block) = self.lease.as_ref().filter(|_| self.len > 0) else { return Ok(()) };
        if !block.marks.lock().conflicts(false).all(is_over) {
            return Err(Error::Invalid("the device is still writing the buffer".into()));
        }
        // A stream of its own, so that it waits for no other work.
        let stream = Stream::new(&block.allocation.context, false)?;
        let (from, bytes) = (block.allocation.address, size_of_val(to));
        // SAFETY: both sides hold that many bytes, and stay borrowed until the copy is done.
        unsafe { stream.copy(Route::Download, from, to.as_mut_ptr() as u64, bytes) }?;
        stream.synchronize()
    }
}

impl<T: Pod> PinnedBuffer<T> {
    fn wait_for_host(&self, exclusive: bool) -> *mut T {
        self.lease.as_ref().map_or(NonNull::dangling().as_ptr(), |block| {
            block.wait_for_host(exclusive);
            block.allocation.address as *mut T
        })
    }

    /// The elements. In a CPU body or a wait this never blocks; in the GPU body that started a
    /// download to them, it blocks until that is done.
    pub fn as_slice(&self) -> &[T] {
        // SAFETY: the block is initialised and holds `len` elements. No copy is writing it, and
        // starting one takes `&mut self`.
        unsafe { std::slice::from_raw_parts(self.wait_for_host(false), self.len) }
    }

    /// The elements, to write. In a GPU body it blocks until no copy uses them.
    pub fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as above; no copy is reading it either.
        unsafe { std::slice::from_raw_parts_mut(self.wait_for_host(true), self.len) }
    }
}

/// Bytes within a block.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub(super) block: Option<&'a Block>,
    pub(super) start: usize,
    pub(super) bytes: usize,
}

impl Span<'_> {
    #[track_caller]
    fn slice<T>(self, range: impl RangeBounds<usize>) -> Self {
        let len = self.bytes / size_of::<T>();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => len,
        };
        assert!(start <= end && end <= len, "{start}..{end} is not within a device slice of {len}");
        let (start, bytes) = (start * size_of::<T>(), (end - start) * size_of::<T>());
        Self { start: self.start + start, bytes, ..self }
    }

    #[track_caller]
    fn cast<U>(self) -> Self {
        let fits =
            self.start.is_multiple_of(align_of::<U>()) && self.bytes.is_multiple_of(size_of::<U>());
        assert!(fits, "a device slice does not divide into aligned {}", std::any::type_name::<U>());
        self
    }
}

/// A part of a [`DeviceBuffer`] that the device may read.
#[derive(Clone, Copy)]
pub struct DeviceSlice<'a, T>(pub(super) Span<'a>, PhantomData<&'a [T]>);

/// A part of a [`DeviceBuffer`] that the device may read and write.
pub struct DeviceSliceMut<'a, T>(pub(super) Span<'a>, PhantomData<&'a mut [T]>);

macro_rules! view {
    ($($view:ident),*) => {$(
        impl<'a, T: Pod> $view<'a, T> {
            /// The number of elements.
            pub fn len(&self) -> usize {
                self.0.bytes / size_of::<T>()
            }

            /// Whether there are none.
            pub fn is_empty(&self) -> bool {
                self.0.bytes == 0
            }

            /// Some of the elements.
            ///
            /// # Panics
            /// If the range is not within the slice.
            #[track_caller]
            pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
                Self(self.0.slice::<T>(range), PhantomData)
            }

            /// The elements before `index`, and the rest. It panics as [`slice`](Self::slice) does.
            #[track_caller]
            pub fn split_at(self, index: usize) -> (Self, Self) {
                let (front, back) = (self.0.slice::<T>(..index), self.0.slice::<T>(index..));
                (Self(front, PhantomData), Self(back, PhantomData))
            }

            /// The same bytes as elements of another type.
            ///
            /// # Panics
            /// If they are misaligned for it, or not a whole number of them.
            #[track_caller]
            pub fn cast<U: Pod>(self) -> $view<'a, U> {
                $view(self.0.cast::<U>(), PhantomData)
            }
        }

        impl<T: Pod> fmt::Debug for $view<'_, T> {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_struct(stringify!($view)).field("len", &self.len()).finish_non_exhaustive()
            }
        }
    )*};
}

view!(DeviceSlice, DeviceSliceMut);

impl<T: Pod> DeviceSliceMut<'_, T> {
    /// The same view, for a call that would consume it.
    pub fn reborrow(&mut self) -> DeviceSliceMut<'_, T> {
        DeviceSliceMut(self.0, PhantomData)
    }

    /// A view that only reads.
    pub fn as_slice(&self) -> DeviceSlice<'_, T> {
        DeviceSlice(self.0, PhantomData)
    }
}

impl<'a, T: Pod> From<&'a DeviceBuffer<T>> for DeviceSlice<'a, T> {
    fn from(buffer: &'a DeviceBuffer<T>) -> Self {
        buffer.as_slice()
    }
}

impl<'a, T: Pod> From<&'a mut DeviceBuffer<T>> for DeviceSliceMut<'a, T> {
    fn from(buffer: &'a mut DeviceBuffer<T>) -> Self {
        buffer.as_mut_slice()
    }
}
