//! What a variable or a block of memory remembers of the device work that uses it.

use smallvec::SmallVec;

use crate::Error;
use crate::raw::grant::Granted;
use crate::raw::node::Node;
use crate::raw::op::Op;

/// A place on one of a device's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    /// The stream's index.
    pub stream: usize,
    /// Counts the stream's operations, from one.
    pub sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Mark<D = u16> {
    pub(crate) device: D,
    pub(crate) point: Point,
}

/// The last writer, and the last reader since then on each stream.
#[derive(Debug)]
pub(crate) struct Marks<D = u16> {
    writer: Option<Mark<D>>,
    readers: SmallVec<[Mark<D>; 1]>,
}

impl<D> Default for Marks<D> {
    fn default() -> Self {
        Self { writer: None, readers: SmallVec::new() }
    }
}

impl<D: PartialEq> Marks<D> {
    pub(crate) fn is_empty(&self) -> bool {
        self.writer.is_none() && self.readers.is_empty()
    }

    /// What an access must come after.
    pub(crate) fn conflicts(&self, exclusive: bool) -> impl Iterator<Item = &Mark<D>> {
        self.writer.iter().chain(if exclusive { &self.readers[..] } else { &[] })
    }

    /// Adds an access that has been ordered after its [`conflicts`](Self::conflicts).
    pub(crate) fn add(&mut self, mark: Mark<D>, exclusive: bool) {
        if exclusive {
            self.readers.clear();
            self.writer = Some(mark);
            return;
        }
        let same_stream = |reader: &&mut Mark<D>| {
            reader.device == mark.device && reader.point.stream == mark.point.stream
        };
        match self.readers.iter_mut().find(same_stream) {
            Some(reader) => reader.point = mark.point,
            None => self.readers.push(mark),
        }
    }

    /// Returns whether the mark was still there.
    pub(crate) fn remove(&mut self, mark: &Mark<D>) -> bool {
        let reader = self.readers.iter().position(|reader| reader == mark);
        reader.map(|index| self.readers.swap_remove(index)).is_some()
            | self.writer.take_if(|writer| writer == mark).is_some()
    }
}

impl Node {
    /// For an operation that still has its grant.
    pub(super) fn add_mark(&self, mark: Mark, exclusive: bool) {
        self.change_rare(|rare| rare.marks.add(mark, exclusive));
    }

    /// Keeps the operation until a mark goes, if it conflicts with the work of a device other than
    /// `own`. The error is that device.
    pub(super) fn park_on_marks(
        &self,
        granted: Granted,
        exclusive: bool,
        own: Option<u16>,
    ) -> Result<Granted, u16> {
        if !self.done().needs_attention() {
            return Ok(granted);
        }
        self.with_rare(|rare| {
            let mut devices = rare.marks.conflicts(exclusive).map(|mark| mark.device);
            let Some(device) = devices.find(|device| Some(*device) != own) else {
                return Ok(granted);
            };
            rare.behind_marks.push(granted.into_op());
            Err(device)
        })
    }

    /// Takes the mark off, unless a later write has replaced it; the variable may even be gone by
    /// then. With it comes `failure`, unless there is an earlier one.
    pub(super) fn remove_mark(&self, mark: &Mark, failure: Option<&Error>, released: &mut Vec<Op>) {
        if !self.done().needs_attention() {
            return;
        }
        self.change_rare(|rare| {
            if rare.marks.remove(mark) {
                rare.failure = rare.failure.take().or_else(|| failure.cloned());
                released.append(&mut rare.behind_marks);
            }
        });
    }

    pub(super) fn is_awaited(&self, mark: &Mark) -> bool {
        self.with_rare(|rare| {
            !rare.behind_marks.is_empty() && rare.marks.conflicts(true).any(|held| held == mark)
        })
    }
}
