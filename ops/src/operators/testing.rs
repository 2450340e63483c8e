//! Table tests of operators, one line a case:
//!
//! ```text
//! case("Scale").arg("scale", 2.0).input(f32s([2], [1, 2])).gives([f32s([2], [2, 4])]);
//! case("Scale").input(array([1], [1i32])).fails("must be float32");
//! ```

use super::{Arguments, Generator, Input, Op, Operand, Registry, Result, Value};
use crate::array::{Array, Blob, DType, Element, Shape};

/// An array of the literals' type.
pub fn array<T: Element>(shape: impl Into<Shape>, values: impl AsRef<[T]>) -> Array {
    Array::from_slice(shape, values.as_ref()).unwrap()
}

/// A `float32` array, from integer or float literals.
pub fn f32s(shape: impl Into<Shape>, values: impl IntoIterator<Item: Into<f64>>) -> Array {
    array(shape, values.into_iter().map(|value| value.into() as f32).collect::<Vec<_>>())
}

/// A `float32` array of zeros.
pub fn zeros(shape: impl Into<Shape>) -> Array {
    Array::zeros(DType::F32, shape).unwrap()
}

/// A `float32` array of reproducible values in [-1, 1).
pub fn random(shape: impl Into<Shape>, seed: u64) -> Array {
    let shape = shape.into();
    let draws = Generator::new(seed).draw(shape.elements());
    f32s(&shape, (0..shape.elements()).map(|index| 2.0 * draws.uniform(index) - 1.0))
}

/// Starts a case of the built-in operator `name`.
pub fn case(name: &'static str) -> Case {
    Case { name, arguments: Arguments::new(), inputs: vec![] }
}

#[derive(Clone, Debug)]
pub struct Case {
    name: &'static str,
    arguments: Arguments,
    inputs: Vec<Array>,
}

impl Case {
    pub fn arg(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.arguments = self.arguments.with(name, value);
        self
    }

    pub fn input(self, input: Array) -> Self {
        self.inputs([input])
    }

    pub fn inputs(mut self, inputs: impl IntoIterator<Item = Array>) -> Self {
        self.inputs.extend(inputs);
        self
    }

    /// Runs the case with `count` outputs.
    pub fn run(&self, count: usize) -> Result<Vec<Array>> {
        self.run_on(&self.build(count)?, (0..count).map(|_| Blob::Unset).collect(), None)
    }

    /// Checks the outputs: when fresh, when they hold stale values, and in each declared in-place
    /// use. Also checks that the shape rule agrees when it sees only the inputs' types.
    #[track_caller]
    pub fn gives(&self, expected: impl AsRef<[Array]>) {
        let expected = expected.as_ref();
        let op = self.build(expected.len()).unwrap_or_else(|error| panic!("{error} in {self:#?}"));
        let stale = || expected.iter().map(stale_like).collect();
        let check = |how: &str, outputs: Result<Vec<Array>>| {
            let same = |found: &[Array]| found.iter().zip(expected).all(|(a, b)| close(a, b));
            let passes = outputs.as_deref().is_ok_and(same);
            assert!(passes, "{how}: {outputs:#?} instead of {expected:#?} in {self:#?}");
        };
        check("fresh", self.run(expected.len()));
        check("over stale values", self.run_on(&op, stale(), None));
        for &(input, output, _) in op.declaration().in_place_pairs() {
            if input < self.inputs.len() && output < expected.len() {
                check("in place", self.run_on(&op, stale(), Some((input, output))));
            }
        }
        let types: Vec<_> = self.inputs.iter().map(|input| Operand::Type(input.ty())).collect();
        for (inferred, expected) in op.infer(&types).unwrap().iter().zip(expected) {
            assert!(inferred.as_ref().is_none_or(|ty| ty == expected.ty()), "in {self:#?}");
        }
    }

    /// Checks that, with the fewest outputs, the case fails with a message that contains `words`.
    #[track_caller]
    pub fn fails(&self, words: &str) {
        let count = *Registry::builtin().get(self.name).unwrap().output_counts().start();
        match self.run(count) {
            Ok(outputs) => panic!("{outputs:#?} instead of an error in {self:#?}"),
            Err(error) => assert!(error.to_string().contains(words), "{error} in {self:#?}"),
        }
    }

    fn build(&self, outputs: usize) -> Result<Op> {
        Registry::builtin().build(self.name, self.arguments.clone(), self.inputs.len(), outputs)
    }

    fn run_on(
        &self,
        op: &Op,
        mut outputs: Vec<Blob>,
        in_place: Option<(usize, usize)>,
    ) -> Result<Vec<Array>> {
        let blobs: Vec<Blob> = self.inputs.iter().cloned().map(Blob::from).collect();
        let mut inputs: Vec<_> = blobs.iter().map(Input::Blob).collect();
        if let Some((input, output)) = in_place {
            outputs[output] = self.inputs[input].clone().into();
            inputs[input] = Input::Output(output);
        }
        op.run(&inputs, &mut Vec::from_iter(&mut outputs), Some(&mut Generator::new(1)))?;
        Ok(outputs.iter().map(|blob| blob.as_array().cloned().unwrap_or_default()).collect())
    }
}

fn stale_like(array: &Array) -> Blob {
    let mut stale = array.clone();
    stale.as_bytes_mut().fill(if array.dtype() == DType::Bool { 1 } else { 0xff });
    stale.into()
}

/// Whether the types are equal, and the values too: floats within rounding, NaN with NaN.
pub fn close(found: &Array, expected: &Array) -> bool {
    fn all_close<T: Element + Into<f64>>(found: &Array, expected: &Array) -> bool {
        let pairs = found.as_slice::<T>().unwrap().iter().zip(expected.as_slice::<T>().unwrap());
        pairs.map(|(&a, &b)| (a.into(), b.into())).all(|(a, b): (f64, f64)| {
            let near = b.is_finite() && (a - b).abs() <= 1e-5 + 1e-5 * b.abs();
            near || a == b || (a.is_nan() && b.is_nan())
        })
    }
    found.ty() == expected.ty()
        && match found.dtype() {
            DType::F32 => all_close::<f32>(found, expected),
            DType::F64 => all_close::<f64>(found, expected),
            _ => found == expected,
        }
}
