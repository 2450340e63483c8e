//! Reductions along axes, and their gradients.

#[path = "cuda/reduce.rs"]
mod cuda;

use super::{
    Args, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result, ensure,
    resolve_axis,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::broadcast::{Arithmetic, zip_or_update};
use crate::kernels::copy::copy_strided;
use crate::kernels::map::{fill, map};
use crate::kernels::number::{NUMBERS, Number, with_number};
use crate::kernels::reduce::Reduction;
use crate::kernels::walk::Walk;

pub(super) fn declare(registry: &mut Registry) {
    for (name, gradient, reduction, doc) in [
        ("ReduceSum", "ReduceSumGradient", Reduction::Sum, "Sums along axes."),
        ("ReduceMean", "ReduceMeanGradient", Reduction::Mean, "Averages along axes."),
        ("ReduceMax", "ReduceMaxGradient", Reduction::Max, "The maximum along axes."),
        ("ReduceMin", "ReduceMinGradient", Reduction::Min, "The minimum along axes."),
    ] {
        let build = move |args: &mut Args| {
            Ok(Reduce { reduction, axes: args.get("axes")?, keep: args.get("keepdims")? })
        };
        let common = |declaration: Declaration| {
            declaration
                .argument("axes", [], "The axes to reduce; all if there are none.")
                .argument("keepdims", true, "Whether reduced axes stay, with size 1.")
                .pure()
        };
        registry.add(common(Declaration::new(name, build)).doc(doc));
        let gradient = Declaration::new(gradient, move |args| build(args).map(ReduceGradient));
        registry.add(common(gradient).signature("dY, X, Y -> dX"));
    }
    declare_ends(registry);
    declare_totals(registry);
    cuda::declare(registry);
}

fn declare_ends(registry: &mut Registry) {
    use Reduction::{Mean, Sum};
    for (name, gradient, front, reduction, doc) in [
        ("ReduceFrontSum", "ReduceFrontSumGradient", true, Sum, "Sums along the first axes."),
        (
            "ReduceFrontMean",
            "ReduceFrontMeanGradient",
            true,
            Mean,
            "Averages along the first axes.",
        ),
        ("ReduceBackSum", "ReduceBackSumGradient", false, Sum, "Sums along the last axes."),
        ("ReduceBackMean", "ReduceBackMeanGradient", false, Mean, "Averages along the last axes."),
    ] {
        let build = move |args: &mut Args| {
            Ok(ReduceEnd { reduction, front, axes: args.get("num_reduce_dim")? })
        };
        let common = |declaration: Declaration| {
            let doc = "How many axes to reduce. It must be 1 if `lengths` says how many elements each result takes.";
            declaration.argument("num_reduce_dim", 1, doc).pure()
        };
        registry.add(common(Declaration::new(name, build)).doc(doc).signature("X, lengths? -> Y"));
        let gradient = Declaration::new(gradient, move |args| build(args).map(ReduceEndGradient));
        registry.add(common(gradient).signature("dY, X, lengths? -> dX"));
    }
}

fn declare_totals(registry: &mut Registry) {
    let total = |name, squares| {
        Declaration::new(name, move |args| Ok(Total { squares, mean: args.get("average")? }))
    };
    let gradient = |args: &mut Args| Ok(TotalGradient { mean: args.get("average")? });
    for declaration in [
        total("SumElements", false).doc("The sum of all elements, with rank 0."),
        total("SumSqrElements", true).doc("The sum of the squares of all elements, with rank 0."),
        Declaration::new("SumElementsGradient", gradient).signature("X, dY -> dX"),
    ] {
        registry.add(
            declaration.argument("average", false, "Whether to divide by their number.").pure(),
        );
    }
    registry.add(
        Declaration::new("AveragedLoss", |_| Ok(Total { squares: false, mean: true }))
            .doc("The mean of all elements, with rank 0.")
            .pure(),
    );
    registry.add(
        Declaration::new("AveragedLossGradient", |_| Ok(TotalGradient { mean: true }))
            .signature("X, dY -> dX")
            .pure(),
    );
}

fn elements_read(inputs: &Inputs) -> Result<u64> {
    Ok(inputs.shape(0)?.elements() as u64)
}

/// Broadcasts `dy`, seen with the shape `reduced`, over `dx`, seen with the shape `full`.
fn spread(dx: &mut Array, dy: &Array, full: &[usize], reduced: &[usize]) {
    copy_strided(dx, dy, 0, &Walk::broadcast(full, [reduced]));
}

/// Divides by `count`. The mean of no elements is 0.
fn divide(values: &mut Array, count: usize) -> Result<()> {
    with_number!(values.dtype(), T => {
        let count = T::from_f64(count.max(1) as f64);
        map(values.as_mut_slice()?, None, move |value: T| value.div(count));
    });
    Ok(())
}

struct Reduce {
    reduction: Reduction,
    axes: Vec<i64>,
    keep: bool,
}

impl Reduce {
    /// The output's shape with the reduced axes kept, and without them.
    fn shapes(&self, input: &Shape) -> Result<(Shape, Shape)> {
        let mut reduced: Shape = input.iter().map(|_| usize::from(self.axes.is_empty())).collect();
        for &axis in &self.axes {
            reduced[resolve_axis(axis, input.len())?] = 1;
        }
        let axes =
            || input.iter().zip(reduced.iter()).map(|(&size, &reduced)| (size, reduced == 1));
        Ok((
            axes().map(|(size, reduced)| if reduced { 1 } else { size }).collect(),
            axes().filter(|&(_, reduced)| !reduced).map(|(size, _)| size).collect(),
        ))
    }
}

impl Operator for Reduce {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.one_of(0, NUMBERS)?;
        let (kept, dropped) = self.shapes(&x.shape)?;
        outputs.set(0, x.dtype, if self.keep { kept } else { dropped });
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let x = inputs.array(0)?;
        Ok(self.reduction.apply(outputs.array(0)?, x, x.shape(), &self.shapes(x.shape())?.0)?)
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        elements_read(inputs)
    }
}

struct ReduceGradient(Reduce);

impl Operator for ReduceGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.one_of(1, NUMBERS)?;
        let reduced = self.0.shapes(&x.shape)?.0.elements();
        inputs.expect_len(0, x.dtype, reduced)?;
        inputs.expect_len(2, x.dtype, reduced)?;
        outputs.set_like(0, x);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (dy, x, dx) = (inputs.array(0)?, inputs.array(1)?, outputs.array(0)?);
        let (full, (reduced, _)) = (x.shape(), self.0.shapes(x.shape())?);
        if let Reduction::Max | Reduction::Min = self.0.reduction {
            let walk = Walk::broadcast(full, [full, &reduced]);
            with_number!(x.dtype(), T => {
                let operands = (Some(x.as_slice()?), inputs.slice(2)?);
                zip_or_update::<T>(dx.as_mut_slice()?, operands, &walk, |x, y| T::from(x == y));
            });
            return Ok(Arithmetic::Mul.apply(dx, (None, dy), Some(&walk))?);
        }
        spread(dx, dy, full, &reduced);
        if self.0.reduction == Reduction::Mean { divide(dx, x.len() / dy.len()) } else { Ok(()) }
    }
}

/// A reduction of the first or the last axes.
struct ReduceEnd {
    reduction: Reduction,
    front: bool,
    axes: usize,
}

/// The input of a [`ReduceEnd`] as a matrix, and its result as a row or a column of that.
struct Ends {
    matrix: [usize; 2],
    reduced: [usize; 2],
    output: Shape,
    /// How many elements each result takes, unless lengths say otherwise.
    count: usize,
}

impl ReduceEnd {
    fn ends(&self, shape: &Shape) -> Result<Ends> {
        if self.axes > shape.len() {
            return Err(OpError::argument(
                "num_reduce_dim",
                format!("exceeds the rank of {shape}"),
            ));
        }
        let axis = if self.front { self.axes } else { shape.len() - self.axes };
        let (rows, cols) = shape.matrix(axis);
        let (reduced, output, count) = if self.front {
            ([1, cols], &shape[axis..], rows)
        } else {
            ([rows, 1], &shape[..axis], cols)
        };
        Ok(Ends { matrix: [rows, cols], reduced, output: output.into(), count })
    }

    fn check_lengths(&self, inputs: &Inputs, input: usize, ends: &Ends) -> Result<()> {
        if input < inputs.len() {
            ensure!(self.axes == 1, "lengths can be given only when `num_reduce_dim` is 1");
            inputs.expect_len(input, DType::I32, ends.output.elements())?;
        }
        for &length in inputs.separate::<i32>(input)?.unwrap_or_default() {
            let fits = usize::try_from(length).is_ok_and(|length| length <= ends.count);
            ensure!(fits, "the length {length} is out of range for {} elements", ends.count);
        }
        Ok(())
    }

    /// Zeros the elements of `matrix` that lie beyond their lengths.
    fn mask(&self, matrix: &mut Array, lengths: &[i32], ends: &Ends) -> Result<()> {
        with_number!(matrix.dtype(), T => {
            for (index, row) in matrix.as_mut_slice::<T>()?.chunks_mut(ends.matrix[1].max(1)).enumerate() {
                if self.front {
                    for (value, &length) in row.iter_mut().zip(lengths) {
                        *value = if index < length as usize { *value } else { T::ZERO };
                    }
                } else {
                    row[lengths[index] as usize..].fill(T::ZERO);
                }
            }
        });
        Ok(())
    }

    /// For a mean, divides each result, or its gradient, by the number of its elements.
    fn average(&self, results: &mut Array, lengths: Option<&[i32]>, ends: &Ends) -> Result<()> {
        match lengths {
            _ if self.reduction != Reduction::Mean => {}
            None => divide(results, ends.count)?,
            Some(lengths) => with_number!(results.dtype(), T => {
                for (result, &length) in results.as_mut_slice::<T>()?.iter_mut().zip(lengths) {
                    *result = result.div(T::from_f64(length.max(1).into()));
                }
            }),
        }
        Ok(())
    }
}

impl Operator for ReduceEnd {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.one_of(0, NUMBERS)?;
        let ends = self.ends(&x.shape)?;
        self.check_lengths(inputs, 1, &ends)?;
        outputs.set(0, x.dtype, ends.output);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (mut x, lengths, y) = (inputs.array(0)?, inputs.separate(1)?, outputs.array(0)?);
        let ends = self.ends(x.shape())?;
        let mut masked;
        if let Some(lengths) = lengths {
            masked = x.try_clone()?;
            self.mask(&mut masked, lengths, &ends)?;
            x = &masked;
        }
        Reduction::Sum.apply(y, x, &ends.matrix, &ends.reduced)?;
        self.average(y, lengths, &ends)
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        elements_read(inputs)
    }
}

struct ReduceEndGradient(ReduceEnd);

impl Operator for ReduceEndGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (dtype, shape) = (inputs.one_of(0, NUMBERS)?.dtype, inputs.shape(1)?);
        let ends = self.0.ends(shape)?;
        inputs.expect_len(0, dtype, ends.output.elements())?;
        outputs.set(0, dtype, shape);
        self.0.check_lengths(inputs, 2, &ends)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (ends, lengths, dx) =
            (self.0.ends(inputs.shape(1)?)?, inputs.separate(2)?, outputs.array(0)?);
        let mut dy = inputs.array(0)?.try_clone()?;
        self.0.average(&mut dy, lengths, &ends)?;
        spread(dx, &dy, &ends.matrix, &ends.reduced);
        lengths.map_or(Ok(()), |lengths| self.0.mask(dx, lengths, &ends))
    }
}

/// A reduction of all elements.
struct Total {
    squares: bool,
    mean: bool,
}

impl Operator for Total {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, inputs.one_of(0, NUMBERS)?.dtype, Shape::scalar());
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (mut x, y) = (inputs.array(0)?, outputs.array(0)?);
        let mut squares;
        if self.squares {
            squares = Array::unfilled(x.dtype(), x.shape())?;
            Arithmetic::Mul.apply(&mut squares, (Some(x), x), None)?;
            x = &squares;
        }
        Reduction::Sum.apply(y, x, &[x.len()], &[])?;
        if self.mean { divide(y, x.len()) } else { Ok(()) }
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        elements_read(inputs)
    }
}

struct TotalGradient {
    mean: bool,
}

impl Operator for TotalGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, inputs.shape(0)?);
        inputs.expect_len(1, DType::F32, 1)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (dx, dy) = (outputs.slice::<f32>(0)?, inputs.scalar::<f32>(1)?);
        fill(dx, if self.mean { dy / dx.len() as f32 } else { dy });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn along_axes() {
        let cube = |name, axes: &[i64]| {
            case(name).arg("axes", axes.to_vec()).input(f32s([2, 3, 2], 0..12))
        };
        cube("ReduceSum", &[0, -1]).gives([f32s([1, 3, 1], [14, 22, 30])]);
        cube("ReduceMean", &[1]).arg("keepdims", 0).gives([f32s([2, 2], [2, 3, 8, 9])]);
        cube("ReduceMax", &[]).gives([f32s([1, 1, 1], [11])]);
        cube("ReduceMin", &[2, 1, 1]).gives([f32s([2, 1, 1], [0, 6])]);
        cube("ReduceSum", &[3]).fails("out of range");
        case("ReduceSum").arg("axes", [0]).input(zeros([0, 2])).gives([zeros([1, 2])]);
        case("ReduceMax")
            .input(f32s([40], (0..40).map(|at| if at == 7 { f32::NAN } else { 1.0 })))
            .gives([f32s([1], [f32::NAN])]);
    }

    #[test]
    fn long_rows_and_many_columns() {
        let x = || array([3, 20_001], Vec::from_iter(0..60_003i64));
        let along = [0, 1, 2].map(|row: i64| (row * 20_001..(row + 1) * 20_001).sum::<i64>());
        case("ReduceBackSum").input(x()).gives([array([3], along)]);
        case("ReduceFrontSum")
            .input(x())
            .gives([array([20_001], Vec::from_iter((0..20_001i64).map(|col| 3 * col + 60_003)))]);
    }

    #[test]
    fn ends_with_lengths() {
        let x = || f32s([2, 3], 1..7);
        case("ReduceFrontSum").inputs([x(), array([3], [2, 1, 0])]).gives([f32s([3], [5, 2, 0])]);
        case("ReduceBackMean").inputs([x(), array([2], [3, 2])]).gives([f32s([2], [2.0, 4.5])]);
        case("ReduceBackMean").inputs([x(), array([2], [4, 2])]).fails("out of range");
        case("ReduceFrontMean").input(zeros([0, 2])).gives([zeros([2])]);
        case("ReduceFrontSum").arg("num_reduce_dim", 3).input(x()).fails("exceeds the rank");
        case("ReduceBackMeanGradient")
            .inputs([f32s([2], [3, 4]), x(), array([2], [3, 2])])
            .gives([f32s([2, 3], [1, 1, 1, 2, 2, 0])]);
    }

    #[test]
    fn totals() {
        case("SumElements").arg("average", 1).input(f32s([3], 1..4)).gives([f32s([], [2])]);
        case("SumSqrElements").input(array([2], [1f64, 2.0])).gives([array([], [5f64])]);
        case("AveragedLoss").input(zeros([0])).gives([zeros([])]);
        case("AveragedLossGradient")
            .inputs([zeros([2]), f32s([], [3])])
            .gives([f32s([2], [1.5; 2])]);
    }

    #[test]
    fn gradients() {
        let gradient = |name| {
            case(name).arg("axes", [1]).inputs([
                f32s([2, 1], [2, 4]),
                f32s([2, 2], [1, 3, 5, 5]),
                f32s([2, 1], [3, 5]),
            ])
        };
        gradient("ReduceSumGradient").gives([f32s([2, 2], [2, 2, 4, 4])]);
        gradient("ReduceMeanGradient").gives([f32s([2, 2], [1, 1, 2, 2])]);
        gradient("ReduceMaxGradient").gives([f32s([2, 2], [0, 2, 4, 4])]);
    }
}
