//! What a GPU body can do.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ops::Range;
use std::time::Duration;

use bytemuck::Pod;

use super::buffer::Span;
use super::command::{Command, Packed};
use super::driver::Route;
use super::graph::{Line, Script};
use super::issuer::Issuer;
use super::memory::{Block, Lease};
use super::{
    Device, DeviceBuffer, DeviceSlice, DeviceSliceMut, Error, Gemm, Launch, Module, PinnedBuffer,
    Result,
};
use crate::runtime::Runtime;
use crate::sched;

/// The share of a device's memory by which unretired work may grow the cache before it is waited
/// for. What it has allocated may belong to variables that only wait for it to be deleted.
const RUN_AHEAD_SHARE: usize = 8;
/// The first and the longest pause of an allocation that busy workers may yet make room for.
const GRACE: Range<Duration> = Duration::from_millis(1)..Duration::from_millis(64);
/// The largest upload that is worth a second copy, and its memory, to keep a replay a graph.
const INLET_BYTES: usize = 4 << 20;

/// A GPU body's stream, already ordered after all that the operation depends on.
///
/// Its calls enqueue work and return, unless they say that they block. The device's context is
/// current during the body.
pub struct Gpu<'a> {
    pub(super) issuer: &'a mut Issuer,
    pub(super) scheduled: &'a sched::device::Device,
    pub(super) runtime: &'a Runtime,
}

/// What a kernel can be given: any plain value, or a device slice for a pointer.
pub trait Argument {
    #[doc(hidden)]
    fn pack(&self, gpu: &mut Gpu<'_>, packed: &mut Packed) -> Result<()>;
}

impl<T: Pod> Argument for T {
    fn pack(&self, _: &mut Gpu<'_>, packed: &mut Packed) -> Result<()> {
        packed.add(bytemuck::bytes_of(self));
        Ok(())
    }
}

impl<T> Argument for DeviceSlice<'_, T> {
    fn pack(&self, gpu: &mut Gpu<'_>, packed: &mut Packed) -> Result<()> {
        gpu.local(self.0, false)?.pack(gpu, packed)
    }
}

impl<T> Argument for DeviceSliceMut<'_, T> {
    fn pack(&self, gpu: &mut Gpu<'_>, packed: &mut Packed) -> Result<()> {
        gpu.local(self.0, true)?.pack(gpu, packed)
    }
}

/// Memory.
impl Gpu<'_> {
    /// The device that the body runs on.
    pub fn device(&self) -> &Device {
        &self.issuer.device
    }

    /// A buffer of arbitrary values.
    ///
    /// # Errors
    /// [`OutOfMemory`](Error::OutOfMemory), only after blocking for earlier work to free its memory.
    pub fn alloc<T: Pod>(&mut self, len: usize) -> Result<DeviceBuffer<T>> {
        let lease = match self.device().pool().size_for::<T>(len)? {
            0 => Lease::default(),
            size => self.lease(size)?,
        };
        lease.iter().try_for_each(|block| self.issuer.note(Line::Allocated(block.id)))?;
        Ok(DeviceBuffer::new(lease, len))
    }

    fn lease(&mut self, size: usize) -> Result<Lease> {
        let script = self.issuer.script().map(|script| (script.identity(), script.next_block()));
        let Some((identity, scripted)) = script else { return self.lease_any(size, |_| true) };
        // Were two scripts to share a block, it would depend on timing whether each finds it free.
        let lease = match scripted.and_then(|id| self.device().pool().take_again(size, id)) {
            Some(lease) => lease,
            None => self.lease_any(size, |block| !block.is_spoken_for(&identity))?,
        };
        lease.iter().for_each(|block| *block.script.lock() = identity.clone());
        Ok(lease)
    }

    /// Takes a block that is not `preferred` only if memory is short.
    fn lease_any(&mut self, size: usize, preferred: impl Fn(&Block) -> bool) -> Result<Lease> {
        let (issuer, device) = (&*self.issuer, self.device());
        // With fewer blocks than streams, sharing one would make independent work take turns.
        if let Some(lease) = self.cached(size, device.settings().compute_streams, preferred) {
            return Ok(lease);
        }
        let pool = device.pool().clone();
        if issuer.growth > device.total_memory() / RUN_AHEAD_SHARE
            && let Some(lease) = self.cached_after_retirement(size)
        {
            return Ok(lease);
        }
        self.issuer.growth += size;
        match pool.allocate(size) {
            Err(Error::OutOfMemory { .. }) if size <= self.device().total_memory() => {
                self.lease_when_short(size)
            }
            result => result,
        }
    }

    #[cold]
    fn lease_when_short(&mut self, size: usize) -> Result<Lease> {
        let mut pause = GRACE.start;
        loop {
            // A worker may have claimed an earlier deletion, and not have looked at it yet.
            let runtime = self.runtime;
            let is_last_try =
                runtime.naive || !(runtime.has_work() || runtime.is_busy()) || pause > GRACE.end;
            if let Some(lease) = self.cached_after_retirement(size) {
                return Ok(lease);
            }
            match self.release_cache().and_then(|()| self.device().pool().allocate(size)) {
                Err(Error::OutOfMemory { .. }) if !is_last_try => std::thread::sleep(pause),
                result => return result,
            }
            pause *= 2;
        }
    }

    fn cached(
        &self,
        size: usize,
        plenty: usize,
        eligible: impl Fn(&Block) -> bool,
    ) -> Option<Lease> {
        self.device().pool().take_cached((size, plenty), eligible, |mark| self.issuer.follows(mark))
    }

    fn cached_after_retirement(&mut self, size: usize) -> Option<Lease> {
        self.cached(size, 1, |_| true).or_else(|| {
            self.scheduled.wait_for_retirement();
            self.issuer.growth = 0;
            self.cached(size, 1, |_| true)
        })
    }

    /// Gives the cached device memory back to the driver. It blocks until that memory is unused.
    pub fn release_cache(&mut self) -> Result<()> {
        self.issuer.leave_script()?;
        self.device().pool().empty();
        Ok(())
    }

    /// A buffer of zeros.
    pub fn zeros<T: Pod>(&mut self, len: usize) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill_bytes(&mut buffer, 0).map(|()| buffer)
    }

    /// Gives the buffer `len` elements on this device. If its memory is here and large enough, that
    /// stays with its values; otherwise the values are arbitrary. On failure nothing changes.
    pub fn resize<T: Pod>(&mut self, buffer: &mut DeviceBuffer<T>, len: usize) -> Result<()> {
        if buffer.device() == Some(self.device().ordinal()) && len <= buffer.capacity() {
            buffer.len = len;
        } else {
            *buffer = self.alloc(len)?;
        }
        Ok(())
    }

    /// Orders the stream for a use of the span, and returns its address: null if it is empty.
    fn touch(&mut self, span: Span<'_>, exclusive: bool) -> Result<u64> {
        let Some(block) = span.block.filter(|_| span.bytes > 0) else { return Ok(0) };
        self.issuer.touch(block, exclusive)?;
        Ok(block.allocation.address + span.start as u64)
    }

    /// Like [`touch`](Self::touch), for memory that must be on this device.
    fn local(&mut self, span: Span<'_>, exclusive: bool) -> Result<u64> {
        let own = self.device().ordinal();
        match span.block.map(|block| block.allocation.context.ordinal) {
            Some(other) if other != own && span.bytes > 0 => Err(Error::Invalid(format!(
                "an operation on CUDA device {own} was given a buffer of device {other}"
            ))),
            _ => self.touch(span, exclusive),
        }
    }
}

/// Copies. Both sides must have the same length.
impl Gpu<'_> {
    /// Sets every byte.
    pub fn fill_bytes<'b, T: Pod>(
        &mut self,
        to: impl Into<DeviceSliceMut<'b, T>>,
        byte: u8,
    ) -> Result<()> {
        let span = to.into().0;
        match self.local(span, true)? {
            0 => Ok(()),
            // SAFETY: the span has just been touched.
            to => unsafe { self.issuer.enqueue(Command::Fill { to, byte, bytes: span.bytes }) },
        }
    }

    /// Copies device memory. Either side may be on another device.
    pub fn copy<'b, T: Pod>(
        &mut self,
        from: impl Into<DeviceSlice<'b, T>>,
        to: impl Into<DeviceSliceMut<'b, T>>,
    ) -> Result<()> {
        let (from, to, own) = (from.into().0, to.into().0, self.device().ordinal());
        let route = match from.block.zip(to.block).map(|(from, to)| [from, to]) {
            Some(blocks) if blocks.iter().any(|block| block.allocation.context.ordinal != own) => {
                Route::Peer(&blocks[0].allocation.context, &blocks[1].allocation.context)
            }
            _ => Route::Within,
        };
        self.transfer::<T>(route, from, to)
    }

    /// Copies ordinary host memory to the device, by way of a pinned copy that is made at once.
    pub fn upload<'b, T: Pod>(
        &mut self,
        from: &[T],
        to: impl Into<DeviceSliceMut<'b, T>>,
    ) -> Result<()> {
        let (from, to) = (self.device().pinned_from(from)?, to.into());
        let fits = (1..=INLET_BYTES).contains(&from.span().bytes) && from.len() == to.len();
        let Some(mut inlet) = self.issuer.script().filter(|_| fits).map(Script::take_inlet) else {
            return self.upload_pinned(&from, to);
        };
        self.fill_inlet(from.span(), &mut inlet)?;
        self.copy(inlet.as_slice().cast(), to)?;
        if let Some(script) = self.issuer.script() {
            script.return_inlet(inlet);
        }
        Ok(())
    }

    /// Uploads ahead of the commands that are held back, none of which uses the inlet.
    fn fill_inlet(&mut self, from: Span<'_>, inlet: &mut DeviceBuffer) -> Result<()> {
        if inlet.len() != from.bytes || inlet.device() != Some(self.device().ordinal()) {
            self.issuer.depart()?;
            let size = self.device().pool().size_for::<u8>(from.bytes)?;
            *inlet = DeviceBuffer::new(self.lease(size)?, from.bytes);
        }
        let (Some(source), Some(target)) = (from.block, &*inlet.lease) else { return Ok(()) };
        self.issuer.claim(source, false)?;
        self.issuer.claim(target, true)?;
        let (source, target) = (source.allocation.address, target.allocation.address);
        // SAFETY: both blocks have just been claimed, and hold that many bytes.
        unsafe { self.issuer.stream().copy(Route::Upload, source, target, from.bytes) }
    }

    /// Copies pinned memory to the device.
    pub fn upload_pinned<'b, T: Pod>(
        &mut self,
        from: &PinnedBuffer<T>,
        to: impl Into<DeviceSliceMut<'b, T>>,
    ) -> Result<()> {
        self.transfer::<T>(Route::Upload, from.span(), to.into().0)
    }

    /// Copies device memory to a pinned buffer, which it gives the right length.
    pub fn download<'b, T: Pod>(
        &mut self,
        from: impl Into<DeviceSlice<'b, T>>,
        to: &mut PinnedBuffer<T>,
    ) -> Result<()> {
        let from = from.into();
        if from.len() > to.capacity() {
            *to = self.device().pinned_unfilled(from.len())?;
        }
        to.len = from.len();
        self.transfer::<T>(Route::Download, from.0, to.span())
    }

    /// Downloads the elements and blocks until they are there. Nothing else is issued on the
    /// device meanwhile, so prefer [`download`](Self::download) and a CPU operation.
    pub fn to_vec<'b, T: Pod>(&mut self, from: impl Into<DeviceSlice<'b, T>>) -> Result<Vec<T>> {
        let mut pinned = PinnedBuffer::default();
        self.download(from, &mut pinned)?;
        let values = pinned.as_slice().to_vec();
        self.issuer.timeline.check().map(|()| values)
    }

    fn transfer<T>(&mut self, route: Route<'_>, from: Span<'_>, to: Span<'_>) -> Result<()> {
        let bytes = from.bytes;
        Error::check_lengths(bytes / size_of::<T>(), to.bytes / size_of::<T>())?;
        let (from, to) = match route {
            _ if bytes == 0 => return Ok(()),
            Route::Upload => (self.touch(from, false)?, self.local(to, true)?),
            Route::Download => (self.local(from, false)?, self.touch(to, true)?),
            Route::Within | Route::Peer(..) => (self.touch(from, false)?, self.touch(to, true)?),
        };
        // SAFETY: both spans have just been touched, and are where the route says. Touching memory
        // that is not this device's has left any script.
        unsafe {
            match route {
                Route::Within => self.issuer.enqueue(Command::Copy { from, to, bytes }),
                _ => self.issuer.stream().copy(route, from, to, bytes),
            }
        }
    }
}

/// Kernels and libraries.
impl Gpu<'_> {
    /// Multiplies matrices with cuBLAS.
    ///
    /// # Errors
    /// [`Invalid`](Error::Invalid) if an operand is too short for the product.
    pub fn gemm<'b>(
        &mut self,
        gemm: &Gemm,
        a: impl Into<DeviceSlice<'b, f32>>,
        b: impl Into<DeviceSlice<'b, f32>>,
        c: impl Into<DeviceSliceMut<'b, f32>>,
    ) -> Result<()> {
        let (a, b, c) = (a.into(), b.into(), c.into());
        let product = gemm.check([a.len(), b.len(), c.len()])?;
        if [gemm.m, gemm.n, gemm.batch].contains(&0) {
            return Ok(());
        }
        let operands = [self.local(a.0, false)?, self.local(b.0, false)?, self.local(c.0, true)?];
        // SAFETY: the operands have just been checked and touched.
        let enqueue =
            |gpu: &mut Self| unsafe { gpu.issuer.enqueue(Command::Multiply { product, operands }) };
        match enqueue(self) {
            // A stream's first product allocates its workspace.
            Err(Error::OutOfMemory { .. }) => {
                self.scheduled.wait_for_retirement();
                self.release_cache().and_then(|()| enqueue(self))
            }
            result => result,
        }
    }

    /// Launches a kernel of `module`, which is compiled if this is its first use.
    ///
    /// # Safety
    /// The arguments are those that the kernel takes, in number and layout. It stays within the
    /// slices that it is given, and writes only the mutable ones.
    pub unsafe fn launch(
        &mut self,
        module: &Module,
        kernel: &str,
        launch: Launch,
        arguments: &[&dyn Argument],
    ) -> Result<()> {
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let function = self.issuer.kernels.get(&self.issuer.device, module, kernel)?;
        let mut packed = Packed::default();
        arguments.iter().try_for_each(|argument| argument.pack(self, &mut packed))?;
        // SAFETY: packing has touched the slices, and the caller promises the rest.
        unsafe { self.issuer.enqueue(Command::Kernel { function, launch, arguments: packed }) }
    }

    /// The slice's address, for a pointer inside an argument or for a library. Work that this
    /// `Gpu` is given from now on, outside [`auxiliary`](Self::auxiliary), may read it.
    pub fn address<'b, T: Pod>(&mut self, slice: impl Into<DeviceSlice<'b, T>>) -> Result<u64> {
        self.local(slice.into().0, false)
    }

    /// Like [`address`](Self::address), for work that may also write it.
    pub fn address_mut<'b, T: Pod>(
        &mut self,
        slice: impl Into<DeviceSliceMut<'b, T>>,
    ) -> Result<u64> {
        self.local(slice.into().0, true)
    }

    /// The `CUstream`, for another library's calls during this body. A replay that asks for it is
    /// not made into a graph.
    pub fn raw_stream(&mut self) -> Result<*mut c_void> {
        self.issuer.leave_script()?;
        Ok(self.issuer.stream().raw().cast())
    }

    /// Keeps `value` until the operation has retired. What a body captures is dropped at issue, so
    /// this is for anything but buffers that the enqueued work still needs.
    pub fn keep(&mut self, value: impl Send + 'static) {
        self.issuer.kept.push(Box::new(value));
    }

    /// Gives `work` a second stream. What it enqueues follows the body's work so far, and runs
    /// beside the rest unless they share a buffer that one of them writes. The operation ends after
    /// both. On the naive engine and in a replay, there is only the one stream.
    pub fn auxiliary<R>(&mut self, work: impl FnOnce(&mut Gpu<'_>) -> Result<R>) -> Result<R> {
        let main = self.issuer.fork()?;
        let result = work(self);
        main.into_iter().for_each(|stream| self.issuer.come_back(stream));
        result
    }
}
