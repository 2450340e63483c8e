//! Convolution, its transpose and their gradients on a GPU.

use super::{Conv, ConvGradient, Convolution};
use crate::kernels::cuda::Columns;
use crate::kernels::normalize::Channels;
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    let names = ["Conv", "Conv1D", "Conv2D", "Conv3D", "ConvTranspose"];
    registry.add_kernel(&names, Kernel::of(forward));
    let gradients = names.map(|name| format!("{name}Gradient"));
    registry.add_kernel(&gradients.each_ref().map(String::as_str), Kernel::of(gradient));
}

/// A shape that Y has, and that of the bias against it.
fn bias_shapes(op: &Conv, conv: &Convolution) -> ([usize; 3], [usize; 2]) {
    let order = conv.filter_order;
    let y = Channels::from(if op.adjustment.is_some() {
        conv.input(order)
    } else {
        conv.output(order)
    });
    (y.record(), [y.count, 1])
}

fn forward(op: &Conv, job: &mut Job) -> Result<()> {
    let (conv, [x, filter], y) = (op.plan(&job.inputs)?.0, job.read([0, 1])?, job.output(0));
    match op.adjustment {
        None => Columns(conv).forward(job, [y, x, filter])?,
        Some(_) => Columns(conv).input_gradient(job, [y, x, filter])?,
    }
    if let Some(bias) = job.input_if(job.inputs.len() > 2, 2)? {
        let (shape, bias_shape) = bias_shapes(op, &conv);
        job.zip("zip_add", (y, &shape), (y, &shape), (bias, &bias_shape))?;
    }
    Ok(())
}

fn gradient(op: &ConvGradient, job: &mut Job) -> Result<()> {
    let (conv, [x, filter, dy]) = (op.forward.plan(&job.inputs)?.0, job.read([0, 1, 2])?);
    let (dw, dx, transposed) =
        (job.output(0), job.optional(op.input_gradient()), op.forward.adjustment.is_some());
    Columns(conv).filter_gradient(job, if transposed { [dw, dy, x] } else { [dw, x, dy] })?;
    if op.has_bias {
        let ((shape, bias_shape), db) = (bias_shapes(&op.forward, &conv), job.output(1));
        job.sum((db, &bias_shape), (dy, &shape), 1)?;
    }
    match dx {
        Some(dx) if transposed => Columns(conv).forward(job, [dx, dy, filter])?,
        Some(dx) => Columns(conv).input_gradient(job, [dx, dy, filter])?,
        None => {}
    }
    Ok(())
}
