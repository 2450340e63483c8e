//! Instructions that hold subnets.

use std::sync::OnceLock;

use super::{Block, State, Steps, Types, divide, graph_of};
use crate::net::Partition;
use crate::net::program::{Instruction, Slot};

/// Which subnets run, and how often. Slots are positions in the holding instruction's binding.
pub(crate) enum Flow {
    Do(Body),
    If {
        condition: Slot,
        then: Body,
        otherwise: Body,
    },
    /// `test` runs first. A `round` is the loop's body and then the test again.
    While {
        condition: Slot,
        can_end: bool,
        test: Body,
        round: Body,
    },
    Steps(Box<Steps>),
}

/// A subnet. It is divided into parts when it first runs, and the types of its blobs are at hand.
pub(crate) struct Body {
    instructions: Vec<Instruction>,
    way: Partition,
    block: OnceLock<Block>,
}

impl Body {
    pub fn new(instructions: Vec<Instruction>, way: Partition) -> Self {
        Self { instructions, way, block: OnceLock::new() }
    }

    pub fn block(&self, types: impl FnOnce() -> Types) -> &Block {
        self.block.get_or_init(|| {
            let graph = graph_of(&self.instructions);
            let parts = divide(self.instructions.clone(), &graph, self.way, types());
            Block::new(parts, |_| false, &State::default())
        })
    }
}
