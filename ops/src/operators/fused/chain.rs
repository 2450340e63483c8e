//! Operators that each feed the next, computed in one pass over their output.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Label, as_product, blame, build};
use crate::array::{Array, ArrayType, Blob, DType};
use crate::kernels::block::{Block, Finish};
use crate::kernels::layout::Order;
use crate::kernels::normalize::Affine;
use crate::operators::conv::Conv;
use crate::operators::image::switch_order;
use crate::operators::pool::Pool;
use crate::operators::{
    Input, Inputs, Op, OpError, Operand, Operator, OutputTypes, Outputs, Result, Role, resolve_axis,
};

/// Each merge copies the chain, so an unbounded one would take quadratic time to compile.
const MOST_LINKS: usize = 16;

/// What a link contributes. A chain has these in order, and only affine steps more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Product,
    Affine,
    Residual,
    Clamp,
    Pool,
}

/// An operator with one output that can be part of a chain.
#[derive(Clone)]
pub(crate) struct Link {
    op: Op,
    label: Label,
    role: Role,
    stage: Stage,
    /// Which of its inputs is the value that runs along the chain.
    fed: usize,
    /// Whether that value has its channels last, though the operator expects them second.
    switched: bool,
}

impl Link {
    /// `op` as a link that takes the chain's value as input `fed`, if it can be one.
    pub fn new(op: &Op, label: Label, fed: usize) -> Option<Self> {
        let (role, (inputs, outputs)) = (op.operator().role(), op.counts());
        let stage = match role {
            _ if outputs != 1 => return None,
            Role::Sum if inputs == 2 => Stage::Residual,
            _ if fed != 0 => return None,
            Role::Clamp { .. } => Stage::Clamp,
            Role::AddAlong(_) | Role::MultiplyAlong(_) | Role::Normalize { .. } => Stage::Affine,
            _ if op.downcast_ref().is_some_and(Pool::follows_products) => Stage::Pool,
            _ => as_product(op).map(|_| Stage::Product)?,
        };
        Some(Self { op: op.clone(), label, role, stage, fed, switched: false })
    }

    /// The link for a value that has its channels last, if it works along them.
    pub fn switched(self) -> Option<Self> {
        matches!(self.role, Role::AddAlong(1) | Role::MultiplyAlong(1))
            .then_some(Self { switched: true, ..self })
    }

    /// Whether a finishing step does what the operator would, to a value of type `ty`.
    fn suits(&self, ty: &ArrayType, others: &Inputs) -> bool {
        let (rank, width) = (ty.shape.len(), ty.shape[ty.shape.len() - 1]);
        let along_rows =
            |axis| self.switched || resolve_axis(axis, rank).is_ok_and(|axis| axis + 1 == rank);
        let has = |input, dims: &[usize]| {
            others.ty(input).is_ok_and(|ty| ty.dtype == DType::F32 && *ty.shape == *dims)
        };
        match self.role {
            Role::Sum => has(0, &ty.shape),
            Role::AddAlong(axis) | Role::MultiplyAlong(axis) | Role::Normalize { axis, .. } => {
                rank > 1 && along_rows(axis) && (0..others.len()).all(|input| has(input, &[width]))
            }
            _ => true,
        }
    }

    /// The operator's inputs, from the chain's value and the others.
    fn arrange<T>(&self, value: T, others: impl Iterator<Item = T>) -> SmallVec<[T; 8]> {
        let mut inputs: SmallVec<_> = others.collect();
        inputs.insert(self.fed, value);
        inputs
    }

    /// The operators that the link stands for, with the inputs that they take beside the value.
    fn expand<'a>(&self, others: Inputs<'a>) -> impl Iterator<Item = (Op, Inputs<'a>)> {
        let switch = |from| self.switched.then(|| (switch_order(from), others.range(0..0)));
        let own = (self.op.clone(), others);
        [switch(Order::ChannelsLast), Some(own), switch(Order::ChannelsFirst)].into_iter().flatten()
    }
}

/// A product, affine steps along the last dimension, a residual and a clamp, or some of these. A
/// convolution without a residual may end in a pooling.
///
/// Its inputs are the first link's fed input, then the other inputs of each link.
#[derive(Clone)]
pub(crate) struct Chain(Vec<Link>);

impl Chain {
    /// `op` as a chain: itself if it is one, and else a single link if it can be one.
    pub fn of(op: &Op, label: Label, fed: usize) -> Option<Self> {
        match op.downcast_ref::<Self>() {
            Some(chain) => (fed == 0).then(|| chain.clone()),
            None => Link::new(op, label, fed).map(Self::from),
        }
    }

    /// This chain followed by `next`, if one pass can do both.
    pub fn then(&self, next: &Self) -> Option<Self> {
        let (last, first) = (self.0.last()?.stage, next.0.first()?.stage);
        let follows = last < first || (last, first) == (Stage::Affine, Stage::Affine);
        let fits = self.0.len() + next.0.len() <= MOST_LINKS;
        let chain = (follows && fits).then(|| Self([&self.0[..], &next.0].concat()))?;
        let has = |stage| chain.0.iter().any(|link| link.stage == stage);
        (!has(Stage::Pool) || (chain.pooling().is_some() && !has(Stage::Residual))).then_some(chain)
    }

    /// The first link and the last, if they are a convolution and a pooling.
    fn pooling(&self) -> Option<(&Conv, &Pool)> {
        self.0[0].op.downcast_ref().zip(self.0.last()?.op.downcast_ref())
    }

    /// Whether the chain starts with a product, and so always gives `float32`.
    pub fn has_product(&self) -> bool {
        self.0[0].stage == Stage::Product
    }

    /// The number of its inputs.
    pub fn inputs(&self) -> usize {
        self.links().last().map_or(1, |(_, others)| others.end)
    }

    /// The chain as an operator.
    pub fn into_op(self) -> Op {
        let (name, inputs) = (self.0[0].op.name(), self.inputs());
        build(name, self, inputs, 1)
    }

    /// Each link, with the positions of the inputs that it has beside the chain's value.
    fn links(&self) -> impl Iterator<Item = (&Link, Range<usize>)> {
        self.0.iter().scan(1, |next, link| {
            let start = std::mem::replace(next, *next + link.op.counts().0 - 1);
            Some((link, start..*next))
        })
    }

    /// The first link's own inputs, if it is a product.
    fn product_inputs<'a>(&self, inputs: &Inputs<'a>) -> Option<Inputs<'a>> {
        self.has_product().then(|| inputs.range(0..self.0[0].op.counts().0))
    }

    /// The type of the value before any pooling.
    fn unpooled_type(&self, inputs: &Inputs) -> Option<ArrayType> {
        match self.product_inputs(inputs) {
            Some(inputs) => self.0[0].op.infer(inputs.operands()).ok()?[0].clone(),
            None => inputs
                .ty(0)
                .ok()
                .filter(|ty| ty.dtype == DType::F32 && !ty.shape.is_empty())
                .cloned(),
        }
    }

    /// The output's type, if these inputs allow a single pass.
    fn single_pass(&self, inputs: &Inputs) -> Option<ArrayType> {
        let (ty, last) = (self.unpooled_type(inputs)?, self.0.last()?);
        if !self.links().all(|(link, others)| link.suits(&ty, &inputs.range(others))) {
            return None;
        }
        match last.stage {
            Stage::Pool => last.op.infer(&[Operand::Type(&ty)]).ok()?[0].clone(),
            _ => Some(ty),
        }
    }

    /// Checks the inputs, and gives the type of the output.
    pub fn output_type(&self, inputs: &Inputs) -> Result<ArrayType> {
        if let Some(ty) = self.single_pass(inputs) {
            return Ok(ty);
        }
        let mut ty = inputs.ty(0)?.clone();
        for (link, others) in self.links() {
            for (op, others) in link.expand(inputs.range(others)) {
                let operands = link.arrange(Operand::Type(&ty), others.operands().iter().copied());
                let types = op.infer(&operands).map_err(|error| blame(&link.label, error))?;
                drop(operands);
                ty = types[0].clone().ok_or(OpError::NotAnArray { input: 0 })?;
            }
        }
        Ok(ty)
    }

    /// Writes the output to `out`, whose rows may have any width that divides it.
    pub fn write(&self, inputs: &Inputs, mut out: Block<'_>) -> Result<()> {
        if self.single_pass(inputs).is_some_and(|ty| ty.shape.last() == Some(&out.cols())) {
            return self.write_in_one_pass(inputs, out);
        }
        let result = self.run_one_by_one(inputs)?;
        Ok(out.finish_from(result.as_slice()?)?)
    }

    fn write_in_one_pass(&self, inputs: &Inputs, out: Block<'_>) -> Result<()> {
        let (product_inputs, width) = (self.product_inputs(inputs), out.cols());
        let bias = product_inputs.map(|inputs| inputs.separate(2)).transpose()?.flatten();
        let is_affine = self.0.iter().any(|link| link.stage == Stage::Affine);
        let mut affine = is_affine.then(|| Affine::adding(width, bias)).transpose()?;
        let mut finish = Finish { bias, ..Finish::default() };
        for (link, others) in self.links() {
            let others = inputs.range(others);
            match (link.role, &mut affine) {
                (Role::AddAlong(_), Some(affine)) => affine.add(others.slice(0)?),
                (Role::MultiplyAlong(_), Some(affine)) => affine.multiply(others.slice(0)?),
                (Role::Normalize { epsilon, .. }, Some(affine)) => {
                    affine.normalize(others.slices([0, 1, 2, 3])?, epsilon);
                }
                (Role::Sum, _) => finish.residual = Some((others.slice(0)?, width)),
                (Role::Clamp { least, greatest }, _) => finish.clamp = Some((least, greatest)),
                _ => {}
            }
        }
        if let Some((factors, terms)) = affine.as_ref().map(Affine::parts) {
            (finish.scale, finish.bias) = (Some(factors), Some(terms));
        }
        if let (Some((conv, pool)), Some(own)) = (self.pooling(), &product_inputs)
            && let Some(ty) = self.unpooled_type(inputs)
        {
            return conv.compute_pooled(own, &pool.after(&ty, finish)?, out);
        }
        let mut out = out.finished_by(finish);
        match as_product(&self.0[0].op).zip(product_inputs) {
            Some((product, inputs)) => product.compute(&inputs, out),
            None => Ok(out.finish_from(inputs.slice(0)?)?),
        }
    }

    fn run_one_by_one(&self, inputs: &Inputs) -> Result<Array> {
        let (mut value, mut given) = (Blob::Unset, inputs.blob(0));
        for (link, others) in self.links() {
            for (op, others) in link.expand(inputs.range(others)) {
                let blobs = (0..others.len()).filter_map(|input| others.blob(input));
                let inputs = link.arrange(
                    given.take().map_or(Input::Output(0), Input::Blob),
                    blobs.map(Input::Blob),
                );
                op.run(&inputs, &mut [&mut value], None)
                    .map_err(|error| blame(&link.label, error))?;
            }
        }
        Ok(value.as_array_mut().map(std::mem::take).unwrap_or_default())
    }
}

impl From<Link> for Chain {
    fn from(link: Link) -> Self {
        Self(vec![link])
    }
}

impl Operator for Chain {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, &self.output_type(inputs)?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let output = outputs.array(0)?;
        match self.single_pass(inputs).and_then(|ty| ty.shape.last().copied()) {
            Some(width) => {
                self.write_in_one_pass(inputs, Block::new(output.as_mut_slice()?, width))
            }
            None => self.run_one_by_one(inputs).map(|result| *output = result),
        }
    }

    fn flops(&self, inputs: &Inputs, outputs: &OutputTypes) -> Result<u64> {
        match self.product_inputs(inputs) {
            Some(inputs) => Ok(self.0[0].op.cost(inputs.operands())?.flops),
            None => Ok(outputs.iter().flatten().map(|ty| ty.shape.elements() as u64).sum()),
        }
    }
}
