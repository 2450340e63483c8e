//! Reading and updating the rows that indices choose.

#[path = "cuda/gather.rs"]
mod cuda;

use super::combine::expect_pairs;
use super::{
    Args, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, ensure,
    resolve_axis,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::copy::copy_run;
use crate::kernels::indices::Selection;
use crate::kernels::map::zip_here;
use crate::kernels::number::{NUMBERS, Number, with_number};
use crate::with_element;

pub(super) fn declare(registry: &mut Registry) {
    let common = |declaration: Declaration| {
        let doc =
            "Whether `indices` starts with the axes before `axis`, so that each slice has its own.";
        declaration.argument("match_outer", false, doc).pure()
    };
    let gather = |args: &mut Args| {
        let axis = args.get("axis")?;
        Gather::new(args, axis, args.optional("wrap_indices")?.unwrap_or(axis == 0))
    };
    registry.add(
        common(Declaration::new("Gather", gather))
            .doc("Picks slices along an axis.")
            .signature("data, indices -> Y")
            .argument("axis", 0, "The axis that is indexed.")
            .bare_argument(
                "wrap_indices",
                "Whether negative indices count from the end; by default only on axis 0.",
            ),
    );
    registry.add(
        common(Declaration::new("BatchGather", |args| Gather::new(args, 1, false)))
            .doc("`Gather` along axis 1.")
            .signature("data, indices -> Y"),
    );
    let gradient = |args: &mut Args| Gather::new(args, args.get("axis")?, true).map(GatherGradient);
    registry.add(
        common(Declaration::new("BatchGatherGradient", gradient))
            .signature("data, indices, dY -> ddata")
            .argument("axis", 1, "The axis that is indexed."),
    );
    registry.add(
        Declaration::new("SparseToDense", |args| {
            Ok(SparseToDense { rows: args.get("output_first_dim")? })
        })
        .doc("Adds each row of `values` to the row that its index names, in an array of zeros.")
        .signature("indices, values, like? -> Y")
        .argument(
            "output_first_dim",
            0,
            "The number of rows; if 0, that of `like`, or else as many as the indices need.",
        )
        .pure(),
    );
    registry.add(
        Declaration::new("ScatterWeightedSum", |args| expect_pairs(args, 1).map(|()| ScatterWeightedSum))
            .doc("Scales the indexed rows of `X0` by `w0`, once for each mention, then adds the weighted rows of each later array.")
            .signature("X0, w0, indices, X1, w1, more pairs* -> X0")
            .in_place(0, 0, InPlace::Required)
            .pure(),
    );
    registry.add(
        Declaration::new("ScatterAssign", |_| Ok(ScatterAssign))
            .doc("Replaces the indexed rows of `data`.")
            .signature("data, indices, rows -> data")
            .in_place(0, 0, InPlace::Required)
            .pure(),
    );
    cuda::declare(registry);
}

struct Gather {
    axis: i64,
    wraps: bool,
    matches_outer: bool,
}

impl Gather {
    fn new(args: &Args, axis: i64, wraps: bool) -> Result<Self> {
        Ok(Self { axis, wraps, matches_outer: args.get("match_outer")? })
    }

    /// The indexed axis, and the dimensions that take its place.
    fn axes<'a>(&self, inputs: &Inputs<'a>) -> Result<(usize, &'a [usize])> {
        let (data, indices) = (inputs.shape(0)?, inputs.integer_shape(1)?);
        let axis = resolve_axis(self.axis, data.len())?;
        let shared = &data[..if self.matches_outer { axis } else { 0 }];
        ensure!(indices.starts_with(shared), "the indices {indices} must start with {shared:?}");
        Ok((axis, &indices[shared.len()..]))
    }

    /// Checks the data and the indices, and gives the shape of what they select.
    fn selected(&self, inputs: &Inputs) -> Result<Shape> {
        let (data, (axis, chosen)) = (inputs.shape(0)?, self.axes(inputs)?);
        inputs.check_indices_from(
            1,
            if self.wraps { -(data[axis] as i64) } else { 0 },
            data[axis],
        )?;
        Ok(data[..axis].iter().chain(chosen).chain(&data[axis + 1..]).copied().collect())
    }

    /// The selection, and the number of elements in each of its rows.
    fn selection<'a>(&self, inputs: &Inputs<'a>) -> Result<(Selection<'a>, usize)> {
        let (axis, chosen) = self.axes(inputs)?;
        let (_, rows, width) = inputs.shape(0)?.around(axis);
        Ok((
            Selection { indices: inputs.integers(1)?, rows, chosen: chosen.iter().product() },
            width,
        ))
    }
}

impl Operator for Gather {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, inputs.dtype(0)?, self.selected(inputs)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (data, (selection, width)) = (inputs.array(0)?, self.selection(inputs)?);
        selection.gather(
            outputs.array(0)?.as_bytes_mut(),
            data.as_bytes(),
            width * data.dtype().size(),
        );
        Ok(())
    }
}

/// Makes `table` the sum of `values`' rows, each put where `selection` says.
fn scatter_into_zeros(
    table: &mut Array,
    values: &Array,
    selection: Selection,
    width: usize,
) -> Result<()> {
    table.fill_zeros();
    if !values.is_empty() {
        with_number!(table.dtype(), T => {
            scatter::<T>(table.as_mut_slice()?, values.as_slice()?, selection, width, T::add);
        });
    }
    Ok(())
}

/// Combines each row of `values` into its row of `table`, in order, since indices may repeat.
fn scatter<T: Number>(
    table: &mut [T],
    values: &[T],
    selection: Selection,
    width: usize,
    combine: impl Fn(T, T) -> T + Copy + Sync,
) {
    selection.for_each_row((values, width), [table], |values, [row]| match row {
        [only] => *only = combine(*only, values[0]),
        _ => zip_here(row, None, values, combine),
    });
}

struct GatherGradient(Gather);

impl Operator for GatherGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let dtype = inputs.one_of(2, NUMBERS)?.dtype;
        outputs.set(0, dtype, inputs.shape(0)?);
        inputs.expect_len(2, dtype, self.0.selected(inputs)?.elements())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (selection, width) = self.0.selection(inputs)?;
        scatter_into_zeros(outputs.array(0)?, inputs.array(2)?, selection, width)
    }
}

/// Checks that the input `indices` chooses rows of `table`, and gives how many elements they hold.
pub(super) fn check_rows(inputs: &Inputs, indices: usize, table: &Shape) -> Result<usize> {
    ensure!(!table.is_empty(), "an array of rank 0 has no rows");
    inputs.check_indices(indices, table[0])?;
    Ok(inputs.shape(indices)?.elements().saturating_mul(table.matrix(1).1))
}

/// The rows of `table` that the input `indices` chooses, and the number of elements in each.
pub(super) fn rows<'a>(
    inputs: &Inputs<'a>,
    indices: usize,
    table: &Shape,
) -> Result<(Selection<'a>, usize)> {
    let indices = inputs.integers(indices)?;
    Ok((Selection { indices, rows: table[0], chosen: indices.len().max(1) }, table.matrix(1).1))
}

struct SparseToDense {
    rows: usize,
}

impl Operator for SparseToDense {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (values, indices) = (inputs.one_of(1, NUMBERS)?, inputs.integer_shape(0)?);
        ensure!(
            values.shape.starts_with(indices),
            "the values {} must start with {indices}",
            values.shape
        );
        let rows = match inputs.known_integers(0)? {
            _ if self.rows > 0 => self.rows,
            _ if inputs.len() > 2 => inputs.shape(2)?.first().copied().unwrap_or(0),
            Some(indices) => indices.iter().max().map_or(0, |last| last.max(0) as usize + 1),
            None => return Ok(()),
        };
        let mut shape = Shape::from(&values.shape[indices.len()..]);
        shape.insert(0, rows);
        outputs.set(0, values.dtype, shape);
        inputs.check_indices(0, rows)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let y = outputs.array(0)?;
        let (selection, width) = rows(inputs, 0, y.shape())?;
        scatter_into_zeros(y, inputs.array(1)?, selection, width)
    }
}

struct ScatterWeightedSum;

impl Operator for ScatterWeightedSum {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let table = inputs.one_of(0, &[DType::F32, DType::F64])?;
        let elements = check_rows(inputs, 2, &table.shape)?;
        for input in (3..inputs.len()).step_by(2) {
            inputs.expect_len(input, table.dtype, elements)?;
            inputs.expect_len(input + 1, DType::F32, 1)?;
        }
        outputs.set_like(0, table);
        inputs.expect_len(1, DType::F32, 1)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (selection, width) = rows(inputs, 2, inputs.shape(0)?)?;
        with_element!(inputs.dtype(0)?, T in [f32, f64] => {
            let weight = |input| inputs.scalar::<f32>(input).map(|weight| T::from_f64(weight.into()));
            let (table, own) = (outputs.slice::<T>(0)?, weight(1)?);
            if own != 1.0 {
                scatter(table, inputs.slice(3)?, selection, width, move |row, _| row * own);
            }
            for input in (3..inputs.len()).step_by(2) {
                let weight = weight(input + 1)?;
                scatter(table, inputs.slice(input)?, selection, width, move |row, x| row + weight * x);
            }
        }, else unreachable!("the shape rule admits only floats"));
        Ok(())
    }
}

struct ScatterAssign;

impl Operator for ScatterAssign {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let table = inputs.ty(0)?;
        outputs.set_like(0, table);
        inputs.expect_len(2, table.dtype, check_rows(inputs, 1, &table.shape)?)
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (values, (selection, width)) = (inputs.array(2)?, rows(inputs, 1, inputs.shape(0)?)?);
        let (table, width) = (outputs.array(0)?.as_bytes_mut(), width * values.dtype().size());
        selection.for_each_row((values.as_bytes(), width), [table], |values, [row]| {
            copy_run(row, values)
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn gathering() {
        let x = || f32s([2, 3], 0..6);
        case("Gather").inputs([x(), array([2], [-1, 0])]).gives([f32s([2, 3], [3, 4, 5, 0, 1, 2])]);
        case("Gather").inputs([x(), array([1], [2i64])]).fails("index 2");
        case("BatchGather")
            .inputs([x(), array([1, 2], [2, 0])])
            .gives([f32s([2, 1, 2], [2, 0, 5, 3])]);
        case("BatchGather").inputs([x(), array([1], [-1])]).fails("index -1");
        case("BatchGather")
            .arg("match_outer", 1)
            .inputs([x(), array([2, 1], [2, 0])])
            .gives([f32s([2, 1], [2, 3])]);
        case("BatchGatherGradient")
            .inputs([x(), array([2], [1, 1]), f32s([2, 2], 1..5)])
            .gives([f32s([2, 3], [0, 3, 0, 0, 7, 0])]);
    }

    #[test]
    fn scattering_takes_repeats_in_order() {
        let (table, indices, rows) =
            (|| f32s([3, 2], [8; 6]), || array([2], [2, 2]), || f32s([2, 2], 1..5));
        let weighted = |indices| {
            case("ScatterWeightedSum").inputs([
                table(),
                f32s([], [0.5]),
                indices,
                rows(),
                f32s([], [10]),
            ])
        };
        weighted(indices()).gives([f32s([3, 2], [8, 8, 8, 8, 42, 62])]);
        weighted(array([2], [0, 3])).fails("index 3");
        case("ScatterAssign")
            .inputs([table(), indices(), rows()])
            .gives([f32s([3, 2], [8, 8, 8, 8, 3, 4])]);
        case("SparseToDense").inputs([indices(), rows()]).gives([f32s([3, 2], [0, 0, 0, 0, 4, 6])]);
    }
}
