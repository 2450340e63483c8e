//! The CUDA back end, on the stand-in driver.
//!
//! With `VARFLOW_TEST_DRIVER=installed` the tests use whatever driver is on the library path
//! instead, and those that need the stand-in's controls say that they were skipped.
#![allow(unsafe_code)]

#[macro_use]
mod support;

mod driver;
mod failures;
mod graphs;
#[path = "../contract/harness.rs"]
#[allow(dead_code, reason = "the contract's tests use the rest")]
mod harness;
mod memory;
mod operations;
mod random;
mod retirement;
mod streams;
