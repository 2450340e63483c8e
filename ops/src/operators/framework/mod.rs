//! What all operators have in common.

mod arguments;
mod declaration;
mod error;
mod generator;
mod inputs;
mod op;
mod operator;
mod outputs;
mod registry;
mod role;

pub use arguments::{Args, Arguments, FromValue, Value};
pub use declaration::{Argument, Declaration, InPlace};
pub use error::{OpError, Result};
pub(crate) use error::{ensure, resolve_axis};
pub use generator::{Draws, Generator};
pub use inputs::{Inputs, Operand};
pub use op::{Cost, Input, Op};
pub use operator::Operator;
pub use outputs::{OutputTypes, Outputs};
pub use registry::Registry;
pub use role::{ChannelsLast, Positions, Role};
