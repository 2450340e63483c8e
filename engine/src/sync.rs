//! Every atomic, lock, cell, thread and clock that the engine uses, so that loom can replace them.

use std::task::Wake;
use std::time::Duration;

pub(crate) use backend::*;
pub(crate) use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
pub(crate) use std::sync::{Arc, Weak};

#[cfg(not(loom))]
mod backend {
    use std::sync::LazyLock;
    use std::time::Instant;

    pub(crate) use crate::raw::spin::{SpinGuard, SpinLock};
    pub(crate) use parking_lot::Mutex;
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
    // Sleeping threads stay out of parking_lot's process-wide table, which a forked child would
    // inherit with pointers into their stacks.
    pub(super) use std::sync::{Condvar, Mutex as SleepMutex};
    pub(crate) use std::{thread, thread_local};

    #[derive(Default)]
    pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(std::cell::UnsafeCell::new(value))
        }

        #[inline(always)]
        pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }

    /// Nanoseconds since an arbitrary moment; never zero.
    pub(crate) fn now() -> u64 {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed().as_nanos() as u64 + 1
    }

    /// Polls `condition` for up to `nanos`.
    pub(crate) fn spin_until(nanos: u64, mut condition: impl FnMut() -> bool) -> bool {
        let mut deadline = None;
        loop {
            for _ in 0..4 {
                if condition() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let time = now();
            if time >= *deadline.get_or_insert(time + nanos) {
                return false;
            }
        }
    }

    /// Pauses before another try at a spin lock. It ends in sleeping, since the holder may need
    /// this core and have a lower priority.
    pub(crate) fn back_off(attempt: u64) {
        match attempt {
            0..6 => (0..2 << attempt).for_each(|_| std::hint::spin_loop()),
            6..64 => give_way(),
            _ => thread::sleep(super::Duration::from_micros(50)),
        }
    }

    /// Offers this core to a thread that has work.
    pub(crate) fn give_way() {
        thread::yield_now();
    }
}

#[cfg(loom)]
mod backend {
    pub(crate) use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::MutexGuard as SpinGuard;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
    pub(super) use loom::sync::{Condvar, Mutex as SleepMutex};
    pub(crate) use loom::thread;

    macro_rules! model_thread_local {
        (static $name:ident: $type:ty = const { $value:expr };) => {
            loom::thread_local!(
                static $name: $type = $value;
            );
        };
    }
    pub(crate) use model_thread_local as thread_local;

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    /// Spinning would multiply the executions of every model.
    pub(crate) type SpinLock<T> = Mutex<T>;

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    /// Time stands still in a model, and no spinning finds anything that sleeping would not.
    pub(crate) fn now() -> u64 {
        1
    }

    pub(crate) fn spin_until(_nanos: u64, _condition: impl FnMut() -> bool) -> bool {
        false
    }

    pub(crate) fn give_way() {}
}

/// What threads sleep on.
#[derive(Default)]
pub(crate) struct Semaphore {
    permits: SleepMutex<usize>,
    posted: Condvar,
}

impl Semaphore {
    const UNPOISONED: &str = "nothing panics under this lock";

    pub(crate) fn post(&self, permits: usize) {
        *self.permits.lock().expect(Self::UNPOISONED) += permits;
        (0..permits).for_each(|_| self.posted.notify_one());
    }

    /// Takes a permit. With a time-out it may give up, early too, and return false.
    pub(crate) fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut permits = self.permits.lock().expect(Self::UNPOISONED);
        while *permits == 0 {
            let Some(timeout) = timeout else {
                permits = self.posted.wait(permits).expect(Self::UNPOISONED);
                continue;
            };
            permits = self.posted.wait_timeout(permits, timeout).expect(Self::UNPOISONED).0;
            if *permits == 0 {
                return false;
            }
        }
        *permits -= 1;
        true
    }
}

impl Wake for Semaphore {
    fn wake(self: Arc<Self>) {
        self.post(1);
    }
}
