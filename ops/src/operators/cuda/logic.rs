//! Comparisons on a GPU.

use super::{Predicate, Relation};
use crate::kernels::cuda::{ELEMENTWISE, record};
use crate::operators::cuda::{Job, Kernel};
use crate::operators::{Positions, Registry, Result};

// The outcomes of comparing two values.
const LESS: usize = 1;
const EQUAL: usize = 2;
const GREATER: usize = 4;
const UNORDERED: usize = 8;

pub(super) fn declare(registry: &mut Registry) {
    let kernel = Kernel::of(compare).any_type().unchecked(Positions::All);
    registry.add_kernel(&["EQ", "NE", "LT", "LE", "GT", "GE"], kernel);
}

fn compare(op: &Predicate, job: &mut Job) -> Result<()> {
    let accepted = match op.relation {
        Relation::Equal => EQUAL,
        Relation::Unequal => LESS | GREATER | UNORDERED,
        Relation::Less => LESS,
        Relation::AtMost => LESS | EQUAL,
        Relation::Greater => GREATER,
        Relation::AtLeast => GREATER | EQUAL,
        Relation::And | Relation::Or | Relation::Xor => unreachable!("these are not comparisons"),
    };
    let walk = record(&op.rule.align(job.inputs.shape(0)?, job.inputs.shape(1)?)?.walk());
    let kernel = format!("compare_{}", job.inputs.dtype(0)?);
    let ([a, b], c, len) = (job.read([0, 1])?, job.output(0), job.len(0));
    Ok(job.for_each(&ELEMENTWISE, &kernel, len, &[&c, &a, &b, &walk, &accepted])?)
}
