//! The engine's rules, each tried on both engines and at several thread counts.

mod harness;

mod asynchronous;
mod deletion;
mod failure;
mod groups;
mod life_cycle;
mod limit;
mod nesting;
mod order;
mod reuse;
mod scheduling;
mod scopes;
mod stalls;
mod tracing;
mod waits;
