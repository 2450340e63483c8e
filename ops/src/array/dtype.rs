//! Element types.

use std::fmt;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    /// `f32`
    F32,
    /// `f64`
    F64,
    /// `i32`
    I32,
    /// `i64`
    I64,
    /// `u8`
    U8,
    /// `bool`
    Bool,
}

impl DType {
    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::Bool => 1,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// NumPy's name for the type, such as `float32`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::Bool => "bool",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

mod sealed {
    pub trait Sealed: bytemuck::CheckedBitPattern + bytemuck::NoUninit {
        /// Views storage as elements. Only `bool` has to look at the values.
        fn view(bytes: &[u8]) -> &[Self];
        fn view_mut(bytes: &mut [u8]) -> &mut [Self];
    }
}

/// A Rust type that arrays can hold: one for each [`DType`].
pub trait Element:
    sealed::Sealed + Default + PartialOrd + fmt::Debug + fmt::Display + Send + Sync
{
    /// The tag of this type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident by $($casts:ident)::+;)*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Sealed for $type {
            #[inline]
            fn view(bytes: &[u8]) -> &[Self] {
                $($casts)::+::cast_slice(bytes)
            }

            #[inline]
            fn view_mut(bytes: &mut [u8]) -> &mut [Self] {
                $($casts)::+::cast_slice_mut(bytes)
            }
        }
    )*};
}

elements! {
    f32 => F32 by bytemuck;
    f64 => F64 by bytemuck;
    i32 => I32 by bytemuck;
    i64 => I64 by bytemuck;
    u8 => U8 by bytemuck;
    bool => Bool by bytemuck::checked;
}

/// Evaluates an expression with a name bound to the Rust type of a [`DType`].
///
/// ```
/// use varflow_ops::{array::DType, with_element};
///
/// assert_eq!(with_element!(DType::I64, T => size_of::<T>()), 8);
/// ```
///
/// A list of types narrows the choice, and then an `else` arm takes the rest:
///
/// ```
/// # use varflow_ops::{array::DType, with_element};
/// assert_eq!(with_element!(DType::I64, T in [f32, f64] => size_of::<T>(), else 0), 0);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $name:ident => $body:expr) => {
        $crate::with_element!(
            $dtype, $name in [f32, f64, i32, i64, u8, bool] => $body, else unreachable!()
        )
    };
    ($dtype:expr, $name:ident in [$($type:ty),+] => $body:expr, else $otherwise:expr) => {
        match $dtype {
            $(<$type as $crate::array::Element>::DTYPE => {
                type $name = $type;
                $body
            })+
            #[allow(unreachable_patterns)]
            _ => $otherwise,
        }
    };
}
