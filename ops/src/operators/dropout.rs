//! Dropout.

#[path = "cuda/dropout.rs"]
mod cuda;

use super::fill::generate;
use super::{
    Args, ChannelsLast, Declaration, InPlace, Inputs, OpError, Operator, OutputTypes, Outputs,
    Registry, Result,
};
use crate::array::DType;
use crate::kernels::simd::vectorized;
use crate::kernels::split::for_elements;

pub(super) fn declare(registry: &mut Registry) {
    for declaration in [
        Declaration::new("Dropout", Dropout::new)
            .doc("Zeros a random share of the elements, and scales up the rest. In test mode it copies, and writes no mask.")
            .signature("X -> Y, mask?"),
        Declaration::new("DropoutGrad", |args| Dropout::new(args).map(DropoutGradient))
            .doc("The gradient of `Dropout`.")
            .signature("dY, mask? -> dX"),
    ] {
        registry.add(
            declaration
                .argument("ratio", 0.5, "The chance that an element is dropped.")
                .argument("is_test", false, "Whether to drop nothing.")
                .in_place(0, 0, InPlace::Update)
                .pure(),
        );
    }
    cuda::declare(registry);
}

#[derive(Clone, Copy)]
struct Dropout {
    ratio: f32,
    training: bool,
}

impl Dropout {
    fn new(args: &mut Args) -> Result<Self> {
        let (ratio, training) = (args.get("ratio")?, !args.get::<bool>("is_test")?);
        if !(0.0..1.0).contains(&ratio) {
            return Err(OpError::argument("ratio", format!("must be in [0, 1), but is {ratio}")));
        }
        if training && args.inputs() + args.outputs() < 3 {
            return Err(OpError::Arity("the mask is required unless `is_test` is set".into()));
        }
        Ok(Self { ratio, training })
    }

    fn apply(&self, y: &mut [f32], mask: &[u8]) {
        let scale = 1.0 / (1.0 - self.ratio);
        for_elements(y, 1, |start, y| {
            vectorized(
                #[inline(always)]
                || {
                    y.iter_mut()
                        .zip(&mask[start..])
                        .for_each(|(y, &kept)| *y *= scale * f32::from(kept))
                },
            )
        });
    }
}

impl Operator for Dropout {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let shape = inputs.shape_of(0, DType::F32)?;
        outputs.set(0, DType::F32, shape);
        if self.training {
            outputs.set(1, DType::Bool, shape);
        }
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        if self.training {
            let (draws, ratio) =
                (outputs.generator()?.draw(inputs.shape(0)?.elements()), self.ratio);
            let [Some(y), Some(mask)] = outputs.arrays() else {
                unreachable!("the shape rule types both outputs")
            };
            generate(mask, move |at| draws.uniform(at) >= ratio)?;
            self.apply(y.as_mut_slice()?, mask.as_bytes());
        }
        Ok(())
    }

    fn is_random(&self) -> bool {
        self.training
    }

    fn channels_last(&self, rank: Option<usize>) -> Option<ChannelsLast> {
        (!self.training).then_some(ChannelsLast::new(*self, rank?))
    }
}

struct DropoutGradient(Dropout);

impl Operator for DropoutGradient {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let shape = inputs.shape_of(0, DType::F32)?;
        outputs.set(0, DType::F32, shape);
        if self.0.training { inputs.expect_len(1, DType::Bool, shape.elements()) } else { Ok(()) }
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        if self.0.training {
            self.0.apply(outputs.slice(0)?, inputs.array(1)?.as_bytes());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn training_drops_what_the_mask_says() {
        let ones = || f32s([10_000], [1; 10_000]);
        let [y, mask] =
            <[_; 2]>::try_from(case("Dropout").arg("ratio", 0.75).input(ones()).run(2).unwrap())
                .unwrap();
        let kept = mask.as_slice::<bool>().unwrap();
        assert!((2300..2700).contains(&kept.iter().filter(|&&kept| kept).count()));
        assert_eq!(y, f32s([10_000], kept.iter().map(|&kept| 4 * i32::from(kept))));
        case("DropoutGrad").arg("ratio", 0.75).inputs([ones(), mask]).gives([y]);
    }

    #[test]
    fn test_mode_copies() {
        case("Dropout").arg("is_test", 1).input(f32s([2], [1, 2])).gives([f32s([2], [1, 2])]);
        case("Dropout").input(zeros([2])).fails("mask is required");
        case("Dropout").arg("ratio", 1.0).input(zeros([2])).fails("[0, 1)");
    }
}
