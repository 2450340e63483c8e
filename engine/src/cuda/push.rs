//! Pushes that name a device.
#![allow(unsafe_code)]

use bytemuck::Pod;

use super::device::open;
use super::{DeviceBuffer, Gpu, PinnedBuffer, Settings, Stream};
use crate::access::{Access, Item, Kind, view_of_run};
use crate::push::or_panic;
use crate::raw::grant::Run;
use crate::raw::lane::AtLimit;
use crate::sched::device::Placement;
use crate::style::Style;
use crate::{BodyResult, Operator, Push, Queue, ReadVar, Recording, Refused, Var};

/// Calls a GPU body, between the back end's `begin` and `finish`.
fn on_gpu(run: &Run<'_>, body: impl FnOnce(&mut Gpu<'_>) -> BodyResult) -> BodyResult {
    let placement = run.op.placement().expect("a GPU body is pushed with a device");
    let (scheduled, cuda) = open(run.runtime, placement.device.into(), Settings::default())?;
    let (mut issuer, _bound) = (cuda.issuer.lock(), cuda.device.context().bind()?);
    issuer.timeline.check()?;
    body(&mut Gpu { issuer: &mut issuer, scheduled, runtime: run.runtime })
}

struct OnGpu;

impl<K: Kind, F: for<'a> FnOnce(Item<'a, K>, &mut Gpu<'_>) -> BodyResult> Style<K, F> for OnGpu {
    unsafe fn call(body: F, shape: K::Shape, run: &Run<'_>) -> BodyResult {
        // SAFETY: promised by the caller; the view cannot leave the body.
        on_gpu(run, |gpu| body(unsafe { view_of_run::<K>(shape, run) }, gpu))
    }
}

/// A push to a CUDA device, from [`Push::cuda`].
#[must_use = "nothing is pushed until a body is given"]
#[derive(Clone)]
pub struct GpuPush<'q, 's>(Push<'q, 's>);

impl<'q, 's> Push<'q, 's> {
    /// Runs the operation on the CUDA device with this number, which its first use opens. With no
    /// driver or no such device, the operation fails with an [`Error`](super::Error) that says so.
    pub fn cuda(mut self, ordinal: u32) -> GpuPush<'q, 's> {
        // The body finds the same error.
        _ = open(&self.queue.lane.runtime, ordinal, Settings::default());
        let (device, stream) = (ordinal.try_into().unwrap_or(u16::MAX), Stream::Compute);
        self.spec.placement = Some(Placement { device, stream, leads_batch: false });
        GpuPush(self)
    }
}

impl<'s> GpuPush<'_, 's> {
    /// Puts the work on a stream for copies, so that it overlaps with kernels.
    pub fn stream(mut self, stream: Stream) -> Self {
        self.0.spec.placement.iter_mut().for_each(|placement| placement.stream = stream);
        self
    }

    /// Pushes an operation whose body enqueues work on the device; it waits and panics as
    /// [`Queue::push`] does.
    ///
    /// Later operations on the device follow as soon as the body has returned. Everything else that
    /// conflicts with it waits until the device has finished. The body runs on the device's one
    /// submitting thread, so it should not linger. An error fails what it writes.
    #[track_caller]
    pub fn push<A: Access, F>(self, access: A, body: F)
    where
        F: for<'a> FnOnce(Item<'a, A::Kind>, &mut Gpu<'_>) -> BodyResult + Send + 's,
    {
        or_panic(self.0.commit::<OnGpu, A, F>(access, body, AtLimit::Wait));
    }

    /// [`push`](Self::push) that never waits for room or panics; see [`Queue::try_push`].
    pub fn try_push<A: Access, F>(self, access: A, body: F) -> Result<(), Refused<F>>
    where
        F: for<'a> FnOnce(Item<'a, A::Kind>, &mut Gpu<'_>) -> BodyResult + Send + 's,
    {
        self.0.commit::<OnGpu, A, F>(access, body, AtLimit::Refuse)
    }

    /// Builds a reusable operator, which keeps this name, device and stream.
    #[track_caller]
    pub fn operator<A: Access, F>(self, access: A, body: F) -> Operator<'s>
    where
        F: for<'a> Fn(Item<'a, A::Kind>, &mut Gpu<'_>) -> BodyResult + Send + Sync + 's,
    {
        self.0.build::<OnGpu, A, F>(access, body)
    }

    /// Pushes a GPU operator to this device instead of its own. A CPU operator stays on the CPU.
    #[track_caller]
    pub fn push_operator(self, operator: &Operator<'s>) {
        self.0.push_operator(operator);
    }

    /// Replays a recording with all its GPU operators on this device.
    #[track_caller]
    pub fn replay(self, recording: &Recording<'s>) {
        self.0.replay(recording);
    }

    /// [`Var::delete_with`], with a function that runs on this device.
    ///
    /// # Errors
    /// [`Shared`](crate::ErrorKind::Shared) unless this is the last handle.
    pub fn delete_with<T>(
        self,
        variable: Var<T>,
        finish: impl FnOnce(T, &mut Gpu<'_>) -> BodyResult + Send + 'static,
    ) -> crate::Result<()> {
        if !self.0.queue.same_engine(&variable.engine()) {
            return Err(crate::ErrorKind::Foreign.into());
        }
        variable.delete_as(self.0.spec, |value, run| on_gpu(run, |gpu| finish(value, gpu)))
    }
}

/// Copies between variables, each on the stream for its kind. They give `to` the length of `from`,
/// and wait and panic as [`push`](Self::push) does.
impl<'s> Queue<'s> {
    /// Pushes a copy from pinned memory to device `ordinal`.
    #[track_caller]
    pub fn upload<T: Pod + Sync>(
        &self,
        ordinal: u32,
        from: &ReadVar<PinnedBuffer<T>>,
        to: &Var<DeviceBuffer<T>>,
    ) {
        let push = self.op("upload").cuda(ordinal).stream(Stream::Upload);
        push.push((from.read(), to.overwrite()), |(from, to), gpu| {
            gpu.resize(to, from.len())?;
            Ok(gpu.upload_pinned(from, to)?)
        });
    }

    /// Pushes a copy from device `ordinal` to pinned memory.
    #[track_caller]
    pub fn download<T: Pod + Sync>(
        &self,
        ordinal: u32,
        from: &ReadVar<DeviceBuffer<T>>,
        to: &Var<PinnedBuffer<T>>,
    ) {
        let push = self.op("download").cuda(ordinal).stream(Stream::Download);
        push.push((from.read(), to.overwrite()), |(from, to), gpu| Ok(gpu.download(from, to)?));
    }

    /// Pushes a copy from any device to device `ordinal`.
    #[track_caller]
    pub fn copy_to_device<T: Pod + Sync>(
        &self,
        ordinal: u32,
        from: &ReadVar<DeviceBuffer<T>>,
        to: &Var<DeviceBuffer<T>>,
    ) {
        let push = self.op("copy").cuda(ordinal).stream(Stream::Peer);
        push.push((from.read(), to.overwrite()), |(from, to), gpu| {
            gpu.resize(to, from.len())?;
            Ok(gpu.copy(from, to)?)
        });
    }
}
