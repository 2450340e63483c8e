//! What is said about an operator type once, beside its code.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Args, OpError, Operator, Result, Value};
use crate::operators::cuda::Kernel;

/// How an operator treats an output that is the same blob as an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InPlace {
    /// The operator never notices: it reads the old array and writes a pooled one, which then takes
    /// its place.
    Allowed,
    /// The operator may be asked to work in place, which saves memory traffic. The input's values
    /// are then in the output, and [`Inputs::separate`](super::Inputs::separate) gives `None`.
    /// Where that is impossible (the types differ, or the input is repeated) this is `Allowed`.
    Direct,
    /// The output always starts with the input's values, copied if they are different blobs, so the
    /// operator has only an in-place path, and does not read the input. The two must have the same
    /// element type and number of elements.
    Update,
    /// `Update`, and they must be the same blob.
    Required,
}

/// A declared argument.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Argument {
    /// Its name.
    pub name: &'static str,
    /// The value that it has when not given.
    pub default: Option<Value>,
    /// What it means.
    pub doc: &'static str,
    /// If false, any value but the default is an error.
    pub implemented: bool,
}

type Build = dyn Fn(&mut Args) -> Result<Box<dyn Operator>> + Send + Sync;

/// An operator type's name, signature, arguments and documentation, and how to build it.
///
/// See the [module](crate::operators) for an example.
pub struct Declaration {
    name: &'static str,
    doc: &'static str,
    signature: &'static str,
    inputs: RangeInclusive<usize>,
    outputs: RangeInclusive<usize>,
    arguments: Vec<Argument>,
    in_place: Vec<(usize, usize, InPlace)>,
    pure: bool,
    pub(super) build: Box<Build>,
    pub(in crate::operators) kernel: Option<Arc<Kernel>>,
}

impl Declaration {
    /// Declares the operator `name`, with one input and one output, that `build` makes.
    pub fn new<O: Operator>(
        name: &'static str,
        build: impl Fn(&mut Args) -> Result<O> + Send + Sync + 'static,
    ) -> Self {
        Self::boxed(name, Box::new(move |args| Ok(Box::new(build(args)?))))
    }

    fn boxed(name: &'static str, build: Box<Build>) -> Self {
        Self {
            name,
            doc: "",
            signature: "X -> Y",
            inputs: 1..=1,
            outputs: 1..=1,
            arguments: vec![],
            in_place: vec![],
            pure: false,
            build,
            kernel: None,
        }
    }

    /// Says what the operator computes, in Markdown.
    #[must_use]
    pub fn doc(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }

    /// Names the inputs and outputs, and so gives their numbers: `"X, W, b? -> Y"`. A name that
    /// ends in `?` is optional; one that ends in `*` stands for any number, and in `+` for at least
    /// one.
    ///
    /// # Panics
    /// If there is no `->`.
    #[must_use]
    pub fn signature(mut self, signature: &'static str) -> Self {
        let (inputs, outputs) = signature.split_once("->").expect("a signature has an arrow");
        (self.signature, self.inputs, self.outputs) = (signature, counts(inputs), counts(outputs));
        self
    }

    /// Declares an argument with a default.
    #[must_use]
    pub fn argument(
        self,
        name: &'static str,
        default: impl Into<Value>,
        doc: &'static str,
    ) -> Self {
        self.push(Argument { name, default: Some(default.into()), doc, implemented: true })
    }

    /// Declares an argument with no default. Whether it is required depends on how it is read.
    #[must_use]
    pub fn bare_argument(self, name: &'static str, doc: &'static str) -> Self {
        self.push(Argument { name, default: None, doc, implemented: true })
    }

    /// Declares an argument that would change the result and is not implemented: giving it is an
    /// error, unless it has the `harmless` value.
    #[must_use]
    pub fn unsupported(self, name: &'static str, harmless: Option<Value>) -> Self {
        self.push(Argument { name, default: harmless, doc: "", implemented: false })
    }

    fn push(mut self, argument: Argument) -> Self {
        self.arguments.push(argument);
        self
    }

    /// Lets `output` be the same blob as `input`.
    #[must_use]
    pub fn in_place(mut self, input: usize, output: usize, how: InPlace) -> Self {
        self.in_place.push((input, output, how));
        self
    }

    /// Promises that the outputs depend only on the inputs, the arguments and the generator, and
    /// that writing them is the only effect. A compiler may then fold the operator or drop it.
    #[must_use]
    pub fn pure(mut self) -> Self {
        self.pure = true;
        self
    }

    /// The operator type's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The text given to [`doc`](Self::doc).
    pub fn documentation(&self) -> &'static str {
        self.doc
    }

    /// The text given to [`signature`](Self::signature).
    pub fn signature_text(&self) -> &'static str {
        self.signature
    }

    /// How many inputs the operator takes.
    pub fn input_counts(&self) -> RangeInclusive<usize> {
        self.inputs.clone()
    }

    /// How many outputs the operator takes.
    pub fn output_counts(&self) -> RangeInclusive<usize> {
        self.outputs.clone()
    }

    /// The declared arguments.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    /// The inputs and outputs that may be the same blob.
    pub fn in_place_pairs(&self) -> &[(usize, usize, InPlace)] {
        &self.in_place
    }

    /// How `input` and `output` may be the same blob, if they may.
    #[inline]
    pub fn in_place_mode(&self, input: usize, output: usize) -> Option<InPlace> {
        self.in_place.iter().find(|pair| (pair.0, pair.1) == (input, output)).map(|pair| pair.2)
    }

    /// Whether operators of this type can run on a GPU, with some arguments at least.
    pub fn has_kernel(&self) -> bool {
        self.kernel.is_some()
    }

    pub(super) fn is_pure(&self) -> bool {
        self.pure
    }

    /// Checks numbers of inputs and outputs against the signature.
    pub fn check_counts(&self, inputs: usize, outputs: usize) -> Result<()> {
        check_count("input", &self.inputs, inputs)?;
        check_count("output", &self.outputs, outputs)
    }
}

fn counts(names: &str) -> RangeInclusive<usize> {
    let names = || names.split(',').map(str::trim).filter(|name| !name.is_empty());
    let least = names().filter(|name| !name.ends_with(['?', '*'])).count();
    let unbounded = names().any(|name| name.ends_with(['*', '+']));
    least..=if unbounded { usize::MAX } else { names().count() }
}

fn check_count(noun: &str, allowed: &RangeInclusive<usize>, count: usize) -> Result<()> {
    if allowed.contains(&count) {
        return Ok(());
    }
    let allowed = match (*allowed.start(), *allowed.end()) {
        (least, usize::MAX) => format!("at least {least}"),
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    };
    Err(OpError::Arity(format!("the number of {noun}s must be {allowed}, but is {count}")))
}
