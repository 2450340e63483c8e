//! From raw events to a [`Trace`]: joins them up, and finds the dependencies.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::log::{Archive, Chunk, Entry, Event, OperationId, Use, What};
use super::{Operation, Slice, SliceKind, Trace, Track};

struct Assembly {
    trace: Trace,
    origin: u64,
    indices: HashMap<OperationId, usize>,
    texts: HashSet<Arc<str>>,
    uses: Vec<(Use, usize)>,
    /// When each stream was last seen to finish something.
    streams: HashMap<Track, Duration>,
    /// The spans that have started in each operation, outermost first.
    open_spans: HashMap<usize, Vec<usize>>,
}

impl Trace {
    pub(super) fn assemble(archive: &Archive, threads: usize) -> Self {
        let origin = archive.complete_since;
        let entries = archive.chunks.iter().flat_map(Chunk::entries);
        let (mut entries, early): (Vec<_>, Vec<_>) =
            entries.partition(|entry| entry.event.started >= origin);
        let is_body = |entry: &Entry| matches!(entry.event.what, What::Body(_));
        let forgotten = match archive.bodies_forgotten {
            0 => 0,
            some => some + early.into_iter().filter(is_body).count() as u64,
        };
        entries.sort_by_key(|entry| entry.event.started);
        let (bodies, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_body);

        let mut assembly = Assembly {
            trace: Self { threads, forgotten, ..Self::default() },
            origin,
            indices: HashMap::with_capacity(bodies.len()),
            texts: HashSet::new(),
            uses: Vec::new(),
            streams: HashMap::new(),
            open_spans: HashMap::new(),
        };
        bodies.iter().chain(&others).for_each(|entry| assembly.add(entry));
        assembly.link();
        assembly.trace.slices.sort_by_key(|slice| slice.started);
        assembly.trace
    }
}

impl Assembly {
    fn time(&self, nanos: u64) -> Duration {
        Duration::from_nanos(nanos.saturating_sub(self.origin))
    }

    fn intern(&mut self, text: &str) -> Arc<str> {
        self.texts.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.texts.insert(text.clone());
            text
        })
    }

    fn add(&mut self, entry: &Entry<'_>) {
        let Event { operation: id, track, started, ended, what } = entry.event;
        let (started, ended) = (self.time(started), self.time(ended));
        match (what, self.indices.get(&id).copied()) {
            (What::Body(body), _) => {
                let name = match entry.name {
                    "" => self.intern(&format!("{}:{}", body.site.file(), body.site.line())),
                    name => self.intern(name),
                };
                let index = self.trace.operations.len();
                self.trace.operations.push(Operation {
                    name,
                    location: body.site,
                    is_internal: body.is_internal,
                    outcome: body.outcome,
                    after: Vec::new(),
                    parent: body.parent.and_then(|id| self.indices.get(&id.get()).copied()),
                    track,
                    ready: self.time(body.pushed),
                    started,
                    returned: ended,
                    ended,
                });
                self.indices.insert(id, index);
                self.uses.extend(entry.uses.iter().map(|&used| (used, index)));
            }
            (What::End, Some(index)) => self.trace.operations[index].ended = ended,
            (What::Slice(kind), Some(operation)) => {
                let (name, detail) = (self.intern(entry.name), self.intern(entry.detail));
                self.add_slice(Slice { kind, operation, name, detail, track, started, ended });
            }
            (_, None) => {}
        }
    }

    fn add_slice(&mut self, mut slice: Slice) {
        let Trace { operations, slices, .. } = &mut self.trace;
        let operation = &mut operations[slice.operation];
        let open = self.open_spans.entry(slice.operation).or_default();
        while open.pop_if(|span| slices[*span].ended < slice.started).is_some() {}
        match slice.kind {
            SliceKind::Span => open.push(slices.len()),
            SliceKind::Help => match open.last().map(|&span| &slices[span]) {
                Some(span) => (slice.name, slice.detail) = (span.name.clone(), span.detail.clone()),
                None => slice.name = operation.name.clone(),
            },
            SliceKind::Device => {
                let free_since = self.streams.insert(slice.track, slice.ended).unwrap_or_default();
                slice.started = operation.started.max(free_since).min(slice.ended);
                (slice.name, operation.ended) = (operation.name.clone(), slice.ended);
            }
        }
        slices.push(slice);
    }

    /// A read follows the last write. A write follows the reads since then, or else that write.
    fn link(&mut self) {
        let operations = &mut self.trace.operations;
        self.uses.sort_unstable();
        for uses in self.uses.chunk_by(|(a, _), (b, _)| a.variable == b.variable) {
            let (mut writer, mut readers) = (None, Vec::new());
            for &(used, index) in uses {
                let after = &mut operations[index].after;
                if readers.is_empty() || !used.is_exclusive() {
                    after.extend(writer);
                }
                if used.is_exclusive() {
                    after.append(&mut readers);
                    writer = Some(index);
                } else {
                    readers.push(index);
                }
            }
        }
        for index in 0..operations.len() {
            let (earlier, [operation, ..]) = operations.split_at_mut(index) else { continue };
            // Only a clock too coarse to tell two starts apart puts a predecessor later.
            operation.after.retain(|&other| other < index);
            operation.after.sort_unstable();
            operation.after.dedup();
            let released = operation.after.iter().map(|&other| match &earlier[other] {
                // A device orders its own operations, so those are let go at issue.
                other if other.ended > operation.started => other.returned,
                other => other.ended,
            });
            operation.ready = released.fold(operation.ready, Duration::max).min(operation.started);
        }
    }
}
