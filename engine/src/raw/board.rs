//! Loops that running bodies offer to idle threads.

use std::ptr::NonNull;

use super::context::Context;
use super::op::{Header, OpRef};
use crate::gauge::Gauge;
use crate::sync::{Arc, AtomicBool, AtomicU64, Relaxed, SpinLock};
use crate::trace::recorder;

#[derive(Default)]
pub(crate) struct Board {
    /// A hint, like the one in a [`Backlog`](crate::sched::backlog::Backlog).
    occupied: AtomicBool,
    offers: SpinLock<Vec<Arc<Offer>>>,
}

type Work<'a> = NonNull<dyn Fn() + Sync + 'a>;

struct Offer {
    work: Work<'static>,
    op: NonNull<Header>,
    /// Changed only under the board's lock, while the offer is on the board.
    joined: AtomicU64,
    left: Gauge,
}

// SAFETY: the closure is `Sync`, and so is a view of a record.
unsafe impl Send for Offer {}
// SAFETY: as above.
unsafe impl Sync for Offer {}

/// A thread's share in an offered loop.
#[must_use]
pub(crate) struct Share(Arc<Offer>);

impl Board {
    #[inline]
    pub(crate) fn is_occupied(&self) -> bool {
        self.occupied.load(Relaxed)
    }

    /// Calls `work` here and on any thread that joins, and returns when all those calls have.
    /// `work` returns once nothing is left to start, and must not unwind.
    pub(crate) fn share(&self, op: OpRef<'_>, work: &(dyn Fn() + Sync), announce: impl FnOnce()) {
        // SAFETY: this changes only the lifetime; helpers are waited for below.
        let erased = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work.into()) };
        let offer = Arc::new(Offer {
            work: erased,
            op: op.0,
            joined: AtomicU64::new(0),
            left: Gauge::default(),
        });
        let mut offers = self.offers.lock();
        offers.push(offer.clone());
        self.occupied.store(true, Relaxed);
        drop(offers);
        announce();
        work();
        self.withdraw(&offer);
        offer.left.wait(offer.joined.load(Relaxed), None);
    }

    fn withdraw(&self, offer: &Arc<Offer>) {
        let mut offers = self.offers.lock();
        if let Some(index) = offers.iter().position(|other| Arc::ptr_eq(other, offer)) {
            offers.remove(index);
            self.occupied.store(!offers.is_empty(), Relaxed);
        }
    }

    /// Joins the loop with the fewest helpers.
    #[inline]
    pub(crate) fn join(&self) -> Option<Share> {
        if !self.is_occupied() {
            return None;
        }
        let offers = self.offers.lock();
        let offer = offers.iter().min_by_key(|offer| offer.joined.load(Relaxed))?;
        offer.joined.store(offer.joined.load(Relaxed) + 1, Relaxed);
        Some(Share(offer.clone()))
    }

    pub(crate) fn help(&self, Share(offer): Share, context: &Context<'_>) {
        // SAFETY: `share` keeps borrowing both until we have left.
        let (op, work) = unsafe { (OpRef::from_raw(offer.op), offer.work.as_ref()) };
        context.running(op, || recorder::help(context, op, work));
        self.withdraw(&offer);
        offer.left.add(1);
    }
}
