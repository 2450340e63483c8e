//! What the standard library does not offer: prefetching, acting at exit, and noticing a fork.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Asks for a cache line that is about to be read.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {
    // SAFETY: a prefetch accepts any address and changes no memory.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// Asks for a cache line that is about to be written.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(_address: *const T) {
    // SAFETY: as above; processors without this instruction treat it as a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
    }
}

/// Calls `handler` when the process exits normally, on Unix.
pub(crate) fn at_exit(_handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function, which cannot unwind.
    #[cfg(unix)]
    unsafe {
        libc::atexit(_handler);
    }
}

/// Forks between the first process and this one. Only a child's sole thread writes it.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process that something was made in.
pub(crate) struct Process(usize);

impl Process {
    pub(crate) fn current() -> Self {
        #[cfg(unix)]
        {
            extern "C" fn count_fork() {
                FORKS.fetch_add(1, Relaxed);
            }
            static REGISTER: std::sync::Once = std::sync::Once::new();
            REGISTER.call_once(|| {
                // SAFETY: the handler only adds to an atomic, which is allowed after a fork.
                unsafe { libc::pthread_atfork(None, None, Some(count_fork)) };
            });
        }
        Self(FORKS.load(Relaxed))
    }

    /// In a forked child the parent's threads are gone, and its locks may be held for ever.
    #[inline]
    pub(crate) fn has_forked(&self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}
