//! The safetensors format.

use std::borrow::Cow;
use std::io::Write;

use safetensors::{Dtype, SafeTensors, View};

use super::Problem;
use super::elements::{self, ByteOrder};
use crate::array::{Array, DType};

const TYPES: [(DType, Dtype); 6] = [
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::Bool, Dtype::BOOL),
];

pub(super) fn read(bytes: &[u8]) -> Result<Vec<(String, Array)>, Problem> {
    let mut views = SafeTensors::deserialize(bytes)
        .map_err(|error| Problem::Malformed(format!("the file is damaged or cut short: {error}")))?
        .tensors();
    views.sort_by(|(a, _), (b, _)| a.cmp(b));
    let mut arrays = Vec::new();
    for (name, view) in views {
        let array = match TYPES.iter().find(|(_, theirs)| *theirs == view.dtype()) {
            Some(&(dtype, _)) => {
                elements::read(view.data(), dtype, view.shape(), ByteOrder::Little)
            }
            None => Err(elements::unsupported(view.dtype())),
        };
        let array = array.map_err(|problem| problem.in_array(&name))?;
        arrays.push((name, array));
    }
    Ok(arrays)
}

pub(super) fn write(mut sink: impl Write, arrays: &[(&str, &Array)]) -> Result<(), Problem> {
    const RESERVED: &str = "__metadata__";
    if arrays.iter().any(|(name, _)| *name == RESERVED) {
        return Err(
            Problem::malformed("the format reserves this name; use .npz").in_array(RESERVED)
        );
    }
    let views = arrays.iter().map(|&(name, array)| (name, Stored(array)));
    Ok(sink.write_all(&safetensors::serialize(views, None).map_err(Problem::malformed)?)?)
}

struct Stored<'a>(&'a Array);

impl View for Stored<'_> {
    fn dtype(&self) -> Dtype {
        TYPES.iter().find(|(ours, _)| *ours == self.0.dtype()).expect("every type is listed").1
    }

    fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    fn data(&self) -> Cow<'_, [u8]> {
        elements::little_endian(self.0)
    }

    fn data_len(&self) -> usize {
        self.0.as_bytes().len()
    }
}
