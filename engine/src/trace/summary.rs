//! Where a trace's time went.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{SliceKind, Trace, Track};

/// Where a [`Trace`]'s time went. Print it, or look at its fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// How many operations the trace has.
    pub operations: usize,
    /// How many earlier ones it has [forgotten](Trace::forgotten).
    pub forgotten: u64,
    /// From the first operation's start to the last one's end.
    pub elapsed: Duration,
    /// The work under each name, most first.
    pub names: Vec<NameTotal>,
    /// How long each track was busy. Every worker is listed.
    pub busy: BTreeMap<Track, Duration>,
    /// The longest chain of dependent operations, as indices into the trace.
    pub critical_path: Vec<usize>,
    /// How long that chain takes. No number of threads could finish sooner.
    pub critical_time: Duration,
    /// The names on that chain with their bodies' time there, most first.
    pub critical_names: Vec<(Arc<str>, Duration)>,
}

/// The operations and spans of one name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NameTotal {
    /// The name.
    pub name: Arc<str>,
    /// How many there were. A span with its operation's name is not counted again.
    pub count: usize,
    /// Their time on all tracks together, less that of the spans inside them.
    pub work: Duration,
    /// How long they were ready before they started, added up.
    pub waited: Duration,
}

impl Summary {
    /// The time of all tracks together.
    pub fn work(&self) -> Duration {
        self.busy.values().sum()
    }

    /// The share of the workers' time that went to bodies, from 0 to 1.
    pub fn utilisation(&self) -> f64 {
        let workers = || self.busy.iter().filter(|(track, _)| matches!(track, Track::Worker(_)));
        ratio(workers().map(|(_, busy)| *busy).sum(), self.elapsed * workers().count() as u32)
    }

    /// The speed-up over one thread that the critical path allows, if loops were split no further.
    pub fn possible_speed_up(&self) -> f64 {
        ratio(self.work(), self.critical_time)
    }
}

fn ratio(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() { 0.0 } else { part.div_duration_f64(whole) }
}

/// Time spent on one track under one name.
struct Stretch<'a> {
    track: Track,
    started: Duration,
    ended: Duration,
    name: &'a Arc<str>,
}

impl Trace {
    /// Adds up the time per name and per track, and finds the critical path.
    pub fn summary(&self) -> Summary {
        let mut names = HashMap::<&Arc<str>, NameTotal>::new();
        for operation in &self.operations {
            let total = names.entry(&operation.name).or_default();
            total.count += 1;
            total.waited += operation.started.saturating_sub(operation.ready);
        }
        for span in self.slices.iter().filter(|slice| slice.kind == SliceKind::Span) {
            let is_counted = span.name == self.operations[span.operation].name;
            names.entry(&span.name).or_default().count += usize::from(!is_counted);
        }
        let workers = (0..self.threads).map(|index| (Track::Worker(index as u16), Duration::ZERO));
        let mut busy: BTreeMap<_, _> = workers.collect();
        for (stretch, own_time) in self.own_times() {
            names.entry(stretch.name).or_default().work += own_time;
            *busy.entry(stretch.track).or_default() += own_time;
        }
        let named = |(name, total): (&Arc<str>, _)| NameTotal { name: name.clone(), ..total };
        let mut names: Vec<_> = names.into_iter().map(named).collect();
        names.sort_by(|a, b| (b.work, &a.name).cmp(&(a.work, &b.name)));

        let (critical_time, critical_path) = self.critical_path();
        let mut critical_names = BTreeMap::<_, Duration>::new();
        for operation in critical_path.iter().map(|&index| &self.operations[index]) {
            *critical_names.entry(operation.name.clone()).or_default() +=
                operation.returned.saturating_sub(operation.started);
        }
        let mut critical_names = Vec::from_iter(critical_names);
        critical_names.sort_by_key(|&(_, time)| Reverse(time));

        let first = self.operations.first().map(|operation| operation.started).unwrap_or_default();
        let last = self.operations.iter().map(|operation| operation.ended).max().unwrap_or(first);
        Summary {
            operations: self.operations.len(),
            forgotten: self.forgotten,
            elapsed: last.saturating_sub(first),
            names,
            busy,
            critical_path,
            critical_time,
            critical_names,
        }
    }

    /// Each body and slice, with its time less that of those inside it.
    fn own_times(&self) -> Vec<(Stretch<'_>, Duration)> {
        let bodies = self.operations.iter().map(|op| (op.track, op.started, op.returned, &op.name));
        let slices = self.slices.iter().map(|it| (it.track, it.started, it.ended, &it.name));
        let whole = |(track, started, ended, name)| {
            (Stretch { track, started, ended, name }, Duration::saturating_sub(ended, started))
        };
        let mut all: Vec<_> = bodies.chain(slices).map(whole).collect();
        all.sort_by_key(|(stretch, _)| (stretch.track, stretch.started, Reverse(stretch.ended)));
        let mut open = Vec::<usize>::new();
        for index in 0..all.len() {
            let (Stretch { track, ended, .. }, time) = all[index];
            let is_over = |outer: &Stretch| outer.track != track || outer.ended < ended;
            while open.pop_if(|outer| is_over(&all[*outer].0)).is_some() {}
            if let Some(&outer) = open.last() {
                all[outer].1 = all[outer].1.saturating_sub(time);
            }
            open.push(index);
        }
        all
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: usize = 20;
        const CRITICAL_NAMES: usize = 5;
        let Self { operations, forgotten, elapsed, names, busy, critical_time, .. } = self;
        let work = self.work();
        write!(out, "{operations} operation(s) in {elapsed:.2?}, with {work:.2?} of work")?;
        if *forgotten > 0 {
            write!(out, " ({forgotten} earlier ones are left out)")?;
        }

        write!(out, "\n\n      work  share    count  mean work  mean wait  name")?;
        for NameTotal { name, count, work: own, waited } in names.iter().take(NAMES) {
            let [mean, wait] = [own, waited].map(|sum| sum.div_f64((*count).max(1) as f64));
            let (share, name) = (100.0 * ratio(*own, work), name.escape_debug());
            write!(
                out,
                "\n{own:>10.2?} {share:5.1}% {count:8} {mean:>10.2?} {wait:>10.2?}  {name}"
            )?;
        }
        if names.len() > NAMES {
            write!(out, "\n  and {} more names", names.len() - NAMES)?;
        }

        write!(out, "\n\nThe workers were {:.0}% busy.", 100.0 * self.utilisation())?;
        for (track, busy) in busy.iter().filter(|(track, _)| !matches!(track, Track::Thread(_))) {
            write!(out, "\n{busy:>10.2?} {:5.1}%  {track}", 100.0 * ratio(*busy, *elapsed))?;
        }

        let (length, speed_up) = (self.critical_path.len(), self.possible_speed_up());
        write!(out, "\n\nThe critical path takes {critical_time:.2?} in {length} operation(s)")?;
        write!(out, ", and allows a speed-up of {speed_up:.2}.")?;
        self.critical_names.iter().take(CRITICAL_NAMES).try_for_each(|(name, time)| {
            let share = 100.0 * ratio(*time, *critical_time);
            write!(out, "\n{time:>10.2?} {share:5.1}%  {}", name.escape_debug())
        })
    }
}
