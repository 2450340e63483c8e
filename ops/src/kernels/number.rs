//! Arithmetic over the element types that have it.

use super::simd::vectorized;
use crate::array::{DType, Element};

/// The types that arithmetic takes.
pub const NUMBERS: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64];

/// Evaluates an expression with a name bound to the Rust type of one of [`NUMBERS`].
macro_rules! with_number {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_element!($dtype, $name in [f32, f64, i32, i64] => $body,
            else unreachable!("the shape rule admits only numbers"))
    };
}
pub(crate) use with_number;

/// Arithmetic that never panics: integers wrap, and give 0 when divided by 0.
pub trait Number: Element + bytemuck::Pod {
    const ZERO: Self;
    /// The finite extremes.
    const LOWEST: Self;
    const HIGHEST: Self;

    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn neg(self) -> Self;
    fn abs(self) -> Self;
    fn is_nan(self) -> bool;
    /// The nearest value, or for an integer the nearest toward zero.
    fn from_f64(value: f64) -> Self;

    /// The larger of the two, or NaN if either is.
    #[inline(always)]
    fn larger(self, other: Self) -> Self {
        // A plain choice between the two can become a masked store, which is slow on some processors.
        let larger = if other > self { other } else { self };
        if other.is_nan() { Self::from_f64(f64::NAN) } else { larger }
    }

    /// The smaller of the two, or NaN if either is.
    #[inline(always)]
    fn smaller(self, other: Self) -> Self {
        let smaller = if other < self { other } else { self };
        if other.is_nan() { Self::from_f64(f64::NAN) } else { smaller }
    }
}

macro_rules! numbers {
    ($($type:ty),+: $methods:tt) => { $(numbers!(@one $type $methods);)+ };
    (@one $type:ty { $($name:ident $parameters:tt -> $result:ty = $body:expr;)* }) => {
        impl Number for $type {
            const ZERO: Self = 0 as Self;
            const LOWEST: Self = Self::MIN;
            const HIGHEST: Self = Self::MAX;

            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                value as Self
            }

            $(#[inline(always)] fn $name $parameters -> $result { $body })*
        }
    };
}

numbers!(f32, f64: {
    add(self, other: Self) -> Self = self + other;
    sub(self, other: Self) -> Self = self - other;
    mul(self, other: Self) -> Self = self * other;
    div(self, other: Self) -> Self = self / other;
    neg(self) -> Self = -self;
    abs(self) -> Self = self.abs();
    is_nan(self) -> bool = self.is_nan();
});

numbers!(i32, i64: {
    add(self, other: Self) -> Self = self.wrapping_add(other);
    sub(self, other: Self) -> Self = self.wrapping_sub(other);
    mul(self, other: Self) -> Self = self.wrapping_mul(other);
    div(self, other: Self) -> Self = if other == 0 { 0 } else { self.wrapping_div(other) };
    neg(self) -> Self = self.wrapping_neg();
    abs(self) -> Self = self.wrapping_abs();
    is_nan(self) -> bool = false;
});

/// Runs a loop over elements of `T`, which must be `#[inline(always)]`. For `f32` it is compiled
/// for each instruction set; the rarer types make do with the baseline's vectors.
#[inline(always)]
pub fn vectorized_for<T: Element, R>(body: impl FnOnce() -> R) -> R {
    if const { matches!(T::DTYPE, DType::F32) } { vectorized(body) } else { body() }
}
