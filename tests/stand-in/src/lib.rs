#![doc = include_str!("../README.md")]

mod abi;
mod compiler;
mod control;
mod driver;
mod loader;

pub use control::{Exclusive, Shared, StandIn, exclusive, shared};
pub use loader::command;
