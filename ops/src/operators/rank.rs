//! The largest and smallest elements along an axis.

#[path = "cuda/rank.rs"]
mod cuda;

use varflow::parallel;

use super::integers::size;
use super::{
    Args, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result, ensure,
    resolve_axis,
};
use crate::array::{DType, Shape};
use crate::kernels::number::{NUMBERS, with_number};
use crate::kernels::rank::{Candidates, arg_best, is_among_best, top_k};
use crate::kernels::split::rows_per_chunk;

const AXIS: &str = "The axis to search along.";

pub(super) fn declare(registry: &mut Registry) {
    for (name, largest, doc) in [
        ("ArgMax", true, "The `int64` index of the first maximum along an axis."),
        ("ArgMin", false, "The `int64` index of the first minimum along an axis."),
    ] {
        let build = move |args: &mut Args| {
            Ok(ArgBest { largest, axis: args.get("axis")?, keep: args.get("keepdims")? })
        };
        registry.add(
            Declaration::new(name, build)
                .doc(doc)
                .signature("X -> indices")
                .argument("axis", -1, AXIS)
                .argument("keepdims", true, "Whether the axis stays, with size 1.")
                .pure(),
        );
    }
    registry.add(
        Declaration::new("TopK", |args| Ok(TopK { k: args.get("k")?, axis: args.get("axis")? }))
            .doc(
                "The `k` largest values along an axis, largest first, with their indices along it \
                 and in the flattened input. Beyond the axis's size come 0 and the index -1.",
            )
            .signature("X, k? -> values, indices, flat indices?")
            .argument("k", -1, "How many to keep, unless an input says.")
            .argument("axis", -1, AXIS)
            .pure(),
    );
    registry.add(
        Declaration::new("TopKGradient", |args| Ok(TopKGradient { axis: args.get("axis")? }))
            .signature("dvalues, indices, X -> dX")
            .argument("axis", -1, AXIS)
            .pure(),
    );
    registry.add(
        Declaration::new("Accuracy", |args| Ok(Accuracy { top: args.get("top_k")? }))
            .doc("The share of rows whose label is among their best scores, with rank 0.")
            .signature("scores, labels -> accuracy")
            .argument("top_k", 1, "How many of the best scores count.")
            .pure(),
    );
    cuda::declare(registry);
}

struct ArgBest {
    largest: bool,
    axis: i64,
    keep: bool,
}

impl Operator for ArgBest {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = &inputs.one_of(0, NUMBERS)?.shape;
        let axis = resolve_axis(self.axis, x.len())?;
        let mut shape = x.with(axis, 1);
        ensure!(x[axis] > 0 || shape.elements() == 0, "axis {axis} of {x} has no elements");
        if !self.keep {
            shape.remove(axis);
        }
        outputs.set(0, DType::I64, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (x, y) = (inputs.array(0)?, outputs.slice(0)?);
        let (_, count, inner) = x.shape().around(resolve_axis(self.axis, x.shape().len())?);
        with_number!(x.dtype(), T => if self.largest {
            arg_best::<T>(y, x.as_slice()?, (count, inner), |a, b| a > b);
        } else {
            arg_best::<T>(y, x.as_slice()?, (count, inner), |a, b| a < b);
        });
        Ok(())
    }
}

struct TopK {
    k: i64,
    axis: i64,
}

impl Operator for TopK {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.shape_of(0, DType::F32)?;
        let axis = resolve_axis(self.axis, x.len())?;
        let Some(k) = (if inputs.len() > 1 { inputs.known_integer(1)? } else { Some(self.k) })
        else {
            return Ok(());
        };
        if k < 1 {
            return Err(OpError::argument("k", format!("must be at least 1, but is {k}")));
        }
        let shape = x.with(axis, size(k)?);
        outputs.set(0, DType::F32, &shape);
        outputs.set(1, DType::I64, &shape);
        outputs.set(2, DType::I64, [shape.elements()]);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (shape, x) = (inputs.shape(0)?, inputs.slice::<f32>(0)?);
        let axis = resolve_axis(self.axis, shape.len())?;
        let (outer, count, inner) = shape.around(axis);
        let [Some(values), Some(indices), flat] = outputs.arrays() else {
            unreachable!("the shape rule types both outputs")
        };
        let k = values.shape()[axis];
        let (values, indices) = (values.as_mut_slice::<f32>()?, indices.as_mut_slice::<i64>()?);

        let step = rows_per_chunk(outer, 4 * count * inner).unwrap_or(outer);
        let chunks = values.chunks_mut(step * k * inner).zip(indices.chunks_mut(step * k * inner));
        parallel::for_each((0..outer).step_by(step).zip(chunks), |(first, (values, indices))| {
            let (mut top, mut column) = (Candidates::new(), Vec::new());
            let blocks = values.chunks_mut(k * inner).zip(indices.chunks_mut(k * inner));
            for (block, (values, indices)) in (first..).zip(blocks) {
                let x = &x[block * count * inner..][..count * inner];
                for col in 0..inner {
                    if inner > 1 {
                        column.clear();
                        column.extend(x.iter().skip(col).step_by(inner));
                    }
                    let row = if inner > 1 { &column } else { x };
                    top_k(&mut top, row, k);
                    for (rank, at) in (col..k * inner).step_by(inner).enumerate() {
                        (values[at], indices[at]) = top
                            .get(rank)
                            .map_or((0.0, -1), |&(_, index)| (row[index], index as i64));
                    }
                }
            }
        });

        if let Some(flat) = flat {
            let flat = flat.as_mut_slice::<i64>()?;
            flat.fill(-1);
            for_flat_indices(indices, (count, k, inner), |at, index| flat[at] = index as i64);
        }
        Ok(())
    }
}

/// Calls `body` with the position of each index that is not -1, and where it points in the input.
fn for_flat_indices(
    indices: &[i64],
    (count, k, inner): (usize, usize, usize),
    mut body: impl FnMut(usize, usize),
) {
    for (row, indices) in indices.chunks(inner).enumerate() {
        let block = row / k * count;
        for (col, &index) in indices.iter().enumerate().filter(|(_, index)| **index >= 0) {
            body(row * inner + col, (block + index as usize) * inner + col);
        }
    }
}

struct TopKGradient {
    axis: i64,
}

impl Operator for TopKGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (top, x) = (inputs.shape_of(0, DType::F32)?, inputs.shape(2)?);
        let axis = resolve_axis(self.axis, x.len())?;
        inputs.expect(0, DType::F32, &x.with(axis, top.get(axis).copied().unwrap_or(0)))?;
        inputs.expect(1, DType::I64, top)?;
        outputs.set(0, DType::F32, x);
        inputs.check_indices_from(1, -1, x[axis])
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (x, dvalues, dx) =
            (inputs.shape(2)?, inputs.slice::<f32>(0)?, outputs.slice::<f32>(0)?);
        let axis = resolve_axis(self.axis, x.len())?;
        let (_, k, inner) = inputs.shape(0)?.around(axis);
        dx.fill(0.0);
        for_flat_indices(inputs.slice(1)?, (x[axis], k, inner), |at, index| {
            dx[index] = dvalues[at]
        });
        Ok(())
    }
}

struct Accuracy {
    top: usize,
}

impl Operator for Accuracy {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let [rows, classes] = inputs.dims(0, DType::F32)?;
        inputs.expect(1, DType::I32, &[rows])?;
        outputs.set(0, DType::F32, Shape::scalar());
        inputs.check_indices(1, classes)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let [rows, classes] = inputs.dims(0, DType::F32)?;
        let labelled = inputs.slice::<f32>(0)?.chunks(classes.max(1)).zip(inputs.slice::<i32>(1)?);
        let correct =
            labelled.filter(|&(scores, &label)| is_among_best(scores, label as usize, self.top));
        outputs.slice(0)?[0] = correct.count() as f32 / rows as f32;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn ties_go_to_the_lower_index() {
        let x = || f32s([2, 3], [1, 5, 5, 1, 7, 0]);
        case("ArgMax").input(x()).gives([array([2, 1], [1i64, 1])]);
        case("ArgMin")
            .arg("axis", 0)
            .arg("keepdims", 0)
            .input(x())
            .gives([array([3], [0i64, 0, 1])]);
        case("ArgMax").input(f32s([99], (0..99).map(|at| at % 50))).gives([array([1], [49i64])]);
        case("ArgMax").input(zeros([2, 0])).fails("no elements");
        case("Accuracy").inputs([x(), array([2], [2, 1])]).gives([f32s([], [0.5])]);
        case("Accuracy").arg("top_k", 2).inputs([x(), array([2], [2, 1])]).gives([f32s([], [1])]);
        case("Accuracy").inputs([x(), array([2], [3, 1])]).fails("index 3");
    }

    #[test]
    fn top_k() {
        let long = f32s([500], (0..500).map(|at| at % 200));
        case("TopK")
            .arg("k", 3)
            .input(long)
            .gives([f32s([3], [199, 199, 198]), array([3], [199i64, 399, 198])]);
        let indices = || array([3, 2], [1i64, 0, 0, 1, -1, -1]);
        case("TopK").arg("axis", 0).inputs([f32s([2, 2], [1, 4, 3, 2]), array([1], [3i64])]).gives(
            [f32s([3, 2], [3, 4, 1, 2, 0, 0]), indices(), array([6], [2i64, 1, 0, 3, -1, -1])],
        );
        case("TopKGradient")
            .arg("axis", 0)
            .inputs([f32s([3, 2], 1..7), indices(), zeros([2, 2])])
            .gives([f32s([2, 2], [3, 2, 1, 4])]);
        case("TopK").input(zeros([2])).fails("at least 1");
    }
}
