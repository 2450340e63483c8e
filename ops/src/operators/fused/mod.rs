//! Operators that an optimising compiler makes from several others.
//!
//! Shapes may change between runs, so each checks its inputs every time. Where they do not suit the
//! single pass, it runs the operators that it was made from one by one.

mod chain;
mod deal;
mod join;

use std::fmt::Display;
use std::sync::Arc;

pub(crate) use self::chain::{Chain, Link};
pub(crate) use self::deal::Deal;
pub(crate) use self::join::Join;
use super::conv::Conv;
use super::fc::Fc;
use super::{Arguments, Declaration, Inputs, Op, OpError, Operator, Result};
use crate::kernels::block::{Block, Finish};

/// An operator whose output is sums that it can finish while they are in registers. Its third
/// input, if it has one, is a bias for the output's last dimension.
pub(super) trait Product {
    /// Computes the sums without the bias, as rows along the last dimension.
    fn compute(&self, inputs: &Inputs, out: Block<'_>) -> Result<()>;

    /// Computes the output, with only the bias as its finishing step.
    fn compute_biased(&self, inputs: &Inputs, out: Block<'_>) -> Result<()> {
        let finish = Finish { bias: inputs.separate(2)?, ..Finish::default() };
        self.compute(inputs, out.finished_by(finish))
    }
}

fn as_product(op: &Op) -> Option<&dyn Product> {
    match op.downcast_ref::<Conv>() {
        Some(conv) => conv.is_product().then_some(conv),
        None => Some(op.downcast_ref::<Fc>()?),
    }
}

/// How errors refer to an operator that has become part of another.
pub(crate) type Label = Arc<dyn Display + Send + Sync>;

fn blame(label: &Label, error: OpError) -> OpError {
    OpError::Invalid(format!("in {label}, which was fused here: {error}"))
}

/// Wraps an operator that no registry knows.
fn build(name: &'static str, operator: impl Operator + Clone, inputs: usize, outputs: usize) -> Op {
    let declaration =
        Declaration::new(name, move |_| Ok(operator.clone())).signature("X* -> Y*").pure();
    Op::new(Arc::new(declaration), Arguments::new(), inputs, outputs)
        .expect("any counts are allowed")
}
