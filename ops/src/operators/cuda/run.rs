//! Running an operator in the body of a GPU operation.

use std::mem;

use smallvec::SmallVec;
use varflow::cuda::Gpu;

use super::job::{Source, Target};
use super::{Job, Kernel};
use crate::array::{Array, ArrayType, Blob, DType, Device};
use crate::kernels::cuda::Launcher;
use crate::operators::{Generator, InPlace, Input, Inputs, Op, Operand, OutputTypes, Result};

/// What stands in for an input while the output that it shares a blob with is written.
enum Previous {
    /// The old value, moved out of the blob.
    Moved(Blob),
    /// Only the old type: the values are still in the blob.
    Kept(ArrayType),
}

/// An input as a shape rule sees it here: asking for its values never starts a copy.
fn operand(blob: &Blob) -> Operand<'_> {
    match blob {
        Blob::Device(array) if array.known().is_none() => Operand::Type(array.ty()),
        _ => Operand::Blob(blob),
    }
}

fn known(blob: &Blob) -> Option<&Array> {
    if let Blob::Device(array) = blob { array.known() } else { blob.as_array() }
}

impl Op {
    /// Like [`run`](Self::run), but enqueues the work on `gpu` and leaves the outputs there.
    ///
    /// If there is no kernel for such inputs, it waits for them and computes on the calling thread.
    /// It returns where the work is done.
    pub fn run_on(
        &self,
        gpu: &mut Gpu,
        inputs: &[Input],
        outputs: &mut [&mut Blob],
        generator: Option<&mut Generator>,
    ) -> Result<Device> {
        self.declaration().check_counts(inputs.len(), outputs.len())?;
        let blobs: SmallVec<[&Blob; 8]> = (inputs.iter())
            .map(|input| match *input {
                Input::Blob(blob) => blob,
                Input::Output(output) => outputs[output],
            })
            .collect();
        let Some((kernel, types)) = self.plan_kernel(gpu, &blobs)? else {
            for blob in blobs {
                if let Blob::Device(array) = blob {
                    array.wait_on_host(gpu)?;
                }
            }
            return self.run(inputs, outputs, generator).map(|()| Device::Cpu);
        };
        // Keeping the host's copy of integers spares the operators that check them a wait.
        let integers = (blobs.first().and_then(|blob| known(blob)))
            .filter(|array| kernel.relabels && matches!(array.dtype(), DType::I32 | DType::I64))
            .map(Array::try_clone);
        drop(blobs);

        let mut previous = SmallVec::<[_; 4]>::new();
        for (output, (blob, ty)) in outputs.iter_mut().zip(types.iter()).enumerate() {
            previous.push(self.set_aside_for_kernel(inputs, output, blob, ty.as_ref()));
        }
        let result = self.enqueue(kernel, gpu, (inputs, &previous), (outputs, &types), generator);
        if result.is_err() {
            for (blob, previous) in outputs.iter_mut().zip(previous) {
                if let Some(Previous::Moved(old)) = previous {
                    **blob = old;
                }
            }
        } else if let (Some(integers), Blob::Device(array)) = (integers, &mut *outputs[0]) {
            array.remember(integers?)?;
        }
        result.map(|()| Device::Cuda(gpu.device().ordinal()))
    }

    /// [`run_on`](Self::run_on) if there is a `gpu`, and otherwise [`run`](Self::run).
    #[inline]
    pub(crate) fn run_with(
        &self,
        gpu: Option<&mut Gpu>,
        inputs: &[Input],
        outputs: &mut [&mut Blob],
        generator: Option<&mut Generator>,
    ) -> Result<Device> {
        match gpu {
            Some(gpu) => self.run_on(gpu, inputs, outputs, generator),
            None => self.run(inputs, outputs, generator).map(|()| Device::Cpu),
        }
    }

    /// Applies the shape rule, and gives the kernel if there is one for these inputs.
    fn plan_kernel(
        &self,
        gpu: &mut Gpu,
        blobs: &[&Blob],
    ) -> Result<Option<(&Kernel, OutputTypes)>> {
        let Some(kernel) = self.kernel() else { return Ok(None) };
        for (input, blob) in blobs.iter().enumerate() {
            if let Blob::Device(array) = blob
                && matches!(array.ty().dtype, DType::I32 | DType::I64)
                && !kernel.unchecked.contains(input)
            {
                array.wait_on_host(gpu)?;
            }
        }
        let operands: SmallVec<[_; 8]> = blobs.iter().copied().map(operand).collect();
        let types = self.infer(&operands)?;
        Ok(kernel.takes(&Inputs::new(&operands), &types).then_some((kernel, types)))
    }

    /// Frees `blob` for writing, if it is also an input.
    fn set_aside_for_kernel(
        &self,
        inputs: &[Input],
        output: usize,
        blob: &mut Blob,
        new: Option<&ArrayType>,
    ) -> Option<Previous> {
        let mut readers = (0..inputs.len())
            .filter(|&input| matches!(inputs[input], Input::Output(at) if at == output));
        let mode = self
            .declaration()
            .in_place_mode(readers.next()?, output)
            .filter(|_| readers.next().is_none());
        Some(match (mode, blob.ty()) {
            (Some(InPlace::Update | InPlace::Required), Some(old)) => Previous::Kept(old.clone()),
            (Some(InPlace::Direct), Some(old)) if Some(old) == new => Previous::Kept(old.clone()),
            _ => Previous::Moved(mem::take(blob)),
        })
    }

    /// Sizes the outputs, copies in the values that they start with, and calls the kernel.
    fn enqueue(
        &self,
        kernel: &Kernel,
        gpu: &mut Gpu,
        (inputs, previous): (&[Input], &[Option<Previous>]),
        (outputs, types): (&mut [&mut Blob], &OutputTypes),
        generator: Option<&mut Generator>,
    ) -> Result<()> {
        let (operands, sources): (SmallVec<[_; 8]>, _) = (inputs.iter())
            .map(|input| match *input {
                Input::Blob(blob) => (operand(blob), Source::Blob(blob)),
                Input::Output(output) => match &previous[output] {
                    Some(Previous::Moved(blob)) => (operand(blob), Source::Blob(blob)),
                    Some(Previous::Kept(ty)) => (Operand::Type(ty), Source::Output(output)),
                    None => unreachable!("an output that is read has been set aside"),
                },
            })
            .unzip();
        let (mut launcher, mut targets) = (Launcher::new(gpu), SmallVec::new());
        for (output, (blob, ty)) in outputs.iter_mut().zip(types.iter()).enumerate() {
            if let Some(Previous::Kept(_)) = previous[output] {
                blob.move_to(launcher.gpu)?;
            }
            targets.push(match ty {
                None => Target::Unwritten,
                Some(ty) if kernel.host_outputs.contains(output) => {
                    Target::Host(blob.resize_to(ty)?)
                }
                Some(ty) => {
                    let array = blob.resize_on(launcher.gpu, ty)?;
                    Target::Device(launcher.writing(array.buffer_mut()))
                }
            });
        }
        if types.iter().flatten().all(|ty| ty.shape.contains(&0)) {
            return Ok(());
        }
        let inputs = Inputs::new(&operands);
        let mut job = Job { inputs, launcher, sources, targets, types, generator };
        for &(input, output, mode) in self.declaration().in_place_pairs() {
            if matches!(mode, InPlace::Update | InPlace::Required) && job.optional(output).is_some()
            {
                job.transfer(output, input)?;
            }
        }
        (kernel.enqueue)(self, &mut job)
    }
}
