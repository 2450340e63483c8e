//! Matrix products.

#[path = "cuda/matmul.rs"]
mod cuda;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{
    Declaration, Inputs, Operator, OutputTypes, Outputs, Registry, Result, ensure, resolve_axis,
};
use crate::array::{Array, DType, Shape};
use crate::kernels::block::Block;
use crate::kernels::matmul::{Batch, Matrix, Packed, Right, is_dotted, multiply};
use crate::kernels::scratch::count;

/// Dot products of this many terms are as fast as packed weights, and need no copy.
const LONG_DOT: usize = 512;

pub(super) fn declare(registry: &mut Registry) {
    let with_transposes = |declaration: Declaration| {
        declaration
            .argument("trans_a", false, "Whether A is transposed.")
            .argument("trans_b", false, "Whether B is transposed.")
            .pure()
    };
    registry.add(
        with_transposes(Declaration::new("MatMul", |args| {
            let axes = [args.get("axis_a")?, args.get("axis_b")?];
            Ok(MatMul { axes, transposed: [args.get("trans_a")?, args.get("trans_b")?] })
        }))
        .doc("The product of two matrices, in the shape of `like` if that is given.")
        .signature("A, B, like? -> Y")
        .argument("axis_a", 1, "The first dimension of A that makes up its columns.")
        .argument("axis_b", 1, "The first dimension of B that makes up its columns."),
    );
    registry.add(
        with_transposes(Declaration::new("BatchMatMul", |args| {
            let transposed = [args.get("trans_a")?, args.get("trans_b")?];
            Ok(BatchMatMul { transposed, broadcast: args.get("broadcast")? })
        }))
        .doc(
            "Multiplies the matrices in the last two dimensions. A vector is a row on the left and \
             a column on the right, and that dimension is dropped; two vectors give the shape [1].",
        )
        .signature("A, B -> Y")
        .argument(
            "broadcast",
            false,
            "Whether the other dimensions broadcast, as in NumPy.",
        ),
    );
    cuda::declare(registry);
}

/// How a factor of a product is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Factor {
    stored: (usize, usize),
    transposed: bool,
}

impl Factor {
    /// An input as a matrix that is split before `axis`.
    pub fn of(inputs: &Inputs, input: usize, axis: i64, transposed: bool) -> Result<Self> {
        let shape = inputs.shape_of(input, DType::F32)?;
        Ok(Self { stored: shape.matrix(resolve_axis(axis, shape.len())?), transposed })
    }

    pub fn rows(&self) -> usize {
        if self.transposed { self.stored.1 } else { self.stored.0 }
    }

    pub fn cols(&self) -> usize {
        self.flipped().rows()
    }

    /// The transpose.
    pub fn flipped(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    pub fn view<'a>(&self, values: &'a [f32]) -> Matrix<'a> {
        let stored = Matrix::new(values, self.stored.0, self.stored.1);
        if self.transposed { stored.transposed() } else { stored }
    }

    /// Checks that this factor can be multiplied by `right`, and counts the operations.
    pub fn times(&self, right: &Self) -> Result<u64> {
        let (rows, depth, right_depth, cols) =
            (self.rows(), self.cols(), right.rows(), right.cols());
        ensure!(
            depth == right_depth,
            "dimension mismatch: a {rows} × {depth} matrix cannot be multiplied by a {right_depth} × {cols} one"
        );
        Ok(count([2, rows, depth, cols]) as u64)
    }

    /// Multiplies `left` by this factor, whose values are `array`. They are packed once they are
    /// used a second time, which weights are and changing values are not.
    pub fn multiply(&self, left: Matrix<'_>, array: &Array, out: Block<'_>) -> Result<()> {
        let right = self.view(array.as_slice()?);
        let is_used_again = || {
            // Only a hint: the result is the same either way.
            let used = array.derived(*self, || Result::<_>::Ok(AtomicBool::new(false)))?;
            Result::<_>::Ok(used.load(Relaxed) || used.swap(true, Relaxed))
        };
        // Packing changes the order of a dot product's terms, so there it must not depend on history.
        let packs = self.cols() > 1
            && if is_dotted(&left, &right) { self.rows() < LONG_DOT } else { is_used_again()? };
        if !packs {
            return Ok(multiply(left, Right::Plain(right), out)?);
        }
        let packed = array.derived(*self, || Packed::new(right))?;
        Ok(multiply(left, Right::Packed(&packed), out)?)
    }
}

struct MatMul {
    axes: [i64; 2],
    transposed: [bool; 2],
}

impl MatMul {
    fn factors(&self, inputs: &Inputs) -> Result<(Factor, Factor)> {
        let factor = |input| Factor::of(inputs, input, self.axes[input], self.transposed[input]);
        Ok((factor(0)?, factor(1)?))
    }
}

impl Operator for MatMul {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (a, b) = self.factors(inputs)?;
        a.times(&b)?;
        let product = Shape::from([a.rows(), b.cols()]);
        let shape = if inputs.len() > 2 { inputs.shape(2)? } else { &product };
        ensure!(
            shape.elements() == product.elements(),
            "a product of {product} cannot take the shape {shape}"
        );
        outputs.set(0, DType::F32, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (a, b) = self.factors(inputs)?;
        b.multiply(
            a.view(inputs.slice(0)?),
            inputs.array(1)?,
            Block::new(outputs.slice(0)?, b.cols()),
        )
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        let (a, b) = self.factors(inputs)?;
        a.times(&b)
    }
}

struct BatchMatMul {
    transposed: [bool; 2],
    broadcast: bool,
}

/// The matrices of one input of `BatchMatMul`.
struct Stack<'a> {
    factor: Factor,
    batch: &'a [usize],
    is_vector: bool,
}

impl Stack<'_> {
    /// The size of the batch dimension that is `back` before the last.
    fn size(&self, back: usize) -> usize {
        self.batch.iter().rev().nth(back).copied().unwrap_or(1)
    }

    /// Where the matrix starts that goes into product `index` of a `batch`.
    fn offset(&self, batch: &[usize], mut index: usize) -> usize {
        let (mut offset, mut step) = (0, self.factor.rows() * self.factor.cols());
        for (own, all) in self.batch.iter().rev().zip(batch.iter().rev()) {
            offset += index % own * step;
            (index, step) = (index / all, step * own);
        }
        offset
    }
}

impl BatchMatMul {
    /// Checks the inputs. Returns them, and the batch dimensions of the output.
    fn plan<'a>(&self, inputs: &Inputs<'a>) -> Result<(Stack<'a>, Stack<'a>, Shape)> {
        let stack = |input: usize| {
            let (stored, transposed, batch, is_vector) = match &inputs
                .shape_of(input, DType::F32)?[..]
            {
                [batch @ .., rows, cols] => ((*rows, *cols), self.transposed[input], batch, false),
                dims => {
                    ensure!(dims.len() == 1, "input {input} must not have rank 0");
                    ((1, dims[0]), input == 1, &[][..], true)
                }
            };
            Ok(Stack { factor: Factor { stored, transposed }, batch, is_vector })
        };
        let (a, b) = (stack(0)?, stack(1)?);
        a.factor.times(&b.factor)?;
        let broadcast = self.broadcast || a.is_vector || b.is_vector;
        let sizes = (0..a.batch.len().max(b.batch.len())).rev().map(|back| {
            let sizes = (a.size(back), b.size(back));
            ensure!(
                sizes.0 == sizes.1 || broadcast && (sizes.0 == 1 || sizes.1 == 1),
                "the batches {:?} and {:?} do not match, with `broadcast` at {}",
                a.batch,
                b.batch,
                u8::from(self.broadcast)
            );
            Ok(if sizes.0 == 1 { sizes.1 } else { sizes.0 })
        });
        let batch = sizes.collect::<Result<_>>()?;
        Ok((a, b, batch))
    }
}

impl Operator for BatchMatMul {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (a, b, mut shape) = self.plan(inputs)?;
        if !a.is_vector {
            shape.push(a.factor.rows());
        }
        if !b.is_vector || a.is_vector {
            shape.push(b.factor.cols());
        }
        outputs.set(0, DType::F32, shape);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (a, b, batch) = self.plan(inputs)?;
        let (left, right) = (a.factor.view(inputs.slice(0)?), b.factor.view(inputs.slice(1)?));
        let out = Block::new(outputs.slice(0)?, b.factor.cols());
        if b.batch.iter().all(|size| *size == 1) && !a.factor.transposed {
            let stacked = Matrix::new(left.values, out.rows(), a.factor.cols());
            return b.factor.multiply(stacked, inputs.array(1)?, out);
        }
        let offsets = &|index| (a.offset(&batch, index), b.offset(&batch, index));
        Ok(Batch { left, right, offsets }.multiply(out)?)
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        let (a, b, batch) = self.plan(inputs)?;
        Ok(a.factor.times(&b.factor)?.saturating_mul(batch.elements() as u64))
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn matmul() {
        let (a, b) = (|| f32s([2, 2], [1, 2, 3, 4]), || f32s([2, 1], [5, 6]));
        case("MatMul").inputs([a(), b()]).gives([f32s([2, 1], [17, 39])]);
        case("MatMul").arg("trans_a", true).inputs([a(), b()]).gives([f32s([2, 1], [23, 34])]);
        case("MatMul")
            .arg("trans_b", true)
            .inputs([b(), b()])
            .gives([f32s([2, 2], [25, 30, 30, 36])]);
        let deep = case("MatMul").arg("axis_a", 2).inputs([f32s([2, 1, 2], [1, 2, 3, 4]), b()]);
        deep.input(zeros([1, 2, 1])).gives([f32s([1, 2, 1], [17, 39])]);
        case("MatMul").inputs([zeros([2, 0]), zeros([0, 3])]).gives([zeros([2, 3])]);
        case("MatMul").inputs([b(), a()]).fails("2 × 1 matrix cannot be multiplied by a 2 × 2");
        case("MatMul").inputs([a(), b(), zeros([3])]).fails("cannot take the shape [3]");
        case("MatMul").inputs([zeros([2]), b()]).fails("axis 1 is out of range");
    }

    #[test]
    fn batches() {
        let (rows, vector) = (|| f32s([2, 1, 2], [1, 2, 3, 4]), || f32s([2], [5, 6]));
        let product = || case("BatchMatMul").arg("trans_b", true);
        product().inputs([rows(), rows()]).gives([f32s([2, 1, 1], [5, 25])]);
        product().inputs([rows(), vector()]).gives([f32s([2, 1], [17, 39])]);
        product().inputs([vector(), rows()]).gives([f32s([2, 1], [17, 39])]);
        product().inputs([vector(), vector()]).gives([f32s([1], [61])]);
        let crossed = product().inputs([f32s([2, 1, 1, 2], [1, 0, 0, 1]), rows()]);
        crossed.fails("do not match");
        crossed.arg("broadcast", true).gives([f32s([2, 2, 1, 1], [1, 3, 2, 4])]);
        product().inputs([f32s([], [1]), vector()]).fails("rank 0");
    }
}
