//! The operations parked on one variable, ordered by the count that they need.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::backlog::Keyed;
use crate::raw::op::Op;

/// Most operations arrive in order and cost constant time, however long the backlog.
#[derive(Default)]
pub(crate) struct Parked {
    in_order: VecDeque<(u64, Op)>,
    late: BinaryHeap<Keyed<Reverse<u64>>>,
}

impl Parked {
    /// Slots that an emptied list keeps; more would add up over many variables.
    const KEPT_CAPACITY: usize = 64;

    pub(crate) fn earliest(&self) -> u64 {
        let in_order = self.in_order.front().map_or(u64::MAX, |(need, _)| *need);
        self.late.peek().map_or(in_order, |late| in_order.min(late.key.0))
    }

    pub(crate) fn insert(&mut self, need: u64, op: Op) {
        if self.in_order.back().is_none_or(|(last, _)| *last <= need) {
            self.in_order.push_back((need, op));
        } else {
            self.late.push(Keyed { key: Reverse(need), op });
        }
    }

    pub(crate) fn take_due(&mut self, done: u64, due: &mut Vec<Op>) {
        while self.late.peek().is_some_and(|late| late.key.0 <= done) {
            due.extend(self.late.pop().map(|late| late.op));
        }
        while let Some((_, op)) = self.in_order.pop_front_if(|(need, _)| *need <= done) {
            due.push(op);
        }
        match self.in_order.front() {
            Some((_, next)) => next.prefetch(),
            None => {
                self.in_order.shrink_to(Self::KEPT_CAPACITY);
                if self.late.is_empty() {
                    self.late.shrink_to(Self::KEPT_CAPACITY);
                }
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Op> {
        self.in_order.iter().map(|(_, op)| op).chain(self.late.iter().map(|late| &late.op))
    }
}
