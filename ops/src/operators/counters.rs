//! Counting iterations.

use super::{
    Declaration, InPlace, Inputs, Operator, OutputTypes, Outputs, Registry, Result, ensure,
};
use crate::array::{Array, Blob, DType};

pub(super) fn declare(registry: &mut Registry) {
    registry.add(
        Declaration::new("Iter", |_| Ok(Iter))
            .doc(
                "Adds 1 to an `int64` counter. With no input, a counter that is unset starts at 0.",
            )
            .signature("counter? -> counter")
            .in_place(0, 0, InPlace::Required),
    );
    registry.add(
        Declaration::new("AtomicIter", |_| Ok(Iter))
            .doc("`Iter`, under a mutex.")
            .signature("mutex, counter -> counter")
            .in_place(1, 0, InPlace::Required),
    );
    registry.add(
        Declaration::new("CreateMutex", |_| Ok(CreateMutex))
            .doc("A mutex for `AtomicIter`. It holds no lock: the engine already orders the counter's writers.")
            .signature("-> mutex"),
    );
}

struct Mutex;

struct CreateMutex;

impl Operator for CreateMutex {
    fn infer(&self, _: &Inputs, _: &mut OutputTypes) -> Result<()> {
        Ok(())
    }

    fn run(&self, _: &Inputs, outputs: &mut Outputs) -> Result<()> {
        *outputs.blob(0)? = Blob::opaque(Mutex);
        Ok(())
    }
}

struct Iter;

fn next(count: i64) -> Result<i64> {
    ensure!((0..i64::MAX).contains(&count), "the counter {count} is out of range");
    Ok(count + 1)
}

impl Operator for Iter {
    fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
        let Some(counter) = inputs.len().checked_sub(1) else { return Ok(()) };
        if counter > 0 {
            let is_mutex = inputs.blob(0).is_none_or(|blob| blob.downcast_ref::<Mutex>().is_some());
            ensure!(is_mutex, "input 0 must be a mutex from `CreateMutex`");
        }
        inputs.expect_len(counter, DType::I64, 1)?;
        inputs.known_integer(counter)?.map(next).transpose()?;
        outputs.set_like(0, inputs.ty(counter)?);
        Ok(())
    }

    fn run(&self, _: &Inputs, outputs: &mut Outputs) -> Result<()> {
        if let unset @ Blob::Unset = outputs.blob(0)? {
            *unset = Array::zeros(DType::I64, [1])?.into();
        }
        let counter = outputs.slice::<i64>(0)?;
        ensure!(counter.len() == 1, "a counter has one element, not {}", counter.len());
        counter[0] = next(counter[0])?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::operators::testing::*;

    #[test]
    fn counting() {
        case("Iter").input(array([1], [4i64])).gives([array([1], [5i64])]);
        assert_eq!(case("Iter").run(1).unwrap(), [array([1], [1i64])]);
        case("Iter").input(array([1], [i64::MAX])).fails("out of range");
        case("AtomicIter").inputs([zeros([1]), array([1], [4i64])]).fails("must be a mutex");
    }
}
