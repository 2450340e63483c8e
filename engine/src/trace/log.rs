//! Raw events, kept in chunks so that the oldest can be forgotten.

use std::collections::VecDeque;
use std::panic::Location;

use super::{Outcome, SliceKind, Track};

/// Large enough that the lock on the archive is rare, and small enough for each of many threads.
const CHUNK_BYTES: usize = 64 << 10;
const ARCHIVE_BYTES: usize = 32 << 20;

/// Tells an operation from all others, though its record's address is used again.
pub(super) type OperationId = u64;

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) operation: OperationId,
    pub(super) track: Track,
    pub(super) started: u64,
    pub(super) ended: u64,
    pub(super) what: What,
}

#[derive(Clone, Copy)]
pub(super) enum What {
    Body(Body),
    Slice(SliceKind),
    /// An operation that outlasted its body has ended.
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Body {
    pub(super) pushed: u64,
    pub(super) parent: Option<std::num::NonZero<OperationId>>,
    pub(super) site: &'static Location<'static>,
    pub(super) outcome: Outcome,
    pub(super) is_internal: bool,
}

/// One access. Sorted, those of each variable come in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Use {
    pub(super) variable: u64,
    /// Twice the need, and one more for a write: it follows the reads that have the same need.
    pub(super) rank: u64,
}

impl Use {
    pub(super) fn is_exclusive(self) -> bool {
        self.rank & 1 == 1
    }
}

/// An event with what belongs to it.
pub(super) struct Entry<'a> {
    pub(super) event: Event,
    pub(super) name: &'a str,
    pub(super) detail: &'a str,
    pub(super) uses: &'a [Use],
}

#[derive(Default)]
pub(super) struct Chunk {
    /// With where its name, its detail and its uses end.
    events: Vec<(Event, [u32; 3])>,
    text: String,
    uses: Vec<Use>,
}

impl Chunk {
    #[inline]
    pub(super) fn add(&mut self, event: Event, texts: [&str; 2], uses: impl Iterator<Item = Use>) {
        const LONGEST_TEXT: usize = 1024;
        let [name, detail] = texts.map(|text| {
            if !text.is_empty() {
                self.text.push_str(&text[..text.floor_char_boundary(LONGEST_TEXT)]);
            }
            self.text.len() as u32
        });
        self.uses.extend(uses);
        self.events.push((event, [name, detail, self.uses.len() as u32]));
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        size_of_val(&*self.events) + self.text.len() + size_of_val(&*self.uses) >= CHUNK_BYTES
    }

    fn allocated(&self) -> usize {
        fn of<T>(items: &Vec<T>) -> usize {
            items.capacity() * size_of::<T>()
        }
        of(&self.events) + self.text.capacity() + of(&self.uses)
    }

    /// An empty chunk with room for what this one holds, since a thread tends to go on as before.
    fn like(&self) -> Self {
        let roomy = |len: usize| (len + len / 16).min(CHUNK_BYTES);
        Self {
            events: Vec::with_capacity(roomy(self.events.len())),
            text: String::with_capacity(roomy(self.text.len())),
            uses: Vec::with_capacity(roomy(self.uses.len())),
        }
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.events.iter().scan((0, 0), |(text, used), &(event, ends)| {
            let [name, detail, uses] = ends.map(|end| end as usize);
            let entry = Entry {
                event,
                name: &self.text[*text..name],
                detail: &self.text[name..detail],
                uses: &self.uses[*used..uses],
            };
            (*text, *used) = (detail, uses);
            Some(entry)
        })
    }
}

/// The chunks that have filled up, oldest first.
#[derive(Default)]
pub(super) struct Archive {
    pub(super) chunks: VecDeque<Chunk>,
    bytes: usize,
    /// Before this moment, some events are missing.
    pub(super) complete_since: u64,
    pub(super) bodies_forgotten: u64,
}

impl Archive {
    pub(super) fn starting_at(time: u64) -> Self {
        Self { complete_since: time, ..Self::default() }
    }

    /// Takes the contents of `chunk`, and leaves it empty.
    #[cold]
    pub(super) fn take_over(&mut self, chunk: &mut Chunk) {
        self.bytes += chunk.allocated();
        let mut spare = None;
        while self.bytes > ARCHIVE_BYTES
            && let Some(oldest) = self.chunks.pop_front()
        {
            spare = Some(self.forget(oldest));
        }
        let fresh = spare.unwrap_or_else(|| chunk.like());
        self.chunks.push_back(std::mem::replace(chunk, fresh));
    }

    fn forget(&mut self, mut chunk: Chunk) -> Chunk {
        self.bytes -= chunk.allocated();
        for (event, _) in chunk.events.drain(..) {
            self.complete_since = self.complete_since.max(event.started + 1);
            self.bodies_forgotten += u64::from(matches!(event.what, What::Body(_)));
        }
        chunk.text.clear();
        chunk.uses.clear();
        chunk
    }
}
