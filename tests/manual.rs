//! Compiles and runs the examples in the engine's part of the manual.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/model.md")]
#[doc = include_str!("../docs/failures.md")]
#[doc = include_str!("../docs/profiling.md")]
struct Manual;
