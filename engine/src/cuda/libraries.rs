//! Finds NVIDIA's libraries. cudarc panics on a missing library or symbol, so each is checked here
//! before its first use.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use super::error::checked;
use super::{Error, Result};

const DRIVER_SYMBOLS: &str = "cuInit cuDriverGetVersion cuDeviceGet cuDeviceGetCount \
    cuDeviceGetName cuDeviceGetAttribute cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease_v2 \
    cuCtxGetCurrent cuCtxSetCurrent cuCtxGetStreamPriorityRange cuStreamCreateWithPriority \
    cuStreamDestroy_v2 cuStreamSynchronize cuStreamWaitEvent cuEventCreate cuEventRecord \
    cuEventQuery cuEventSynchronize cuEventDestroy_v2 cuMemAlloc_v2 cuMemFree_v2 cuMemGetInfo_v2 \
    cuMemHostAlloc cuMemFreeHost cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2 \
    cuMemcpyPeerAsync cuMemsetD8Async cuModuleLoadData cuModuleGetFunction cuModuleUnload \
    cuLaunchKernel cuStreamBeginCapture_v2 cuStreamEndCapture cuGraphInstantiateWithFlags \
    cuGraphLaunch cuGraphExecDestroy cuGraphDestroy";
const NVRTC_SYMBOLS: &str = "nvrtcVersion nvrtcCreateProgram nvrtcCompileProgram \
    nvrtcGetProgramLogSize nvrtcGetProgramLog nvrtcGetCUBINSize nvrtcGetCUBIN nvrtcDestroyProgram";
const CUBLAS_SYMBOLS: &str = "cublasCreate_v2 cublasDestroy_v2 cublasSetStream_v2 \
    cublasSetWorkspace_v2 cublasSetMathMode cublasSgemm_v2 cublasSgemmStridedBatched";

/// Checks that the library of the `sys` module in scope loads, and has all the symbols.
macro_rules! load {
    ($name:literal, $symbols:expr) => {
        // SAFETY: loading runs the library's initialisers, and no symbol is called.
        unsafe {
            let lacks = |symbol: &&str| sys::culib().get::<*const ()>(symbol.as_bytes()).is_err();
            if !sys::is_culib_present() {
                Err(Error::Unavailable(format!("{} was not found on the library path", $name)))
            } else if let Some(symbol) = $symbols.split(' ').find(lacks) {
                Err(Error::Unavailable(format!("{} is too old: it lacks {symbol}", $name)))
            } else {
                Ok(())
            }
        }
    };
}

/// A major and a minor version.
pub(super) type Version = (i32, i32);

#[derive(Clone, Copy)]
pub(super) struct Driver {
    pub(super) version: Version,
    pub(super) devices: u16,
}

pub(super) fn driver() -> Result<Driver> {
    use cudarc::driver::sys;
    static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
    let start = || {
        load!("the CUDA driver (libcuda)", DRIVER_SYMBOLS)?;
        let (mut version, mut devices) = (0, 0);
        // SAFETY: the symbols exist, and write only to these two.
        let started = unsafe {
            checked!(cuInit(0))
                .and_then(|()| checked!(cuDriverGetVersion(&mut version)))
                .and_then(|()| checked!(cuDeviceGetCount(&mut devices)))
        };
        started.map_err(|error| Error::Unavailable(format!("no usable CUDA device: {error}")))?;
        Ok(Driver { version: (version / 1000, version % 1000 / 10), devices: devices as u16 })
    };
    DRIVER.get_or_init(start).clone()
}

pub(super) fn nvrtc() -> Result<Version> {
    use cudarc::nvrtc::sys;
    static NVRTC: OnceLock<Result<Version>> = OnceLock::new();
    let start = || {
        load!("NVRTC (libnvrtc)", NVRTC_SYMBOLS)?;
        let mut version = (0, 0);
        // SAFETY: the symbol exists, and writes only to the version.
        unsafe { checked!(nvrtcVersion(&mut version.0, &mut version.1)) }.map(|()| version)
    };
    NVRTC.get_or_init(start).clone()
}

pub(super) fn cublas() -> Result<()> {
    use cudarc::cublas::sys;
    static CUBLAS: OnceLock<Result<()>> = OnceLock::new();
    CUBLAS.get_or_init(|| load!("cuBLAS (libcublas)", CUBLAS_SYMBOLS)).clone()
}

/// How many CUDA devices there are.
///
/// # Errors
/// [`Unavailable`](Error::Unavailable) if there is no driver, or it finds no device.
pub fn device_count() -> Result<u32> {
    Ok(driver()?.devices.into())
}

/// Says which of the driver, NVRTC and cuBLAS were found, in a line each.
pub fn libraries() -> String {
    let driver = driver().map(|Driver { version: (major, minor), devices }| {
        format!("CUDA {major}.{minor}, {devices} devices")
    });
    let nvrtc = nvrtc().map(|(major, minor)| format!("{major}.{minor}"));
    let found =
        [("driver", driver), ("NVRTC", nvrtc), ("cuBLAS", cublas().map(|()| "found".into()))];
    let line = |(name, found): (_, Result<String>)| {
        format!("{name}: {}", found.unwrap_or_else(|error| error.to_string()))
    };
    found.map(line).join("\n")
}
