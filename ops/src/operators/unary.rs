//! Functions of each element, and their gradients.

#[path = "cuda/unary.rs"]
mod cuda;

use rten_simd::SimdUnaryOp;

use super::{
    Args, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, Role,
};
use crate::array::{Array, DType, Element};
use crate::kernels::map::{map, map_vectors, zip};
use crate::kernels::number::Number;
use crate::with_element;

pub(super) fn declare(registry: &mut Registry) {
    declare_activations(registry);
    declare_functions(registry);
    declare_gradients(registry);
    cuda::declare(registry);
}

/// Maps a function that is generic over the listed element types.
macro_rules! generic {
    ($name:ident in [$($type:ty),+] => $f:expr) => {
        Unary::new(&[$(<$type>::DTYPE),+], move |y, x| {
            with_element!(y.dtype(), $name in [$($type),+] => {
                map::<$name>(y.as_mut_slice()?, x.map(Array::as_slice).transpose()?, $f);
            }, else unreachable!("the shape rule admits no other type"));
            Ok(())
        })
    };
    ($name:ident => $f:expr) => {
        generic!($name in [f32, f64, i32, i64] => $f)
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
            Ok(of_floats(move |x| x * (if x >= 0.0 { 1.0 } else { alpha })))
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
    let sign = |_: &mut Args| Ok(generic!(T => |x| T::from(x > T::ZERO) - T::from(x < T::ZERO)));
    let scale = |args: &mut Args| {
        let scale: f32 = args.get("scale")?;
        Ok(generic!(T in [f32, f64] => move |x| x * T::from_f64(scale.into())))
    };
    [
        overwriting("Exp", |_| Ok(of_vectors(rten_vecmath::Exp {}))).doc("The exponential."),
        overwriting("Log", |_| Ok(of_vectors(rten_vecmath::Ln {}))).doc("The natural logarithm."),
        overwriting("Sqrt", |_| Ok(generic!(T in [f32, f64] => T::sqrt))).doc("The square root."),
        overwriting("Rsqrt", |_| Ok(of_floats(|x| x.sqrt().recip()))).doc("`1 / sqrt(X)`."),
        overwriting("Reciprocal", |_| Ok(of_floats(f32::recip))).doc("`1 / X`."),
        overwriting("Sqr", |_| Ok(generic!(T => |x| x.mul(x)))).doc("The square."),
        overwriting("Negative", |_| Ok(generic!(T => Number::neg))).doc("`-X`."),
        overwriting("Floor", |_| Ok(of_floats(f32::floor))).doc("Rounds down."),
        overwriting("Ceil", |_| Ok(of_floats(f32::ceil))).doc("Rounds up."),
        overwriting("Scale", scale).doc("`scale * X`.").argument("scale", 1.0, "The factor."),
        Declaration::new("Abs", |_| Ok(generic!(T => Number::abs)))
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
            Ok(move |y: f32, dy: f32| dy * (if y >= 0.0 { 1.0 } else { alpha }))
        })
        .argument("alpha", LEAKY_ALPHA, "As in `LeakyRelu`."),
        gradient("EluGradient", |args| {
            let alpha: f32 = args.get("alpha")?;
            Ok(move |y: f32, dy: f32| dy * (if y < 0.0 { y + alpha } else { 1.0 }))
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
            let x = if x < min { min } else { x };
            if x > max { max } else { x }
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

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn functions_match_std() {
        type Reference = fn(f32) -> f32;
        let cases: [(&str, Reference); 16] = [
            ("Relu", |x| if x < 0.0 { 0.0 } else { x }),
            ("LeakyRelu", |x| if x < 0.0 { 0.01 * x } else { x }),
            ("Elu", |x| if x < 0.0 { x.exp_m1() } else { x }),
            ("Sigmoid", |x| 1.0 / (1.0 + (-x).exp())),
            ("Tanh", f32::tanh),
            ("Softplus", |x| x.exp().ln_1p()),
            ("Exp", f32::exp),
            ("Log", f32::ln),
            ("Sqrt", f32::sqrt),
            ("Rsqrt", |x| 1.0 / x.sqrt()),
            ("Reciprocal", f32::recip),
            ("Sqr", |x| x * x),
            ("Negative", |x| -x),
            ("Floor", f32::floor),
            ("Ceil", f32::ceil),
            ("Abs", f32::abs),
        ];
        let odd = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
        let x: Vec<f32> = (-20..20).map(|n| n as f32 / 4.0).chain(odd).collect();
        for (name, reference) in cases {
            case(name).input(array([43], &x)).gives([f32s([43], x.iter().copied().map(reference))]);
            case(name).input(zeros([0, 2])).gives([zeros([0, 2])]);
        }
    }

    #[test]
    fn arguments_and_types() {
        let x = || f32s([3], [-2, 0, 3]);
        case("Clip").arg("min", -1.0).arg("max", 2.0).input(x()).gives([f32s([3], [-1, 0, 2])]);
        case("Clip").arg("min", 1.0).arg("max", -1.0).input(x()).gives([f32s([3], [-1; 3])]);
        case("Clip").arg("min", 1).input(x()).fails("must be a float");
        case("Scale").arg("scale", 0.5).input(array([1], [3f64])).gives([array([1], [1.5f64])]);
        case("Sign").input(array([3], [-5i64, 0, 2])).gives([array([3], [-1i64, 0, 1])]);
        case("Negative").input(array([1], [i32::MIN])).gives([array([1], [i32::MIN])]);
        case("Relu").input(array([1], [1i32])).fails("must be float32");
    }

    #[test]
    fn gradients() {
        for (name, dx) in [
            ("ReluGradient", [0.0, 0.0, 2.0]),
            ("LeakyReluGradient", [0.02, 2.0, 2.0]),
            ("EluGradient", [1.0, 2.0, 2.0]),
            ("SigmoidGradient", [-1.5, 0.0, 0.5]),
            ("TanhGradient", [1.5, 2.0, 1.5]),
            ("AbsGradient", [-2.0, 0.0, 2.0]),
            ("ReciprocalGradient", [-0.5, 0.0, -0.5]),
        ] {
            case(name)
                .inputs([f32s([3], [-0.5, 0.0, 0.5]), f32s([3], [2; 3])])
                .gives([f32s([3], dx)]);
        }
        let clip = case("ClipGradient").arg("min", 0.0).arg("max", 2.0);
        clip.inputs([f32s([3], 0..3), f32s([3], [5; 3])]).gives([f32s([3], [0, 5, 0])]);
        case("ReluGradient").inputs([zeros([3]), zeros([2])]).fails("3 element(s)");
    }
}
