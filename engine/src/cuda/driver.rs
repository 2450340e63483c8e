//! Owners of the driver's handles. Each keeps its context alive, and binds it for every call.
//!
//! cudarc's own wrappers track uses with events, which repeats the engine's work, and report errors
//! from destructors through later calls; so only its bindings are used.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};

use super::error::checked;
use super::{Error, Launch, Result};

/// A handle of the driver or of cuBLAS.
pub(super) struct Raw<T>(pub(super) *mut T);

// SAFETY: handles are not tied to a thread, and the calls that are made through `&self` on several
// threads (queries, synchronisation, freeing) are documented as thread-safe.
unsafe impl<T> Send for Raw<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Raw<T> {}

/// Calls the driver with `context` current. The caller vouches for the arguments.
macro_rules! call {
    ($context:expr, $($call:tt)+) => {
        $context.bind().and_then(|_bound| checked!($($call)+))
    };
}
pub(super) use call;

/// Declares the owner of one kind of handle.
macro_rules! owner {
    ($(#[$doc:meta])* $name:ident, $handle:ty, $destroy:ident) => {
        $(#[$doc])*
        pub(super) struct $name {
            raw: Raw<$handle>,
            context: Arc<Context>,
        }

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: we own the handle. Only a lost device refuses, and that has nothing left.
                _ = unsafe { call!(self.context, $destroy(self.raw.0)) };
            }
        }
    };
}

/// One reference to a device's primary context.
pub(super) struct Context {
    raw: Raw<sys::CUctx_st>,
    device: sys::CUdevice,
    pub(super) ordinal: u32,
}

/// Puts back the context that was current, unless it was the same.
pub(super) struct Bound(Option<sys::CUcontext>);

impl Drop for Bound {
    fn drop(&mut self) {
        if let Some(previous) = self.0 {
            // SAFETY: it is null, or was current on this thread.
            unsafe { sys::cuCtxSetCurrent(previous) };
        }
    }
}

impl Context {
    /// The driver must have been found.
    pub(super) fn new(ordinal: u16) -> Result<Arc<Self>> {
        let (mut device, mut raw) = (0, null_mut());
        // SAFETY: both write only to their first argument.
        unsafe {
            checked!(cuDeviceGet(&mut device, ordinal.into()))?;
            checked!(cuDevicePrimaryCtxRetain(&mut raw, device))?;
        }
        Ok(Arc::new(Self { raw: Raw(raw), device, ordinal: ordinal.into() }))
    }

    #[inline]
    pub(super) fn bind(&self) -> Result<Bound> {
        let mut current = null_mut();
        // SAFETY: we hold a reference to the context.
        unsafe {
            checked!(cuCtxGetCurrent(&mut current))?;
            if current == self.raw.0 {
                return Ok(Bound(None));
            }
            checked!(cuCtxSetCurrent(self.raw.0)).map(|()| Bound(Some(current)))
        }
    }

    pub(super) fn name(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: it writes at most that many bytes, which leaves a terminator.
        unsafe { checked!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    pub(super) fn compute_capability(&self) -> Result<(u32, u32)> {
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it writes only to the value.
            unsafe { checked!(cuDeviceGetAttribute(&mut value, attribute, self.device)) }?;
            Ok(value as u32)
        };
        Ok((
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    pub(super) fn total_memory(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes only to these two.
        unsafe { call!(self, cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| total)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this undoes our retain, after all that was made in the context is gone.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

owner! {
    /// Never the default stream, nor ordered against it.
    Stream, sys::CUstream_st, cuStreamDestroy_v2
}

/// A copy between two addresses.
#[derive(Clone, Copy)]
pub(super) enum Route<'a> {
    Upload,
    Download,
    Within,
    /// From the first context to the second.
    Peer(&'a Context, &'a Context),
}

impl Stream {
    pub(super) fn new(context: &Arc<Context>, urgent: bool) -> Result<Self> {
        let (mut least, mut greatest, mut raw) = (0, 0, null_mut());
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: they write only to these three.
        unsafe {
            call!(context, cuCtxGetStreamPriorityRange(&mut least, &mut greatest))?;
            let priority = if urgent { greatest } else { least };
            call!(context, cuStreamCreateWithPriority(&mut raw, flags, priority))?;
        }
        Ok(Self { raw: Raw(raw), context: context.clone() })
    }

    pub(super) fn raw(&self) -> sys::CUstream {
        self.raw.0
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(super) fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(self.context, cuStreamWaitEvent(self.raw.0, event.raw.0, 0)) }
    }

    pub(super) fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        unsafe { call!(self.context, cuEventRecord(event.raw.0, self.raw.0)) }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { call!(self.context, cuStreamSynchronize(self.raw.0)) }
    }

    /// # Safety
    /// Both ranges are allocated where `route` says, and nothing conflicts until the copy is done.
    pub(super) unsafe fn copy(
        &self,
        route: Route<'_>,
        from: u64,
        to: u64,
        bytes: usize,
    ) -> Result<()> {
        let (context, stream) = (&self.context, self.raw.0);
        // SAFETY: promised above.
        unsafe {
            match route {
                Route::Upload => call!(context, cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream)),
                Route::Download => {
                    call!(context, cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream))
                }
                Route::Within => call!(context, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                Route::Peer(source, target) => {
                    let (source, target) = (source.raw.0, target.raw.0);
                    call!(context, cuMemcpyPeerAsync(to, target, from, source, bytes, stream))
                }
            }
        }
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    pub(super) unsafe fn fill(&self, to: u64, byte: u8, bytes: usize) -> Result<()> {
        // SAFETY: promised above.
        unsafe { call!(self.context, cuMemsetD8Async(to, byte, bytes, self.raw.0)) }
    }

    /// # Safety
    /// The function's module is loaded. The parameters are what it takes, and it is sound on them.
    pub(super) unsafe fn launch(
        &self,
        function: Function,
        launch: Launch,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        let Launch { grid: [x, y, z], block: [i, j, k], shared_bytes } = launch;
        let (function, stream, parameters) = (function.0 as _, self.raw.0, parameters.as_mut_ptr());
        // SAFETY: promised above.
        unsafe {
            call!(
                self.context,
                cuLaunchKernel(
                    function,
                    x,
                    y,
                    z,
                    i,
                    j,
                    k,
                    shared_bytes,
                    stream,
                    parameters,
                    null_mut()
                )
            )
        }
    }

    /// Makes a graph of what `enqueue` gives this stream, and those that it forks and joins.
    pub(super) fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let (context, mut graph, mut raw) = (&self.context, null_mut(), null_mut());
        // SAFETY: the stream is alive, and the graph is used only if the capture made one.
        unsafe {
            call!(context, cuStreamBeginCapture_v2(self.raw.0, mode))?;
            let enqueued = enqueue();
            call!(context, cuStreamEndCapture(self.raw.0, &mut graph))?;
            let made = enqueued
                .and_then(|()| call!(context, cuGraphInstantiateWithFlags(&mut raw, graph, 0)));
            _ = call!(context, cuGraphDestroy(graph));
            made.map(|()| Graph { raw: Raw(raw), context: context.clone() })
        }
    }

    /// # Safety
    /// Enqueuing the captured work again would be sound.
    pub(super) unsafe fn launch_graph(&self, graph: &Graph) -> Result<()> {
        // SAFETY: promised above.
        unsafe { call!(self.context, cuGraphLaunch(graph.raw.0, self.raw.0)) }
    }
}

owner! {
    /// An executable graph.
    Graph, sys::CUgraphExec_st, cuGraphExecDestroy
}

owner! {
    /// With timing off, which makes it ten times cheaper.
    Event, sys::CUevent_st, cuEventDestroy_v2
}

impl Event {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let (mut raw, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: it writes only the handle.
        unsafe { call!(context, cuEventCreate(&mut raw, flags)) }?;
        Ok(Self { raw: Raw(raw), context: context.clone() })
    }

    pub(super) fn has_happened(&self) -> Result<bool> {
        let _bound = self.context.bind()?;
        // SAFETY: the handle is alive.
        match unsafe { sys::cuEventQuery(self.raw.0) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => Error::check("cuEventQuery", status as u32, &status).map(|()| true),
        }
    }

    pub(super) fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        unsafe { call!(self.context, cuEventSynchronize(self.raw.0)) }
    }
}

owner! {
    /// Compiled code, loaded on a device.
    Code, sys::CUmod_st, cuModuleUnload
}

/// A kernel. Valid while its [`Code`] is.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Function(usize);

impl Code {
    /// # Safety
    /// `image` is a whole cubin.
    pub(super) unsafe fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: promised above.
        unsafe { call!(context, cuModuleLoadData(&mut raw, image.as_ptr().cast())) }?;
        Ok(Self { raw: Raw(raw), context: context.clone() })
    }

    pub(super) fn function(&self, name: &CStr) -> Result<Function> {
        let mut raw = null_mut();
        // SAFETY: the handle is alive, and the name is terminated.
        unsafe { call!(self.context, cuModuleGetFunction(&mut raw, self.raw.0, name.as_ptr())) }?;
        Ok(Function(raw as usize))
    }
}

/// Where memory is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Space {
    Device,
    /// Page-locked host memory, which every device can copy to and from. It starts zeroed.
    Pinned,
}

/// One allocation of the driver. Its owner sees to it that no work uses it when it is dropped.
pub(super) struct Allocation {
    pub(super) address: u64,
    pub(super) bytes: usize,
    space: Space,
    pub(super) context: Arc<Context>,
}

impl Allocation {
    pub(super) fn new(context: &Arc<Context>, space: Space, bytes: usize) -> Result<Self> {
        let (_bound, mut address, mut host) = (context.bind()?, 0, null_mut());
        // SAFETY: they write only the address.
        let (function, status) = unsafe {
            match space {
                Space::Device => ("cuMemAlloc", sys::cuMemAlloc_v2(&mut address, bytes)),
                Space::Pinned => {
                    let flags = sys::CU_MEMHOSTALLOC_PORTABLE;
                    ("cuMemHostAlloc", sys::cuMemHostAlloc(&mut host, bytes, flags))
                }
            }
        };
        if status == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Err(Error::OutOfMemory { device: context.ordinal, bytes });
        }
        Error::check(function, status as u32, &status)?;
        if space == Space::Pinned {
            // SAFETY: that many bytes have just been allocated there.
            unsafe { host.cast::<u8>().write_bytes(0, bytes) };
            address = host as u64;
        }
        Ok(Self { address, bytes, space, context: context.clone() })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: we own the memory. Only a lost device refuses, and that has nothing left.
        _ = unsafe {
            match self.space {
                Space::Device => call!(self.context, cuMemFree_v2(self.address)),
                Space::Pinned => call!(self.context, cuMemFreeHost(self.address as _)),
            }
        };
    }
}
