//! Data computed from an array's values, kept until they change.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// A weight has a packing or two in use. The bound drops those whose keys have gone stale.
const MAX_ENTRIES: usize = 4;

type Entry = Box<dyn Any + Send + Sync>;

#[derive(Default)]
pub(super) struct Derived(Mutex<Option<Box<State>>>);

struct State {
    stamp: u64,
    /// Pairs of a key and an `Arc`, oldest first.
    entries: Vec<Entry>,
}

impl Derived {
    #[inline]
    pub fn clear(&mut self) {
        if self.0.get_mut().is_some() {
            self.forget();
        }
    }

    #[cold]
    fn forget(&mut self) {
        *self.0.get_mut() = None;
    }

    pub fn stamp(&self) -> u64 {
        self.with_state(|state| state.stamp)
    }

    pub fn get_or_make<K, T, E>(
        &self,
        key: K,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E>
    where
        K: PartialEq + Send + Sync + 'static,
        T: Send + Sync + 'static,
    {
        if let Some(found) = self.with_state(|state| state.find(&key)) {
            return Ok(found);
        }
        // Made outside the lock, since `make` may split its work over workers that come here too.
        // If several threads race, all but the first drop their copies.
        let made = Arc::new(make()?);
        Ok(self.with_state(|state| {
            state.find(&key).unwrap_or_else(|| {
                if state.entries.len() == MAX_ENTRIES {
                    state.entries.remove(0);
                }
                state.entries.push(Box::new((key, Arc::clone(&made))));
                made
            })
        }))
    }

    fn with_state<R>(&self, use_state: impl FnOnce(&mut State) -> R) -> R {
        // Only uniqueness matters; nothing is published.
        static NEXT_STAMP: AtomicU64 = AtomicU64::new(0);
        let fresh = || Box::new(State { stamp: NEXT_STAMP.fetch_add(1, Relaxed), entries: vec![] });
        use_state(self.0.lock().get_or_insert_with(fresh))
    }
}

impl State {
    fn find<K: PartialEq + 'static, T: 'static>(&self, key: &K) -> Option<Arc<T>> {
        let mut pairs = self.entries.iter().filter_map(|entry| entry.downcast_ref::<(K, Arc<T>)>());
        pairs.find(|(other, _)| other == key).map(|(_, value)| Arc::clone(value))
    }
}
