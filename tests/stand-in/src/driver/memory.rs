//! Allocations, copies, and the check that conflicting accesses are ordered.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use super::stream::{Clock, Work};
use super::{Driver, Handle, Result, Status, require};

/// The alignment of an allocation, and the bytes on each side that no kernel may write.
const MARGIN: usize = 256;
/// Bytes that read as NaN in every floating-point type.
const POISON: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Device(usize),
    Pinned,
}

/// Memory that a piece of work touches.
#[derive(Clone, Copy)]
pub struct Use {
    pub address: usize,
    /// `None` reaches to the end of the allocation.
    pub bytes: Option<usize>,
    pub writes: bool,
    /// The device that must be able to reach the memory, unless any will do.
    pub device: Option<usize>,
}

struct Access {
    range: Range<usize>,
    writes: bool,
    stream: Handle,
    count: u64,
    name: Arc<str>,
}

pub struct Allocation {
    handle: Handle,
    place: Place,
    range: Range<usize>,
    /// Reached only through addresses, from the moment that it is filled.
    _storage: Vec<u8>,
    /// The accesses that a later one could still race with.
    history: Vec<Access>,
}

fn verb(writes: bool) -> &'static str {
    if writes { "writes" } else { "reads" }
}

impl Driver {
    pub fn allocate(&mut self, place: Place, bytes: usize) -> Result<usize> {
        self.forbid_during_capture()?;
        require(bytes > 0, Status::INVALID_VALUE)?;
        if let Place::Device(device) = place {
            require(bytes <= self.free_memory(device), Status::OUT_OF_MEMORY)?;
        }
        let mut storage = Vec::new();
        let padded = bytes.saturating_add(3 * MARGIN);
        storage.try_reserve_exact(padded).map_err(|_| Status::OUT_OF_MEMORY)?;
        storage.resize(padded, POISON);
        let start = storage.as_mut_ptr().expose_provenance().next_multiple_of(MARGIN) + MARGIN;
        if let Place::Device(device) = place {
            self.devices[device].allocated += bytes;
        }
        let handle = self.new_handle();
        self.live.insert(handle, format!("{bytes} bytes of {place:?} memory"));
        let range = start..start + bytes;
        let allocation =
            Allocation { handle, place, range, _storage: storage, history: Vec::new() };
        self.allocations.insert(start, allocation);
        Ok(start)
    }

    pub fn free_memory(&self, device: usize) -> usize {
        self.settings.memory.saturating_sub(self.allocated(device))
    }

    pub fn free(&mut self, address: usize, pinned: bool) -> Result {
        let current = self.device_of_context(self.current_context())?;
        self.forbid_during_capture()?;
        let found = self.allocations.get(&address);
        let Some(allocation) = found.filter(|found| (found.place == Place::Pinned) == pinned)
        else {
            self.dead("allocation of that kind", address);
            return Err(Status::INVALID_VALUE);
        };
        let mut history = allocation.history.iter();
        if let Some(access) = history.find(|access| !self.is_observed(access.stream, access.count))
        {
            let (name, verb) = (&access.name, verb(access.writes));
            self.report(format!("race: {address:#x} is freed while {name} still {verb} it"));
            self.finish(&self.end_of(|_| true));
        }
        let allocation = self.allocations.remove(&address).expect("it was found above");
        if let Place::Device(device) = allocation.place {
            self.devices[device].allocated -= allocation.range.len();
        }
        self.destroyed(allocation.handle, current)
    }

    /// The allocation that `address` lies in, or just past.
    fn allocation_at(&self, address: usize) -> Option<&Allocation> {
        let (_, allocation) = self.allocations.range(..=address).next_back()?;
        (address <= allocation.range.end).then_some(allocation)
    }

    /// The start of the allocation that `used` lies in and the addresses that it covers.
    fn resolve(&self, used: &Use) -> Option<(usize, Range<usize>)> {
        let Allocation { place, range, .. } = self.allocation_at(used.address)?;
        let end = used.bytes.map_or(range.end, |bytes| used.address.saturating_add(bytes));
        let reachable = *place == Place::Pinned
            || used.device.is_none_or(|device| *place == Place::Device(device));
        (reachable && end <= range.end).then_some((range.start, used.address..end))
    }

    /// Checks `work`, number `count` of `stream`, against every access that it is not `after`.
    pub(super) fn check_uses(
        &mut self,
        work: &Work,
        stream: Handle,
        count: u64,
        after: &Clock,
    ) -> Result {
        let name = &work.name;
        let resolved: Option<Vec<_>> = work.uses.iter().map(|used| self.resolve(used)).collect();
        let Some(resolved) = resolved else {
            self.report(format!("{name} is given memory outside its device's live allocations"));
            return Err(Status::INVALID_VALUE);
        };
        for (used, (start, range)) in work.uses.iter().zip(resolved) {
            let allocation = self.allocations.get_mut(&start).expect("it was resolved");
            let mut history = std::mem::take(&mut allocation.history);
            history.retain(|old| !self.is_observed(old.stream, old.count));
            let ordered = |old: &Access| old.stream == stream || after.get(old.stream) >= old.count;
            let rival = history.iter().find(|old| {
                let overlaps = old.range.start.max(range.start) < old.range.end.min(range.end);
                overlaps && (old.writes || used.writes) && !ordered(old)
            });
            if let Some(old) = rival {
                self.report(format!(
                    "race: {name} on stream {stream:#x} {} {start:#x}, which {} on stream {:#x} {}",
                    verb(used.writes),
                    old.name,
                    old.stream,
                    verb(old.writes),
                ));
            }
            // Whatever would race with a superseded access races with this one too.
            history.retain(|old| {
                let within = range.start <= old.range.start && old.range.end <= range.end;
                !(within && ordered(old) && (used.writes || !old.writes))
            });
            history.push(Access { range, writes: used.writes, stream, count, name: name.clone() });
            self.allocations.get_mut(&start).expect("it was resolved").history = history;
        }
        Ok(())
    }

    /// Reports `work`, which has just run, if it wrote next to one of its allocations.
    pub(super) fn check_margins(&mut self, work: &Work) {
        for used in work.uses.iter().filter(|used| used.writes) {
            let Some(Allocation { range, .. }) = self.allocation_at(used.address) else { continue };
            for start in [range.start - MARGIN, range.end] {
                // SAFETY: the margins are part of the live storage, and only the driver uses them.
                let margin = unsafe { slice::from_raw_parts_mut(start as *mut u8, MARGIN) };
                if *margin != [POISON; MARGIN] {
                    margin.fill(POISON);
                    self.report(format!("{} wrote outside its allocation", work.name));
                }
            }
        }
    }

    /// Enqueues a copy between allocations, each with the device that must reach it.
    pub fn copy(
        &mut self,
        (to, to_device): (usize, Option<usize>),
        (from, from_device): (usize, Option<usize>),
        bytes: usize,
        stream: Handle,
    ) -> Result {
        if bytes == 0 {
            return self.own_stream(stream).map(drop);
        }
        let uses = vec![
            Use { address: from, bytes: Some(bytes), writes: false, device: from_device },
            Use { address: to, bytes: Some(bytes), writes: true, device: to_device },
        ];
        let work = Work::new("a copy", uses, move |_| {
            // SAFETY: work only runs on ranges that were checked, and freeing runs it first.
            unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
            Ok(())
        });
        self.submit(stream, work)
    }

    /// Enqueues `write`, which is given the `bytes` at `to`.
    pub fn write(
        &mut self,
        name: &str,
        (to, bytes): (usize, usize),
        stream: Handle,
        write: impl Fn(&mut [u8]) + Send + Sync + 'static,
    ) -> Result {
        if bytes == 0 {
            return self.own_stream(stream).map(drop);
        }
        let device = Some(self.current_device()?);
        let uses = vec![Use { address: to, bytes: Some(bytes), writes: true, device }];
        let work = Work::new(name, uses, move |_| {
            // SAFETY: as for `copy`.
            write(unsafe { slice::from_raw_parts_mut(to as *mut u8, bytes) });
            Ok(())
        });
        self.submit(stream, work)
    }

    /// Copies from the host. Pageable memory is read before the call returns.
    ///
    /// # Safety
    /// `from` must be readable for `bytes`.
    pub unsafe fn upload(
        &mut self,
        to: usize,
        from: usize,
        bytes: usize,
        stream: Handle,
    ) -> Result {
        let device = Some(self.current_device()?);
        if bytes == 0 || self.allocation_at(from).is_some() {
            return self.copy((to, device), (from, None), bytes, stream);
        }
        if let Some(capture) = self.stream(stream)?.capture {
            return Err(self.invalidate(capture, Status::STREAM_CAPTURE_UNSUPPORTED));
        }
        // SAFETY: the caller's promise.
        let staged = unsafe { slice::from_raw_parts(from as *const u8, bytes) }.to_vec();
        self.write("an upload", (to, bytes), stream, move |to| to.copy_from_slice(&staged))
    }

    /// Copies to the host. A copy to pageable memory blocks until it is done.
    ///
    /// # Safety
    /// `to` must be writable for `bytes`.
    pub unsafe fn download(
        &mut self,
        to: usize,
        from: usize,
        bytes: usize,
        stream: Handle,
    ) -> Result {
        let device = Some(self.current_device()?);
        if bytes == 0 || self.allocation_at(to).is_some() {
            return self.copy((to, None), (from, device), bytes, stream);
        }
        let uses = vec![Use { address: from, bytes: Some(bytes), writes: false, device }];
        self.submit(stream, Work::new("a download", uses, |_| Ok(())))?;
        self.synchronize_stream(stream)?;
        // SAFETY: the source was checked, and the caller vouches for the destination.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }
}
