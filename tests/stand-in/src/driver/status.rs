//! The driver's status codes.

use std::ffi::CStr;

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

pub type Result<T = ()> = std::result::Result<T, Status>;

macro_rules! statuses {
    ($($name:ident = $code:literal,)*) => {
        impl Status {
            $(pub const $name: Self = Self($code);)*

            pub fn name(self) -> &'static CStr {
                let name = match self.0 {
                    0 => "CUDA_SUCCESS\0",
                    $($code => concat!("CUDA_ERROR_", stringify!($name), "\0"),)*
                    _ => "CUDA_ERROR_UNKNOWN\0",
                };
                CStr::from_bytes_with_nul(name.as_bytes()).expect("each name ends in NUL")
            }
        }
    };
}

statuses! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_FAILED = 719,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_MERGE = 902,
    STREAM_CAPTURE_UNMATCHED = 903,
    STREAM_CAPTURE_UNJOINED = 904,
    STREAM_CAPTURE_ISOLATION = 905,
    CAPTURED_EVENT = 907,
    STREAM_CAPTURE_WRONG_THREAD = 908,
}

impl Status {
    /// The real driver's words for the failures that tests provoke, and otherwise the name.
    pub fn description(self) -> &'static CStr {
        match self {
            Self::OUT_OF_MEMORY => c"out of memory",
            Self::NO_DEVICE => c"no CUDA-capable device is detected",
            Self::ILLEGAL_ADDRESS => c"an illegal memory access was encountered",
            Self::LAUNCH_FAILED => c"unspecified launch failure",
            _ => self.name(),
        }
    }
}

/// Fails with `status` unless `condition` holds.
pub fn require(condition: bool, status: Status) -> Result {
    if condition { Ok(()) } else { Err(status) }
}
