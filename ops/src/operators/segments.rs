//! Sums over bags of rows, as in embedding lookups.

#[path = "cuda/segments.rs"]
mod cuda;

use super::{Declaration, Inputs, Operator, OutputTypes, Outputs, Registry, Result, ensure};
use crate::array::DType;
use crate::kernels::indices::Bags;

pub(super) fn declare(registry: &mut Registry) {
    use Pooling::{Mean, Sum, Weighted};
    for (name, pooling, sparse, signature, doc) in [
        ("LengthsSum", Sum, false, "data, lengths -> Y", "Sums consecutive bags of rows."),
        ("LengthsMean", Mean, false, "data, lengths -> Y", "Averages consecutive bags of rows."),
        (
            "LengthsWeightedSum",
            Weighted,
            false,
            "data, weights, lengths -> Y",
            "`LengthsSum` with a weight for each row.",
        ),
        (
            "SparseLengthsSum",
            Sum,
            true,
            "data, indices, lengths -> Y",
            "Sums the rows that consecutive bags of indices name.",
        ),
        (
            "SparseLengthsMean",
            Mean,
            true,
            "data, indices, lengths -> Y",
            "`SparseLengthsSum` over the bag's length; zeros for an empty bag.",
        ),
        (
            "SparseLengthsWeightedSum",
            Weighted,
            true,
            "data, weights, indices, lengths -> Y",
            "`SparseLengthsSum` with a weight for each index.",
        ),
    ] {
        let declaration = Declaration::new(name, move |_| Ok(Pool { pooling, sparse }));
        registry.add(declaration.doc(doc).signature(signature).pure());
    }
    for (name, pooling, signature) in [
        ("LengthsIndicesInGradientSumGradient", Sum, "dY, lengths, data -> ddata"),
        ("LengthsIndicesInGradientMeanGradient", Mean, "dY, lengths, data -> ddata"),
        ("SparseLengthsIndicesInGradientSumGradient", Sum, "dY, lengths, indices -> drows"),
        ("SparseLengthsIndicesInGradientMeanGradient", Mean, "dY, lengths, indices -> drows"),
        (
            "SparseLengthsIndicesInGradientWeightedSumGradient",
            Weighted,
            "weights, dY, lengths, indices -> drows",
        ),
    ] {
        let declaration = Declaration::new(name, move |_| Ok(PoolGradient(pooling)));
        registry.add(
            declaration.doc("The gradient of each row of each bag.").signature(signature).pure(),
        );
    }
    cuda::declare(registry);
}

#[derive(Clone, Copy, PartialEq)]
enum Pooling {
    Sum,
    Mean,
    Weighted,
}

/// The size of an input's first axis.
fn rows(inputs: &Inputs, input: usize) -> Result<usize> {
    let shape = inputs.shape(input)?;
    ensure!(!shape.is_empty(), "input {input} has rank 0, and so no rows");
    Ok(shape[0])
}

/// Checks that an input holds the lengths of bags of `entries` in all, and gives their number.
fn check_lengths(inputs: &Inputs, input: usize, entries: usize) -> Result<usize> {
    let [bags] = inputs.dims(input, DType::I32)?;
    if let Some(lengths) = inputs.separate::<i32>(input)? {
        ensure!(lengths.iter().min().is_none_or(|&least| least >= 0), "a length is negative");
        let total: u64 = lengths.iter().map(|&length| length as u64).sum();
        ensure!(
            total == entries as u64,
            "the lengths add up to {total}, but there are {entries} entries"
        );
    }
    Ok(bags)
}

struct Pool {
    pooling: Pooling,
    sparse: bool,
}

impl Pool {
    fn entries(&self, inputs: &Inputs) -> Result<usize> {
        rows(inputs, if self.sparse { inputs.len() - 2 } else { 0 })
    }
}

impl Operator for Pool {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let (data, entries) = (inputs.shape_of(0, DType::F32)?, self.entries(inputs)?);
        if self.sparse {
            let indices = inputs.len() - 2;
            inputs.check_indices(indices, rows(inputs, 0)?)?;
            inputs.dims::<1>(indices, inputs.dtype(indices)?)?;
        }
        if self.pooling == Pooling::Weighted {
            inputs.expect(1, DType::F32, &[entries])?;
        }
        outputs.set(0, DType::F32, data.with(0, check_lengths(inputs, inputs.len() - 1, entries)?));
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let bags = Bags {
            lengths: inputs.slice(inputs.len() - 1)?,
            indices: self.sparse.then(|| inputs.integers(inputs.len() - 2)).transpose()?,
            weights: (self.pooling == Pooling::Weighted).then(|| inputs.slice(1)).transpose()?,
            mean: self.pooling == Pooling::Mean,
        };
        bags.sum(outputs.slice(0)?, inputs.slice(0)?, inputs.shape(0)?.matrix(1).1);
        Ok(())
    }

    fn flops(&self, inputs: &Inputs, _: &OutputTypes) -> Result<u64> {
        Ok((self.entries(inputs)? as u64).saturating_mul(2 * inputs.shape(0)?.matrix(1).1 as u64))
    }
}

struct PoolGradient(Pooling);

impl Operator for PoolGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let dy = inputs.len() - 3;
        let entries = rows(inputs, dy + 2)?;
        let bags = check_lengths(inputs, dy + 1, entries)?;
        ensure!(
            rows(inputs, dy)? == bags,
            "the gradient {} does not fit {bags} bags",
            inputs.shape(dy)?
        );
        if self.0 == Pooling::Weighted {
            inputs.expect(0, DType::F32, &[entries])?;
        }
        outputs.set(0, DType::F32, inputs.shape_of(dy, DType::F32)?.with(0, entries));
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let dy = inputs.len() - 3;
        let bags = Bags {
            lengths: inputs.slice(dy + 1)?,
            indices: None,
            weights: (self.0 == Pooling::Weighted).then(|| inputs.slice(0)).transpose()?,
            mean: self.0 == Pooling::Mean,
        };
        bags.spread(outputs.slice(0)?, inputs.slice(dy)?, inputs.shape(dy)?.matrix(1).1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn every_width_on_every_instruction_set() {
        crate::kernels::simd::on_each_instruction_set(|| {
            for width in [1, 7, 8, 64, 251] {
                let table = || f32s([3, width], 0..3 * width as i32);
                let (indices, lengths) = (|| array([3], [2i64, 0, 1]), || array([3], [2, 0, 1]));
                let bags = |rows: [(f32, f32); 3]| {
                    f32s(
                        [3, width],
                        rows.into_iter().flat_map(|(row, count)| {
                            (0..width).map(move |col| row * width as f32 + count * col as f32)
                        }),
                    )
                };
                case("SparseLengthsSum").inputs([table(), indices(), lengths()]).gives([bags([
                    (2.0, 2.0),
                    (0.0, 0.0),
                    (1.0, 1.0),
                ])]);
                case("SparseLengthsMean").inputs([table(), indices(), lengths()]).gives([bags([
                    (1.0, 1.0),
                    (0.0, 0.0),
                    (1.0, 1.0),
                ])]);
                case("LengthsWeightedSum")
                    .inputs([table(), f32s([3], 2..5), lengths()])
                    .gives([bags([(3.0, 5.0), (0.0, 0.0), (8.0, 4.0)])]);
            }
        });
    }

    #[test]
    fn bad_indices_and_lengths() {
        let sum = |index, lengths: [i32; 2]| {
            case("SparseLengthsSum").inputs([
                zeros([3, 2]),
                array([1], [index]),
                array([2], lengths),
            ])
        };
        sum(3, [1, 0]).fails("index 3");
        sum(-1, [1, 0]).fails("index -1");
        sum(0, [1, 1]).fails("add up to 2");
        sum(0, [2, -1]).fails("negative");
    }

    #[test]
    fn gradients() {
        let inputs = || [f32s([3], [4, 5, 6]), array([3], [2, 0, 1]), array([3], [0; 3])];
        case("SparseLengthsIndicesInGradientSumGradient")
            .inputs(inputs())
            .gives([f32s([3], [4, 4, 6])]);
        case("SparseLengthsIndicesInGradientMeanGradient")
            .inputs(inputs())
            .gives([f32s([3], [2, 2, 6])]);
        case("SparseLengthsIndicesInGradientWeightedSumGradient")
            .input(f32s([3], 1..4))
            .inputs(inputs())
            .gives([f32s([3], [4, 8, 18])]);
    }
}
