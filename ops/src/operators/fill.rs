//! Arrays of given or random values.

#[path = "cuda/fill.rs"]
mod cuda;

use super::cast::{DTYPE_DOC, convert};
use super::integers::size;
use super::{
    Args, Declaration, Draws, InPlace, Inputs, OpError, Operator, OutputTypes, Outputs, Registry,
    Result, Value, ensure,
};
use crate::array::{Array, DType, Element, Shape};
use crate::kernels::copy::copy;
use crate::kernels::map::fill;
use crate::kernels::split::for_elements;
use crate::with_element;

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        filler("ConstantFill", Source::constant)
            .doc("An array of one value.")
            .signature("like?, value? -> Y")
            .bare_argument("value", "The value, unless an input gives it; by default 0.")
            .bare_argument(
                "dtype",
                "As in `Cast`; by default `int64` for an integer `value`, and otherwise `float`.",
            ),
    );
    let given = |name, dtype: Option<DType>| {
        filler(name, move |args| Source::given(args, dtype))
            .bare_argument("values", "The elements, in row-major order.")
    };
    registry.add(
        given("GivenTensorFill", None)
            .doc("An array of given values.")
            .argument("dtype", 1, DTYPE_DOC),
    );
    for (name, dtype, doc) in [
        ("GivenTensorDoubleFill", DType::F64, "A `float64` array of given values."),
        ("GivenTensorIntFill", DType::I32, "An `int32` array of given values."),
        ("GivenTensorInt64Fill", DType::I64, "An `int64` array of given values."),
        ("GivenTensorBoolFill", DType::Bool, "A `bool` array of given values."),
    ] {
        registry.add(given(name, Some(dtype)).doc(doc));
    }
    declare_random(registry);
    cuda::declare(registry);
}

fn declare_random(registry: &mut Registry) {
    let bounded = |declaration: Declaration, min: Value, max: Value| {
        declaration
            .signature("like?, min?, max? -> Y")
            .argument("min", min, "The lower bound, unless an input gives it.")
            .argument("max", max, "The upper bound, unless an input gives it.")
    };
    let uniform = filler("UniformFill", |args| bounds(args).map(Source::Uniform));
    registry
        .add(bounded(uniform, 0.0.into(), 1.0.into()).doc("Floats, uniform between two bounds."));
    let integers = filler("UniformIntFill", |args| bounds(args).map(Source::UniformInt));
    registry.add(
        bounded(integers, 0.into(), 1.into())
            .doc("`int32`s, uniform between two bounds, both included."),
    );
    registry.add(
        filler("GaussianFill", |args| match (args.get("mean")?, args.get("std")?) {
            (mean, std @ 0.0..) => Ok(Source::Gaussian { mean, std }),
            _ => Err(OpError::argument("std", "must not be negative")),
        })
        .doc("Floats from a normal distribution.")
        .argument("mean", 0.0, "The mean.")
        .argument("std", 1.0, "The standard deviation."),
    );
    registry.add(
        filler("XavierFill", |_| Ok(Source::Xavier))
            .doc("Floats, uniform within `±sqrt(3 / n)`, where `n` is the size without axis 0."),
    );
    registry.add(
        filler("MSRAFill", |_| Ok(Source::Msra))
            .doc("Normal floats of variance `2 / n`, where `n` is the size without axis 1."),
    );
}

fn filler(
    name: &'static str,
    source: impl Fn(&mut Args) -> Result<Source> + Send + Sync + 'static,
) -> Declaration {
    Declaration::new(name, move |args| {
        Ok(Fill { extent: Extent::new(args)?, source: source(args)? })
    })
    .signature("like? -> Y")
    .argument("shape", [], "The shape, if there is no input.")
    .argument("extra_shape", [], "Dimensions to append to those that `like` gives.")
    .argument(
        "input_as_shape",
        false,
        "Whether the values of `like` give the shape, not its own shape.",
    )
    .in_place(0, 0, InPlace::Allowed)
    .pure()
}

/// Where the output's shape comes from.
enum Extent {
    Given(Shape),
    Input { from_values: bool, extra: Vec<usize> },
}

impl Extent {
    fn new(args: &Args) -> Result<Self> {
        let (shape, extra): (Vec<usize>, Vec<usize>) =
            (args.get("shape")?, args.get("extra_shape")?);
        match (args.inputs(), args.get("input_as_shape")?) {
            (0, true) => Err(OpError::argument("input_as_shape", "needs an input")),
            (0, _) if !extra.is_empty() => Err(OpError::argument("extra_shape", "needs an input")),
            (0, _) => Ok(Self::Given(shape.into())),
            _ if !shape.is_empty() => {
                Err(OpError::argument("shape", "cannot be given together with an input"))
            }
            (_, from_values) => Ok(Self::Input { from_values, extra }),
        }
    }

    fn shape(&self, inputs: &Inputs) -> Result<Option<Shape>> {
        let (mut shape, extra) = match self {
            Self::Given(shape) => return Ok(Some(shape.clone())),
            Self::Input { from_values: false, extra } => (inputs.shape(0)?.clone(), extra),
            Self::Input { from_values: true, extra } => {
                inputs.dims::<1>(0, inputs.dtype(0)?)?;
                let Some(sizes) = inputs.known_integers(0)? else { return Ok(None) };
                (sizes.iter().map(size).collect::<Result<_>>()?, extra)
            }
        };
        extra.iter().for_each(|&size| shape.push(size));
        Ok(Some(shape))
    }
}

/// Where the output's values come from.
enum Source {
    /// One element, which a second input replaces.
    Constant(Array),
    /// Weights, kept in the list that they came in to spare a copy.
    Floats(Vec<f32>),
    Given(Array),
    /// The bounds, unless inputs give them.
    Uniform(Option<(f32, f32)>),
    UniformInt(Option<(i64, i64)>),
    Gaussian {
        mean: f32,
        std: f32,
    },
    Xavier,
    Msra,
}

fn bounds<T: super::FromValue + PartialOrd>(args: &Args) -> Result<Option<(T, T)>> {
    match args.inputs() {
        2 => Err(OpError::Arity("`min` and `max` must both be inputs, or neither".into())),
        3 if args.has("min") || args.has("max") => Err(OpError::argument(
            "min",
            "and `max` cannot be given both as arguments and as inputs",
        )),
        3 => Ok(None),
        _ => match (args.get("min")?, args.get("max")?) {
            (min, max) if min < max => Ok(Some((min, max))),
            _ => Err(OpError::argument("min", "must be less than `max`")),
        },
    }
}

fn converted<T: Element>(values: &[T], dtype: DType) -> Result<Array> {
    let mut array = Array::unfilled(dtype, [values.len()])?;
    convert(&mut array, &Array::from_slice([values.len()], values)?)?;
    Ok(array)
}

/// The integers of the argument `name`, each of which must fit in `dtype`.
fn narrowed(name: &'static str, values: &[i64], dtype: DType) -> Result<Array> {
    let range = match dtype {
        DType::U8 => 0..=u8::MAX.into(),
        DType::I32 => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    };
    match values.iter().find(|value| !range.contains(value)) {
        Some(value) => {
            Err(OpError::argument(name, format!("has {value}, which does not fit in {dtype}")))
        }
        None => converted(values, dtype),
    }
}

impl Source {
    fn constant(args: &mut Args) -> Result<Self> {
        let integer = matches!(args.optional("value")?, Some(Value::Int(_)));
        let dtype =
            args.optional("dtype")?.unwrap_or(if integer { DType::I64 } else { DType::F32 });
        Ok(Self::Constant(match dtype {
            DType::F32 | DType::F64 => {
                converted(&[args.optional("value")?.unwrap_or(0f32)], dtype)?
            }
            _ => narrowed("value", &[args.optional("value")?.unwrap_or(0)], dtype)?,
        }))
    }

    fn given(args: &mut Args, dtype: Option<DType>) -> Result<Self> {
        Ok(match dtype.map_or_else(|| args.get("dtype"), Ok)? {
            dtype if !args.has("values") => Self::Given(Array::unfilled(dtype, [0])?),
            DType::F32 => Self::Floats(args.take("values")?),
            DType::F64 => Self::Given(converted(&args.take::<Vec<f32>>("values")?, DType::F64)?),
            dtype => Self::Given(narrowed("values", &args.take::<Vec<i64>>("values")?, dtype)?),
        })
    }

    fn dtype(&self) -> DType {
        match self {
            Self::Constant(array) | Self::Given(array) => array.dtype(),
            Self::UniformInt(_) => DType::I32,
            _ => DType::F32,
        }
    }

    fn given_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Floats(values) => Some(bytemuck::cast_slice(values)),
            Self::Given(array) => Some(array.as_bytes()),
            _ => None,
        }
    }
}

struct Fill {
    extent: Extent,
    source: Source,
}

impl Operator for Fill {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let dtype = self.source.dtype();
        (1..inputs.len()).try_for_each(|input| inputs.expect_len(input, dtype, 1))?;
        let Some(mut shape) = self.extent.shape(inputs)? else { return Ok(()) };
        if let Some(count) = self.source.given_bytes().map(|bytes| bytes.len() / dtype.size()) {
            ensure!(count == shape.elements(), "{count} values do not fit the shape {shape}");
        }
        match self.source {
            Source::Xavier => ensure!(!shape.is_empty(), "the shape needs at least one axis"),
            Source::Msra => ensure!(shape.len() > 1, "the shape {shape} needs at least two axes"),
            Source::Uniform(None) | Source::UniformInt(None) => {
                let (Some(min), Some(max)) = (inputs.known(1), inputs.known(2)) else {
                    return Ok(());
                };
                // Crossed bounds admit no value, which Caffe2 answers with no rows.
                if with_element!(dtype, T => min.as_slice::<T>()? > max.as_slice()?) {
                    ensure!(!shape.is_empty(), "`min` is greater than `max`");
                    shape[0] = 0;
                }
            }
            _ => {}
        }
        outputs.set(0, dtype, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        if let Some(bytes) = self.source.given_bytes() {
            copy(outputs.array(0)?.as_bytes_mut(), bytes);
            return Ok(());
        }
        if let Source::Constant(value) = &self.source {
            let value = inputs.known(1).unwrap_or(value);
            with_element!(value.dtype(), T => fill::<T>(outputs.slice(0)?, value.as_slice()?[0]));
            return Ok(());
        }
        let len = outputs.array(0)?.len();
        let (draws, y) = (outputs.generator()?.draw(len), outputs.array(0)?);
        let fan = |axis: usize| (len / y.shape()[axis]) as f32;
        match self.source {
            Source::Uniform(Some(bounds)) => uniform(y, draws, bounds),
            Source::Uniform(None) => uniform(y, draws, (inputs.scalar(1)?, inputs.scalar(2)?)),
            Source::UniformInt(Some(bounds)) => uniform_integers(y, draws, bounds),
            Source::UniformInt(None) => {
                uniform_integers(y, draws, (inputs.integers(1)?.get(0), inputs.integers(2)?.get(0)))
            }
            Source::Gaussian { mean, std } => generate(y, move |at| mean + std * draws.normal(at)),
            Source::Xavier => {
                let bound = (3.0 / fan(0)).sqrt();
                uniform(y, draws, (-bound, bound))
            }
            Source::Msra => {
                let std = (2.0 / fan(1)).sqrt();
                generate(y, move |at| std * draws.normal(at))
            }
            Source::Constant(_) | Source::Floats(_) | Source::Given(_) => {
                unreachable!("filled above")
            }
        }
    }

    fn is_random(&self) -> bool {
        !matches!(self.source, Source::Constant(_) | Source::Floats(_) | Source::Given(_))
    }
}

/// The work in drawing a number, against that in an addition.
const DRAW_WORK: usize = 8;

/// Sets each element to a function of its index.
pub(super) fn generate<T: Element>(
    y: &mut Array,
    value_at: impl Fn(usize) -> T + Sync,
) -> Result<()> {
    for_elements(y.as_mut_slice()?, DRAW_WORK, |start, y| {
        (start..).zip(y).for_each(|(at, y)| *y = value_at(at));
    });
    Ok(())
}

fn uniform(y: &mut Array, draws: Draws, (min, max): (f32, f32)) -> Result<()> {
    generate(y, move |at| min + (max - min) * draws.uniform(at))
}

fn uniform_integers(y: &mut Array, draws: Draws, (min, max): (i64, i64)) -> Result<()> {
    ensure!(i32::try_from(min).and(i32::try_from(max)).is_ok(), "the bounds do not fit in int32");
    let count = (max - min + 1) as u128;
    generate(y, move |at| (min + ((u128::from(draws.bits(at)) * count) >> 64) as i64) as i32)
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn constants() {
        let fill = || case("ConstantFill");
        fill().gives([zeros([])]);
        fill().arg("value", 3).arg("shape", [2]).gives([array([2], [3i64; 2])]);
        fill().arg("value", 2).arg("dtype", 5).gives([array([], [true])]);
        fill()
            .arg("value", 1.5)
            .arg("extra_shape", [2])
            .input(array([1], [7]))
            .gives([f32s([1, 2], [1.5; 2])]);
        fill()
            .arg("input_as_shape", 1)
            .inputs([array([2], [1i64, 2]), f32s([], [4])])
            .gives([f32s([1, 2], [4; 2])]);
        fill().arg("value", 1).arg("dtype", 1).fails("must be a float");
        fill().arg("value", 300).arg("dtype", 6).fails("does not fit");
        fill().arg("shape", [1 << 40, 1 << 40]).fails("beyond the limit");
    }

    #[test]
    fn given_values() {
        case("GivenTensorFill")
            .arg("shape", [2])
            .arg("values", vec![1f32, 2.0])
            .gives([f32s([2], [1, 2])]);
        case("GivenTensorIntFill").arg("shape", [1]).arg("values", [5]).gives([array([1], [5])]);
        case("GivenTensorBoolFill")
            .arg("shape", [2])
            .arg("values", [1, 0])
            .gives([array([2], [true, false])]);
        case("GivenTensorInt64Fill").arg("shape", [3]).arg("values", [5]).fails("do not fit");
    }

    #[test]
    fn random_values_have_their_mean_and_variance() {
        for (case, mean, variance) in [
            (case("UniformFill").arg("min", 1.0).arg("max", 4.0), 2.5, 0.75),
            (case("GaussianFill").arg("mean", 3.0).arg("std", 2.0), 3.0, 4.0),
            (case("XavierFill"), 0.0, 1.0 / 100.0),
            (case("MSRAFill"), 0.0, 2.0 / 4000.0),
        ] {
            let filled = case.clone().arg("shape", [1000, 25, 4]).run(1).unwrap().remove(0);
            let values =
                filled.as_slice::<f32>().unwrap().iter().map(|&value| f64::from(value) - mean);
            let moment = |power| values.clone().map(|value| value.powi(power)).sum::<f64>() / 1e5;
            assert!(
                moment(1).powi(2) < 2e-4 * variance && (moment(2) / variance - 1.0).abs() < 0.02,
                "{case:?}"
            );
        }
        let dice =
            case("UniformIntFill").arg("min", 1).arg("max", 6).arg("shape", [200]).run(1).unwrap();
        let faces = std::collections::BTreeSet::from_iter(
            dice[0].as_slice::<i32>().unwrap().iter().copied(),
        );
        assert!(faces.into_iter().eq(1..=6));
        case("UniformFill")
            .inputs([zeros([2, 3]), f32s([], [2]), f32s([], [1])])
            .gives([zeros([0, 3])]);
    }
}
