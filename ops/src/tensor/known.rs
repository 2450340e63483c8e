//! What a tensor knows of its type without waiting.

use std::borrow::Cow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::array::ArrayType;

/// The type that a variable has at a version. Whoever else holds the variable may write any type to
/// it, so nothing is known of other versions.
#[derive(Default)]
pub(super) struct KnownType {
    /// Most tensors never have another type, and this one is read without a lock or a copy. With it
    /// is a version that has it, which publishes nothing.
    first: OnceLock<(AtomicU64, ArrayType)>,
    other: Mutex<Option<(u64, Box<ArrayType>)>>,
}

impl KnownType {
    #[inline]
    pub fn at(&self, version: u64) -> Option<Cow<'_, ArrayType>> {
        let (first_at, first) = self.first.get()?;
        if first_at.load(Relaxed) == version {
            return Some(Cow::Borrowed(first));
        }
        let other = self.other.lock();
        other.as_ref().filter(|(at, _)| *at == version).map(|(_, ty)| Cow::Owned((**ty).clone()))
    }

    #[inline]
    pub fn learn(&self, version: u64, ty: &ArrayType) {
        match self.first.get_or_init(|| (version.into(), ty.clone())) {
            (first_at, first) if first == ty => first_at.store(version, Relaxed),
            _ => *self.other.lock() = Some((version, Box::new(ty.clone()))),
        }
    }
}
