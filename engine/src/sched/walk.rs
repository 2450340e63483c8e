//! Runs the tiny steps of a replay back to back; see [`plan`](crate::raw::plan).

use super::executor::Executor;
use crate::outcome;
use crate::raw::grant::{Granted, Spent};
use crate::raw::op::OpRef;
use crate::raw::plan::Walk;
use crate::sync::now;
use crate::tuning::SHORTEST_WALK;

impl Executor<'_> {
    pub(super) fn walk(&mut self, mut walk: Walk, walker: OpRef<'_>) {
        let runtime = self.runtime;
        // The clock is read after one step, and ever more rarely while steps stay tiny.
        let (mut stride, mut time) = (1, now());
        'walk: while !runtime.urgent.is_occupied() {
            for _ in 0..stride {
                match (!runtime.is_shut_down()).then(|| walk.next_ready(walker)).flatten() {
                    Some(step) => self.run_step(step),
                    None => break 'walk,
                }
            }
            let started = std::mem::replace(&mut time, now());
            let Some(was_quick) = walk.pace().judge(stride, time - started) else { break };
            stride = if was_quick { SHORTEST_WALK.min(2 * stride) } else { 1 };
            self.ending.publish_ends_if_many();
        }
        walk.finish(runtime, walker, |op| self.queue(op));
    }

    #[inline(always)]
    fn run_step(&mut self, step: Granted) {
        let Spent(step) = step.consume(self.context, false).unwrap_or_else(|aftermath| {
            let (step, cause) = aftermath.into_plain();
            outcome::settle(
                step.0.get(),
                cause.map(|cause| outcome::report(self.runtime, step.0.get(), cause)),
            );
            step
        });
        self.ending.end_step(step.get());
        if !self.ending.released.is_empty() {
            self.dispatch_released();
            self.share_everything();
        }
    }
}
