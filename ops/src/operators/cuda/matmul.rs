//! Matrix products on a GPU.

use super::{BatchMatMul, Factor, MatMul, Stack};
use crate::kernels::cuda::{Matrices, Product, Region};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["MatMul"], Kernel::of(matmul));
    registry.add_kernel(&["BatchMatMul"], Kernel::of(batch_matmul));
}

impl Factor {
    /// The factor whose values are at `values`.
    pub(in crate::operators) fn on_device(&self, values: Region) -> Matrices {
        Matrices { transposed: self.transposed, ..Matrices::single(values, self.stored.1) }
    }

    /// Makes the first output the product of the first two inputs, which are this and `right`.
    pub(in crate::operators) fn enqueue_times(&self, right: &Self, job: &mut Job) -> Result<()> {
        let ([a, b], y) = (job.read([0, 1])?, Matrices::single(job.output(0), right.cols()));
        let product = Product::single(self.rows(), self.cols(), right.cols());
        Ok(job.multiply(product, y, self.on_device(a), right.on_device(b))?)
    }
}

fn matmul(op: &MatMul, job: &mut Job) -> Result<()> {
    let (a, b) = op.factors(&job.inputs)?;
    a.enqueue_times(&b, job)
}

fn batch_matmul(op: &BatchMatMul, job: &mut Job) -> Result<()> {
    let (a, b, batch) = op.plan(&job.inputs)?;
    let (rows, cols, count) = (a.factor.rows(), b.factor.cols(), batch.elements());
    // One call takes the products along which both operands advance evenly.
    let is_even = |stack: &Stack| [1, count].contains(&stack.batch.iter().product());
    let run = if is_even(&a) && is_even(&b) { count } else { batch.last().copied().unwrap_or(1) };
    let product = Product { batch: [run, 1], ..Product::single(rows, a.factor.cols(), cols) };
    let ([left, right], y) = (job.read([0, 1])?, job.output(0));
    for first in (0..count).step_by(run) {
        let operand = |stack: &Stack, values: Region| {
            let stride = if run > 1 { stack.offset(&batch, 1) } else { 0 };
            let values = values.skip_floats(stack.offset(&batch, first));
            Matrices { strides: [stride, 0], ..stack.factor.on_device(values) }
        };
        let y = Matrices { strides: [rows * cols, 0], ..Matrices::single(y, cols) };
        job.multiply(product, y.starting_at(0, first), operand(&a, left), operand(&b, right))?;
    }
    Ok(())
}
