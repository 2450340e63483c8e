//! Learning-rate schedules.

use super::{
    Args, Declaration, FromValue, Inputs, OpError, Operator, OutputTypes, Outputs, Registry,
    Result, ensure,
};
use crate::array::{DType, Shape};

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        Declaration::new("LearningRate", LearningRate::new)
            .doc(include_str!("learning_rate.md"))
            .signature("iteration -> rate")
            .bare_argument("base_lr", "The rate that the policy's factor multiplies.")
            .bare_argument("policy", "The policy's name.")
            .pure(),
    );
}

/// The factor at an iteration, which is not negative.
type Policy = Box<dyn Fn(i64) -> f32 + Send + Sync>;

struct LearningRate {
    base: f32,
    policy: Policy,
}

impl LearningRate {
    fn new(args: &mut Args) -> Result<Self> {
        let base = args.get("base_lr")?;
        let policy = Settings { args, prefix: String::new(), base }
            .policy(&args.get::<String>("policy")?)?;
        Ok(Self { base, policy })
    }
}

impl Operator for LearningRate {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        inputs.expect_len(0, DType::I64, 1)?;
        ensure!(inputs.known_integer(0)?.is_none_or(|at| at >= 0), "the iteration is negative");
        outputs.set(0, DType::F32, Shape::scalar());
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        outputs.slice(0)?[0] = self.base * (self.policy)(inputs.scalar(0)?);
        Ok(())
    }
}

/// A policy's arguments. Their defaults depend on the policy, and in a composite their names have
/// a prefix, so they are not declared.
struct Settings<'a> {
    args: &'a Args<'a>,
    prefix: String,
    base: f32,
}

impl Settings<'_> {
    fn get<T: FromValue>(&self, name: &'static str, default: T) -> Result<T> {
        let given = self.args.undeclared(&format!("{}{name}", self.prefix));
        given
            .cloned()
            .map_or(Ok(default), T::from_value)
            .map_err(|why| OpError::argument(name, why))
    }

    fn float(&self, name: &'static str, default: f32) -> Result<f32> {
        self.get(name, default)
    }

    fn count(&self, name: &'static str, default: i64) -> Result<i64> {
        Ok(self.get(name, default as usize)? as i64)
    }

    /// A count that is divided by.
    fn period(&self, name: &'static str, default: i64) -> Result<i64> {
        match self.count(name, default)? {
            0 => Err(OpError::argument(name, "must be given, and positive")),
            period => Ok(period),
        }
    }

    fn policy(&self, name: &str) -> Result<Policy> {
        Ok(match name {
            "fixed" => Box::new(|_| 1.0),
            "step" => {
                let (gamma, size) = (self.float("gamma", 0.0)?, self.period("stepsize", 0)?);
                Box::new(move |at| gamma.powf((at / size) as f32))
            }
            "exp" => {
                let gamma = self.float("gamma", 0.0)?;
                Box::new(move |at| gamma.powf(at as f32))
            }
            "inv" => self.inverse()?,
            "poly" => {
                let (power, end) = (self.float("power", 0.0)?, self.period("max_iter", 0)?);
                Box::new(move |at| (1.0 - at as f32 / end as f32).powf(power))
            }
            "alter" => self.alternating()?,
            "gate" => {
                let (first, second) =
                    (self.float("multiplier_1", 1.0)?, self.float("multiplier_2", 1.0)?);
                then(constant(first), self.count("num_iter", 0)?, constant(second))
            }
            "constantWarmup" => then(
                constant(self.float("multiplier", 0.5)?),
                self.count("num_iter", 0)?,
                constant(1.0),
            ),
            "pieceWarmup" => {
                let (first, second) = (self.count("n1", 0)?, self.count("n2", 0)?);
                let [m1, m2, m3] =
                    ["m1", "m2", "m3"].map(|name| self.float(name, 0.5).map(constant));
                then(m1?, first, then(m2?, second - first, m3?))
            }
            "linearWarmup" => self.ramp_then(constant(1.0))?,
            "hill" => {
                let (inverse, floor) = (self.inverse()?, self.float("end_multiplier", 0.0)?);
                self.ramp_then(Box::new(move |at| inverse(at).max(floor)))?
            }
            "slope" => self.slope()?,
            "cyclical" => self.cyclical(["max_lr", "stepsize", "decay"], 0.005, 0)?,
            "cosine" => self.cosine(["min_lr", "max_lr", "period", "t_mult", "lr_shrink"])?,
            "constantThenLinearWarmup" => self.warm_up_then(constant(1.0))?,
            "compositeCyclical" => {
                let names = ["cyclical_max_lr", "cyclical_step_size", "cyclical_decay"];
                self.warm_up_then(self.cyclical(names, 0.05, 1_000_000)?)?
            }
            "compositeCosine" => self.warm_up_then(self.cosine([
                "cosine_min_lr",
                "cosine_max_lr",
                "cosine_period",
                "cosine_t_mult",
                "cosine_lr_shrink",
            ])?)?,
            "composite" if self.prefix.is_empty() => self.composite()?,
            _ => return Err(OpError::argument("policy", format!("names no policy: {name:?}"))),
        })
    }

    fn inverse(&self) -> Result<Policy> {
        let (gamma, power) = (self.float("gamma", 0.0)?, self.float("power", 0.0)?);
        Ok(Box::new(move |at| (1.0 + gamma * at as f32).powf(-power)))
    }

    fn alternating(&self) -> Result<Policy> {
        let (active, inactive) =
            (self.count("active_period", 0)?, self.count("inactive_period", 0)?);
        let (active_first, period) =
            (self.get("active_first", true)?, active.saturating_add(inactive));
        ensure!(period > 0, "`active_period` or `inactive_period` must be positive");
        let first = if active_first { active } else { inactive };
        Ok(Box::new(move |at| f32::from((at % period < first) == active_first)))
    }

    fn slope(&self) -> Result<Policy> {
        let (start, end) = (self.count("num_iter_1", 0)?, self.count("num_iter_2", 0)?);
        let (high, low) = (self.float("multiplier_1", 0.0)?, self.float("multiplier_2", 0.0)?);
        let line = move |at| (high + at as f32 * (low - high) / (end - start) as f32).max(low);
        Ok(then(constant(high), start, Box::new(line)))
    }

    fn ramp_then(&self, rest: Policy) -> Result<Policy> {
        let length = self.count("num_iter", 0)?;
        Ok(then(ramp(self.float("start_multiplier", 0.0)?, length), length, rest))
    }

    fn warm_up_then(&self, rest: Policy) -> Result<Policy> {
        let start = self.float("start_warmup_multiplier", 0.1)?;
        let flat = self.count("constant_warmup_num_iter", 10_000_000)?;
        let rising = self.count("linear_warmup_num_iter", 10_000_000)?;
        Ok(then(constant(start), flat, then(ramp(start, rising), rising, rest)))
    }

    fn cyclical(&self, names: [&'static str; 3], peak: f32, half: i64) -> Result<Policy> {
        let height = self.float(names[0], peak)?.abs() / self.base.abs() - 1.0;
        let (half, decay) = (self.period(names[1], half)?, self.float(names[2], 1.0)?);
        Ok(Box::new(move |at| {
            let (halves, within) = (at / half, (at % half) as f32 / half as f32);
            let rise = if halves % 2 == 0 { within } else { 1.0 - within };
            1.0 + height * rise * decay.powf((halves / 2) as f32)
        }))
    }

    fn cosine(&self, names: [&'static str; 5]) -> Result<Policy> {
        let float = |at: usize, default| self.float(names[at], default).map(f64::from);
        let (low, high, growth, shrink) =
            (float(0, 0.1)?, float(1, 0.5)?, float(3, 1.0)?, float(4, 0.99)?);
        let period = self.period(names[2], 50)? as f64;
        Ok(Box::new(move |at| {
            let periods = at as f64 / period;
            let (cycle, phase) = if growth == 1.0 {
                (periods.floor(), periods.fract())
            } else {
                let cycle = ((1.0 - periods * (1.0 - growth)).ln() / growth.ln()).floor();
                let length = growth.powf(cycle);
                (cycle, (periods - (1.0 - length) / (1.0 - growth)) / length)
            };
            let wave = 0.5 * (1.0 + (std::f64::consts::PI * phase).cos());
            (shrink.powf(cycle) * (low + (high - low) * wave)) as f32
        }))
    }

    fn composite(&self) -> Result<Policy> {
        let lengths: Vec<usize> = self.get("sub_policy_num_iters", vec![])?;
        if lengths.is_empty() || lengths.contains(&0) {
            return Err(OpError::argument("sub_policy_num_iters", "must list positive lengths"));
        }
        let (mut stages, mut start) = (Vec::new(), 1i64);
        for (index, length) in lengths.into_iter().enumerate() {
            let stage = Settings { prefix: format!("sub_policy_{index}_"), ..*self };
            let policy = stage.policy(&stage.get("policy", String::new())?)?;
            stages.push((start, stage.float("lr_scale", 1.0)?, policy));
            start = start.saturating_add(length as i64);
        }
        Ok(Box::new(move |at| {
            let (_, scale, policy) =
                &stages[stages.partition_point(|stage| stage.0 <= at).max(1) - 1];
            scale * policy(at)
        }))
    }
}

fn constant(factor: f32) -> Policy {
    Box::new(move |_| factor)
}

/// A line from `start` to 1 in `length` iterations.
fn ramp(start: f32, length: i64) -> Policy {
    Box::new(move |at| start + (1.0 - start) * at as f32 / length as f32)
}

/// `first` for `length` iterations, and then `rest`, which counts from 0 again.
fn then(first: Policy, length: i64, rest: Policy) -> Policy {
    Box::new(move |at| if at < length { first(at) } else { rest(at.saturating_sub(length)) })
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn policies() {
        let policy = |name| {
            case("LearningRate").arg("base_lr", -2.0).arg("policy", name).input(array([1], [6i64]))
        };
        let warm =
            |name| policy(name).arg("constant_warmup_num_iter", 2).arg("linear_warmup_num_iter", 2);
        let composite = policy("composite")
            .arg("sub_policy_num_iters", [5, 5])
            .arg("sub_policy_0_policy", "fixed");
        for (case, factor) in [
            (policy("fixed"), 1.0),
            (policy("step").arg("stepsize", 3).arg("gamma", 0.5), 0.25),
            (policy("exp").arg("gamma", 2.0), 64.0),
            (policy("inv").arg("gamma", 0.5).arg("power", 1.0), 0.25),
            (policy("poly").arg("max_iter", 12).arg("power", 2.0), 0.25),
            (policy("alter").arg("active_period", 1).arg("inactive_period", 3), 0.0),
            (policy("gate").arg("num_iter", 6).arg("multiplier_2", 3.0), 3.0),
            (policy("pieceWarmup").arg("n1", 2).arg("n2", 7).arg("m2", 3.0), 3.0),
            (policy("linearWarmup").arg("num_iter", 8), 0.75),
            (policy("hill").arg("num_iter", 5).arg("gamma", 1.0).arg("power", 1.0), 0.5),
            (
                policy("slope").arg("num_iter_1", 5).arg("num_iter_2", 9).arg("multiplier_1", 1.0),
                0.75,
            ),
            (policy("cyclical").arg("stepsize", 4).arg("max_lr", 6.0), 2.0),
            (policy("cosine").arg("period", 12), 0.3),
            (warm("compositeCosine").arg("cosine_period", 4), 0.3),
            (composite.arg("sub_policy_1_policy", "fixed").arg("sub_policy_1_lr_scale", 3.0), 3.0),
        ] {
            case.gives([f32s([], [-2.0 * factor])]);
        }
        policy("step").fails("`stepsize` must be given");
        policy("steps").fails("names no policy");
    }
}
