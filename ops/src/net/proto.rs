//! Caffe2's messages, generated from `proto/caffe2.proto`.

#[allow(missing_docs, reason = "fields carry Caffe2's names; the schema explains the unclear ones")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/caffe2.rs"));
}

pub use generated::*;
