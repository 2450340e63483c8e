//! The common operators as methods.

use std::borrow::Cow;

use varflow::Queue;

use super::device::device_of;
use super::push::{Application, Report, Source};
use super::{Call, Result, Tensor};
use crate::array::{DType, Shape};
use crate::operators::Op;

/// A built-in operator with one output and fixed arguments, built once.
macro_rules! builtin {
    ($name:literal, $inputs:literal $(, $argument:literal = $value:expr)*) => {{
        use $crate::operators::{Arguments, Op, Registry};
        static OP: std::sync::LazyLock<Op> = std::sync::LazyLock::new(|| {
            let arguments = Arguments::new()$(.with($argument, $value))*;
            Registry::builtin().build($name, arguments, $inputs, 1).expect("a valid built-in")
        });
        &*OP
    }};
}
pub(super) use builtin;

/// Pushes `op` to write `output`.
#[track_caller]
pub(super) fn apply_into(
    op: &'static Op,
    inputs: &[Source],
    output: &Tensor,
    report: Report,
) -> Result<()> {
    Application { op: Cow::Borrowed(op), inputs, outputs: &[output], seed: 0 }.push(report)
}

/// Pushes `op`, one of whose inputs must be a tensor, to make a new tensor.
#[track_caller]
pub(super) fn apply(op: &'static Op, inputs: &[Source], report: Report) -> Result<Tensor> {
    let first = inputs.iter().find_map(|input| input.tensor()).expect("an input is a tensor");
    let output =
        Tensor::unset(first.engine(), device_of(inputs.iter().filter_map(|input| input.tensor())));
    apply_into(op, inputs, &output, report)?;
    Ok(output)
}

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident($($other:ident)?) = $op:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self $(, $other: &Tensor)?) -> Result<Tensor> {
            apply($op, &[Source::Tensor(self) $(, Source::Tensor($other))?], Report::Now)
        }
    )*};
}

/// Each of these pushes and returns. It gives an error, and pushes nothing, if the
/// [known](Self::known_type) shapes or element types do not fit. A negative axis counts from the
/// end.
impl Tensor {
    methods! {
        /// `self + other`, broadcast as in NumPy.
        try_add(other) = builtin!("Add", 2);
        /// `self - other`, broadcast as in NumPy.
        try_sub(other) = builtin!("Sub", 2);
        /// `self * other`, broadcast as in NumPy.
        try_mul(other) = builtin!("Mul", 2);
        /// `self / other`, broadcast as in NumPy.
        try_div(other) = builtin!("Div", 2);
        /// The matrix product over the last two axes; the others broadcast.
        matmul(other) = builtin!("BatchMatMul", 2, "broadcast" = true);
        /// The rows that the integers in `indices` name.
        gather(indices) = builtin!("Gather", 2);
        /// A tensor with the same values and its own storage.
        copy() = builtin!("Copy", 1);
        /// The axes in reverse order.
        transpose() = builtin!("Transpose", 1);
        /// `max(x, 0)` of each element.
        relu() = builtin!("Relu", 1);
        /// `1 / (1 + exp(-x))` of each element.
        sigmoid() = builtin!("Sigmoid", 1);
        /// The hyperbolic tangent of each element.
        tanh() = builtin!("Tanh", 1);
        /// The exponential of each element.
        exp() = builtin!("Exp", 1);
        /// The natural logarithm of each element.
        ln() = builtin!("Log", 1);
        /// The square root of each element.
        sqrt() = builtin!("Sqrt", 1);
        /// The absolute value of each element.
        abs() = builtin!("Abs", 1);
        /// The softmax along the last axis.
        softmax() = builtin!("Softmax", 1, "axis" = -1);
        /// The sum of all elements, with rank 0.
        sum() = builtin!("ReduceSum", 1, "keepdims" = false);
        /// The mean of all elements, with rank 0.
        mean() = builtin!("ReduceMean", 1, "keepdims" = false);
        /// The largest element, with rank 0.
        max() = builtin!("ReduceMax", 1, "keepdims" = false);
    }

    /// Floats that are uniform between `min` and `max`. The same seed gives the same values.
    #[track_caller]
    pub fn uniform(
        engine: &Queue<'static>,
        shape: impl Into<Shape>,
        (min, max): (f32, f32),
        seed: u64,
    ) -> Result<Tensor> {
        fill("UniformFill", engine, &shape.into(), seed).arg("min", min).arg("max", max).run(&[])
    }

    /// Floats from the standard normal distribution. The same seed gives the same values.
    #[track_caller]
    pub fn normal(engine: &Queue<'static>, shape: impl Into<Shape>, seed: u64) -> Result<Tensor> {
        fill("GaussianFill", engine, &shape.into(), seed).run(&[])
    }

    /// The parts, joined along an axis.
    #[track_caller]
    pub fn concat(parts: &[&Tensor], axis: i64) -> Result<Tensor> {
        Call::new("Concat").arg("axis", axis).run(parts)
    }

    /// Makes this tensor, and so all its clones, a copy of `source`. That clears a failure.
    #[track_caller]
    pub fn assign(&self, source: &Tensor) -> Result<()> {
        apply_into(builtin!("Copy", 1), &[Source::Tensor(source)], self, Report::Now)
    }

    /// The sums along an axis, which is dropped.
    #[track_caller]
    pub fn sum_axis(&self, axis: i64) -> Result<Tensor> {
        Call::new("ReduceSum").arg("axes", [axis]).arg("keepdims", false).run(&[self])
    }

    /// The means along an axis, which is dropped.
    #[track_caller]
    pub fn mean_axis(&self, axis: i64) -> Result<Tensor> {
        Call::new("ReduceMean").arg("axes", [axis]).arg("keepdims", false).run(&[self])
    }

    /// The `i64` index of the first maximum along an axis, which is dropped.
    #[track_caller]
    pub fn argmax(&self, axis: i64) -> Result<Tensor> {
        Call::new("ArgMax").arg("axis", axis).arg("keepdims", false).run(&[self])
    }

    /// A copy in another shape, in which 0 keeps a size and one -1 takes what is left.
    #[track_caller]
    pub fn reshape(&self, shape: &[i64]) -> Result<Tensor> {
        Call::new("Reshape").arg("shape", shape.to_vec()).run(&[self])
    }

    /// A copy whose axis `k` is this tensor's `axes[k]`.
    #[track_caller]
    pub fn permute(&self, axes: &[usize]) -> Result<Tensor> {
        Call::new("Transpose").arg("axes", axes).run(&[self])
    }

    /// A copy of some rows: a range of the first axis, cut short where that ends.
    #[track_caller]
    pub fn rows(&self, rows: std::ops::Range<usize>) -> Result<Tensor> {
        Call::new("Slice")
            .arg("starts", &[rows.start][..])
            .arg("ends", &[rows.end][..])
            .run(&[self])
    }

    /// A copy with another element type. Floats become integers by rounding toward zero.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Result<Tensor> {
        Call::new("Cast").arg("to", dtype).run(&[self])
    }
}

fn fill<'a>(name: &'a str, engine: &'a Queue<'static>, shape: &[usize], seed: u64) -> Call<'a> {
    Call::new(name).on(engine).arg("shape", shape).seed(seed)
}
