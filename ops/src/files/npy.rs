//! NumPy's format for one array.

use std::io::{Read, Write};

use ndarray_npy::WritableElement;
use ndarray_npy::npy::header::{Header, Layout};

use super::Problem;
use super::elements::{self, ByteOrder};
use crate::array::{Array, DType};
use crate::with_element;

/// NumPy's own limit.
const MAX_HEADER_BYTES: u32 = 10_000;
/// A plain header has two. Its parser recurses, and has no limit of its own.
const MAX_BRACKETS: usize = 2;

pub(super) fn read(mut source: impl Read) -> Result<Array, Problem> {
    let header = read_header(&mut source)?;
    let descriptor = header.type_descriptor.as_string().map_or("", String::as_str);
    let order = match descriptor.chars().next() {
        Some('<') => ByteOrder::Little,
        Some('>') => ByteOrder::Big,
        _ => ByteOrder::NATIVE,
    };
    let dtype = match descriptor.trim_start_matches(['<', '>', '|', '=']) {
        "f4" => DType::F32,
        "f8" => DType::F64,
        "i4" => DType::I32,
        "i8" => DType::I64,
        "u1" => DType::U8,
        "b1" => DType::Bool,
        _ => return Err(elements::unsupported(&header.type_descriptor)),
    };
    let mut shape = header.shape;
    if !header.layout.is_fortran() {
        return elements::read(source, dtype, &shape, order);
    }
    shape.reverse();
    let transposed = elements::read(source, dtype, &shape, order)?;
    Ok(with_element!(dtype, T => Array::from_ndarray(&transposed.view::<T>()?.reversed_axes()))?)
}

fn read_header(source: &mut impl Read) -> Result<Header, Problem> {
    let damaged =
        |reason: &str| Problem::Malformed(format!("the .npy header is damaged: {reason}"));
    let mut bytes = Vec::new();
    source.take(12).read_to_end(&mut bytes)?;
    let (start, length) = match *bytes {
        [.., 1, _, a, b, _, _] if bytes.len() == 12 => (10, u32::from_le_bytes([a, b, 0, 0])),
        [.., a, b, c, d] if bytes.len() == 12 => (12, u32::from_le_bytes([a, b, c, d])),
        _ => return Err(damaged("it is cut short")),
    };
    if length > MAX_HEADER_BYTES {
        return Err(damaged("it is too long"));
    }
    source.take((start + u64::from(length)).saturating_sub(12)).read_to_end(&mut bytes)?;
    if bytes[start as usize..].iter().filter(|byte| b"([{".contains(byte)).count() > MAX_BRACKETS {
        return Err(elements::unsupported("structured"));
    }
    Header::from_reader(&mut &*bytes).map_err(|error| damaged(&error.to_string()))
}

pub(super) fn write(mut sink: impl Write, array: &Array) -> Result<(), Problem> {
    let header = Header {
        type_descriptor: with_element!(array.dtype(), T => T::type_descriptor()),
        layout: Layout::Standard,
        shape: array.shape().to_vec(),
    };
    sink.write_all(&header.to_bytes().map_err(Problem::malformed)?)?;
    Ok(sink.write_all(array.as_bytes())?)
}
