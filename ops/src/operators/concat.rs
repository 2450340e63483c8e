//! Joining and cutting along an axis.

#[path = "cuda/concat.rs"]
mod cuda;

use super::integers::size;
use super::reshape::write_sizes;
use super::{
    Args, ChannelsLast, Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Positions,
    Registry, Result, Role, ensure, resolve_axis,
};
use crate::array::{DType, Shape};
use crate::kernels::copy::copy_rows;
use crate::kernels::indices::Indices;
use crate::kernels::layout::Order;

pub(super) fn declare(registry: &mut Registry) {
    let common = |declaration: Declaration| {
        declaration
            .bare_argument("axis", "The axis; by default that of the channels.")
            .argument(
                "order",
                "NCHW",
                "`NCHW` or `NHWC`: where the channels are, if there is no `axis`.",
            )
            .argument(
                "add_axis",
                false,
                "Whether only the whole has `axis`, and the parts lack it.",
            )
            .pure()
    };
    registry.add(
        common(Declaration::new("Concat", |args| Seam::new(args).map(Concat)))
            .doc("Joins arrays along an axis, and gives their `int32` sizes along it.")
            .signature("parts+ -> whole, sizes"),
    );
    registry.add(
        common(Declaration::new("Split", Split::new))
            .doc("Cuts an array along an axis, by default into equal parts.")
            .signature("whole, sizes? -> parts+")
            .argument("split", [], "The parts' sizes, unless an input gives them."),
    );
    cuda::declare(registry);
}

/// Where parts meet.
#[derive(Clone, Copy)]
struct Seam {
    axis: i64,
    /// Whether the parts lack the axis.
    stacked: bool,
}

impl Seam {
    /// The same seam in images of this rank whose second axis has moved to the end.
    fn with_channels_last(self, rank: usize) -> Option<Self> {
        let axis = match resolve_axis(self.axis, rank).ok().filter(|_| !self.stacked)? {
            0 => 0,
            1 => -1,
            axis => axis as i64 - 1,
        };
        Some(Self { axis, ..self })
    }

    fn new(args: &Args) -> Result<Self> {
        match args.optional("axis")? {
            Some(_) if args.has("order") => {
                Err(OpError::argument("axis", "cannot be given together with `order`"))
            }
            Some(axis) => Ok(Self { axis, stacked: args.get("add_axis")? }),
            None => Ok(Self {
                axis: if args.get::<Order>("order")? == Order::ChannelsLast { 3 } else { 1 },
                stacked: false,
            }),
        }
    }
}

struct Concat(Seam);

impl Concat {
    fn axis(&self, inputs: &Inputs) -> Result<usize> {
        resolve_axis(self.0.axis, inputs.shape(0)?.len() + usize::from(self.0.stacked))
    }
}

impl Operator for Concat {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (first, axis) = (inputs.ty(0)?, self.axis(inputs)?);
        let mut whole = first.shape.clone();
        for input in 1..inputs.len() {
            let part = inputs.shape_of(input, first.dtype)?;
            let free = |at: usize| at == axis && !self.0.stacked;
            ensure!(
                part.len() == whole.len()
                    && (0..part.len()).all(|at| free(at) || part[at] == whole[at]),
                "cannot join {part} (input {input}) to {} along axis {axis}",
                first.shape
            );
            if !self.0.stacked {
                whole[axis] = whole[axis].saturating_add(part[axis]);
            }
        }
        if self.0.stacked {
            whole.insert(axis, inputs.len());
        }
        outputs.set(0, first.dtype, whole);
        outputs.set(1, DType::I32, [inputs.len()]);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (axis, whole) = (self.axis(inputs)?, outputs.array(0)?);
        let bytes_from_axis =
            |shape: &Shape| shape.matrix(axis).1 * inputs.dtype(0).map_or(0, DType::size);
        let stride = bytes_from_axis(whole.shape());
        let (whole, mut offset) = (whole.as_bytes_mut(), 0);
        for part in (0..inputs.len()).filter_map(|input| inputs.known(input)) {
            if !part.is_empty() {
                let width = bytes_from_axis(part.shape());
                copy_rows((&mut whole[offset..], stride), (part.as_bytes(), width), width);
                offset += width;
            }
        }
        let parts = (0..inputs.len()).filter_map(|input| inputs.known(input));
        write_sizes(
            outputs.array(1)?,
            parts.map(|part| if self.0.stacked { 1 } else { part.shape()[axis] }),
        )
    }

    fn role(&self) -> Role {
        if self.0.stacked { Role::Opaque } else { Role::Concat(self.0.axis) }
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let stand_in = ChannelsLast::new(Self(self.0.with_channels_last(rank?)?), rank?);
        Some(stand_in.with_images(Positions::All, Positions::FIRST))
    }
}

struct Split {
    seam: Seam,
    sizes: Vec<i64>,
}

impl Split {
    fn new(args: &mut Args) -> Result<Self> {
        let sizes: Vec<i64> = args.get("split")?;
        if args.inputs() > 1 && !sizes.is_empty() {
            return Err(OpError::argument("split", "cannot be given together with a second input"));
        }
        Ok(Self { seam: Seam::new(args)?, sizes })
    }
}

impl Operator for Split {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (whole, parts) = (inputs.ty(0)?, outputs.len());
        let axis = resolve_axis(self.seam.axis, whole.shape.len())?;
        let given = match inputs.len() {
            1 => Some(Indices::I64(&self.sizes)).filter(|sizes| sizes.len() > 0),
            _ if let Some(sizes) = inputs.known_integers(1)? => Some(sizes),
            _ => return Ok(()),
        };
        let count = given.map_or(parts, Indices::len);
        ensure!(count == parts, "there are {count} sizes for {parts} outputs");
        let mut total = 0usize;
        for output in 0..parts {
            let part =
                given.map_or(Ok(whole.shape[axis] / parts), |sizes| size(sizes.get(output)))?;
            let mut shape = whole.shape.with(axis, part);
            if self.seam.stacked {
                ensure!(shape.remove(axis) == 1, "with `add_axis`, each part must have size 1");
            }
            outputs.set(output, whole.dtype, shape);
            total = total.saturating_add(part);
        }
        ensure!(
            total == whole.shape[axis],
            "cannot split axis {axis} of {} into {parts} parts whose sizes add up to {total}",
            whole.shape
        );
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let whole = inputs.array(0)?;
        let (rows, _) = whole.shape().matrix(resolve_axis(self.seam.axis, whole.shape().len())?);
        let (whole, mut offset) = (whole.as_bytes(), 0);
        for output in 0..outputs.len() {
            let part = outputs.array(output)?.as_bytes_mut();
            let width = part.len() / rows;
            copy_rows((part, width), (&whole[offset..], whole.len() / rows), width);
            offset += width;
        }
        Ok(())
    }

    fn role(&self) -> Role {
        if self.seam.stacked { Role::Opaque } else { Role::Split(self.seam.axis) }
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        let split = Self { seam: self.seam.with_channels_last(rank?)?, sizes: self.sizes.clone() };
        Some(ChannelsLast::new(split, rank?).with_images(Positions::FIRST, Positions::All))
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn joining_and_cutting() {
        let parts = || [f32s([2, 1], [0, 3]), zeros([2, 0]), f32s([2, 2], [1, 2, 4, 5])];
        let (whole, sizes) = (|| f32s([2, 3], 0..6), || array([3], [1, 0, 2]));
        case("Concat").inputs(parts()).gives([whole(), sizes()]);
        case("Split").inputs([whole(), sizes()]).gives(parts());
        case("Concat").arg("axis", 0).inputs(parts()).fails("cannot join");
        case("Concat").arg("axis", 1).arg("order", "NCHW").inputs(parts()).fails("together");
        case("Split").arg("split", [2]).input(whole()).fails("add up to 2");
        case("Split").arg("split", [-1]).input(whole()).fails("negative");
    }

    #[test]
    fn stacking() {
        let stacked = |name| case(name).arg("axis", -1).arg("add_axis", 1);
        let (parts, whole) = (|| [f32s([2], [0, 2]), f32s([2], [1, 3])], || f32s([2, 2], 0..4));
        stacked("Concat").inputs(parts()).gives([whole(), array([2], [1, 1])]);
        stacked("Split").input(whole()).gives(parts());
    }
}
