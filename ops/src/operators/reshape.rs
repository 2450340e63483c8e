//! Operators that keep the elements as they are, and those that report a shape.

#[path = "cuda/reshape.rs"]
mod cuda;

use super::integers::size;
use super::{
    Args, Declaration, InPlace, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result,
    ensure, resolve_axis,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::copy::copy;
use crate::kernels::indices::Indices;

pub(super) fn declare(registry: &mut Registry) {
    let copying = |name, rule: fn(&mut Args) -> Result<Rule>, doc| {
        let build = move |args: &mut Args| Ok(Relabel { rule: rule(args)?, copies: true });
        Declaration::new(name, build).doc(doc).pure()
    };
    let overwriting = |name, rule: fn(&mut Args) -> Result<Rule>, doc| {
        let build = move |args: &mut Args| Ok(Relabel { rule: rule(args)?, copies: false });
        Declaration::new(name, build).doc(doc).in_place(0, 0, InPlace::Update).pure()
    };
    let same = |_: &mut Args| Ok(Rule::Same);
    [
        copying("Copy", same, "Copies an array."),
        copying("CopyFromCPUInput", same, "`Copy`, from the CPU to the operator's device."),
        copying("CopyCPUToGPU", same, "`Copy`, for a net that was saved for CUDA."),
        copying("CopyGPUToCPU", same, "`Copy`, for a net that was saved for CUDA."),
        copying("EnsureCPUOutput", same, "`Copy`, from the operator's device to the CPU."),
        copying("CopyOnDeviceLike", same, "`Copy`, to the device of `like`.").signature("X, like -> Y"),
        overwriting("StopGradient", same, "`Copy`, marking where gradients stop."),
        copying("Flatten", |args| args.get("axis").map(Rule::Matrix), "Reshapes to a matrix.")
            .argument("axis", 1, "The first axis of those that make the columns."),
        copying("FlattenToVec", |_| Ok(Rule::Vector), "Reshapes to a vector."),
        copying("ResizeLike", |_| Ok(Rule::Like), "Reshapes to the shape of `like`.")
            .signature("X, like -> Y"),
        overwriting("ExpandDims", |args| axes(args).map(Rule::Expand), "Inserts axes of size 1.")
            .bare_argument("dims", "Their positions in the output."),
        overwriting("Squeeze", |args| axes(args).map(Rule::Squeeze), "Removes axes of size 1.")
            .bare_argument("dims", "Their positions in the input."),
        Declaration::new("Reshape", Reshape::new)
            .doc("Gives the elements another shape, in which 0 keeps a size and one -1 takes what is left.")
            .signature("X, shape? -> Y, old shape")
            .bare_argument("shape", "The new shape, unless an input gives it.")
            .in_place(0, 0, InPlace::Update)
            .pure(),
        Declaration::new("Shape", |args| args.get("axes").map(ShapeOf))
            .doc("The dimensions, as an `int64` vector.")
            .signature("X -> shape")
            .argument("axes", [], "The axes to report; all if there are none.")
            .pure(),
        Declaration::new("Size", |_| Ok(SizeOf))
            .doc("The number of elements, as an `int64` of rank 0.")
            .signature("X -> size")
            .pure(),
    ]
    .into_iter()
    .for_each(|declaration| registry.add(declaration));
    cuda::declare(registry);
}

/// The argument `dims`, in order and without repeats.
fn axes(args: &Args) -> Result<Vec<usize>> {
    let mut axes: Vec<usize> = args.get("dims")?;
    if axes.is_empty() {
        return Err(OpError::argument("dims", "must not be empty"));
    }
    axes.sort_unstable();
    axes.dedup();
    Ok(axes)
}

/// How an output's shape follows from the inputs'.
enum Rule {
    Same,
    Matrix(i64),
    Vector,
    Like,
    Expand(Vec<usize>),
    Squeeze(Vec<usize>),
}

/// The first input's elements under the shape that a rule gives.
struct Relabel {
    rule: Rule,
    /// False if the output is declared to start with the input's values.
    copies: bool,
}

impl Operator for Relabel {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.ty(0)?;
        let mut shape = x.shape.clone();
        match &self.rule {
            Rule::Same => {}
            Rule::Matrix(axis) => {
                let rank = shape.len();
                let axis = if *axis == rank as i64 { rank } else { resolve_axis(*axis, rank)? };
                shape = <[usize; 2]>::from(shape.matrix(axis)).into();
            }
            Rule::Vector => shape = [shape.elements()].into(),
            Rule::Like => {
                shape = inputs.shape(1)?.clone();
                inputs.expect_len(0, x.dtype, shape.elements())?;
            }
            Rule::Expand(axes) => {
                for &axis in axes {
                    ensure!(axis <= shape.len(), "cannot insert axis {axis} into {}", x.shape);
                    shape.insert(axis, 1);
                }
            }
            Rule::Squeeze(axes) => {
                for &axis in axes.iter().rev() {
                    ensure!(
                        shape.get(axis) == Some(&1),
                        "axis {axis} of {} is not of size 1",
                        x.shape
                    );
                    shape.remove(axis);
                }
            }
        }
        outputs.set(0, x.dtype, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        if self.copies {
            copy(outputs.array(0)?.as_bytes_mut(), inputs.array(0)?.as_bytes());
        }
        Ok(())
    }
}

struct Reshape(Vec<i64>);

impl Reshape {
    fn new(args: &mut Args) -> Result<Self> {
        match args.inputs() {
            1 => args.get("shape").map(Self),
            _ if args.has("shape") => {
                Err(OpError::argument("shape", "cannot be given together with a second input"))
            }
            _ => Ok(Self(vec![])),
        }
    }
}

fn reshaped(old: &Shape, wanted: Indices) -> Result<Shape> {
    let elements = old.elements();
    let (mut shape, mut unknown) = (Shape::scalar(), None);
    for (axis, wanted) in wanted.iter().enumerate() {
        shape.push(match wanted {
            // For an empty array, 0 means 0.
            0 if elements > 0 && axis < old.len() => old[axis],
            -1 => {
                ensure!(unknown.replace(axis).is_none(), "a shape can have only one -1");
                1
            }
            _ => size(wanted)?,
        });
    }
    if let Some(axis) = unknown {
        shape[axis] = elements.checked_div(shape.elements()).unwrap_or(0);
    }
    ensure!(
        shape.elements() == elements,
        "cannot reshape {old} to {:?}",
        Vec::from_iter(wanted.iter())
    );
    Ok(shape)
}

impl Operator for Reshape {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.ty(0)?;
        let (wanted, dtype) = match inputs.len() {
            1 => (Some(Indices::I64(&self.0)), DType::I64),
            _ => (inputs.known_integers(1)?, inputs.dtype(1)?),
        };
        if let Some(wanted) = wanted {
            outputs.set(0, x.dtype, reshaped(&x.shape, wanted)?);
        }
        outputs.set(1, dtype, [x.shape.len()]);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        write_sizes(outputs.array(1)?, inputs.shape(0)?.iter().copied())
    }
}

/// Fills an array of either integer type.
pub(super) fn write_sizes(array: &mut Array, sizes: impl Iterator<Item = usize>) -> Result<()> {
    if array.dtype() == DType::I64 {
        array.as_mut_slice()?.iter_mut().zip(sizes).for_each(|(to, size)| *to = size as i64);
        return Ok(());
    }
    for (to, size) in array.as_mut_slice::<i32>()?.iter_mut().zip(sizes) {
        ensure!(size <= i32::MAX as usize, "the size {size} does not fit in int32");
        *to = size as i32;
    }
    Ok(())
}

struct ShapeOf(Vec<usize>);

impl Operator for ShapeOf {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let rank = inputs.shape(0)?.len();
        self.0.iter().try_for_each(|&axis| resolve_axis(axis as i64, rank).map(drop))?;
        outputs.set(0, DType::I64, [if self.0.is_empty() { rank } else { self.0.len() }]);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (shape, y) = (inputs.shape(0)?, outputs.array(0)?);
        write_sizes(
            y,
            (0..)
                .map(|at| *self.0.get(at).unwrap_or(&at))
                .map_while(|axis| shape.get(axis).copied()),
        )
    }
}

struct SizeOf;

impl Operator for SizeOf {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::I64, Shape::scalar());
        inputs.ty(0).map(drop)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        outputs.slice(0)?[0] = inputs.shape(0)?.elements() as i64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn reshaping() {
        let reshape = |shape: &[i64]| case("Reshape").arg("shape", shape.to_vec());
        let x = || f32s([2, 3], 0..6);
        reshape(&[0, -1, 1]).input(x()).gives([f32s([2, 3, 1], 0..6), array([2], [2i64, 3])]);
        reshape(&[0, -1]).input(zeros([2, 0])).gives([zeros([0, 0]), array([2], [2i64, 0])]);
        case("Reshape")
            .inputs([x(), array([1], [-1])])
            .gives([f32s([6], 0..6), array([2], [2, 3])]);
        reshape(&[4, -1]).input(x()).fails("cannot reshape");
        reshape(&[-1, -1]).input(x()).fails("only one -1");
        reshape(&[1 << 62, 1 << 62, 6]).input(x()).fails("cannot reshape");
    }

    #[test]
    fn fixed_rules() {
        let x = || f32s([2, 1, 3], 0..6);
        case("Copy").input(x()).gives([x()]);
        case("StopGradient").input(x()).gives([x()]);
        case("Flatten").arg("axis", 3).input(x()).gives([f32s([6, 1], 0..6)]);
        case("FlattenToVec").input(x()).gives([f32s([6], 0..6)]);
        case("ResizeLike").inputs([x(), zeros([3, 2])]).gives([f32s([3, 2], 0..6)]);
        case("ExpandDims").arg("dims", [4, 0, 0]).input(x()).gives([f32s([1, 2, 1, 3, 1], 0..6)]);
        case("Squeeze").arg("dims", [1]).input(x()).gives([f32s([2, 3], 0..6)]);
        case("Squeeze").arg("dims", [0]).input(x()).fails("not of size 1");
        case("Shape").input(x()).gives([array([3], [2i64, 1, 3])]);
        case("Shape").arg("axes", [2, 0]).input(x()).gives([array([2], [3i64, 2])]);
        case("Size").input(x()).gives([array([], [6i64])]);
    }
}
