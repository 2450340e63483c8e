//! The error type.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use smallvec::SmallVec;

use crate::StallReport;
use crate::sync::{Arc, AtomicU64, Relaxed};

/// Any error that a body can return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a fallible body returns.
pub type BodyResult = std::result::Result<(), BoxError>;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A body returned an error, which is the [`source`](std::error::Error::source).
    Failed,
    /// A body or a destructor panicked.
    Panicked,
    /// A [`Completion`](crate::Completion) was dropped without being completed.
    Abandoned,
    /// An operation was skipped because its group was cancelled.
    Cancelled,
    /// An operation was skipped or refused because the engine was shut down.
    ShutDown,
    /// A timed wait ran out. See [`Error::stall_report`].
    TimedOut,
    /// A call that would block was made inside a body.
    InsideBody,
    /// A variable was written and also named again in one access set.
    Aliased,
    /// A variable or group belongs to another engine or sequence.
    Foreign,
    /// The scope or sequence that owned a variable or queue has ended.
    Ended,
    /// The call needs a variable's last handle, and there are others.
    Shared,
    /// The limit on pending operations is reached.
    Full,
    /// The engine was made before this process was forked.
    Forked,
    /// A setting is invalid, or a worker thread could not be started.
    Setup,
}

impl ErrorKind {
    fn describe(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Panicked => "panicked",
            Self::Abandoned => "dropped its completion handle without completing it",
            Self::Cancelled => "was cancelled",
            Self::ShutDown => "did not run: the engine was shut down",
            Self::TimedOut => "the wait timed out",
            Self::InsideBody => "cannot wait inside a body; declare the variable as an access",
            Self::Aliased => "a variable is written and also named again in one access set",
            Self::Foreign => "a variable or group belongs to another engine or sequence",
            Self::Ended => "the scope or sequence that owns this variable or queue has ended",
            Self::Shared => "the variable has other handles",
            Self::Full => "the limit on pending operations is reached",
            Self::Forked => "the engine was made before this process forked; make a new one",
            Self::Setup => "cannot start the engine",
        }
    }
}

/// A failed operation, several of them, or a refused call. Clones are cheap.
///
/// An error that stands for several failures answers as the earliest does;
/// [`failures`](Self::failures) lists them all.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    origin: Option<Origin>,
    detail: Detail,
}

enum Detail {
    None,
    Text(String),
    Source(Option<BoxError>),
    Stall(StallReport),
    Several { listed: Vec<Error>, omitted: u64 },
}

/// Positions in the push order, from the engine's own down through nested sequences, and a
/// serial number that tells apart the failures of one operation.
pub(crate) type Place = (SmallVec<[u64; 2]>, u64);

/// The operation that an error comes from.
pub(crate) struct Origin {
    pub(crate) engine: u64,
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) site: &'static Location<'static>,
    pub(crate) place: Place,
    /// How often a wait on a variable has returned this failure. Publishes nothing.
    pub(crate) returned: AtomicU64,
    /// The [`FailureList`](crate::failures::FailureList) generation that only counted it.
    pub(crate) omitted_in: AtomicU64,
}

/// Why an operation failed, before it is attributed to one.
pub(crate) enum Cause {
    Returned(BoxError),
    Panic(Box<dyn Any + Send>),
    Engine(ErrorKind),
}

impl Error {
    pub(crate) fn of_operation(origin: Origin, cause: Cause) -> Self {
        let (kind, detail) = match cause {
            Cause::Returned(error) => (ErrorKind::Failed, Detail::Source(Some(error))),
            Cause::Engine(kind) => (kind, Detail::None),
            Cause::Panic(payload) => {
                let text = (payload.downcast_ref::<&str>().map(|text| text.to_string()))
                    .or_else(|| payload.downcast_ref::<String>().cloned());
                contain(|| drop(payload));
                (ErrorKind::Panicked, text.map_or(Detail::None, Detail::Text))
            }
        };
        Self(Arc::new(Inner { kind, origin: Some(origin), detail }))
    }

    fn plain(kind: ErrorKind, detail: Detail) -> Self {
        Self(Arc::new(Inner { kind, origin: None, detail }))
    }

    pub(crate) fn setup(text: String) -> Self {
        Self::plain(ErrorKind::Setup, Detail::Text(text))
    }

    pub(crate) fn timed_out(report: StallReport) -> Self {
        Self::plain(ErrorKind::TimedOut, Detail::Stall(report))
    }

    /// One error for all of `listed` and `omitted` more, if there are any.
    pub(crate) fn combine(mut listed: Vec<Error>, omitted: u64) -> Result<()> {
        if omitted == 0 && listed.len() <= 1 {
            return listed.pop().map_or(Ok(()), Err);
        }
        let kind = listed.first().map_or(ErrorKind::Failed, Error::kind);
        Err(Self::plain(kind, Detail::Several { listed, omitted }))
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        self.0.origin.as_ref()
    }

    /// Of two failures, the one that was pushed first.
    pub(crate) fn earliest(first: Option<Error>, second: Option<Error>) -> Option<Error> {
        let place = |error: &Error| error.origin().map(|origin| origin.place.clone());
        first.into_iter().chain(second).min_by_key(place)
    }

    pub(crate) fn times_returned(&self) -> u64 {
        self.origin().map_or(0, |origin| origin.returned.load(Relaxed))
    }

    fn first(&self) -> &Inner {
        &self.failures().first().unwrap_or(self).0
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name given to the failed operation with [`Queue::op`](crate::Queue::op).
    pub fn operation(&self) -> Option<&str> {
        self.first().origin.as_ref()?.name.as_deref()
    }

    /// Where the failed operation was pushed.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.first().origin.as_ref().map(|origin| origin.site)
    }

    /// The body's own error, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        std::error::Error::source(self)?.downcast_ref()
    }

    /// Each failure that this error stands for, in push order.
    pub fn failures(&self) -> &[Error] {
        match &self.0.detail {
            Detail::Several { listed, .. } => listed,
            _ => std::slice::from_ref(self),
        }
    }

    /// How many further failures were only counted. The earliest 1,024 are listed.
    pub fn omitted(&self) -> u64 {
        match self.0.detail {
            Detail::Several { omitted, .. } => omitted,
            _ => 0,
        }
    }

    /// What the engine was doing when a timed wait ran out.
    pub fn stall_report(&self) -> Option<&StallReport> {
        match &self.0.detail {
            Detail::Stall(report) => Some(report),
            _ => None,
        }
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self::plain(kind, Detail::None)
    }
}

/// Writes "operation `name` (pushed at file:line)".
pub(crate) fn write_operation(
    out: &mut fmt::Formatter<'_>,
    name: Option<&str>,
    site: &Location<'_>,
) -> fmt::Result {
    write!(out, "operation ")?;
    if let Some(name) = name {
        write!(out, "`{name}` ")?;
    }
    write!(out, "(pushed at {}:{})", site.file(), site.line())
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { kind, origin, detail } = &*self.0;
        if let Detail::Several { listed, omitted } = detail {
            write!(out, "{} operations failed", listed.len() as u64 + omitted)?;
            listed.iter().try_for_each(|error| write!(out, "\n  {error}"))?;
            return if *omitted > 0 { write!(out, "\n  and {omitted} more") } else { Ok(()) };
        }
        if let Some(origin) = origin {
            write_operation(out, origin.name.as_deref(), origin.site)?;
            write!(out, " ")?;
        } else if *kind == ErrorKind::ShutDown {
            write!(out, "the operation ")?;
        }
        write!(out, "{}", kind.describe())?;
        match detail {
            Detail::Text(text) => write!(out, ": {text}"),
            Detail::Source(Some(source)) => write!(out, ": {source}"),
            Detail::Stall(report) => write!(out, ": {report}"),
            _ => Ok(()),
        }
    }
}

/// The same as `Display`, since `main` and `unwrap` show this form to people.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match &self.first().detail {
            Detail::Source(Some(source)) => Some(&**source),
            _ => None,
        }
    }
}

impl Drop for Inner {
    /// The last clone may be dropped in the middle of the engine's own work.
    fn drop(&mut self) {
        if let Detail::Source(source) = &mut self.detail {
            contain(|| drop(source.take()));
        }
    }
}

/// Runs user code that has nobody to fail to. The panic hook has already printed its message.
pub(crate) fn contain(user_code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(user_code)) {
        // Dropping the payload could panic again.
        std::mem::forget(payload);
    }
}
