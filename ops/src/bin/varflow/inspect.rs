//! `varflow inspect`.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::Result;
use crate::outline::Outline;
use crate::sources::Sources;

const SHOWN_WEIGHTS: usize = 6;

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    sources: Sources,
}

impl Inspect {
    pub fn execute(self) -> Result {
        let outline = Outline::of(&self.sources)?;
        let Outline { net, counts, unsupported, data, weights, results, .. } = &outline;
        let out = &mut io::stdout().lock();
        writeln!(out, "Net {:?}", net.name())?;

        writeln!(out, "\nInputs to feed: {}", data.len())?;
        list(out, data.iter().map(|name| outline.describe(name)))?;
        let source = match self.sources.init {
            Some(_) => "",
            None => " (told by their use; give them with --init INIT)",
        };
        writeln!(out, "\nWeights and state: {}{source}", weights.len())?;
        list(out, weights.iter().take(SHOWN_WEIGHTS).map(|name| outline.describe(name)))?;
        if weights.len() > SHOWN_WEIGHTS {
            writeln!(out, "  and {} more", weights.len() - SHOWN_WEIGHTS)?;
        }
        writeln!(out, "\nOutputs: {}", results.len())?;
        list(out, results.iter().map(|name| name.escape_debug()))?;

        writeln!(out, "\nOperators: {}", counts.values().sum::<usize>())?;
        let mut counts: Vec<_> = counts.iter().collect();
        counts.sort_by_key(|&(_, count)| Reverse(count));
        list(out, counts.iter().map(|(name, count)| format!("{count:5} {}", name.escape_debug())))?;

        let (parts, in_turn) = (net.parts().len(), net.part_graph().longest_path().len());
        writeln!(out, "\nParts: {parts}, of which {in_turn} on the longest path")?;
        let path = net.graph().longest_path();
        write!(out, "Longest path: {} operators", path.len())?;
        if let Some((&first, &last)) = path.first().zip(path.last()) {
            let [first, last] = [first, last].map(|node| &net.nodes()[node]);
            let (from, to) = (first.op_type.escape_debug(), last.op_type.escape_debug());
            write!(
                out,
                ", from operator {} ({from}) to operator {} ({to})",
                first.index, last.index
            )?;
        }

        writeln!(out, "\n\nUnsupported operator types: {}", unsupported.len())?;
        Ok(list(out, unsupported.iter().map(|name| name.escape_debug()))?)
    }
}

impl Outline {
    fn describe(&self, name: &str) -> String {
        match self.workspace.fetch(name) {
            Ok(array) => format!("{}: {}", name.escape_debug(), array.ty()),
            Err(_) => name.escape_debug().to_string(),
        }
    }
}

fn list(out: &mut impl Write, mut items: impl Iterator<Item: std::fmt::Display>) -> io::Result<()> {
    items.try_for_each(|item| writeln!(out, "  {item}"))
}
