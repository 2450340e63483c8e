//! The worker threads and their life cycle.

use super::idle::Sleep;
use super::search::Shift;
use super::watch::{Seen, Watch};
use crate::raw::context::Context;
use crate::runtime::Runtime;
use crate::sync::{AtomicBool, Mutex, Relaxed, SeqCst, fence, thread};
use crate::tuning::{LONG_NAP, NAP};
use crate::{Error, Result};

pub(crate) struct Crew {
    /// Also serialises starting and stopping. It is taken before the order's lock.
    threads: Mutex<Threads>,
    /// No workers, until the next push. Ordered for pushers by the order's lock.
    stopped: AtomicBool,
    /// Tells workers to exit. Ordered against their sleep by fences.
    dismissed: AtomicBool,
    pub(super) stack_size: usize,
}

#[derive(Default)]
struct Threads {
    handles: Vec<thread::JoinHandle<()>>,
    /// There will never be workers again.
    retired: bool,
}

impl Crew {
    pub(crate) fn new(naive: bool, stack_size: usize) -> Self {
        Self {
            threads: Mutex::new(Threads { handles: Vec::new(), retired: naive }),
            stopped: AtomicBool::new(!naive),
            dismissed: AtomicBool::new(false),
            stack_size,
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_dismissed(&self) -> bool {
        self.dismissed.load(Relaxed)
    }
}

impl Runtime {
    pub(crate) fn start(&self) -> Result<()> {
        self.check_process()?;
        let crew = &self.crew;
        // A worker gets no further, so it never waits for the lock of a thread that is joining it.
        if !crew.is_stopped() {
            return Ok(());
        }
        let mut threads = crew.threads.lock();
        if !crew.is_stopped() {
            return Ok(());
        }
        crew.stopped.store(false, Relaxed);
        crew.dismissed.store(false, Relaxed);
        self.idle.set_callers_run(false);
        for index in 0..self.seats.len() {
            let runtime = self.shared();
            let builder =
                thread::Builder::new().name(format!("varflow-{index}")).stack_size(crew.stack_size);
            self.idle.start_watching();
            match builder.spawn(move || runtime.work(index)) {
                Ok(handle) => threads.handles.push(handle),
                Err(error) => {
                    _ = self.idle.stop_watching();
                    self.join_workers(&mut threads);
                    drop(threads);
                    self.drain();
                    return Err(Error::setup(format!("worker thread {index}: {error}")));
                }
            }
        }
        Ok(())
    }

    /// Waits for what has been pushed, and joins the workers; `for_good` keeps them from returning.
    pub(crate) fn stop(&self, for_good: bool) -> Result<()> {
        self.check_may_block()?;
        self.settle();
        self.dismiss(for_good);
        Ok(())
    }

    fn dismiss(&self, for_good: bool) {
        let mut threads = self.crew.threads.lock();
        threads.retired |= for_good;
        self.join_workers(&mut threads);
        drop(threads);
        self.drain();
    }

    /// From here on callers run operations, beginning with our own caller.
    fn join_workers(&self, threads: &mut Threads) {
        self.crew.dismissed.store(true, Relaxed);
        // Pairs with the fence of a worker going to sleep.
        fence(SeqCst);
        self.idle.wake(u64::MAX);
        // A worker that panics aborts the process, so there is no result to look at.
        threads.handles.drain(..).for_each(|handle| _ = handle.join());
        self.join_devices();
        let mut order = self.order.lock();
        self.idle.set_callers_run(true);
        self.crew.stopped.store(!threads.retired, Relaxed);
        order.allowance = 0;
        drop(order);
        // Pairs with the fence in `Idle::announce`.
        fence(SeqCst);
    }

    pub(crate) fn shut_down(&self) -> Result<()> {
        self.check_may_block()?;
        self.refuse_more();
        self.stop(true)
    }

    /// What dropping the engine does. Its handles may live on, and then run what they push.
    pub(crate) fn close(&self) {
        if self.check_process().is_err() {
            return;
        }
        if Context::is_anywhere_in(self) {
            // This thread's own operation has to end first, so another must do the waiting. If
            // none can be had, the workers stay and go on running what is pushed.
            let runtime = self.shared();
            _ = thread::Builder::new().name("varflow-close".into()).spawn(move || runtime.close());
            return;
        }
        // Bodies may push more.
        while self.settle() < self.order.lock().position {}
        self.dismiss(true);
        self.print_unreported();
        crate::trace::environment::release(self);
    }

    fn work(&self, index: usize) {
        let dismissed = || self.crew.is_dismissed();
        let (mut watch, mut eager, mut nap) = (Watch::new(self), true, NAP.start);
        loop {
            let nap_ran_out = match watch.look(eager, Some(index), dismissed) {
                Seen::Interrupted => break,
                Seen::Work(seat) => {
                    Shift::with(self, seat, |shift| self.work_shift(shift));
                    (watch, eager, nap) = (Watch::new(self), false, NAP.start);
                    continue;
                }
                Seen::Quiet => self
                    .idle
                    .sleep(Sleep::UntilWoken, || dismissed() || self.has_work_for_certain()),
                Seen::Flowing => {
                    nap = nap.min(NAP.end);
                    self.idle.sleep(Sleep::Nap(nap), || dismissed() || self.has_pressing_work())
                }
                Seen::Crowded => {
                    self.tiny.set(false);
                    let seat_is_free = || self.occupied_seats() < self.seats.len();
                    self.idle.sleep(Sleep::Nap(nap), || dismissed() || seat_is_free())
                }
            };
            eager = !nap_ran_out;
            if nap_ran_out {
                nap = LONG_NAP.min(2 * nap);
            } else {
                (watch, nap) = (Watch::new(self), NAP.start);
            }
        }
        _ = self.idle.stop_watching();
    }

    fn work_shift(&self, shift: &mut Shift<'_, '_>) {
        let Some(first) = shift.find() else { return };
        if self.idle.stop_watching().is_unwatched() {
            self.wake_if_needed();
        }
        shift.settle_in();
        shift.run(first, |_| self.crew.is_dismissed());
        self.idle.start_watching();
    }
}
