//! Pooling on a GPU.

use super::{AVERAGE, Images, MAX, Pool, PoolGradient, Pooling};
use crate::kernels::cuda::{Parameter, WINDOW};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let (names, gradients): (Vec<_>, Vec<_>) = MAX.into_iter().chain(AVERAGE).unzip();
    registry.add_kernel(&names, Kernel::of(forward));
    registry.add_kernel(&gradients, Kernel::of(gradient));
}

/// Launches a kernel that computes the output from `arrays`.
fn launch(op: &Pool, job: &mut Job, kernel: &str, arrays: &[&dyn Parameter]) -> Result<()> {
    let (window, input, _) = op.plan(&job.inputs)?;
    let output = Images { pixels: window.output_pixels(), ..input };
    // The enum `Pooling` of window.cu.
    let pooling: usize = match op.pooling {
        Pooling::Max => 0,
        Pooling::Average { count_padding } => 1 + usize::from(count_padding),
    };
    let (out, len) = (job.output(0), job.len(0));
    let geometry: [&dyn Parameter; 4] =
        [&input.record(), &output.record(), &window.record(), &pooling];
    Ok(job.for_each(&WINDOW, kernel, len, &[&[&out as _], arrays, &geometry].concat())?)
}

fn forward(op: &Pool, job: &mut Job) -> Result<()> {
    let x = job.input(0)?;
    launch(op, job, "pool", &[&x])
}

fn gradient(PoolGradient(op): &PoolGradient, job: &mut Job) -> Result<()> {
    let [x, y, dy] = job.read([0, 1, 2])?;
    launch(op, job, "pool_gradient", &[&x, &y, &dy])
}
