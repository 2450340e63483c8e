//! Running parts on the engine.
//!
//! A net's own parts are reusable operators in a recording. The parts of subnets are pushed as
//! children of the instruction that holds them. Both run despite failures and sort them out one
//! instruction at a time, so that results do not depend on how instructions were merged.

mod context;
mod frame;
mod nested;
mod record;

pub(super) use record::{Recorded, Variables};
use varflow::access::{TryRead, TryWrite, Values};
use varflow::cuda::Gpu;
use varflow::{List, Var, trace};

use self::context::Context;
use self::frame::Frame;
use super::OperatorInfo;
use super::plan::Part;
use super::program::Slot;
use crate::array::Blob;

/// What the variables of a net or subnet hold.
trait Holder: Send + Sync {
    fn blob(&self) -> &Blob;
    fn blob_mut(&mut self) -> &mut Blob;
}

impl Holder for Blob {
    #[inline]
    fn blob(&self) -> &Blob {
        self
    }

    #[inline]
    fn blob_mut(&mut self) -> &mut Blob {
        self
    }
}

type Accesses<'h, T> = (List<'h, TryRead<T>>, List<'h, TryWrite<T>>);
type Views<'a, T> = (Values<'a, TryRead<T>>, Values<'a, TryWrite<T>>);

fn accesses<'h, T: Holder + 'h>(part: &Part, var: impl Fn(Slot) -> &'h Var<T>) -> Accesses<'h, T> {
    let (read, written) = part.slots.split_at(part.first_written);
    (
        read.iter().map(|&slot| var(slot).try_read()).collect(),
        written.iter().map(|&slot| var(slot).try_write()).collect(),
    )
}

/// Lends the part's variables to `work`, and then leaves each of them written or failed.
fn with_frame<T: Holder, R>(
    part: &Part,
    (reads, writes): &mut Views<T>,
    work: impl FnOnce(&mut Frame) -> R,
) -> R {
    let mut frame = Frame::default();
    for input in reads.iter_mut() {
        frame.add_read(input.value().blob(), input.failure());
    }
    for output in writes.iter_mut() {
        let failure = output.as_input().failure();
        frame.add_written(output.into_mut().blob_mut(), failure);
    }
    frame.inherit(&part.carries);
    let result = work(&mut frame);
    for (cell, error) in frame.into_failures(&part.carries) {
        let written = cell.checked_sub(part.first_written).and_then(|index| writes.get_mut(index));
        written.into_iter().for_each(|mut output| _ = output.fail(error.clone()));
    }
    result
}

/// The body of a part without subnets.
fn run_plain<T: Holder>(
    part: &Part,
    context: &Context,
    mut views: Views<T>,
    mut gpu: Option<&mut Gpu>,
) {
    let _timer = context.time_part(part);
    with_frame(part, &mut views, |frame| {
        let is_traced = trace::is_on();
        for task in &part.tasks {
            let mut run = || frame.run(task, context, gpu.as_deref_mut());
            let OperatorInfo { op_type, outputs, .. } = &*task.instruction.origin;
            match is_traced {
                true => trace::span(op_type, outputs.first().map_or("", String::as_str), run),
                false => run(),
            }
        }
    });
}
