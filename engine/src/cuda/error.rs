//! What can go wrong on the way to a GPU.

/// A result with the back end's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call to the CUDA back end failed. A body that returns it fails what it writes, and the device
/// stays usable; for a fault of the device itself, see [`DeviceLost`](super::DeviceLost).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A library or the device is missing, or cannot be used.
    #[error("{0}")]
    Unavailable(String),
    /// There is no room, even with all earlier work finished and the cache emptied.
    #[error("out of memory: cannot allocate {bytes} bytes for CUDA device {device}")]
    OutOfMemory {
        /// The device's number.
        device: u32,
        /// The size of the request.
        bytes: usize,
    },
    /// NVRTC refused a module's source.
    #[error("cannot compile {module}: {log}")]
    Compile {
        /// The module's name.
        module: String,
        /// What the compiler said.
        log: String,
    },
    /// An argument is wrong, such as a length that does not match.
    #[error("{0}")]
    Invalid(String),
    /// A function of the driver, NVRTC or cuBLAS failed.
    #[error("{function} failed with {status}")]
    Call {
        /// The function's name.
        function: &'static str,
        /// The name of the status that it returned.
        status: String,
    },
}

impl Error {
    /// Whether this is [`OutOfMemory`](Self::OutOfMemory).
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. })
    }

    pub(super) fn check_lengths(from: usize, to: usize) -> Result<()> {
        let mismatch = || Self::Invalid(format!("cannot copy {from} elements to {to}"));
        if from == to { Ok(()) } else { Err(mismatch()) }
    }

    /// Turns any library's status into a result. They all use zero for success.
    #[inline]
    pub(super) fn check(
        function: &'static str,
        code: u32,
        status: &dyn std::fmt::Debug,
    ) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(Self::Call { function, status: format!("{status:?}") }) }
    }
}

/// Calls a function of the `sys` module in scope, and makes a result of its status.
macro_rules! checked {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let status = sys::$function($($argument),*);
        $crate::cuda::Error::check(stringify!($function), status as u32, &status)
    }};
}
pub(super) use checked;
