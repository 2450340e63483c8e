//! A lock for the few instructions of a push or a park.

use std::ops::{Deref, DerefMut};

use crate::sync::{Acquire, AtomicBool, Relaxed, Release, UnsafeCell, back_off};

/// Unlocking is a plain store, so the holder's writes to lines that other cores have need not
/// finish first; a lock that can park has to wait for them, to look for sleepers.
#[derive(Default)]
pub(crate) struct SpinLock<T> {
    locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and there is one guard at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub(crate) struct SpinGuard<'a, T> {
    locked: &'a AtomicBool,
    value: std::ptr::NonNull<T>,
}

impl<T> SpinLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        if self.locked.swap(true, Acquire) {
            self.wait();
        }
        // SAFETY: a cell's address is not null.
        let value = self.value.with_mut(|value| unsafe { std::ptr::NonNull::new_unchecked(value) });
        SpinGuard { locked: &self.locked, value }
    }

    #[cold]
    fn wait(&self) {
        for attempt in 0.. {
            back_off(attempt);
            if !self.locked.load(Relaxed) && !self.locked.swap(true, Acquire) {
                return;
            }
        }
    }
}

impl<T> Deref for SpinGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { self.value.as_ref() }
    }
}

impl<T> DerefMut for SpinGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock.
        unsafe { self.value.as_mut() }
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.locked.store(false, Release);
    }
}
