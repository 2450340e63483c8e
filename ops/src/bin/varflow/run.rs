//! `varflow run`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use varflow_ops::with_element;

use crate::Result;
use crate::session::{Session, Setup};

/// A run that has lasted this long shows its progress, if standard error is a terminal.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    setup: Setup,
    /// How many times to run the net
    #[arg(long, value_name = "N", default_value_t = 1)]
    iters: u64,
}

impl Run {
    pub fn execute(self) -> Result {
        let session = Session::open(&self.setup)?;
        session.traced(|| self.iterate(&session))?;
        let results = session.finish()?;
        if self.setup.output.is_none() {
            let mut out = io::stdout().lock();
            for (name, array) in results {
                writeln!(out, "{name}: {}", array.ty())?;
                with_element!(array.dtype(), T => writeln!(out, "{}", array.view::<T>()?))?;
            }
        }
        Ok(())
    }

    fn iterate(&self, session: &Session) -> Result {
        let started = Instant::now();
        let mut progress = None;
        for done in 1..=self.iters {
            session.run()?;
            if done < self.iters && started.elapsed() > PATIENCE {
                progress.get_or_insert_with(|| progress_bar(self.iters)).set_position(done);
            }
        }
        Ok(())
    }
}

fn progress_bar(iterations: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} iterations, {eta} left");
    ProgressBar::new(iterations).with_style(style.expect("the template is valid"))
}
