//! What tests inject, and what they count.

use std::collections::BTreeMap;

/// Fires once, after a number of occasions have passed.
#[derive(Default)]
pub struct Countdown(Option<u64>);

impl Countdown {
    pub fn set(&mut self, skip: u64) {
        self.0 = Some(skip);
    }

    pub fn fires(&mut self) -> bool {
        let fires = self.0 == Some(0);
        self.0 = self.0.and_then(|left| left.checked_sub(1));
        fires
    }
}

pub struct Settings {
    pub order: fastrand::Rng,
    /// Bytes on each device.
    pub memory: usize,
    pub held: bool,
    pub dropped_wait: Countdown,
    pub faulty_launch: Countdown,
    /// When a symbol is to fail, and with which status.
    pub failures: BTreeMap<String, (Countdown, u32)>,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self {
            order: fastrand::Rng::with_seed(variable("SEED").unwrap_or(0)),
            memory: variable("MEMORY").unwrap_or(4 << 30) as usize,
            held: false,
            dropped_wait: Countdown(variable("DROP_WAIT")),
            faulty_launch: Countdown(variable("FAULT_AT")),
            failures: BTreeMap::new(),
        }
    }
}

/// The number in `VARFLOW_STAND_IN_{suffix}`.
pub fn variable(suffix: &str) -> Option<u64> {
    let name = format!("VARFLOW_STAND_IN_{suffix}");
    let number = std::env::var(&name).ok()?.parse();
    Some(number.unwrap_or_else(|error| panic!("{name}: {error}")))
}

#[derive(Default)]
pub struct Counts {
    pub calls: BTreeMap<&'static str, u64>,
    pub rejections: Vec<String>,
    pub host_synchronisations: u64,
    pub needless_waits: u64,
}
