//! A bound on the bytes that a thread's unfinished operations keep alive.
//!
//! The engine bounds their number, which is no help when each holds megabytes. An operation is
//! charged for its inputs and outputs from its push until its body is dropped, run or not. The
//! account is the pushing thread's, so that a thread is held up only by its own operations.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// The most that a thread's operations are charged together.
const BUDGET: usize = 256 << 20;
/// Operations of any size can still overlap a little.
const LARGEST_CHARGE: usize = BUDGET / 4;
/// Below this, the engine's limit on their number is bound enough.
const SMALLEST_CHARGE: usize = 2 << 10;
/// The guess for an array whose size is not known at the push.
pub(super) const UNKNOWN_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Account {
    charged: Mutex<usize>,
    released: Condvar,
}

thread_local!(static ACCOUNT: Arc<Account> = Arc::default());

/// Part of the budget, given back on drop.
pub(super) struct Charge {
    account: Arc<Account>,
    bytes: usize,
}

impl Charge {
    /// Waits until there is room for `bytes`. A body never waits, since it may hold up the very
    /// operations that would make room.
    pub fn new(bytes: usize) -> Option<Self> {
        if bytes < SMALLEST_CHARGE || varflow::current::is_in_body() {
            return None;
        }
        let (account, bytes) = (ACCOUNT.try_with(Arc::clone).ok()?, bytes.min(LARGEST_CHARGE));
        {
            let mut charged = account.charged.lock();
            account.released.wait_while(&mut charged, |charged| *charged + bytes > BUDGET);
            *charged += bytes;
        }
        Some(Self { account, bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        *self.account.charged.lock() -= self.bytes;
        self.account.released.notify_one();
    }
}
