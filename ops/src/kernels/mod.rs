//! Plain loops over slices.
