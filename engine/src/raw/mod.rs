//! Memory and ownership: the part of the engine that needs `unsafe`.
//!
//! `SAFETY` comments throughout the crate cite these rules by number.
//!
//! 1. **Grants.** From the moment all of an operation's needs hold until it advances its
//!    variables, a write excludes every other use of the variable and a read excludes writes.
//! 2. **Nodes are immortal.** A node is reused but not freed before its [`Runtime`], and whatever
//!    can reach a node keeps that runtime alive.
//! 3. **A value outlives its tickets.** Deletion takes a variable's last ticket, as a write.
//! 4. **One owner.** An [`Op`](op::Op) is never copied. Its record does not move or change, and is
//!    freed only by retiring it. Its body is consumed exactly once before that. (A walk's
//!    prebuilt records are instead lent to one step at a time; see [`plan`].)
//! 5. **Push-side counts** are touched only under the lock of the variable's own order.
//! 6. **A stake keeps its frame** alive and unfinished. Every operation has one in its owner, so
//!    what a scope or a parent lends is valid until the operation has ended.
//! 7. **One producer per ring:** the holder of the engine's order lock, or of the ring's seat.
//!
//! [`Runtime`]: crate::runtime::Runtime
#![allow(unsafe_code)]

pub(crate) mod arena;
pub(crate) mod batch;
pub(crate) mod board;
pub(crate) mod context;
pub(crate) mod frame;
pub(crate) mod grant;
pub(crate) mod handle;
pub(crate) mod lane;
pub(crate) mod node;
pub(crate) mod op;
pub(crate) mod order;
pub(crate) mod parts;
pub(crate) mod plan;
pub(crate) mod platform;
pub(crate) mod reuse;
pub(crate) mod ring;
pub(crate) mod seat;
pub(crate) mod shown;
#[cfg(not(loom))]
pub(crate) mod spin;
pub(crate) mod ticket;
pub(crate) mod unfinished;
