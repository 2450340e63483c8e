//! Functions of each element, and their gradients.

use rten_simd::SimdUnaryOp;

use super::{
    Args, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, Role,
};
use crate::array::{Array, DType};
use crate::kernels::map::{map, map_vectors, zip};
use crate::kernels::number::{NUMBERS, Number, with_number};

pub(super) fn declare(registry: &mut Registry) {
    declare_activations(registry);
    declare_functions(registry);
    declare_gradients(registry);
}

/// Maps a generic function over any of the number types.
macro_rules! of_numbers {
    ($name:ident => $f:expr) => {
        Unary::new(NUMBERS, |y, x| {
            with_number!(y.dtype(), $name => {
                map::<$name>(y.as_mut_slice()?, x.map(Array::as_slice).transpose()?, $f);
            });
            Ok(())
        })
    };
}

fn declare_activations(registry: &mut Registry) {
    let relu = |_: &mut Args| Ok(Clamp { min: 0.0, max: f32::INFINITY });
    registry.add(overwriting("Relu", relu).doc("`max(X, 0)`."));
    registry
        .add(with_bounds(overwriting("Clip", Clamp::new)).doc("Limits each element to a range."));
    registry.add(
        overwriting("LeakyRelu", |args| {
            let alpha: f32 = args.get("alpha")?;
            Ok(of_floats(move |x| if x >= 0.0 { x } else { alpha * x }))
        })
        .doc("`X` where it is positive, and `alpha * X` elsewhere.")
        .argument("alpha", LEAKY_ALPHA, "The slope below zero."),
    );
    registry.add(
        overwriting("Elu", |args| Ok(of_vectors(rten_vecmath::Elu { alpha: args.get("alpha")? })))
            .doc("`X` where it is positive, and `alpha * (exp(X) - 1)` elsewhere.")
            .argument("alpha", 1.0, "The depth of the negative side."),
    );
    let sigmoid = |_: &mut Args| Ok(of_vectors(rten_vecmath::Sigmoid {}));
    registry.add(overwriting("Sigmoid", sigmoid).doc("`1 / (1 + exp(-X))`."));
    let tanh = |_: &mut Args| Ok(of_vectors(rten_vecmath::Tanh {}));
    registry.add(overwriting("Tanh", tanh).doc("The hyperbolic tangent."));
    let softplus = |_: &mut Args| Ok(of_vectors(rten_vecmath::Softplus {}));
    registry.add(overwriting("Softplus", softplus).doc("`ln(1 + exp(X))`."));
}

fn declare_functions(registry: &mut Registry) {
    let sqrt = |y: &mut Array, x: Option<&Array>| {
        crate::with_element!(y.dtype(), T in [f32, f64] => {
            map::<T>(y.as_mut_slice()?, x.map(Array::as_slice).transpose()?, T::sqrt);
        }, else unreachable!("the shape rule admits only floats"));
        Ok(())
    };
    let sign = |_: &mut Args| Ok(of_numbers!(T => |x| T::from(x > T::ZERO) - T::from(x < T::ZERO)));
    let scale = |args: &mut Args| {
        let scale: f32 = args.get("scale")?;
        Ok(of_floats(move |x| x * scale))
    };
    [
        overwriting("Exp", |_| Ok(of_vectors(rten_vecmath::Exp {}))).doc("The exponential."),
        overwriting("Log", |_| Ok(of_vectors(rten_vecmath::Ln {}))).doc("The natural logarithm."),
        overwriting("Sqrt", move |_| Ok(Unary::new(&[DType::F32, DType::F64], sqrt)))
            .doc("The square root."),
        overwriting("Rsqrt", |_| Ok(of_floats(|x| x.sqrt().recip()))).doc("`1 / sqrt(X)`."),
        overwriting("Reciprocal", |_| Ok(of_floats(f32::recip))).doc("`1 / X`."),
        overwriting("Sqr", |_| Ok(of_numbers!(T => |x| x.mul(x)))).doc("The square."),
        overwriting("Negative", |_| Ok(of_numbers!(T => Number::neg))).doc("`-X`."),
        overwriting("Floor", |_| Ok(of_floats(f32::floor))).doc("Rounds down."),
        overwriting("Ceil", |_| Ok(of_floats(f32::ceil))).doc("Rounds up."),
        overwriting("Scale", scale).doc("`scale * X`.").argument("scale", 1.0, "The factor."),
        Declaration::new("Abs", |_| Ok(of_numbers!(T => Number::abs)))
            .doc("The absolute value.")
            .pure(),
        Declaration::new("Sign", sign).doc("-1, 0 or 1.").pure(),
    ]
    .into_iter()
    .for_each(|declaration| registry.add(declaration));
}

fn declare_gradients(registry: &mut Registry) {
    [
        gradient("ReluGradient", |_| Ok(|y: f32, dy: f32| if y > 0.0 { dy } else { 0.0 })),
        gradient("SigmoidGradient", |_| Ok(|y: f32, dy: f32| dy * y * (1.0 - y))),
        gradient("TanhGradient", |_| Ok(|y: f32, dy: f32| dy * (1.0 - y * y))),
        gradient("SoftplusGradient", |_| Ok(|y: f32, dy: f32| dy * -(-y).exp_m1())),
        gradient("ReciprocalGradient", |_| Ok(|y: f32, dy: f32| -dy * y * y)),
        gradient("LeakyReluGradient", |args| {
            let alpha: f32 = args.get("alpha")?;
            Ok(move |y: f32, dy: f32| if y > 0.0 { dy } else { alpha * dy })
        })
        .argument("alpha", LEAKY_ALPHA, "As in `LeakyRelu`."),
        gradient("EluGradient", |args| {
            let alpha: f32 = args.get("alpha")?;
            Ok(move |y: f32, dy: f32| if y < 0.0 { dy * (y + alpha) } else { dy })
        })
        .argument("alpha", 1.0, "As in `Elu`."),
        with_bounds(gradient("ClipGradient", |args| {
            let Clamp { min, max } = Clamp::new(args)?;
            Ok(move |y: f32, dy: f32| if (y > min) & (y < max) { dy } else { 0.0 })
        })),
        gradient("AbsGradient", |_| {
            Ok(|x: f32, dy: f32| dy * (f32::from(x > 0.0) - f32::from(x < 0.0)))
        })
        .signature("X, dY -> dX"),
    ]
    .into_iter()
    .for_each(|declaration| registry.add(declaration));
}

const LEAKY_ALPHA: f32 = 0.01;

fn overwriting<O: Operator>(
    name: &'static str,
    build: impl Fn(&mut Args) -> Result<O> + Send + Sync + 'static,
) -> Declaration {
    Declaration::new(name, build).in_place(0, 0, InPlace::Direct).pure()
}

fn with_bounds(declaration: Declaration) -> Declaration {
    declaration.argument("min", f32::MIN, "The least value.").argument(
        "max",
        f32::MAX,
        "The greatest value.",
    )
}

/// `Relu` and `Clip`. NaN passes through.
struct Clamp {
    min: f32,
    max: f32,
}

impl Clamp {
    fn new(args: &mut Args) -> Result<Self> {
        Ok(Self { min: args.get("min")?, max: args.get("max")? })
    }
}

impl Operator for Clamp {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, inputs.shape_of(0, DType::F32)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let Self { min, max } = *self;
        map(outputs.slice(0)?, inputs.separate(0)?, move |x: f32| {
            let x = if x > max { max } else { x };
            if x < min { min } else { x }
        });
        Ok(())
    }

    fn role(&self) -> Role {
        let Self { min: least, max: greatest } = *self;
        if least <= greatest { Role::Clamp { least, greatest } } else { Role::Elementwise }
    }
}

/// Fills an output from an input, or from itself if there is none.
trait Kernel: Fn(&mut Array, Option<&Array>) -> Result<()> + Send + Sync + 'static {}
impl<K: Fn(&mut Array, Option<&Array>) -> Result<()> + Send + Sync + 'static> Kernel for K {}

/// Any other function of one element.
struct Unary {
    types: &'static [DType],
    kernel: Box<dyn Kernel>,
}

impl Unary {
    fn new(
        types: &'static [DType],
        kernel: impl Fn(&mut Array, Option<&Array>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { types, kernel: Box::new(kernel) }
    }
}

fn of_floats(f: impl Fn(f32) -> f32 + Copy + Send + Sync + 'static) -> Unary {
    Unary::new(&[DType::F32], move |y, x| {
        map(y.as_mut_slice()?, x.map(Array::as_slice).transpose()?, f);
        Ok(())
    })
}

fn of_vectors(f: impl SimdUnaryOp<f32> + Send + Sync + 'static) -> Unary {
    Unary::new(&[DType::F32], move |y, x| {
        map_vectors(y.as_mut_slice()?, x.map(Array::as_slice).transpose()?, &f);
        Ok(())
    })
}

impl Operator for Unary {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, inputs.one_of(0, self.types)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        (self.kernel)(outputs.array(0)?, inputs.known(0))
    }

    fn role(&self) -> Role {
        Role::Elementwise
    }
}

/// Declares the gradient that `build` gives as a function of the forward value and its gradient.
fn gradient<F: Fn(f32, f32) -> f32 + Copy + Send + Sync + 'static>(
    name: &'static str,
    build: fn(&mut Args) -> Result<F>,
) -> Declaration {
    Declaration::new(name, move |args| build(args).map(Gradient))
        .signature("Y, dY -> dX")
        .in_place(1, 0, InPlace::Direct)
        .pure()
}

struct Gradient<F>(F);

impl<F: Fn(f32, f32) -> f32 + Copy + Send + Sync + 'static> Operator for Gradient<F> {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let shape = inputs.shape_of(0, DType::F32)?;
        inputs.expect_len(1, DType::F32, shape.elements())?;
        outputs.set(0, DType::F32, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let f = self.0;
        zip(outputs.slice(0)?, inputs.separate(1)?, inputs.slice(0)?, move |dy, y| f(y, dy));
        Ok(())
    }

    fn role(&self) -> Role {
        Role::Elementwise
    }
}
