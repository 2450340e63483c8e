//! Operations on NVIDIA GPUs. It needs the `cuda` feature, and CUDA only at run time.
//!
//! A push names its device with [`Push::cuda`](crate::Push::cuda), and its body enqueues work
//! through a [`Gpu`]. The engine picks the stream and orders it. The host waits only when it reads.
//!
//! ```no_run
//! use varflow::cuda::{DeviceBuffer, Gemm};
//!
//! let engine = varflow::ThreadedEngine::new()?;
//! let host = engine.var(engine.cuda_device(0)?.pinned_from(&[1.0_f32, 2.0, 3.0, 4.0])?);
//! let (x, square) = (engine.var(DeviceBuffer::default()), engine.var(DeviceBuffer::default()));
//!
//! engine.upload(0, &host, &x);
//! engine.op("square").cuda(0).push((x.read(), square.write()), |(x, square), gpu| {
//!     gpu.resize(square, 4)?;
//!     Ok(gpu.gemm(&Gemm::new(2, 2, 2), x, x, square)?)
//! });
//! engine.download(0, &square, &host);
//!
//! assert_eq!(host.with(|host| host.as_slice().to_vec())?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), varflow::BoxError>(())
//! ```
//!
//! This back end has been tested on a stand-in driver only, and has not run on real hardware.

mod blas;
mod buffer;
mod command;
mod device;
mod driver;
mod error;
mod gpu;
mod graph;
mod issuer;
mod libraries;
mod memory;
mod module;
mod planner;
mod push;
mod timeline;

pub use blas::Gemm;
pub use buffer::{DeviceBuffer, DeviceSlice, DeviceSliceMut, PinnedBuffer};
pub use command::Launch;
pub use device::{Device, Settings, Statistics};
pub use error::{Error, Result};
pub use gpu::{Argument, Gpu};
pub use libraries::{device_count, libraries};
pub use module::{Cubin, Module};
pub use push::GpuPush;

pub use crate::sched::device::{DeviceLost, Stream};
