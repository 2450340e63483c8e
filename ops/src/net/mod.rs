//! Caffe2 nets.
