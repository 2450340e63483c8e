//! A channel shuffle that reads its parts before they are joined, and writes them already split.

use smallvec::SmallVec;

use super::{Label, blame, build};
use crate::array::Blob;
use crate::kernels::block::Block;
use crate::kernels::image::{Pile, deal};
use crate::operators::{
    Input, Inputs, Op, OpError, Operand, Operator, OutputTypes, Outputs, Result, Role,
};

/// A concatenation, a shuffle and a split along the last dimension, or two of them. Its inputs are
/// the first's, and its outputs the last's.
#[derive(Clone)]
pub(crate) struct Deal(Vec<(Op, Label)>);

impl Deal {
    /// The operator that computes `first` and then `second`, which has one input, if one pass can.
    pub fn op(first: (&Op, Label), second: (&Op, Label)) -> Option<Op> {
        let earlier = first.0.downcast_ref::<Self>();
        let last = earlier.and_then(|deal| deal.0.last()).map_or(first.0, |step| &step.0);
        let roles = (last.operator().role(), second.0.operator().role());
        matches!(roles, (Role::Concat(-1), Role::Shuffle(_)) | (Role::Shuffle(_), Role::Split(-1)))
            .then(|| {
                let mut steps =
                    earlier.map_or_else(|| vec![(first.0.clone(), first.1)], |deal| deal.0.clone());
                steps.push((second.0.clone(), second.1));
                build(first.0.name(), Self(steps), first.0.counts().0, second.0.counts().1)
            })
    }

    /// The shuffle's groups, unless one of them lies in two inputs.
    fn piles<'a>(&self, inputs: &Inputs<'a>) -> Option<SmallVec<[Pile<'a>; 4]>> {
        let groups = self.0.iter().find_map(|(op, _)| match op.operator().role() {
            Role::Shuffle(groups) => Some(groups),
            _ => None,
        })?;
        let parts = (0..inputs.len())
            .map(|input| Some((inputs.slice(input).ok()?, *inputs.shape(input).ok()?.last()?)));
        let parts: SmallVec<[(&[f32], usize); 4]> = parts.collect::<Option<_>>()?;
        let size = parts.iter().map(|part| part.1).sum::<usize>() / groups;
        let piles = |&(values, stride): &(&'a [f32], usize)| {
            (0..stride).step_by(size).map(move |start| Pile { values: &values[start..], stride })
        };
        parts.iter().all(|part| part.1 % size == 0).then(|| parts.iter().flat_map(piles).collect())
    }

    fn run_one_by_one(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let mut results = Vec::new();
        for (op, label) in &self.0 {
            let given = (0..inputs.len()).filter_map(|input| inputs.blob(input));
            let blobs: Vec<_> = results
                .first()
                .map_or_else(|| given.map(Input::Blob).collect(), |blob| vec![Input::Blob(blob)]);
            let mut next: Vec<_> = (0..op.counts().1).map(|_| Blob::Unset).collect();
            op.run(&blobs, &mut Vec::from_iter(&mut next), None)
                .map_err(|error| blame(label, error))?;
            results = next;
        }
        results
            .into_iter()
            .enumerate()
            .try_for_each(|(output, result)| outputs.blob(output).map(|blob| *blob = result))
    }
}

impl Operator for Deal {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        for (position, (op, label)) in self.0.iter().enumerate() {
            let types = match outputs.first() {
                _ if position == 0 => op.infer(inputs.operands()),
                Some(Some(ty)) => op.infer(&[Operand::Type(ty)]),
                _ => Err(OpError::NotAnArray { input: 0 }),
            };
            *outputs = types.map_err(|error| blame(label, error))?;
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let width = |outputs: &mut Outputs, output| {
            Result::<_>::Ok(outputs.array(output)?.shape().last().copied().unwrap_or(0))
        };
        let widths: SmallVec<[_; 4]> =
            (0..outputs.len()).map(|output| width(outputs, output)).collect::<Result<_>>()?;
        let piles =
            self.piles(inputs).filter(|piles| widths.iter().all(|width| width % piles.len() == 0));
        let Some(mut piles) = piles else { return self.run_one_by_one(inputs, outputs) };
        for (output, width) in widths.into_iter().enumerate() {
            deal(&piles, Block::new(outputs.slice(output)?, width))?;
            let dealt = width / piles.len();
            piles.iter_mut().for_each(|pile| pile.values = &pile.values[dealt..]);
        }
        Ok(())
    }
}
