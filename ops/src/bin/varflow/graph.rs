//! `varflow graph`.

use std::fs::File;
use std::path::PathBuf;

use varflow_ops::drawing::Drawing;

use crate::outline::Outline;
use crate::sources::Sources;
use crate::{Result, about};

#[derive(clap::Args)]
#[command(mut_arg("net", |net| net.help("The net, or a trace whose name ends in .json")))]
pub struct Graph {
    #[command(flatten)]
    sources: Sources,
    /// Where the picture goes
    #[arg(long, value_name = "FILE.svg|FILE.dot")]
    output: PathBuf,
}

impl Graph {
    pub fn execute(self) -> Result {
        self.sources.check_destination(&self.output, &[&self.sources.load])?;
        let drawing = match self.of_trace() {
            // A net may have any extension, this one included.
            Some(Err(not_a_trace)) => self.of_net().map_err(|_| not_a_trace)?,
            drawing => drawing.unwrap_or_else(|| self.of_net())?,
        };
        Ok(drawing.save(&self.output)?)
    }

    fn of_net(&self) -> Result<Drawing> {
        let Outline { net, data, .. } = Outline::of(&self.sources)?;
        Ok(Drawing::of_net(&net, data.iter().map(String::as_str)))
    }

    fn of_trace(&self) -> Option<Result<Drawing>> {
        let path = &self.sources.net;
        let read = || Drawing::of_trace_json(File::open(path)?);
        path.extension()?.eq_ignore_ascii_case("json").then(|| read().map_err(|it| about(path, it)))
    }
}
