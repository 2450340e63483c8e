//! A concatenation whose parts are computed where they belong.

use smallvec::SmallVec;

use super::{Chain, Label, blame, build};
use crate::array::ArrayType;
use crate::kernels::block::Block;
use crate::operators::{Inputs, Op, Operand, Operator, OutputTypes, Outputs, Result, resolve_axis};

/// Its inputs are those of each part in turn.
#[derive(Clone)]
pub(crate) struct Join {
    concat: Op,
    label: Label,
    axis: i64,
    /// A chain with a product, or `None` for an input that is copied. At least one is a chain, so
    /// all are `float32`.
    parts: Vec<Option<Chain>>,
}

impl Join {
    /// The operator that computes `concat`, which joins along `axis`, and its `parts`.
    pub fn op(concat: &Op, label: Label, axis: i64, parts: Vec<Option<Chain>>) -> Op {
        let inputs = parts.iter().map(|part| part.as_ref().map_or(1, Chain::inputs)).sum();
        let join = Self { concat: concat.clone(), label, axis, parts };
        build(concat.name(), join, inputs, concat.counts().1)
    }

    fn parts<'a>(&self, inputs: &Inputs<'a>) -> impl Iterator<Item = (Option<&Chain>, Inputs<'a>)> {
        self.parts.iter().scan(0, |next, part| {
            let start = std::mem::replace(next, *next + part.as_ref().map_or(1, Chain::inputs));
            Some((part.as_ref(), inputs.range(start..*next)))
        })
    }

    fn part_types(&self, inputs: &Inputs) -> Result<SmallVec<[ArrayType; 4]>> {
        let type_of = |(chain, inputs): (Option<&Chain>, Inputs)| match chain {
            Some(chain) => chain.output_type(&inputs),
            None => inputs.ty(0).cloned(),
        };
        self.parts(inputs).map(type_of).collect()
    }
}

impl Operator for Join {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let types = self.part_types(inputs)?;
        let operands: SmallVec<[_; 4]> = types.iter().map(Operand::Type).collect();
        *outputs = self.concat.infer(&operands).map_err(|error| blame(&self.label, error))?;
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let types = self.part_types(inputs)?;
        let axis = resolve_axis(self.axis, types[0].shape.len())?;
        if outputs.len() > 1 {
            let sizes = outputs.slice::<i32>(1)?.iter_mut().zip(&types);
            sizes.for_each(|(size, ty)| *size = ty.shape[axis] as i32);
        }
        let joined = outputs.array(0)?;
        let width = joined.shape().matrix(axis).1;
        let (mut joined, mut start) = (Block::new(joined.as_mut_slice()?, width), 0);
        for ((chain, inputs), ty) in self.parts(inputs).zip(&types) {
            let end = start + ty.shape.matrix(axis).1;
            let mut out = joined.part(0..joined.rows(), start..end);
            match chain {
                _ if out.is_empty() => {}
                Some(chain) => chain.write(&inputs, out)?,
                None => out.finish_from(inputs.slice(0)?)?,
            }
            start = end;
        }
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        self.parts(inputs).filter_map(|(chain, inputs)| Some(chain?.flops(&inputs, outputs))).sum()
    }
}
