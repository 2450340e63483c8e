//! A device as users see it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::Pod;

use super::driver::{Context, Space};
use super::issuer::Cuda;
use super::memory::Pool;
use super::{Error, PinnedBuffer, Result, libraries};
use crate::runtime::Runtime;
use crate::{Queue, sched};

/// How an engine uses a device; see [`Queue::cuda_device_with`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How many streams run kernels, from 1 to 11; 4 by default. The naive engine has one stream.
    pub compute_streams: usize,
    /// Lets matrix products round their inputs to TF32, which is faster. Off by default.
    pub tf32: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { compute_streams: 4, tf32: false }
    }
}

/// What an engine has done on a device so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Operations issued. The steps of a replay that are issued together count as one.
    pub operations: u64,
    /// How often one stream was made to wait for another, outside graphs.
    pub stream_waits: u64,
    /// Replays that were launched as a CUDA graph.
    pub graph_launches: u64,
    /// Device memory that buffers hold.
    pub used_bytes: usize,
    /// Device memory that is kept for later buffers.
    pub cached_bytes: usize,
}

/// Only counts: they publish nothing.
#[derive(Default)]
pub(super) struct Counters {
    pub(super) operations: AtomicU64,
    pub(super) stream_waits: AtomicU64,
    pub(super) graph_launches: AtomicU64,
}

/// A GPU that an engine has opened. Clones are cheap, and any thread may use them.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    name: String,
    compute_capability: (u32, u32),
    total_memory: usize,
    settings: Settings,
    pool: Arc<Pool>,
    pinned_pool: Arc<Pool>,
    counters: Counters,
}

impl Device {
    fn new(number: u16, settings: Settings) -> Result<Self> {
        let context = Context::new(number)?;
        Ok(Self(Arc::new(Shared {
            name: context.name()?,
            compute_capability: context.compute_capability()?,
            total_memory: context.total_memory()?,
            settings,
            pool: Pool::new(&context, Space::Device),
            pinned_pool: Pool::new(&context, Space::Pinned),
            counters: Counters::default(),
            context,
        })))
    }

    /// Its number.
    pub fn ordinal(&self) -> u32 {
        self.0.context.ordinal
    }

    /// What the driver calls it.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its major and minor compute capability.
    pub fn compute_capability(&self) -> (u32, u32) {
        self.0.compute_capability
    }

    /// Its memory in bytes.
    pub fn total_memory(&self) -> usize {
        self.0.total_memory
    }

    /// How the engine uses it.
    pub fn settings(&self) -> Settings {
        self.0.settings
    }

    /// What the engine has done on it so far.
    pub fn statistics(&self) -> Statistics {
        let (Shared { counters, pool, .. }, cached_bytes) = (&*self.0, self.0.pool.cached_bytes());
        Statistics {
            operations: counters.operations.load(Relaxed),
            stream_waits: counters.stream_waits.load(Relaxed),
            graph_launches: counters.graph_launches.load(Relaxed),
            used_bytes: pool.reserved_bytes().saturating_sub(cached_bytes),
            cached_bytes,
        }
    }

    /// Zeroed pinned memory, which any device can copy to and from.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        let mut buffer = self.pinned_unfilled(len)?;
        buffer.as_mut_slice().fill(T::zeroed());
        Ok(buffer)
    }

    /// A copy of `values` in pinned memory.
    pub fn pinned_from<T: Pod>(&self, values: &[T]) -> Result<PinnedBuffer<T>> {
        let mut buffer = self.pinned_unfilled(values.len())?;
        buffer.as_mut_slice().copy_from_slice(values);
        Ok(buffer)
    }

    pub(super) fn pinned_unfilled<T>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        Ok(PinnedBuffer::new(self.0.pinned_pool.pinned::<T>(len)?, len))
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub(super) fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    pub(super) fn counters(&self) -> &Counters {
        &self.0.counters
    }
}

/// Devices are equal if they have the same engine and number.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "CUDA device {} ({})", self.ordinal(), self.name())
    }
}

/// The scheduler's and the driver's side of a device, opened if need be. For one engine and number,
/// the answer never changes.
pub(super) fn open(
    runtime: &Runtime,
    ordinal: u32,
    settings: Settings,
) -> Result<(&sched::device::Device, &Cuda)> {
    runtime
        .check_process()
        .map_err(|kind| Error::Unavailable(crate::Error::from(kind).to_string()))?;
    let count = libraries::driver()?.devices;
    let number = u16::try_from(ordinal).ok().filter(|number| *number < count).ok_or_else(|| {
        let beyond = if ordinal == u16::MAX.into() { " or beyond" } else { "" };
        Error::Unavailable(format!(
            "there is no CUDA device {ordinal}{beyond}: the driver has {count}"
        ))
    })?;
    let opened = runtime.devices.get_or_open((number, count), || {
        match Device::new(number, settings).and_then(|device| Cuda::new(device, runtime.naive)) {
            Ok(cuda) => Ok(Box::new(cuda)),
            Err(error) => Err(format!("cannot open CUDA device {number}: {error}")),
        }
    });
    let device = opened.map_err(|reason| Error::Unavailable(reason.clone()))?;
    let backend: &dyn Any = &*device.backend;
    Ok((device, backend.downcast_ref().expect("there is no other back end")))
}

impl Queue<'_> {
    /// The engine's CUDA device with this number, which is opened if no push has done so yet.
    ///
    /// # Errors
    /// [`Unavailable`](Error::Unavailable) if there is no driver, or no such device.
    pub fn cuda_device(&self, ordinal: u32) -> Result<Device> {
        Ok(open(&self.lane.runtime, ordinal, Settings::default())?.1.device.clone())
    }

    /// Opens a device with other settings than the default ones.
    ///
    /// # Errors
    /// As for [`cuda_device`](Self::cuda_device); [`Invalid`](Error::Invalid) if a setting is out
    /// of range, or the device is open already with other settings.
    pub fn cuda_device_with(&self, ordinal: u32, settings: Settings) -> Result<Device> {
        let (streams, most) = (settings.compute_streams, super::issuer::MOST_COMPUTE_STREAMS);
        if !(1..=most).contains(&streams) {
            return Err(Error::Invalid(format!("{streams} compute streams: expected 1 to {most}")));
        }
        let device = &open(&self.lane.runtime, ordinal, settings)?.1.device;
        if device.settings() != settings {
            return Err(Error::Invalid(format!("{device:?} is open with {:?}", device.settings())));
        }
        Ok(device.clone())
    }
}
