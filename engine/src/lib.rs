//! A dependency engine: write sequential code, run it in parallel.

pub mod parallel;
