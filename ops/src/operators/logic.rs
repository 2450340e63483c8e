//! Comparisons, logic and choice.

#[path = "cuda/logic.rs"]
mod cuda;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::broadcasting::Broadcasting;
use super::{
    Args, Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, ensure,
};
use crate::array::{DType, Element};
use crate::kernels::broadcast::zip;
use crate::kernels::copy::{BYTES_PER_WORK, copy_run};
use crate::kernels::map::map;
use crate::kernels::split::{for_elements, for_rows};
use crate::kernels::walk::Walk;
use crate::with_element;

pub(super) fn declare(registry: &mut Registry) {
    let predicate = |name, relation, doc| {
        let build =
            move |args: &mut Args| Ok(Predicate { relation, rule: Broadcasting::new(args)? });
        Broadcasting::declare(Declaration::new(name, build)).doc(doc).signature("A, B -> C").pure()
    };
    registry.add(predicate("EQ", Relation::Equal, "`A == B`."));
    registry.add(predicate("NE", Relation::Unequal, "`A != B`."));
    registry.add(predicate("LT", Relation::Less, "`A < B`."));
    registry.add(predicate("LE", Relation::AtMost, "`A <= B`."));
    registry.add(predicate("GT", Relation::Greater, "`A > B`."));
    registry.add(predicate("GE", Relation::AtLeast, "`A >= B`."));
    for (name, relation, doc) in [
        ("And", Relation::And, "Whether both booleans are true."),
        ("Or", Relation::Or, "Whether either boolean is true."),
        ("Xor", Relation::Xor, "Whether exactly one boolean is true."),
    ] {
        registry.add(predicate(name, relation, doc).in_place(0, 0, InPlace::Allowed));
    }
    registry.add(Declaration::new("Not", |_| Ok(Not)).doc("Negates booleans.").pure());
    registry.add(
        Declaration::new("Where", |args| Ok(Where { by_rows: args.get("broadcast_on_rows")? }))
            .doc("`A` where `condition` is true, and `B` elsewhere.")
            .signature("condition, A, B -> C")
            .argument(
                "broadcast_on_rows",
                false,
                "Whether `condition` has one element for each row.",
            )
            .pure(),
    );
    cuda::declare(registry);
}

#[derive(Clone, Copy)]
enum Relation {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    And,
    Or,
    Xor,
}

struct Predicate {
    relation: Relation,
    rule: Broadcasting,
}

impl Predicate {
    fn compare<T: Element>(&self, y: &mut [u8], operands: (&[T], &[T]), walk: &Walk<2>) {
        match self.relation {
            Relation::Equal => zip(y, operands, walk, |a, b| u8::from(a == b)),
            Relation::Unequal | Relation::Xor => zip(y, operands, walk, |a, b| u8::from(a != b)),
            Relation::Less => zip(y, operands, walk, |a, b| u8::from(a < b)),
            Relation::AtMost => zip(y, operands, walk, |a, b| u8::from(a <= b)),
            Relation::Greater => zip(y, operands, walk, |a, b| u8::from(a > b)),
            Relation::AtLeast => zip(y, operands, walk, |a, b| u8::from(a >= b)),
            Relation::And | Relation::Or => unreachable!("these are not comparisons"),
        }
    }
}

impl Operator for Predicate {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let a = match self.relation {
            Relation::And | Relation::Or | Relation::Xor => inputs.one_of(0, &[DType::Bool])?,
            _ => inputs.ty(0)?,
        };
        outputs.set(
            0,
            DType::Bool,
            self.rule.align(&a.shape, inputs.shape_of(1, a.dtype)?)?.output,
        );
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let (a, b, y) = (inputs.array(0)?, inputs.array(1)?, outputs.array(0)?.as_bytes_mut());
        let (bytes, walk) =
            ((a.as_bytes(), b.as_bytes()), self.rule.align(a.shape(), b.shape())?.walk());
        match self.relation {
            Relation::And => zip(y, bytes, &walk, |a, b| a & b),
            Relation::Or => zip(y, bytes, &walk, |a, b| a | b),
            _ => with_element!(a.dtype(), T in [f32, f64, i32, i64] => {
                self.compare::<T>(y, (a.as_slice()?, b.as_slice()?), &walk);
            }, else self.compare(y, bytes, &walk)),
        }
        Ok(())
    }
}

struct Not;

impl Operator for Not {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        outputs.set_like(0, inputs.one_of(0, &[DType::Bool])?);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        map(outputs.array(0)?.as_bytes_mut(), Some(inputs.array(0)?.as_bytes()), |x| x ^ 1);
        Ok(())
    }
}

struct Where {
    by_rows: bool,
}

impl Operator for Where {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let a = inputs.ty(1)?;
        ensure!(!self.by_rows || !a.shape.is_empty(), "an array of rank 0 has no rows");
        inputs.expect(0, DType::Bool, if self.by_rows { &a.shape[..1] } else { &a.shape })?;
        inputs.expect(2, a.dtype, &a.shape)?;
        outputs.set_like(0, a);
        Ok(())
    }

    fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
        let bytes = |input| inputs.array(input).map(|array| array.as_bytes());
        let (condition, a, b, y) =
            (bytes(0)?, bytes(1)?, bytes(2)?, outputs.array(0)?.as_bytes_mut());
        match y.len() / condition.len() {
            1 => choose::<u8>(y, condition, a, b),
            4 => choose::<u32>(y, condition, a, b),
            8 => choose::<u64>(y, condition, a, b),
            width => for_rows(y, width, width / BYTES_PER_WORK, |first, y| {
                for (row, y) in (first..).zip(y.chunks_mut(width)) {
                    copy_run(y, &(if condition[row] == 1 { a } else { b })[row * width..]);
                }
            }),
        }
        Ok(())
    }
}

fn choose<W: Pod + Send + Sync>(y: &mut [u8], condition: &[u8], a: &[u8], b: &[u8]) {
    let (a, b) = (cast_slice::<_, W>(a), cast_slice::<_, W>(b));
    for_elements(cast_slice_mut::<_, W>(y), 1, |start, y| {
        let sources = condition[start..].iter().zip(&a[start..]).zip(&b[start..]);
        for (y, ((&condition, &a), &b)) in y.iter_mut().zip(sources) {
            *y = std::hint::select_unpredictable(condition != 0, a, b);
        }
    });
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn comparisons() {
        for (name, expected) in [
            ("EQ", [0, 1, 0, 0]),
            ("NE", [1, 0, 1, 1]),
            ("LT", [1, 0, 0, 0]),
            ("LE", [1, 1, 0, 0]),
            ("GT", [0, 0, 1, 0]),
            ("GE", [0, 1, 1, 0]),
        ] {
            let inputs = [f32s([4], [1.0, 2.0, 3.0, f32::NAN]), f32s([], [2])];
            case(name).inputs(inputs).gives([array([4], expected.map(|bit| bit == 1))]);
        }
    }

    #[test]
    fn logic() {
        let inputs = || [array([2, 1], [false, true]), array([2], [false, true])];
        case("And").inputs(inputs()).gives([array([2, 2], [false, false, false, true])]);
        case("Or").inputs(inputs()).gives([array([2, 2], [false, true, true, true])]);
        case("Xor").inputs(inputs()).gives([array([2, 2], [false, true, true, false])]);
        case("Not").input(array([2], [false, true])).gives([array([2], [true, false])]);
        case("And").inputs([zeros([1]), zeros([1])]).fails("must be bool");
    }

    #[test]
    fn choice() {
        let condition = || array([2], [false, true]);
        case("Where")
            .inputs([condition(), array([2], [1i64, 2]), array([2], [3i64, 4])])
            .gives([array([2], [3i64, 2])]);
        let rows = || case("Where").inputs([condition(), f32s([2, 3], 0..6), zeros([2, 3])]);
        rows().arg("broadcast_on_rows", 1).gives([f32s([2, 3], [0, 0, 0, 3, 4, 5])]);
        rows().fails("must have the shape [2, 3]");
    }
}
