//! End-to-end tests of nets, through the public API.

mod case;
mod cases;
mod concurrency;
mod control;
mod failures;
mod fuzz;
mod observers;
mod recurrent;
mod support;
mod workspaces;
