//! Who runs which operation when, and how ends are counted.
//!
#![doc = include_str!("../PROTOCOLS.md")]

pub(crate) mod backlog;
pub(crate) mod contest;
pub(crate) mod crew;
pub(crate) mod device;
pub(crate) mod ending;
pub(crate) mod executor;
pub(crate) mod help;
pub(crate) mod idle;
pub(crate) mod ledger;
pub(crate) mod pace;
pub(crate) mod parked;
pub(crate) mod search;
pub(crate) mod summon;
pub(crate) mod walk;
pub(crate) mod watch;
