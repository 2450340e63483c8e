//! An operation's record: optional extras, a header, its tickets and its closure, in one piece.

use std::borrow::Cow;
use std::marker::PhantomData;
use std::num::NonZero;
use std::panic::Location;
use std::ptr::NonNull;

use super::arena::{ALIGN, Arena, Bump, Returns, Source};
use super::frame::{Frame, Stake};
use super::grant::Run;
use super::platform::prefetch;
use super::ticket::Ticket;
use crate::BodyResult;
use crate::sched::device::Placement;

/// Facts about an operation, as bits.
pub(crate) mod flag {
    pub(super) const ON_HEAP: u8 = 1;
    pub(super) const HAS_EXTRAS: u8 = 2;
    /// The closure is a [`Template`](super::Template) reference.
    pub(super) const REUSED: u8 = 4;
    /// Has a position in the engine's own order, and so counts in the ledger.
    pub(crate) const COUNTED: u8 = 8;
    /// A wait: runs on whichever thread finds it ready, without a seat.
    pub(crate) const WAIT: u8 = 16;
    /// Runs even after cancellation or shutdown.
    pub(crate) const UNSKIPPABLE: u8 = 32;
    /// Its first ticket is its variable's last.
    pub(crate) const DELETES: u8 = 64;
    /// Stands for a whole replay, and has no body to run.
    pub(crate) const REPLAY: u8 = 128;
}

#[repr(C, align(8))]
pub(super) struct Header {
    /// Runs the closure, or with `None` only drops it.
    consume: unsafe fn(NonNull<u8>, Option<&Run<'_>>) -> BodyResult,
    site: &'static Location<'static>,
    position_and_flags: u64,
    owner: Option<NonNull<Frame>>,
    epoch: u32,
    tickets: u32,
}

/// What few operations have.
#[repr(align(8))]
pub(crate) struct Extras {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) group: Option<Stake>,
    pub(crate) priority: i32,
    pub(crate) placement: Option<Placement>,
    /// Present if the operation is traced.
    pub(crate) pushed_at: Option<NonZero<u64>>,
}

/// Everything in a record but its tickets and its closure.
pub(crate) struct Label {
    pub(crate) site: &'static Location<'static>,
    pub(crate) position: u64,
    pub(crate) epoch: u32,
    pub(crate) flags: u8,
    pub(crate) owner: Option<Stake>,
    pub(crate) extras: Option<Extras>,
}

pub(crate) type SharedBody<'a> = dyn Fn(&Run<'_>) -> BodyResult + Send + Sync + 'a;

/// A body that many operations share.
pub(crate) struct Template<F: ?Sized = SharedBody<'static>> {
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) body: F,
}

/// What a record can hold as its closure.
pub(crate) trait Body: Send {
    const FLAGS: u8 = 0;

    fn run(self, run: &Run<'_>) -> BodyResult;
}

impl<F: FnOnce(&Run<'_>) -> BodyResult + Send> Body for F {
    #[inline]
    fn run(self, run: &Run<'_>) -> BodyResult {
        self(run)
    }
}

/// A template that is kept alive by other means until the operation has ended.
#[derive(Clone, Copy)]
pub(crate) struct Reused {
    template: NonNull<Template>,
    /// The address of a template that will be needed soon. Templates lie all over the heap.
    upcoming: usize,
}

// SAFETY: stands for a `&Template`, which is `Sync`.
unsafe impl Send for Reused {}
// SAFETY: as above.
unsafe impl Sync for Reused {}

impl Reused {
    /// # Safety
    /// The template outlives every operation that is given this body.
    pub(crate) unsafe fn new(template: NonNull<Template>) -> Self {
        Self { template, upcoming: template.addr().get() }
    }

    pub(crate) fn followed_by(self, later: Self) -> Self {
        Self { upcoming: later.template.addr().get(), ..self }
    }
}

impl Body for Reused {
    const FLAGS: u8 = flag::REUSED;

    #[inline]
    fn run(self, run: &Run<'_>) -> BodyResult {
        let closure = self.upcoming + size_of::<Option<Cow<'_, str>>>();
        prefetch(closure as *const u8);
        prefetch((closure + 24) as *const u8);
        // SAFETY: promised to `new`.
        (unsafe { self.template.as_ref() }.body)(run)
    }
}

/// The owner of a record (rule 4).
#[must_use]
pub(crate) struct Op(pub(super) NonNull<Header>);

// SAFETY: the closure is `Send`, and so is the rest of the record.
unsafe impl Send for Op {}

/// A record whose tickets are still being written.
pub(crate) struct Draft {
    op: Op,
    next: NonNull<Ticket>,
}

impl Draft {
    /// # Safety
    /// Exactly `tickets` are added. What `body` borrows is valid until the operation has ended.
    #[inline(always)]
    pub(crate) unsafe fn new<B: Body>(
        (bump, arena): (&mut Bump, &Arena),
        mut label: Label,
        tickets: usize,
        body: B,
    ) -> Self {
        let (start, source) =
            bump.allocate(arena, Self::size::<B>(label.extras.is_some(), tickets));
        label.flags |= if source == Source::Heap { flag::ON_HEAP } else { 0 };
        // SAFETY: promised by the caller, and the memory has the size.
        unsafe { Self::at(start, label, tickets, body) }
    }

    #[inline(always)]
    pub(super) fn size<B>(has_extras: bool, tickets: usize) -> usize {
        let body = if is_inline::<B>() { size_of::<B>() } else { size_of::<Box<B>>() };
        let extras = if has_extras { size_of::<Extras>() } else { 0 };
        extras + size_of::<Header>() + tickets * size_of::<Ticket>() + body.next_multiple_of(ALIGN)
    }

    /// # Safety
    /// As for [`new`](Self::new); `start` is aligned, and has [`size`](Self::size) bytes.
    #[inline(always)]
    pub(super) unsafe fn at<B: Body>(
        start: NonNull<u8>,
        label: Label,
        tickets: usize,
        body: B,
    ) -> Self {
        let Label { site, position, epoch, mut flags, owner, extras } = label;
        let before_header = extras.as_ref().map_or(0, size_of_val);
        let before_tickets = before_header + size_of::<Header>();
        let before_body = before_tickets + tickets * size_of::<Ticket>();
        flags |= B::FLAGS | if extras.is_some() { flag::HAS_EXTRAS } else { 0 };
        // SAFETY: the parts lie within the allocation, at offsets that are multiples of `ALIGN`.
        unsafe {
            let header = start.add(before_header).cast();
            header.write(Header {
                consume: consume::<B>,
                site,
                position_and_flags: position << 8 | u64::from(flags),
                owner: owner.map(Stake::into_raw),
                epoch,
                tickets: u32::try_from(tickets).expect("an access set has under 2^32 entries"),
            });
            if let Some(extras) = extras {
                start.cast().write(extras);
            }
            if is_inline::<B>() {
                start.add(before_body).cast().write(body);
            } else {
                start.add(before_body).cast().write(Box::new(body));
            }
            Self { op: Op(header), next: start.add(before_tickets).cast() }
        }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, ticket: Ticket) {
        // SAFETY: `new` was promised the number of tickets.
        unsafe {
            self.next.write(ticket);
            self.next = self.next.add(1);
        }
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> Op {
        debug_assert_eq!(self.next.cast(), self.op.get().closure());
        self.op
    }
}

const fn is_inline<B>() -> bool {
    align_of::<B>() <= ALIGN
}

/// # Safety
/// `closure` is where `Draft::new` put a `B`, and is not used again.
unsafe fn consume<B: Body>(closure: NonNull<u8>, run: Option<&Run<'_>>) -> BodyResult {
    // SAFETY: promised above.
    let body: B = unsafe {
        if is_inline::<B>() { closure.cast().read() } else { *closure.cast::<Box<B>>().read() }
    };
    run.map_or(Ok(()), |run| body.run(run))
}

/// What an operation's end must be counted in.
pub(crate) struct Retired {
    pub(crate) owner: Option<Stake>,
    pub(crate) group: Option<Stake>,
}

impl Op {
    #[inline]
    pub(crate) fn get(&self) -> OpRef<'_> {
        // SAFETY: we own the record.
        unsafe { OpRef::from_raw(self.0) }
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch(self.0.as_ptr());
        prefetch(self.0.as_ptr().wrapping_byte_add(64));
    }

    /// Lets a walk's prebuilt record stand for the step at `position` of the walker's replay.
    ///
    /// # Safety
    /// Nothing else uses the record. The result is not retired, nor used after `walker` has ended.
    #[inline(always)]
    pub(super) unsafe fn lend(&self, walker: OpRef<'_>, position: u64) -> Op {
        // SAFETY: promised above.
        let header = unsafe { &mut *self.0.as_ptr() };
        header.position_and_flags = position << 8 | u64::from(flag::REUSED);
        header.owner = walker.header().owner;
        Op(self.0)
    }

    /// Frees the record. A body that was not consumed is leaked.
    #[inline(always)]
    pub(crate) fn retire<const USUAL: bool>(self, arena: &Arena, returns: &mut Returns) -> Retired {
        let op = self.view::<USUAL>();
        let source = if op.has(flag::ON_HEAP) { Source::Heap } else { Source::Block };
        // SAFETY: we own the record (rule 4), so its stakes and extras are moved out only here.
        unsafe {
            let owner = op.header().owner.map(|frame| Stake::from_raw(frame));
            let group = op.extras_address().and_then(|extras| extras.read().group);
            returns.add(arena, op.extras_address().map_or(self.0.cast(), NonNull::cast), source);
            Retired { owner, group }
        }
    }

    /// `USUAL` repeats what [`OpRef::is_usual`] has said, for the compiler's benefit.
    #[inline(always)]
    pub(crate) fn view<const USUAL: bool>(&self) -> OpRef<'_> {
        if USUAL { self.get().assume_usual() } else { self.get() }
    }
}

/// A view of a record, with a copy of its flags.
#[derive(Clone, Copy)]
pub(crate) struct OpRef<'a>(pub(super) NonNull<Header>, u8, PhantomData<&'a Op>);

// SAFETY: a view reads only what never changes (rule 4), and never the closure's own data.
unsafe impl Send for OpRef<'_> {}
// SAFETY: as above.
unsafe impl Sync for OpRef<'_> {}

impl<'a> OpRef<'a> {
    /// # Safety
    /// The record is not retired while the view is used.
    #[inline]
    pub(super) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        // SAFETY: promised above.
        Self(header, unsafe { header.as_ref() }.position_and_flags as u8, PhantomData)
    }

    #[inline]
    fn header(self) -> &'a Header {
        // SAFETY: the record is alive for `'a` and does not change (rule 4).
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn is_usual(self) -> bool {
        !self.has(!(flag::COUNTED | flag::REUSED | flag::UNSKIPPABLE))
    }

    /// The same view, in a form that lets the compiler drop what unusual operations need.
    #[inline(always)]
    fn assume_usual(self) -> Self {
        debug_assert!(self.is_usual());
        Self(self.0, self.1 & (flag::COUNTED | flag::REUSED | flag::UNSKIPPABLE), PhantomData)
    }

    #[inline]
    pub(crate) fn has(self, flags: u8) -> bool {
        self.1 & flags != 0
    }

    #[inline]
    pub(crate) fn position(self) -> u64 {
        self.header().position_and_flags >> 8
    }

    #[inline]
    pub(crate) fn epoch(self) -> u32 {
        self.header().epoch
    }

    pub(crate) fn site(self) -> &'static Location<'static> {
        self.header().site
    }

    #[inline]
    pub(crate) fn owner(self) -> Option<&'a Frame> {
        // SAFETY: the record has a stake in it (rule 6).
        self.header().owner.map(|frame| unsafe { frame.as_ref() })
    }

    /// One more stake in the operation's owner.
    pub(super) fn another_stake(self) -> Option<Stake> {
        // SAFETY: the record's own stake is only borrowed, to clone it.
        self.header().owner.map(|frame| unsafe { Stake::from_raw(frame) }.clone())
    }

    #[inline]
    fn extras_address(self) -> Option<NonNull<Extras>> {
        // SAFETY: extras precede the header.
        self.has(flag::HAS_EXTRAS).then(|| unsafe { self.0.cast().sub(1) })
    }

    #[inline]
    pub(crate) fn extras(self) -> Option<&'a Extras> {
        // SAFETY: as for the header.
        self.extras_address().map(|extras| unsafe { extras.as_ref() })
    }

    #[inline]
    pub(crate) fn priority(self) -> i32 {
        self.extras().map_or(0, |extras| extras.priority)
    }

    #[inline]
    pub(crate) fn placement(self) -> Option<Placement> {
        self.extras()?.placement
    }

    #[inline]
    pub(crate) fn group(self) -> Option<&'a Frame> {
        self.extras()?.group.as_deref()
    }

    #[inline]
    pub(crate) fn pushed_at(self) -> Option<NonZero<u64>> {
        self.extras()?.pushed_at
    }

    #[inline]
    pub(crate) fn is_traced(self) -> bool {
        self.pushed_at().is_some()
    }

    /// Valid only until the operation advances its variables, which may delete its template.
    pub(crate) fn name(self) -> Option<&'a Cow<'static, str>> {
        if self.has(flag::WAIT | flag::DELETES) {
            static NAMES: [Cow<'_, str>; 2] = [Cow::Borrowed("drop"), Cow::Borrowed("wait")];
            return Some(&NAMES[usize::from(self.has(flag::WAIT))]);
        }
        self.extras().and_then(|extras| extras.name.as_ref()).or_else(|| {
            // SAFETY: the flag says what the closure is; it is `Copy`, so consuming left it intact.
            let template = self
                .has(flag::REUSED)
                .then(|| unsafe { self.closure().cast::<Reused>().read().template.as_ref() });
            template?.name.as_ref()
        })
    }

    #[inline]
    fn first_ticket(self) -> NonNull<Ticket> {
        // SAFETY: within the record, as `Draft::new` laid it out.
        unsafe { self.0.add(1).cast() }
    }

    /// The declared accesses in their order, and then any that the engine added.
    #[inline]
    pub(crate) fn tickets(self) -> &'a [Ticket] {
        // SAFETY: as for the header.
        unsafe {
            std::slice::from_raw_parts(self.first_ticket().as_ptr(), self.header().tickets as usize)
        }
    }

    /// Runs the body, or with `None` only drops it.
    ///
    /// # Safety
    /// The caller owns the record, and does this once (rule 4).
    #[inline]
    pub(super) unsafe fn consume(self, run: Option<&Run<'_>>) -> BodyResult {
        // SAFETY: promised above.
        unsafe { (self.header().consume)(self.closure(), run) }
    }

    #[inline]
    fn closure(self) -> NonNull<u8> {
        // SAFETY: the closure follows the tickets.
        unsafe { self.first_ticket().add(self.header().tickets as usize).cast() }
    }
}
