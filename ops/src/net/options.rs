//! Settings for the compiler.

use std::num::NonZeroUsize;
use std::sync::Arc;

use super::{Device, NetError, NetTypes, Partition};
use crate::operators::Registry;

/// How to compile a net.
#[derive(Clone)]
pub struct CompileOptions {
    /// The blobs that will be fetched. Naming them lets the compiler optimise the others away and
    /// reuse their memory. Blobs that the next run reads, such as weights, are always kept. By
    /// default every blob is.
    pub wanted: Option<Vec<String>>,
    /// Whether to rewrite the operators, where `wanted` allows. On by default.
    pub optimize: bool,
    /// Overrides the partition that the net's type chooses.
    pub partition: Option<Partition>,
    /// Overrides the net's device options. By default `VARFLOW_DEVICE` does, if it is set.
    pub device: Option<Device>,
    /// How many timesteps of a recurrent operator may be under way at once, and so how many step
    /// workspaces it holds. The default is 64.
    pub timesteps_in_flight: NonZeroUsize,
    /// The operators to use instead of [`Registry::builtin`].
    pub operators: Option<Arc<Registry>>,
    /// The meaning of the net's `type`.
    pub net_types: NetTypes,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            wanted: None,
            optimize: true,
            partition: None,
            device: None,
            timesteps_in_flight: const { NonZeroUsize::new(64).unwrap() },
            operators: None,
            net_types: NetTypes::default(),
        }
    }
}

impl CompileOptions {
    /// The default options, but for [`wanted`](Self::wanted).
    pub fn wanting(blobs: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { wanted: Some(blobs.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    pub(crate) fn registry(&self) -> &Registry {
        self.operators.as_deref().unwrap_or(Registry::builtin())
    }

    pub(crate) fn device_override(&self) -> Result<Option<Device>, NetError> {
        match std::env::var("VARFLOW_DEVICE") {
            Ok(name) if self.device.is_none() && !name.is_empty() => (name.parse().map(Some))
                .map_err(|problem| NetError::Invalid(format!("VARFLOW_DEVICE: {problem}"))),
            _ => Ok(self.device),
        }
    }
}
