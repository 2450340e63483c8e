//! How errors and observers refer to an operator.

use std::fmt;
use std::sync::Arc;

/// An operator's place in its net, as the file gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperatorInfo {
    /// Its position in the net or subnet, from 0.
    pub index: usize,
    /// Its type, such as `Conv`.
    pub op_type: String,
    /// The names of its inputs.
    pub inputs: Vec<String>,
    /// The names of its outputs.
    pub outputs: Vec<String>,
    /// For an operator in a subnet, the operator and the argument that hold that subnet.
    pub parent: Option<(Arc<OperatorInfo>, &'static str)>,
}

impl OperatorInfo {
    /// This operator, then each that holds it, outwards.
    pub fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |info| Some(&info.parent.as_ref()?.0))
    }

    /// The index of this operator in the net itself, or of the one there that holds it.
    pub fn outermost_index(&self) -> usize {
        self.ancestry().last().map_or(self.index, |info| info.index)
    }
}

impl fmt::Display for OperatorInfo {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (inputs, outputs) = (Listed(&self.inputs), Listed(&self.outputs));
        write!(f, "operator {} ({}: {inputs} -> {outputs})", self.index, self.op_type)?;
        for (parent, argument) in self.ancestry().filter_map(|info| info.parent.as_ref()) {
            write!(f, " in the {argument} of operator {} ({})", parent.index, parent.op_type)?;
        }
        Ok(())
    }
}

/// Shows the first few of some names.
pub(crate) struct Listed<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Listed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 10;
        for (position, name) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{}{name}", if position == 0 { "" } else { ", " })?;
        }
        match self.0.len() {
            0 => f.write_str("nothing"),
            len if len > SHOWN => write!(f, " and {} more", len - SHOWN),
            _ => Ok(()),
        }
    }
}
