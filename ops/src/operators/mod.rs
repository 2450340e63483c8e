//! Attributes, shape rules and declared accesses.
