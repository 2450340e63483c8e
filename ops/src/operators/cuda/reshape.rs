//! Copies, changes of shape and reports of shapes on a GPU.

use super::{ShapeOf, write_sizes};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

/// `CopyGPUToCPU` and `EnsureCPUOutput` have no kernel: running on the CPU is what they are for.
pub(super) fn declare(registry: &mut Registry) {
    let copy = || Kernel::plain(|job| job.transfer(0, 0)).relabels();
    registry.add_kernel(
        &["Copy", "CopyCPUToGPU", "CopyFromCPUInput", "Flatten", "FlattenToVec"],
        copy(),
    );
    registry.add_kernel(&["ResizeLike", "CopyOnDeviceLike"], copy().unchecked(Positions::All));
    // These are declared to start with their input's values.
    let nothing = Kernel::plain(|_| Ok(())).relabels();
    registry.add_kernel(&["StopGradient", "ExpandDims", "Squeeze"], nothing);
    let reshape = Kernel::plain(reshape).relabels().host_outputs(Positions::Only(&[1]));
    registry.add_kernel(&["Reshape"], reshape);
    let report =
        |kernel: Kernel| kernel.any_type().unchecked(Positions::All).host_outputs(Positions::All);
    registry.add_kernel(&["Shape"], report(Kernel::of(shape)));
    registry.add_kernel(&["Size"], report(Kernel::plain(size)));
}

fn reshape(job: &mut Job) -> Result<()> {
    let old = job.inputs.shape(0)?;
    write_sizes(job.host_output(1), old.iter().copied())
}

fn shape(ShapeOf(axes): &ShapeOf, job: &mut Job) -> Result<()> {
    let (shape, len) = (job.inputs.shape(0)?, job.len(0));
    write_sizes(job.host_output(0), (0..len).map(|at| shape[*axes.get(at).unwrap_or(&at)]))
}

fn size(job: &mut Job) -> Result<()> {
    let elements = job.inputs.shape(0)?.elements();
    write_sizes(job.host_output(0), [elements].into_iter())
}
