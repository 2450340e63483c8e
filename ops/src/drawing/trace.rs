//! The operations of a trace as a drawing.

use std::io::{BufReader, Read};
use std::time::Duration;

use serde::Deserialize;
use varflow::trace::{Outcome, Trace};

use super::{Arrow, Drawing, Kind, Line};
use crate::files::Problem;

/// What a trace, in memory or in a file, says of one operation.
struct Pushed<'a> {
    name: &'a str,
    took: Duration,
    is_internal: bool,
    ran: bool,
    after: &'a [usize],
    parent: &'a [usize],
}

#[derive(Deserialize)]
struct File {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    name: String,
    cat: String,
    dur: f64,
    args: Args,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    index: Option<usize>,
    after: Vec<usize>,
    child_of: Vec<usize>,
    outcome: String,
}

impl Drawing {
    /// The operations that a program pushed, each with its body's time. Failed and skipped ones
    /// are red, and a dashed arrow leads from a nested operation to its first children.
    pub fn of_trace(trace: &Trace) -> Self {
        Self::of_pushes(trace.operations.iter().map(|operation| Pushed {
            name: &operation.name,
            took: operation.returned.saturating_sub(operation.started),
            is_internal: operation.is_internal,
            ran: operation.outcome == Outcome::Ran,
            after: &operation.after,
            parent: operation.parent.as_slice(),
        }))
    }

    /// [`of_trace`](Self::of_trace), from what [`Trace::write_json`] wrote.
    pub fn of_trace_json(json: impl Read) -> Result<Self, Problem> {
        let file: File = serde_json::from_reader(BufReader::new(json))
            .map_err(|error| Problem::Malformed(format!("this is not a trace: {error}")))?;
        let operations = || file.events.iter().filter(|event| event.args.index.is_some());
        if !operations().zip(0..).all(|(event, index)| event.args.index == Some(index)) {
            return Err(Problem::malformed("the trace's operations are not in varflow's order"));
        }
        Ok(Self::of_pushes(operations().map(|event| Pushed {
            name: &event.name,
            took: Duration::try_from_secs_f64(event.dur / 1e6).unwrap_or_default(),
            is_internal: event.cat == "engine",
            ran: event.args.outcome == "ran",
            after: &event.args.after,
            parent: &event.args.child_of,
        })))
    }

    fn of_pushes<'a>(operations: impl Iterator<Item = Pushed<'a>>) -> Self {
        let (mut nodes, mut arrows) = (Vec::new(), Vec::new());
        // The nodes that stand for each operation: for one that is left out, those before it.
        let mut stand_ins = Vec::<Vec<usize>>::new();
        for Pushed { name, took, is_internal, ran, after, parent } in operations {
            let nodes_of = |earlier: &[usize]| {
                let known = earlier.iter().filter_map(|&index| stand_ins.get(index));
                let mut nodes: Vec<_> = known.flatten().copied().collect();
                nodes.sort_unstable();
                nodes.dedup();
                nodes
            };
            if is_internal {
                stand_ins.push(nodes_of(after));
                continue;
            }
            let to = nodes.len();
            let parent = if after.is_empty() { parent } else { &[] };
            for (earlier, is_dashed) in [(after, false), (parent, true)] {
                arrows.extend(nodes_of(earlier).into_iter().map(|from| Arrow {
                    from,
                    to,
                    is_dashed,
                }));
            }
            let kind = if ran { Kind::Operation } else { Kind::Failed };
            nodes.push(Line::new(kind, name, &format!("{took:.1?}")));
            stand_ins.push(vec![to]);
        }
        Self::of_nodes(nodes, arrows)
    }
}
