//! An observer that adds up times.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Device, NetError, Observer, OperatorEvent, OperatorInfo, PartEvent};

/// Adds up the times of one net's operators and parts. Attach it with
/// [`Net::observe`](super::Net::observe).
#[derive(Default)]
pub struct Statistics {
    operators: Mutex<BTreeMap<Path, (Arc<OperatorInfo>, Times)>>,
    placements: Mutex<BTreeMap<Path, BTreeSet<Device>>>,
    parts: Mutex<BTreeMap<usize, (Device, Times)>>,
}

/// The subnet and index of an operator and of each that holds it, outermost first.
type Path = Vec<(&'static str, usize)>;

/// Totals over some executions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Times {
    /// How many there were.
    pub count: u64,
    /// The time spent ready, but without a worker. Only parts wait.
    pub waited: Duration,
    /// The time spent running.
    pub took: Duration,
}

impl Times {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.waited += other.waited;
        self.took += other.took;
    }
}

impl Statistics {
    /// The operators that have run, in order. One with subnets includes the time of theirs, which
    /// follow it. Operators that were fused count as one of them.
    pub fn operators(&self) -> Vec<(Arc<OperatorInfo>, Times)> {
        self.operators.lock().values().cloned().collect()
    }

    /// The devices that an operator has run on.
    pub fn devices_of(&self, operator: &OperatorInfo) -> BTreeSet<Device> {
        self.placements.lock().get(&path_of(operator)).cloned().unwrap_or_default()
    }

    /// The parts that have run, by position, each with its device.
    pub fn parts(&self) -> BTreeMap<usize, (Device, Times)> {
        self.parts.lock().clone()
    }

    /// The totals of the parts on each device.
    pub fn devices(&self) -> BTreeMap<Device, Times> {
        let mut totals = BTreeMap::<Device, Times>::new();
        for &(device, times) in self.parts.lock().values() {
            totals.entry(device).or_default().add(times);
        }
        totals
    }
}

fn path_of(operator: &OperatorInfo) -> Path {
    let place =
        |info: &OperatorInfo| (info.parent.as_ref().map_or("", |parent| parent.1), info.index);
    let mut path: Path = operator.ancestry().map(place).collect();
    path.reverse();
    path
}

impl Observer for Statistics {
    fn operator_stopped(&self, event: &OperatorEvent, took: Duration, _: Option<&NetError>) {
        let path = path_of(event.operator);
        self.placements.lock().entry(path.clone()).or_default().insert(event.device);
        let mut operators = self.operators.lock();
        let entry =
            operators.entry(path).or_insert_with(|| (Arc::clone(event.operator), Times::default()));
        entry.1.add(Times { count: 1, waited: Duration::ZERO, took });
    }

    fn part_ran(&self, &PartEvent { part, device, waited, took }: &PartEvent) {
        let mut parts = self.parts.lock();
        parts.entry(part).or_insert((device, Times::default())).1.add(Times {
            count: 1,
            waited,
            took,
        });
    }
}
