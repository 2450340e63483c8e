//! Watching nets run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Device, NetError, OperatorInfo};

/// Is told when runs and operators start and stop. Every start has its stop, on failure too; an
/// operator that is skipped has neither.
///
/// The methods are called on the engine's workers, several at once, and must not wait for the engine.
#[allow(unused_variables, reason = "the default methods do nothing")]
pub trait Observer: Send + Sync {
    /// A run of the net with this name has all its inputs, and begins.
    fn net_started(&self, net: &str) {}

    /// A run has ended, with the error that it returns.
    fn net_stopped(&self, net: &str, error: Option<&NetError>) {}

    /// An operator begins.
    fn operator_started(&self, event: &OperatorEvent) {}

    /// An operator has ended.
    fn operator_stopped(&self, event: &OperatorEvent, took: Duration, error: Option<&NetError>) {}

    /// One of the net's own [parts](super::Net::parts) has ended.
    fn part_ran(&self, event: &PartEvent) {}
}

/// One execution of an operator.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OperatorEvent<'a> {
    /// The operator, which may be in a subnet.
    pub operator: &'a Arc<OperatorInfo>,
    /// For an operator in a step net, the timestep.
    pub timestep: Option<usize>,
    /// Where it is placed, and once it has stopped, where it ran. On a GPU, the time that it took is
    /// that of enqueuing its work.
    pub device: Device,
}

/// One execution of a part.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PartEvent {
    /// Its position in [`Net::parts`](super::Net::parts).
    pub part: usize,
    /// Where it ran.
    pub device: Device,
    /// How long it was ready before a worker took it.
    pub waited: Duration,
    /// How long it ran, subnets included.
    pub took: Duration,
}

/// The link between an observer and what it watches. Dropping this leaves the observer attached.
#[derive(Clone)]
pub struct Attachment(Arc<Link>);

struct Link {
    observer: Arc<dyn Observer>,
    /// The one operator to watch, with those inside it.
    operator: Option<usize>,
    /// Publishes nothing.
    attached: AtomicBool,
}

impl Attachment {
    /// Keeps the observer out of runs started from now on. Those under way still report to it.
    pub fn detach(self) {
        self.0.attached.store(false, Relaxed);
    }
}

/// The observers of a net, or of the nets that a workspace will compile.
#[derive(Default)]
pub(super) struct Observers(Mutex<Vec<Attachment>>);

impl Observers {
    pub fn attach(&self, observer: Arc<dyn Observer>, operator: Option<usize>) -> Attachment {
        let attachment = Attachment(Arc::new(Link { observer, operator, attached: true.into() }));
        self.0.lock().push(attachment.clone());
        attachment
    }

    /// Those that are attached now.
    pub fn audience(&self) -> Audience {
        let mut attachments = self.0.lock();
        attachments.retain(|attachment| attachment.0.attached.load(Relaxed));
        Audience(attachments.clone())
    }
}

impl From<Audience> for Observers {
    fn from(audience: Audience) -> Self {
        Self(Mutex::new(audience.0))
    }
}

/// The observers of one run.
#[derive(Clone, Default)]
pub(super) struct Audience(Vec<Attachment>);

impl Audience {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of_net(&self) -> impl Iterator<Item = &dyn Observer> {
        self.watching(None)
    }

    pub fn of_operator(&self, operator: &OperatorInfo) -> impl Iterator<Item = &dyn Observer> {
        self.watching(Some(operator.outermost_index()))
    }

    fn watching(&self, index: Option<usize>) -> impl Iterator<Item = &dyn Observer> {
        let links = self.0.iter().map(|attachment| &*attachment.0);
        links
            .filter(move |link| link.operator.is_none() || link.operator == index)
            .map(|link| &*link.observer)
    }
}

impl FromIterator<Self> for Audience {
    fn from_iter<I: IntoIterator<Item = Self>>(audiences: I) -> Self {
        Self(audiences.into_iter().flat_map(|audience| audience.0).collect())
    }
}
