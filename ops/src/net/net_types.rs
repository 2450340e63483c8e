//! What a net's `type` field means.

use std::collections::HashMap;
use std::sync::Arc;

use super::{NetDef, NetError, Partition};

/// The type that a net without one has.
const PARALLEL: &str = "async_scheduling";

/// A way of compiling a net.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// How operators are merged into parts.
    pub partition: Partition,
    /// Whether every operator waits for the one before it, and so is skipped once any has failed.
    pub stops_at_failure: bool,
}

type Scheduler = Arc<dyn Fn(&NetDef) -> Schedule + Send + Sync>;

/// Maps net types to ways of compiling. The default has Caffe2's types.
///
/// ```
/// use varflow_ops::net::{NetDef, NetTypes, Partition, Schedule};
///
/// let singles = Schedule { partition: Partition::Singles, stops_at_failure: false };
/// let mut types = NetTypes::default();
/// types.register("unmerged", move |_| singles);
/// types.override_with("dag,unmerged")?;
/// assert_eq!(types.schedule(&NetDef::new("n").with_type("dag"))?, singles);
/// # Ok::<(), varflow_ops::net::NetError>(())
/// ```
#[derive(Clone)]
pub struct NetTypes {
    schedulers: HashMap<String, Scheduler>,
    mapping: HashMap<String, String>,
}

impl Default for NetTypes {
    fn default() -> Self {
        let mapping = [
            ("", PARALLEL),
            ("dag", PARALLEL),
            ("prof_dag", PARALLEL),
            ("parallel", PARALLEL),
            ("async_dag", PARALLEL),
            ("async_polling", PARALLEL),
            ("async_simple", "simple"),
            ("simple_refcount", "simple"),
        ];
        let mapping = mapping.map(|(from, to)| (from.to_owned(), to.to_owned())).into();
        let mut types = Self { schedulers: HashMap::new(), mapping };
        types.register(PARALLEL, |_| Schedule::default());
        types.register("simple", |_| Schedule {
            partition: Partition::Whole,
            stops_at_failure: true,
        });
        types
    }
}

impl NetTypes {
    /// Adds a type, or replaces one.
    pub fn register(
        &mut self,
        net_type: &str,
        schedule: impl Fn(&NetDef) -> Schedule + Send + Sync + 'static,
    ) {
        self.mapping.remove(net_type);
        self.schedulers.insert(net_type.to_owned(), Arc::new(schedule));
    }

    /// Compiles some types as others, given as `from,to,from,to` and so on.
    pub fn override_with(&mut self, pairs: &str) -> Result<(), NetError> {
        let names: Vec<_> = pairs.split(',').map(str::trim).collect();
        let (pairs, [] | [""]) = names.as_chunks() else {
            return Err(NetError::Invalid(format!("{pairs:?} is not a list of from,to pairs")));
        };
        let resolved: Vec<_> = (pairs.iter())
            .map(|&[from, to]| Ok((from.to_owned(), self.resolve(to)?.to_owned())))
            .collect::<Result<_, NetError>>()?;
        self.mapping.extend(resolved);
        Ok(())
    }

    /// How `net` is to be compiled, given its `type` and `num_workers`.
    pub fn schedule(&self, net: &NetDef) -> Result<Schedule, NetError> {
        let schedule = self.schedulers[self.resolve(net.r#type())?](net);
        match net.num_workers {
            Some(..=0) => Err(NetError::Invalid(format!(
                "num_workers must be positive, but is {}",
                net.num_workers()
            ))),
            Some(1) => Ok(Schedule { partition: Partition::Whole, ..schedule }),
            _ => Ok(schedule),
        }
    }

    /// The registered type that `net_type` stands for.
    fn resolve<'a>(&'a self, net_type: &'a str) -> Result<&'a str, NetError> {
        let resolved = self.mapping.get(net_type).map_or(net_type, String::as_str);
        if self.schedulers.contains_key(resolved) {
            return Ok(resolved);
        }
        let names = self.schedulers.keys().chain(self.mapping.keys()).map(String::as_str);
        let mut known: Vec<_> = names.filter(|name| !name.is_empty()).collect();
        known.sort_unstable();
        known.dedup();
        let known = known.join(", ");
        Err(NetError::Invalid(format!("unknown net type `{net_type}`; the types are {known}")))
    }
}
