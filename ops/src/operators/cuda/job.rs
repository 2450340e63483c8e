//! A kernel's view of its inputs and outputs.

use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::array::{Array, ArrayType, Blob, DType, Shape};
use crate::kernels::cuda::{Launcher, Region};
use crate::operators::{Generator, Inputs, OpError, OutputTypes, Result};

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Blob(&'a Blob),
    /// The values are in this output already.
    Output(usize),
}

pub(super) enum Target<'a> {
    Device(Region),
    Host(&'a mut Array),
    /// The shape rule gave it no type.
    Unwritten,
}

/// One run of an operator on a GPU. Its outputs have their types, and it launches kernels as the
/// [`Launcher`] that it dereferences to.
pub(crate) struct Job<'a, 'g> {
    /// Their types, and the values of those that are integers.
    pub inputs: Inputs<'a>,
    pub(super) launcher: Launcher<'a, 'g>,
    pub(super) sources: SmallVec<[Source<'a>; 8]>,
    pub(super) targets: SmallVec<[Target<'a>; 4]>,
    pub(super) types: &'a OutputTypes,
    pub(super) generator: Option<&'a mut Generator>,
}

impl<'a> Job<'a, '_> {
    /// An input's elements, which are copied to the device if they are elsewhere.
    pub fn input(&mut self, input: usize) -> Result<Region> {
        match self.sources[input] {
            Source::Blob(blob) => Ok(self.launcher.reading(blob)?),
            Source::Output(output) => Ok(self.output(output)),
        }
    }

    /// Several of [`input`](Self::input).
    pub fn read<const N: usize>(&mut self, inputs: [usize; N]) -> Result<[Region; N]> {
        let regions: SmallVec<[_; 8]> =
            inputs.into_iter().map(|input| self.input(input)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|at| regions[at]))
    }

    /// [`input`](Self::input), if the operator `has` it.
    pub fn input_if(&mut self, has: bool, input: usize) -> Result<Option<Region>> {
        has.then(|| self.input(input)).transpose()
    }

    /// An input of either integer type, and whether that is `int64`.
    pub fn indices(&mut self, input: usize) -> Result<(Region, bool)> {
        Ok((self.input(input)?, self.inputs.dtype(input)? == DType::I64))
    }

    /// Copies an input to an output of its size, unless it is there already.
    pub fn transfer(&mut self, output: usize, input: usize) -> Result<()> {
        let target = self.output(output);
        match self.sources[input] {
            Source::Blob(blob) => Ok(self.launcher.transfer(target, blob)?),
            Source::Output(_) => Ok(()),
        }
    }

    /// The number of outputs.
    pub fn outputs(&self) -> usize {
        self.targets.len()
    }

    /// An output's elements, if the operator has it.
    pub fn optional(&self, output: usize) -> Option<Region> {
        if let Target::Device(region) = self.targets.get(output)? { Some(*region) } else { None }
    }

    /// An output's elements.
    pub fn output(&self, output: usize) -> Region {
        self.optional(output).expect("the signature requires the output")
    }

    /// An output that the kernel is declared to compute on the host.
    pub fn host_output(&mut self, output: usize) -> &mut Array {
        let Target::Host(array) = &mut self.targets[output] else {
            unreachable!("output {output} is not declared to be on the host")
        };
        array
    }

    /// An output's type.
    pub fn ty(&self, output: usize) -> &'a ArrayType {
        self.types[output].as_ref().expect("the shape rule gives the output a type")
    }

    /// An output's shape.
    pub fn shape(&self, output: usize) -> &'a Shape {
        &self.ty(output).shape
    }

    /// The number of an output's elements.
    pub fn len(&self, output: usize) -> usize {
        self.shape(output).elements()
    }

    /// The generator of a random operator.
    pub fn generator(&mut self) -> Result<&mut Generator> {
        let missing = || OpError::Invalid("a random operator was run without a generator".into());
        self.generator.as_deref_mut().ok_or_else(missing)
    }
}

impl<'a, 'g> Deref for Job<'a, 'g> {
    type Target = Launcher<'a, 'g>;

    fn deref(&self) -> &Self::Target {
        &self.launcher
    }
}

impl DerefMut for Job<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.launcher
    }
}
