//! Transposing, tiling, slicing and reversing.

#[path = "cuda/rearrange.rs"]
mod cuda;

use super::integers::size;
use super::{
    Args, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result, ensure,
    resolve_axis,
};
use crate::array::Shape;
use crate::kernels::copy::{BYTES_PER_WORK, copy_rows, copy_run, copy_strided};
use crate::kernels::indices::Indices;
use crate::kernels::number::NUMBERS;
use crate::kernels::reduce::Reduction;
use crate::kernels::split::for_rows;
use crate::kernels::walk::{Axis, Walk};

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        Declaration::new("Transpose", Transpose::new)
            .doc("Permutes the axes.")
            .argument(
                "axes",
                [],
                "The input's axis for each of the output's; by default they are reversed.",
            )
            .pure(),
    );
    for declaration in [
        Declaration::new("Tile", Tile::new)
            .doc("Repeats the whole array along an axis.")
            .signature("X, tiles?, axis? -> Y"),
        Declaration::new("TileGradient", |args| Tile::new(args).map(TileGradient))
            .signature("dY, tiles?, axis? -> dX"),
    ] {
        registry.add(
            declaration
                .bare_argument("tiles", "The number of copies, unless an input gives it.")
                .bare_argument("axis", "The axis, unless an input gives it.")
                .pure(),
        );
    }
    for declaration in [
        Declaration::new("Slice", |args| Slice::new(args, args.inputs()))
            .doc("Cuts one axis to a range. A negative bound counts from one past the end: -1 is the end.")
            .signature("X, starts?, ends? -> Y"),
        Declaration::new("SliceGradient", |args| Slice::new(args, args.inputs() - 1).map(SliceGradient))
            .signature("X, starts?, ends?, dY -> dX"),
    ] {
        registry.add(
            declaration
                .bare_argument("starts", "Where each leading axis starts, unless an input says.")
                .bare_argument("ends", "Where each leading axis ends, unless an input says.")
                .pure(),
        );
    }
    registry.add(
        Declaration::new("ReversePackedSegs", |_| Ok(ReverseSequences))
            .doc("Reverses each sequence of a time × batch × features array within its length.")
            .signature("X, lengths -> Y")
            .pure(),
    );
    cuda::declare(registry);
}

struct Transpose(Vec<usize>);

impl Transpose {
    fn new(args: &mut Args) -> Result<Self> {
        let axes: Vec<usize> = args.get("axes")?;
        let mut sorted = axes.clone();
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..axes.len()) {
            return Err(OpError::argument(
                "axes",
                format!("must be a permutation, but is {axes:?}"),
            ));
        }
        Ok(Self(axes))
    }

    /// The input's axis for each of the output's.
    fn order(&self, rank: usize) -> impl DoubleEndedIterator<Item = usize> {
        (0..rank).map(move |axis| self.0.get(axis).copied().unwrap_or(rank - 1 - axis))
    }
}

impl Operator for Transpose {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (x, axes) = (inputs.ty(0)?, &self.0);
        ensure!(
            axes.is_empty() || axes.len() == x.shape.len(),
            "the axes {axes:?} do not fit {}",
            x.shape
        );
        outputs.set(
            0,
            x.dtype,
            Shape::from_iter(self.order(x.shape.len()).map(|axis| x.shape[axis])),
        );
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let x = inputs.array(0)?;
        let (mut strides, mut span) = (x.shape().clone(), 1);
        for stride in strides.iter_mut().rev() {
            (*stride, span) = (span, span * *stride);
        }
        let axes = self.order(strides.len()).rev();
        let walk =
            Walk::new(axes.map(|axis| Axis { size: x.shape()[axis], strides: [strides[axis]] }));
        copy_strided(outputs.array(0)?, x, 0, &walk);
        Ok(())
    }
}

/// The number of copies and the axis; `None` where an input gives them.
struct Tile([Option<i64>; 2]);

impl Tile {
    fn new(args: &mut Args) -> Result<Self> {
        let unless_input =
            |input, name| (args.inputs() <= input).then(|| args.get(name)).transpose();
        Ok(Self([unless_input(1, "tiles")?, unless_input(2, "axis")?]))
    }

    /// The number of copies and the axis, if they are known.
    fn resolve(&self, inputs: &Inputs) -> Result<Option<(usize, usize)>> {
        let value =
            |at: usize| self.0[at].map_or_else(|| inputs.known_integer(at + 1), |v| Ok(Some(v)));
        let (Some(tiles), Some(axis)) = (value(0)?, value(1)?) else { return Ok(None) };
        Ok(Some((size(tiles)?, resolve_axis(axis, inputs.shape(0)?.len())?)))
    }

    /// The shapes with which the array `single` broadcasts to its copies.
    fn shapes(&self, inputs: &Inputs, single: &Shape) -> Result<([usize; 3], [usize; 3])> {
        let (tiles, axis) = self.resolve(inputs)?.expect("values are known in a run");
        let (outer, inner) = single.matrix(axis);
        Ok(([outer, 1, inner], [outer, tiles, inner]))
    }
}

impl Operator for Tile {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.ty(0)?;
        if let Some((tiles, axis)) = self.resolve(inputs)? {
            outputs.set(0, x.dtype, x.shape.with(axis, x.shape[axis].saturating_mul(tiles)));
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (single, tiled) = self.shapes(inputs, inputs.shape(0)?)?;
        copy_strided(outputs.array(0)?, inputs.array(0)?, 0, &Walk::broadcast(&tiled, [&single]));
        Ok(())
    }
}

struct TileGradient(Tile);

impl Operator for TileGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let dy = inputs.one_of(0, NUMBERS)?;
        if let Some((tiles, axis)) = self.0.resolve(inputs)? {
            let whole = dy.shape[axis].checked_rem(tiles) == Some(0);
            ensure!(whole, "axis {axis} of {} is not made of {tiles} tiles", dy.shape);
            outputs.set(0, dy.dtype, dy.shape.with(axis, dy.shape[axis] / tiles));
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let dx = outputs.array(0)?;
        let (single, tiled) = self.0.shapes(inputs, dx.shape())?;
        Ok(Reduction::Sum.apply(dx, inputs.array(0)?, &tiled, &single)?)
    }
}

/// The starts and the ends, unless inputs give them.
struct Slice(Option<(Vec<i64>, Vec<i64>)>);

/// What a slice keeps: its shape, and a span of bytes in each row of the input.
struct Window {
    shape: Shape,
    offset: usize,
    width: usize,
    stride: usize,
}

impl Slice {
    /// `inputs` counts `X` and the bounds.
    fn new(args: &Args, inputs: usize) -> Result<Self> {
        match inputs {
            1 => Ok(Self(Some((args.get("starts")?, args.get("ends")?)))),
            3 => Ok(Self(None)),
            _ => Err(OpError::Arity("`starts` and `ends` must both be inputs, or neither".into())),
        }
    }

    fn window(&self, inputs: &Inputs) -> Result<Option<Window>> {
        let bounds = match &self.0 {
            Some((starts, ends)) => Some((Indices::I64(starts), Indices::I64(ends))),
            None => inputs.known_integers(1)?.zip(inputs.known_integers(2)?),
        };
        let (x, Some((starts, ends))) = (inputs.ty(0)?, bounds) else { return Ok(None) };
        ensure!(
            starts.len() == ends.len() && starts.len() <= x.shape.len(),
            "{} starts and {} ends do not fit {}",
            starts.len(),
            ends.len(),
            x.shape
        );
        let bytes = x.bytes()?;
        let mut window = Window { shape: x.shape.clone(), offset: 0, width: bytes, stride: bytes };
        let mut cuts = 0;
        for (axis, (start, end)) in starts.iter().zip(ends.iter()).enumerate() {
            let size = x.shape[axis] as i64;
            let place = |bound: i64| if bound < 0 { bound + size + 1 } else { bound.min(size) };
            let range = if size == 0 { 0..0 } else { place(start)..place(end) };
            ensure!(
                0 <= range.start && range.start <= range.end,
                "cannot slice axis {axis} of {} from {start} to {end}",
                x.shape
            );
            if range != (0..size) {
                let unit = x.shape.around(axis).2 * x.dtype.size();
                window.shape[axis] = (range.end - range.start) as usize;
                (window.offset, window.width) =
                    (range.start as usize * unit, window.shape[axis] * unit);
                window.stride = x.shape[axis] * unit;
                cuts += 1;
            }
        }
        ensure!(cuts <= 1 || bytes == 0, "only one dimension can be sliced");
        Ok(Some(window))
    }
}

impl Operator for Slice {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        if let Some(window) = self.window(inputs)? {
            outputs.set(0, inputs.dtype(0)?, window.shape);
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let Window { offset, width, stride, .. } =
            self.window(inputs)?.expect("values are known in a run");
        let (x, y) = (inputs.array(0)?.as_bytes(), outputs.array(0)?.as_bytes_mut());
        copy_rows((y, width), (&x[offset..], stride), width);
        Ok(())
    }
}

struct SliceGradient(Slice);

impl Operator for SliceGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.ty(0)?;
        if let Some(window) = self.0.window(inputs)? {
            inputs.expect_len(inputs.len() - 1, x.dtype, window.shape.elements())?;
        }
        outputs.set_like(0, x);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let Window { offset, width, stride, .. } =
            self.0.window(inputs)?.expect("values are known in a run");
        let (dy, dx) = (inputs.array(inputs.len() - 1)?.as_bytes(), outputs.array(0)?);
        dx.fill_zeros();
        copy_rows((&mut dx.as_bytes_mut()[offset..], stride), (dy, width), width);
        Ok(())
    }
}

struct ReverseSequences;

impl Operator for ReverseSequences {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let [steps, batch, _] = inputs.dims(0, inputs.dtype(0)?)?;
        let lengths = inputs.known_integers(1)?;
        inputs.expect(1, inputs.dtype(1)?, &[batch])?;
        if let Some(length) = lengths.and_then(|lengths| lengths.first_outside(0, steps as i64 + 1))
        {
            return Err(OpError::Invalid(format!(
                "the length {length} is out of range for {steps} steps"
            )));
        }
        outputs.set_like(0, inputs.ty(0)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (x, lengths) = (inputs.array(0)?, inputs.integers(1)?);
        let width = x.shape()[2] * x.dtype().size();
        let stride = lengths.len() * width;
        for_rows(outputs.array(0)?.as_bytes_mut(), stride, stride / BYTES_PER_WORK, |first, y| {
            for (step, y) in (first..).zip(y.chunks_mut(stride)) {
                for (sequence, (y, length)) in y.chunks_mut(width).zip(lengths.iter()).enumerate() {
                    let from = (length as usize).checked_sub(step + 1).unwrap_or(step);
                    copy_run(y, &x.as_bytes()[from * stride + sequence * width..]);
                }
            }
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn transposing() {
        for (a, b, c) in [(2, 3, 4), (37, 1, 45), (3, 19, 41)] {
            let x = || Vec::from_iter(0..(a * b * c) as i32);
            let moved = (0..c).flat_map(|k| (0..a * b).map(move |row| (row * c + k) as i32));
            let transpose = || case("Transpose").arg("axes", [2, 0, 1]);
            transpose()
                .input(array([a, b, c], x()))
                .gives([array([c, a, b], Vec::from_iter(moved.clone()))]);
            let wide = Vec::from_iter(x().into_iter().map(i64::from));
            transpose()
                .input(array([a, b, c], wide))
                .gives([array([c, a, b], Vec::from_iter(moved.map(i64::from)))]);
        }
        case("Transpose")
            .input(f32s([2, 2, 2], 0..8))
            .gives([f32s([2, 2, 2], [0, 4, 2, 6, 1, 5, 3, 7])]);
        case("Transpose").arg("axes", [0, 0]).input(zeros([2, 2])).fails("permutation");
    }

    #[test]
    fn tiling() {
        let (x, tiled) = (|| f32s([2, 1], [1, 2]), || f32s([2, 2], [1, 1, 2, 2]));
        case("Tile").arg("tiles", 2).arg("axis", -1).input(x()).gives([tiled()]);
        case("Tile")
            .inputs([x(), array([1], [2]), array([1], [0i64])])
            .gives([f32s([4, 1], [1, 2, 1, 2])]);
        case("Tile").arg("tiles", i64::MAX).arg("axis", 0).input(x()).fails("beyond the limit");
        case("TileGradient")
            .arg("tiles", 2)
            .arg("axis", 1)
            .input(tiled())
            .gives([f32s([2, 1], [2, 4])]);
        case("TileGradient").arg("tiles", 0).arg("axis", 1).input(tiled()).fails("0 tiles");
    }

    #[test]
    fn slicing() {
        let slice = |name, starts: [i64; 2], ends: [i64; 2]| {
            case(name).arg("starts", starts).arg("ends", ends).input(f32s([2, 3], 0..6))
        };
        slice("Slice", [0, 1], [-1, 9]).gives([f32s([2, 2], [1, 2, 4, 5])]);
        slice("Slice", [-2, 0], [-1, -1]).gives([f32s([1, 3], 3..6)]);
        slice("Slice", [0, 3], [-1, 3]).gives([zeros([2, 0])]);
        slice("Slice", [1, 1], [2, 2]).fails("only one dimension");
        slice("Slice", [0, i64::MIN], [2, 2]).fails("cannot slice");
        slice("SliceGradient", [0, 1], [-1, -2])
            .input(f32s([2, 1], [7, 8]))
            .gives([f32s([2, 3], [0, 7, 0, 0, 8, 0])]);
    }

    #[test]
    fn reversing() {
        let reverse = |lengths: [i32; 2]| {
            case("ReversePackedSegs").inputs([f32s([3, 2, 1], 0..6), array([2], lengths)])
        };
        reverse([3, 2]).gives([f32s([3, 2, 1], [4, 3, 2, 1, 0, 5])]);
        reverse([4, 2]).fails("out of range");
    }
}
