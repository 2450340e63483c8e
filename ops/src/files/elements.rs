//! Elements as bytes, in either order.

use std::borrow::Cow;
use std::io::{ErrorKind, Read};

use super::Problem;
use crate::array::{Array, DType};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") { Self::Big } else { Self::Little };
}

/// Reads a row-major array, which must be all that is left in `source`.
pub(super) fn read(
    mut source: impl Read,
    dtype: DType,
    shape: &[usize],
    order: ByteOrder,
) -> Result<Array, Problem> {
    // Read as bytes first, since resizing to `bool` would touch all the memory that a damaged
    // header asks for.
    let stored = if dtype == DType::Bool { DType::U8 } else { dtype };
    let mut array = Array::unfilled(stored, shape)?;
    let mismatch = |how| Problem::Malformed(format!("the data is too {how} for {dtype} {shape:?}"));
    source.read_exact(array.as_bytes_mut()).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => mismatch("short"),
        _ => error.into(),
    })?;
    // This also lets a zip entry verify its checksum.
    if source.read(&mut [0])? != 0 {
        return Err(mismatch("long"));
    }
    if order != ByteOrder::NATIVE {
        swap_bytes(array.as_bytes_mut(), dtype);
    }
    if dtype == DType::Bool {
        let mut flags = Array::unfilled(dtype, shape)?;
        let pairs = flags.as_mut_slice()?.iter_mut().zip(array.as_bytes());
        pairs.for_each(|(flag, &byte)| *flag = byte != 0);
        return Ok(flags);
    }
    Ok(array)
}

pub(super) fn little_endian(array: &Array) -> Cow<'_, [u8]> {
    let mut bytes = Cow::from(array.as_bytes());
    if ByteOrder::NATIVE != ByteOrder::Little {
        swap_bytes(bytes.to_mut(), array.dtype());
    }
    bytes
}

fn swap_bytes(bytes: &mut [u8], dtype: DType) {
    bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
}

pub(super) fn unsupported(element_type: impl std::fmt::Display) -> Problem {
    Problem::Malformed(format!(
        "elements of type {element_type} are not supported; convert the array to float32, float64, \
         int32, int64, uint8 or bool, as with `array.astype(numpy.float32)`"
    ))
}
