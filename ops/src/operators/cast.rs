//! Conversion between element types.

#[path = "cuda/cast.rs"]
mod cuda;

use bytemuck::cast_slice_mut;
use rten_simd::ops::FloatOps;
use rten_simd::{Isa, Simd, SimdUnaryOp};

use super::{
    Args, Declaration, FromValue, Inputs, Operator, OutputTypes, Outputs, Registry, Result, Value,
};
use crate::array::{Array, DType, Element};
use crate::kernels::map::map_vectors;
use crate::kernels::split::for_elements;
use crate::with_element;

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        Declaration::new("Cast", |args: &mut Args| args.get("to").map(Cast))
            .doc(
                "Converts to another element type. Floats become integers by rounding toward zero; out of range, the result is arbitrary.",
            )
            .argument("to", 1, DTYPE_DOC)
            .pure(),
    );
    cuda::declare(registry);
}

pub(super) const DTYPE_DOC: &str = "A type's number or name: 1 `float`, 2 `int32`, 5 `bool`, \
                                    6 `uint8`, 10 `int64` or 13 `double`.";

/// The numbers and names of Caffe2's `TensorProto.DataType`.
const CODES: [(i64, &str, DType); 6] = [
    (1, "float", DType::F32),
    (2, "int32", DType::I32),
    (5, "bool", DType::Bool),
    (6, "uint8", DType::U8),
    (10, "int64", DType::I64),
    (13, "double", DType::F64),
];

impl FromValue for DType {
    fn from_value(value: Value) -> Result<Self, String> {
        let found = CODES.iter().find(|(code, name, _)| match &value {
            Value::Int(given) => given == code,
            Value::Text(given) => given.eq_ignore_ascii_case(name.as_bytes()),
            _ => false,
        });
        found
            .map(|found| found.2)
            .ok_or_else(|| format!("= {value} is not a supported element type"))
    }
}

impl From<DType> for Value {
    fn from(dtype: DType) -> Self {
        Self::Int(CODES.iter().find(|code| code.2 == dtype).expect("every type has a code").0)
    }
}

struct Cast(DType);

impl Operator for Cast {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, self.0, inputs.shape(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        convert(outputs.array(0)?, inputs.array(0)?)
    }
}

/// Fills `y` with the elements of `x`, converted.
pub(super) fn convert(y: &mut Array, x: &Array) -> Result<()> {
    fn typed<T: Convert, U: Convert>(y: &mut [U], x: &[T]) {
        for_elements(y, 1, |start, y| y.iter_mut().zip(&x[start..]).for_each(|(y, x)| *y = x.to()));
    }
    if (x.dtype(), y.dtype()) == (DType::F32, DType::I32) {
        map_vectors(cast_slice_mut(y.as_bytes_mut()), Some(x.as_slice()?), &Truncate);
        return Ok(());
    }
    with_element!(x.dtype(), T => with_element!(y.dtype(), U => {
        typed::<T, U>(y.as_mut_slice()?, x.as_slice()?);
    }));
    Ok(())
}

/// Gives the bits of each float's integer part. `as` saturates, and so does not vectorise.
struct Truncate;

impl SimdUnaryOp<f32> for Truncate {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        isa.f32().to_int_trunc(x).reinterpret_cast()
    }
}

/// Conversion by way of the widest float or integer, a detour that the compiler removes.
trait Convert: Element {
    fn to<U: Convert>(self) -> U;
    fn from_float(value: f64) -> Self;
    fn from_integer(value: i64) -> Self;
}

macro_rules! conversions {
    ($($type:ty: $through:ident, |$value:ident| $of_float:expr, $of_integer:expr;)*) => {$(
        impl Convert for $type {
            #[inline(always)]
            fn to<U: Convert>(self) -> U {
                U::$through(self.into())
            }

            #[inline(always)]
            fn from_float($value: f64) -> Self {
                $of_float
            }

            #[inline(always)]
            fn from_integer($value: i64) -> Self {
                $of_integer
            }
        }
    )*};
}

conversions! {
    f32: from_float, |value| value as f32, value as f32;
    f64: from_float, |value| value, value as f64;
    i32: from_integer, |value| value as i32, value as i32;
    i64: from_integer, |value| value as i64, value;
    u8: from_integer, |value| value as i32 as u8, value as u8;
    bool: from_integer, |value| value != 0.0, value != 0;
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn conversions() {
        let floats = || f32s([3], [-1.9, 0.0, 2.9]);
        case("Cast").arg("to", 2).input(floats()).gives([array([3], [-1, 0, 2])]);
        case("Cast").arg("to", "BOOL").input(floats()).gives([array([3], [true, false, true])]);
        case("Cast").arg("to", 10).input(array([1], [true])).gives([array([1], [1i64])]);
        case("Cast").arg("to", 6).input(array([1], [258i64])).gives([array([1], [2u8])]);
        case("Cast")
            .arg("to", 10)
            .input(array([1], [i64::MAX - 1]))
            .gives([array([1], [i64::MAX - 1])]);
        case("Cast").arg("to", 12).input(floats()).fails("not a supported element type");
    }
}
