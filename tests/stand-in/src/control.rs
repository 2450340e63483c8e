//! What a test can ask of the stand-in, and do to it.

use std::ops::Deref;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::driver::{Counts, Settings, Status};
use crate::loader::with_driver;

/// The driver is one per process, so tests that count or inject take turns.
static TURN: RwLock<StandIn> = RwLock::new(StandIn(()));

/// Loads the stand-in for a test that can run beside others.
pub fn shared() -> Shared {
    with_driver(|_| ());
    Shared(TURN.read().unwrap_or_else(PoisonError::into_inner))
}

/// Loads the stand-in for a test that counts calls or injects faults, once no other test uses it.
pub fn exclusive() -> Exclusive {
    let guard = Exclusive(TURN.write().unwrap_or_else(PoisonError::into_inner));
    guard.reset_counts();
    with_driver(|driver| driver.ignore_live_objects());
    guard
}

/// The loaded stand-in. Its figures cover the whole process.
pub struct StandIn(());

impl StandIn {
    /// Removes and returns the races and other faults that a real driver would keep quiet about.
    pub fn take_reports(&self) -> Vec<String> {
        with_driver(|driver| std::mem::take(&mut driver.reports))
    }

    /// The calls that returned an error, each with its status.
    pub fn rejections(&self) -> Vec<String> {
        with_driver(|driver| driver.counts.rejections.clone())
    }

    /// The allocations and handles that were created since the last [`exclusive`] and still live.
    pub fn leaks(&self) -> Vec<String> {
        with_driver(|driver| driver.leaks())
    }

    /// How often `symbol`, such as `cuMemAlloc_v2`, was called.
    pub fn calls(&self, symbol: &str) -> u64 {
        with_driver(|driver| driver.counts.calls.get(symbol).copied().unwrap_or(0))
    }

    /// How many calls blocked the host on the device, downloads to pageable memory included.
    pub fn host_synchronisations(&self) -> u64 {
        with_driver(|driver| driver.counts.host_synchronisations)
    }

    /// How many stream waits were for work that the stream already came after.
    pub fn needless_waits(&self) -> u64 {
        with_driver(|driver| driver.counts.needless_waits)
    }

    /// The bytes allocated on `device`.
    pub fn allocated(&self, device: usize) -> usize {
        with_driver(|driver| driver.allocated(device))
    }

    fn assert_no_reports(&self) {
        let reports = self.take_reports();
        assert!(
            reports.is_empty() || std::thread::panicking(),
            "the stand-in driver reported:\n{}",
            reports.join("\n")
        );
    }
}

/// A test's share of the stand-in. Dropping it panics if reports are left.
pub struct Shared(RwLockReadGuard<'static, StandIn>);

impl Deref for Shared {
    type Target = StandIn;

    fn deref(&self) -> &StandIn {
        &self.0
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.assert_no_reports();
    }
}

/// Sole use of the stand-in. Dropping it undoes every injection, and panics if reports are left.
pub struct Exclusive(RwLockWriteGuard<'static, StandIn>);

impl Exclusive {
    /// Sets every count to zero.
    pub fn reset_counts(&self) {
        with_driver(|driver| driver.counts = Counts::default());
    }

    /// Chooses the order in which streams, blocks and warps run.
    pub fn seed(&self, seed: u64) {
        with_driver(|driver| driver.settings.order.seed(seed));
    }

    /// While held, queries answer "not ready", so work only runs if the host blocks on it.
    pub fn hold(&self, held: bool) {
        with_driver(|driver| driver.settings.held = held);
    }

    /// Ignores one `cuStreamWaitEvent`, after letting `skip` through.
    pub fn drop_wait(&self, skip: u64) {
        with_driver(|driver| driver.settings.dropped_wait.set(skip));
    }

    /// Gives each device `bytes` of memory.
    pub fn limit_memory(&self, bytes: usize) {
        with_driver(|driver| driver.settings.memory = bytes);
    }

    /// Makes one call of `symbol` return `status`, after letting `skip` through.
    pub fn fail_call(&self, symbol: &str, skip: u64, status: u32) {
        with_driver(|driver| {
            let failure = driver.settings.failures.entry(symbol.into()).or_default();
            failure.0.set(skip);
            failure.1 = status;
        });
    }

    /// Makes one kernel fault when it comes to run, after letting `skip` launches through.
    pub fn fault_at_launch(&self, skip: u64) {
        with_driver(|driver| driver.settings.faulty_launch.set(skip));
    }

    /// Gives `device` a sticky fault now.
    pub fn fault(&self, device: usize) {
        with_driver(|driver| driver.fault(device, Status::ILLEGAL_ADDRESS));
    }
}

impl Deref for Exclusive {
    type Target = StandIn;

    fn deref(&self) -> &StandIn {
        &self.0
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        with_driver(|driver| {
            driver.settings = Settings::from_environment();
            driver.clear_faults();
        });
        self.assert_no_reports();
    }
}
