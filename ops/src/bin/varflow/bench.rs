//! `varflow bench`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use varflow_ops::net::{Device, Statistics};

use crate::Result;
use crate::session::{Session, Setup};

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    setup: Setup,
    /// How many runs come before the timed ones
    #[arg(long, value_name = "N", default_value_t = 3)]
    warmup: u32,
    /// How many runs are timed
    #[arg(long, value_name = "N", default_value = "20")]
    iters: NonZeroU32,
    /// Also time each operator, in as many further runs
    #[arg(long)]
    per_op: bool,
    /// Print one line of JSON; `ms_per_iter` is the median
    #[arg(long)]
    json: bool,
}

/// The mean time of an operator in one run, over all its executions there.
struct OperatorTime {
    /// Its index, after those of the operators that hold it.
    place: String,
    op_type: String,
    output: String,
    /// Where it ran.
    device: String,
    ms: f64,
}

impl Bench {
    pub fn execute(self) -> Result {
        let session = Session::open(&self.setup)?;
        time_runs(&session, self.warmup)?;
        let mut times = session.traced(|| time_runs(&session, self.iters.get()))?;
        times.sort_by(f64::total_cmp);
        let count = times.len();
        let median = times[(count - 1) / 2].midpoint(times[count / 2]);
        let (min, p95) = (times[0], times[(count * 95).div_ceil(100) - 1]);
        let operators = if self.per_op { self.time_operators(&session)? } else { Vec::new() };
        let threads = session.threads();
        session.finish()?;

        let mut out = io::stdout().lock();
        if self.json {
            let mut report = json!({
                "ms_per_iter": median, "min_ms": min, "p95_ms": p95, "iters": count, "threads": threads,
            });
            if self.per_op {
                let entry = |OperatorTime { place, op_type, output, device, ms }| json!({"operator": place, "type": op_type, "output": output, "device": device, "ms": ms});
                report["per_op"] = operators.into_iter().map(entry).collect();
            }
            return Ok(writeln!(out, "{report}")?);
        }
        print_operators(&mut out, &operators)?;
        write!(out, "median {median:.4} ms, minimum {min:.4} ms, 95th percentile {p95:.4} ms")?;
        Ok(writeln!(out, " ({count} runs, {threads} threads)")?)
    }

    /// Observing has a cost, so these runs are not among the timed ones.
    fn time_operators(&self, session: &Session) -> Result<Vec<OperatorTime>> {
        let statistics = Arc::new(Statistics::default());
        session.net.observe(statistics.clone());
        time_runs(session, self.iters.get())?;
        let operators = statistics.operators().into_iter().map(|(info, times)| {
            let mut place: Vec<_> = info.ancestry().map(|info| info.index.to_string()).collect();
            place.reverse();
            let devices: Vec<_> =
                statistics.devices_of(&info).iter().map(Device::to_string).collect();
            OperatorTime {
                place: place.join("."),
                op_type: info.op_type.clone(),
                output: info.outputs.first().cloned().unwrap_or_default(),
                device: devices.join("+"),
                ms: milliseconds(times.took / self.iters.get()),
            }
        });
        Ok(operators.collect())
    }
}

fn time_runs(session: &Session, count: u32) -> Result<Vec<f64>> {
    let time = |_| {
        session.renew_inputs()?;
        let started = Instant::now();
        session.run()?;
        Ok(milliseconds(started.elapsed()))
    };
    (0..count).map(time).collect()
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

fn print_operators(out: &mut impl Write, operators: &[OperatorTime]) -> io::Result<()> {
    let mut by_type = BTreeMap::<&str, (f64, usize)>::new();
    for OperatorTime { place, op_type, output, device, ms } in operators {
        writeln!(out, "{ms:10.4} ms  {device:<6} {place:>6} {op_type} -> {output}")?;
        let (total, count) = by_type.entry(op_type).or_default();
        (*total, *count) = (*total + ms, *count + 1);
    }
    let mut by_type: Vec<_> = by_type.into_iter().collect();
    by_type.sort_by(|(_, (a, _)), (_, (b, _))| b.total_cmp(a));
    if !by_type.is_empty() {
        writeln!(out, "By type:")?;
    }
    by_type
        .iter()
        .try_for_each(|(op_type, (ms, count))| writeln!(out, "{ms:10.4} ms  {count:>6} {op_type}"))
}
