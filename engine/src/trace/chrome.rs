//! Chrome's trace event format, which Perfetto opens.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use super::{Operation, Outcome, Slice, SliceKind, Trace, Track};

/// Displays as the format's unit of time, without rounding.
struct Micros(Duration);

impl fmt::Display for Micros {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:03}", self.0.as_micros(), self.0.subsec_nanos() % 1000)
    }
}

/// Displays as a JSON string. Linking serde_json would break type inference in users' comparisons.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        self.0.chars().try_for_each(|character| match character {
            '"' | '\\' | ..' ' => write!(out, "\\u{:04x}", u32::from(character)),
            _ => out.write_char(character),
        })?;
        out.write_char('"')
    }
}

struct Writer<W> {
    out: W,
    thread_ids: BTreeMap<Track, usize>,
}

impl Trace {
    /// Writes the trace as Chrome trace JSON, for <https://ui.perfetto.dev>.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        let workers = (0..self.threads).map(|index| Track::Worker(index as u16));
        let bodies = self.operations.iter().map(|operation| operation.track);
        let tracks: BTreeSet<_> =
            workers.chain(bodies).chain(self.slices.iter().map(|slice| slice.track)).collect();
        let thread_ids = tracks.into_iter().zip(2..).collect();
        let mut writer = Writer { out: BufWriter::new(out), thread_ids };

        writer.head(self.forgotten)?;
        let mut arrows = 0..;
        for (index, operation) in self.operations.iter().enumerate() {
            writer.operation(index, operation)?;
            for (&source, id) in operation.after.iter().chain(&operation.parent).zip(&mut arrows) {
                writer.arrow(id, &self.operations[source], operation)?;
            }
        }
        self.slices.iter().try_for_each(|slice| writer.slice(slice))?;
        writer.ready_counts(&self.operations)?;
        writeln!(writer.out, "\n]}}")?;
        writer.out.flush()
    }
}

impl<W: Write> Writer<W> {
    fn head(&mut self, forgotten: u64) -> io::Result<()> {
        let head =
            format_args!(r#""displayTimeUnit":"ns","otherData":{{"forgotten":{forgotten}}}"#);
        let process = r#"{"ph":"M","pid":1,"name":"process_name","args":{"name":"varflow"}}"#;
        write!(self.out, "{{{head},\"traceEvents\":[\n{process}")?;
        self.thread_ids.iter().try_for_each(|(track, id)| {
            let rest = format_args!(r#""name":"thread_name","args":{{"name":"{track}"}}"#);
            write!(self.out, ",\n{{\"ph\":\"M\",\"pid\":1,\"tid\":{id},{rest}}}")
        })
    }

    fn event(&mut self, phase: char, time: Duration, rest: fmt::Arguments<'_>) -> io::Result<()> {
        write!(self.out, ",\n{{\"ph\":\"{phase}\",\"pid\":1,\"ts\":{},{rest}}}", Micros(time))
    }

    fn bar(
        &mut self,
        (category, name): (&str, &str),
        (track, started, ended): (Track, Duration, Duration),
        args: fmt::Arguments<'_>,
    ) -> io::Result<()> {
        let (id, name) = (self.thread_ids[&track], Quoted(name));
        let took = Micros(ended.saturating_sub(started));
        let rest = format_args!(
            r#""dur":{took},"tid":{id},"cat":"{category}","name":{name},"args":{{{args}}}"#
        );
        self.event('X', started, rest)
    }

    fn operation(&mut self, index: usize, operation: &Operation) -> io::Result<()> {
        let Operation { ref name, ref after, track, ready, started, returned, ended, .. } =
            *operation;
        let category = if operation.is_internal { "engine" } else { "operation" };
        let outcome = match operation.outcome {
            Outcome::Ran => "ran",
            Outcome::Failed => "failed",
            Outcome::Skipped => "skipped",
        };
        let site = operation.location.to_string();
        let (site, parent) = (Quoted(&site), operation.parent.as_slice());
        let waited = Micros(started.saturating_sub(ready));
        let args = format_args!(
            r#""index":{index},"after":{after:?},"child_of":{parent:?},"pushed_at":{site},"outcome":"{outcome}","ready_us":{waited}"#
        );
        self.bar((category, name), (track, started, returned), args)?;
        if ended > returned && !matches!(track, Track::Issuer(_)) {
            let rest = format_args!(r#""cat":"unfinished","id":{index},"name":{}"#, Quoted(name));
            self.event('b', returned, rest)?;
            self.event('e', ended, rest)?;
        }
        Ok(())
    }

    /// Each end binds to the bar that encloses it, so both are put where their bodies start.
    fn arrow(&mut self, id: usize, source: &Operation, target: &Operation) -> io::Result<()> {
        [('s', source), ('f', target)].into_iter().try_for_each(|(phase, operation)| {
            let track = self.thread_ids[&operation.track];
            let rest =
                format_args!(r#""tid":{track},"cat":"order","name":"after","id":{id},"bp":"e""#);
            self.event(phase, operation.started, rest)
        })
    }

    fn slice(&mut self, slice: &Slice) -> io::Result<()> {
        let category = match slice.kind {
            SliceKind::Span => "span",
            SliceKind::Help => "help",
            SliceKind::Device => "device",
        };
        let (operation, detail) = (slice.operation, Quoted(&slice.detail));
        let args = format_args!(r#""operation":{operation},"detail":{detail}"#);
        self.bar((category, &slice.name), (slice.track, slice.started, slice.ended), args)
    }

    /// A counter, since thousands of operations can be ready at once.
    fn ready_counts(&mut self, operations: &[Operation]) -> io::Result<()> {
        let changes = operations.iter().flat_map(|op| [(op.ready, 1), (op.started, -1)]);
        let mut changes: Vec<(Duration, i64)> = changes.collect();
        changes.sort_unstable();
        let mut count = 0;
        changes.chunk_by(|a, b| a.0 == b.0).try_for_each(|simultaneous| {
            count += simultaneous.iter().map(|(_, change)| change).sum::<i64>();
            let rest =
                format_args!(r#""name":"ready and waiting","args":{{"operations":{count}}}"#);
            self.event('C', simultaneous[0].0, rest)
        })
    }
}
