//! Storage, shapes and views.
