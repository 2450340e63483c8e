//! Functions of each element on a GPU.

use super::Clamp;
use crate::kernels::cuda::ELEMENTWISE;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["Relu", "Clip"], Kernel::of(clamp));
    for (name, kernel) in [
        ("Sigmoid", "map_sigmoid"),
        ("Tanh", "map_tanh"),
        ("Exp", "map_exp"),
        ("Log", "map_log"),
        ("Sqrt", "map_sqrt"),
        ("Sqr", "map_square"),
        ("Negative", "map_negative"),
        ("Abs", "map_abs"),
    ] {
        let map = move |job: &mut Job| {
            let (x, y, len) = (job.input(0)?, job.output(0), job.len(0));
            Ok(job.for_each(&ELEMENTWISE, kernel, len, &[&y, &x])?)
        };
        registry.add_kernel(&[name], Kernel::plain(map));
    }
    for (name, kernel) in [
        ("ReluGradient", "zip_relu_gradient"),
        ("SigmoidGradient", "zip_sigmoid_gradient"),
        ("TanhGradient", "zip_tanh_gradient"),
    ] {
        let gradient = move |job: &mut Job| {
            let ([y, dy], dx, len) = (job.read([0, 1])?, job.output(0), job.len(0));
            Ok(job.zip_flat(kernel, len, [dx, y, dy])?)
        };
        registry.add_kernel(&[name], Kernel::plain(gradient));
    }
}

fn clamp(Clamp { min, max }: &Clamp, job: &mut Job) -> Result<()> {
    let (x, y, len) = (job.input(0)?, job.output(0), job.len(0));
    Ok(job.for_each(&ELEMENTWISE, "clamp", len, &[&y, &x, min, max])?)
}
