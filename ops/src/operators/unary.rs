//! Functions of each element.

use super::{Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result};
use crate::array::DType;

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        Declaration::new("Relu", |_| Ok(Relu))
            .doc("max(X, 0).")
            .signature("X -> Y")
            .in_place(0, 0, InPlace::Update)
            .pure(),
    );
}

struct Relu;

impl Operator for Relu {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set(0, DType::F32, inputs.shape_of(0, DType::F32)?);
        Ok(())
    }

    fn run(&self, _: &Inputs, outputs: &mut Outputs) -> Result<()> {
        outputs.slice::<f32>(0)?.iter_mut().for_each(|y| *y = y.max(0.0));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn relu() {
        case("Relu").input(f32s([2], [-1, 2])).gives([f32s([2], [0, 2])]);
        case("Relu").input(array([1], [1i32])).fails("must be float32");
    }
}
