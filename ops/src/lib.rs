//! Tensors, operators and Caffe2 nets on the [`varflow`] engine.

pub mod array;

mod kernels;

pub mod operators;

pub mod tensor;

pub mod files;

pub mod net;

pub mod drawing;
