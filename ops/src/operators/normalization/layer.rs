//! Layer normalisation.

use std::ops::{Add, Mul, Sub};

use varflow::parallel;

use super::{EPSILON_DOC, read_epsilon};
use crate::array::{DType, Element, Shape};
use crate::kernels::cuts::parts_for;
use crate::kernels::simd::{fold_lanes, vectorized};
use crate::operators::{
    Declaration, Inputs, OpError, Operator, OutputTypes, Outputs, Registry, Result, ensure,
    resolve_axis,
};

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        Declaration::new("LayerNorm", |args| {
            let affine = args.get("elementwise_affine")?;
            if affine && args.inputs() != 3 {
                return Err(OpError::argument("elementwise_affine", "needs 3 inputs"));
            }
            Ok(LayerNorm { axis: args.get("axis")?, epsilon: read_epsilon(args)?, affine })
        })
        .doc("Normalises each row of X, seen as a matrix.")
        .signature("X, gamma?, beta? -> Y, mean, deviation")
        .argument("axis", 1, "The first dimension that makes up a row.")
        .argument("epsilon", 1e-5, EPSILON_DOC)
        .argument("elementwise_affine", false, "Whether each column is scaled and shifted.")
        .pure(),
    );
}

struct LayerNorm {
    axis: i64,
    epsilon: f32,
    affine: bool,
}

impl LayerNorm {
    fn normalize<T>(
        &self,
        inputs: &Inputs,
        outputs: &mut Outputs,
        narrow: fn(f64) -> T,
    ) -> Result<()>
    where
        T: Element + Into<f64> + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
    {
        let x = inputs.slice::<T>(0)?;
        let affine = self.affine.then(|| inputs.slices::<T, 2>([1, 2])).transpose()?;
        let [y, means, deviations] = outputs.slices::<T, 3>()?;
        let (cols, zero) = (x.len() / means.len(), T::default());
        let band = means.len().div_ceil(parts_for(x.len()));
        let bands = x.chunks(band * cols).zip(y.chunks_mut(band * cols));
        let statistics = means.chunks_mut(band).zip(deviations.chunks_mut(band));
        parallel::for_each(bands.zip(statistics), |((x, y), (means, deviations))| {
            let rows = x.chunks(cols).zip(y.chunks_mut(cols)).zip(means.iter_mut().zip(deviations));
            vectorized(
                #[inline(always)]
                || {
                    for ((x, y), (saved_mean, saved_deviation)) in rows {
                        let mean =
                            narrow(fold_lanes(x, x, zero, |x, _| x, T::add).into() / cols as f64);
                        let squares =
                            fold_lanes(x, x, zero, |x, _| (x - mean) * (x - mean), T::add);
                        let deviation =
                            (squares.into() / cols as f64 + f64::from(self.epsilon)).sqrt();
                        let factor = narrow(deviation.recip());
                        (*saved_mean, *saved_deviation) = (mean, narrow(deviation));
                        for (y, x) in y.iter_mut().zip(x) {
                            *y = (*x - mean) * factor;
                        }
                        if let Some([gamma, beta]) = affine {
                            for ((y, gamma), beta) in y.iter_mut().zip(gamma).zip(beta) {
                                *y = *y * *gamma + *beta;
                            }
                        }
                    }
                },
            );
        });
        Ok(())
    }
}

impl Operator for LayerNorm {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let x = inputs.one_of(0, &[DType::F32, DType::F64])?;
        let axis = resolve_axis(self.axis, x.shape.len())?;
        let cols = x.shape.matrix(axis).1;
        ensure!(cols > 0, "the rows of {} from axis {axis} on are empty", x.shape);
        if self.affine {
            (1..3).try_for_each(|input| inputs.expect_len(input, x.dtype, cols))?;
        }
        let mut rows = Shape::from(&x.shape[..axis]);
        rows.push(1);
        outputs.set_like(0, x);
        (1..3).for_each(|output| outputs.set(output, x.dtype, &rows));
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        match inputs.dtype(0)? {
            DType::F32 => self.normalize(inputs, outputs, |value| value as f32),
            _ => self.normalize(inputs, outputs, |value| value),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn normalises_each_row() {
        let norm = || case("LayerNorm").arg("epsilon", 0.0);
        let (x, statistics) =
            (|| f32s([2, 2], [1, 3, 9, 1]), || [f32s([2, 1], [2, 5]), f32s([2, 1], [1, 4])]);
        let [mean, deviation] = statistics();
        norm().input(x()).gives([f32s([2, 2], [-1, 1, 1, -1]), mean, deviation]);
        let affine = norm().arg("elementwise_affine", true);
        affine.clone().input(x()).fails("needs 3 inputs");
        let [mean, deviation] = statistics();
        affine.inputs([x(), f32s([2], [1, 2]), f32s([2], [0, 5])]).gives([
            f32s([2, 2], [-1, 7, 1, 3]),
            mean,
            deviation,
        ]);
        let doubles = [array([1, 2], [-1.0, 1.0]), array([1], [2.0]), array([1], [1.0])];
        norm().arg("axis", 0).input(array([1, 2], [1.0, 3.0])).gives(doubles);
        norm().input(zeros([2, 0])).fails("empty");
    }
}
