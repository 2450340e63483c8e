//! A dependency engine: write sequential code, say what each operation reads and writes, and get it
//! run in parallel with the sequential result.
//!
//! ```
//! let engine = varflow::ThreadedEngine::new()?;
//! let x = engine.var(vec![1.0_f32; 1024]);
//! let sum = engine.var(0.0_f32);
//!
//! engine.push(x.write(), |x| x.iter_mut().for_each(|value| *value *= 2.0));
//! engine.push((x.read(), sum.write()), |(x, sum)| *sum = x.iter().sum());
//!
//! assert_eq!(sum.get()?, 2048.0);
//! # Ok::<(), varflow::Error>(())
//! ```
//!
//! A body gets `&T` for what it reads and `&mut T` for what it writes, and no other variable's
//! value, so a forgotten dependency does not compile.
//!
//! | To | See |
//! | --- | --- |
//! | choose an engine | [`default_engine`], [`Builder`], [`Engine`] |
//! | make variables, push and wait | [`Queue`], [`Var`], [`access`] |
//! | name, prioritise, group or cancel | [`Push`], [`Group`] |
//! | handle failures | [`Error`], [`Var::overwrite`], [`Var::try_write`] |
//! | borrow from the stack | [`Queue::scope`] |
//! | push children, or loop inside the engine | [`Sequence`] |
//! | finish on another thread | [`Completion`] |
//! | await, or wait with a time-out | [`Pending`], [`StallReport`] |
//! | push the same work often | [`Operator`], [`Recording`] |
//! | split a loop inside a body | [`parallel`] |
//! | see what ran where, and when | [`trace`] |
//! | run on a GPU | `cuda`, behind the feature of that name |

pub mod access;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod current;
pub mod parallel;
pub mod trace;

mod completion;
mod engine;
mod error;
mod failures;
mod gauge;
mod group;
mod operator;
mod outcome;
mod pending;
mod push;
mod queue;
mod raw;
mod runtime;
mod sched;
mod scope;
mod sequence;
mod stall;
mod style;
mod sync;
mod tuning;
mod var;

pub use access::{List, merge, reads, reads_at, writes, writes_at};
pub use completion::Completion;
pub use engine::{Builder, Engine, EngineKind, NaiveEngine, ThreadedEngine, default_engine};
pub use error::{BodyResult, BoxError, Error, ErrorKind, Result};
pub use group::Group;
pub use operator::{Operator, Recording};
pub use pending::Pending;
pub use push::{Push, Refused};
pub use queue::Queue;
#[cfg(loom)]
pub use sched::device::model;
pub use scope::Scope;
pub use sequence::Sequence;
pub use stall::{ActiveOperation, Activity, HeldVariable, OperationLabel, StallReport};
pub use var::{ReadVar, Var};
