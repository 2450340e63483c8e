//! Updates of weights on a GPU.

use super::{Adagrad, Adam, Dense, Momentum, Rule, Sparse, rows};
use crate::kernels::cuda::{INDEXED, Scatter};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Registry, Result};

pub(super) fn declare(registry: &mut Registry) {
    registry.add_kernel(&["MomentumSGD", "MomentumSGDUpdate"], Kernel::of(momentum));
    registry.add_kernel(&["Adagrad"], Kernel::of(dense::<Adagrad>));
    registry.add_kernel(&["SparseAdagrad"], Kernel::of(sparse::<Adagrad>));
    registry.add_kernel(&["Adam"], Kernel::of(dense::<Adam>));
    registry.add_kernel(&["SparseAdam"], Kernel::of(sparse::<Adam>));
}

fn momentum(Momentum { momentum, nesterov }: &Momentum, job: &mut Job) -> Result<()> {
    let (rate, len) = (job.input(2)?, job.len(0));
    let [gradients, moments, weights] = [0, 1, 2].map(|output| job.optional(output));
    Ok(job.for_each(
        &INDEXED,
        "momentum_step",
        len,
        &[&gradients, &moments, &weights, &rate, momentum, nesterov],
    )?)
}

trait Step: Rule {
    /// Updates the elements of `scatter`. The scalars follow the input `gradient`.
    fn enqueue(&self, job: &mut Job, scatter: Scatter, gradient: usize) -> Result<()>;
}

impl Step for Adagrad {
    fn enqueue(&self, job: &mut Job, scatter: Scatter, gradient: usize) -> Result<()> {
        let Self { epsilon, decay, weight_decay } = self;
        let [gradients, rate] = job.read([gradient, gradient + 1])?;
        let [weights, moments, rates, steps] = [0, 1, 2, 3].map(|output| job.optional(output));
        Ok(job.for_each_mention(
            "adagrad_step",
            scatter,
            &[&weights, &moments, &rates, &steps, &gradients, &rate, epsilon, decay, weight_decay],
        )?)
    }
}

impl Step for Adam {
    fn enqueue(&self, job: &mut Job, scatter: Scatter, gradient: usize) -> Result<()> {
        let Self { beta1, beta2, epsilon } = self;
        let correction = self.correction(job.inputs.scalar(gradient + 2)?);
        let correction = job.upload(&[correction])?;
        let [gradients, rate] = job.read([gradient, gradient + 1])?;
        let [weights, means, squares, directions] = [0, 1, 2, 3].map(|output| job.optional(output));
        Ok(job.for_each_mention(
            "adam_step",
            scatter,
            &[
                &weights,
                &means,
                &squares,
                &directions,
                &gradients,
                &rate,
                &correction,
                beta1,
                beta2,
                epsilon,
            ],
        )?)
    }
}

fn dense<R: Step>(Dense(rule): &Dense<R>, job: &mut Job) -> Result<()> {
    rule.enqueue(job, Scatter::dense(job.len(0)), R::STATE)
}

fn sparse<R: Step>(Sparse(rule): &Sparse<R>, job: &mut Job) -> Result<()> {
    let (selection, width) = rows(&job.inputs, R::STATE, job.shape(0))?;
    let scatter = job.group(selection, 1, width)?;
    rule.enqueue(job, scatter, R::STATE + 1)
}
