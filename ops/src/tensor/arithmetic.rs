//! `+`, `-`, `*` and `/` on tensors and numbers. They cannot return an error, so they give a failed
//! tensor whose error names the call site.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use super::Tensor;
use super::methods::{apply, apply_into, builtin};
use super::push::{Report, Source};

const DEFERRED: &str = "errors go to the output";

/// Either side of an arithmetic sign.
trait Side {
    fn source(&self) -> Source<'_>;
}

impl Side for Tensor {
    fn source(&self) -> Source<'_> {
        Source::Tensor(self)
    }
}

impl Side for f32 {
    fn source(&self) -> Source<'_> {
        Source::Scalar(*self)
    }
}

macro_rules! signs {
    ($($name:literal: $trait:ident $method:ident, $assign_trait:ident $assign:ident;)*) => {$(
        signs!(@binary $name $trait $method:
            (Tensor, Tensor) (Tensor, &Tensor) (&Tensor, Tensor) (&Tensor, &Tensor)
            (Tensor, f32) (&Tensor, f32) (f32, Tensor) (f32, &Tensor));
        signs!(@assign $name $assign_trait $assign: Tensor, &Tensor, f32);
    )*};
    (@binary $name:literal $trait:ident $method:ident: $(($left:ty, $right:ty))*) => {$(
        impl $trait<$right> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $right) -> Tensor {
                let sides = [self.source(), other.source()];
                apply(builtin!($name, 2), &sides, Report::Later).expect(DEFERRED)
            }
        }
    )*};
    (@assign $name:literal $trait:ident $method:ident: $($right:ty),*) => {$(
        impl $trait<$right> for Tensor {
            #[track_caller]
            fn $method(&mut self, other: $right) {
                let sides = [self.source(), other.source()];
                apply_into(builtin!($name, 2), &sides, self, Report::Later).expect(DEFERRED);
            }
        }
    )*};
}

signs! {
    "Add": Add add, AddAssign add_assign;
    "Sub": Sub sub, SubAssign sub_assign;
    "Mul": Mul mul, MulAssign mul_assign;
    "Div": Div div, DivAssign div_assign;
}

impl Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        apply(builtin!("Negative", 1), &[self.source()], Report::Later).expect(DEFERRED)
    }
}

impl Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}
