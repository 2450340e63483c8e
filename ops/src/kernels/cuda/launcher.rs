//! The device memory that one operator works on, and launches over it.
#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;

use bytemuck::NoUninit;
use smallvec::SmallVec;
use varflow::cuda::{
    Argument, DeviceBuffer, DeviceSlice, DeviceSliceMut, Gpu, Launch, Module, Result,
};

use crate::array::Blob;

/// The threads in a block, as `KERNEL` in common.cuh promises.
pub(super) const BLOCK: usize = 256;
pub(super) const WARP: usize = 32;
/// Enough blocks to fill any device; each loops over what is left.
const MAX_BLOCKS: usize = 1 << 13;

/// The bytes from some offset to the end of a buffer that a [`Launcher`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    buffer: usize,
    offset: usize,
}

impl Region {
    pub fn skip_bytes(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    pub fn skip_floats(self, floats: usize) -> Self {
        self.skip_bytes(floats * size_of::<f32>())
    }
}

enum Held<'a> {
    Read(&'a DeviceBuffer),
    Shared(Arc<DeviceBuffer>),
    Written(&'a mut DeviceBuffer),
    Scratch(DeviceBuffer),
}

impl Held<'_> {
    fn slice(&self, offset: usize) -> DeviceSlice<'_, u8> {
        let buffer = match self {
            Self::Read(buffer) => buffer,
            Self::Shared(buffer) => &**buffer,
            Self::Written(buffer) => &**buffer,
            Self::Scratch(buffer) => buffer,
        };
        buffer.as_slice().slice(offset.min(buffer.len())..buffer.len())
    }

    fn slice_mut(&mut self, offset: usize) -> Option<DeviceSliceMut<'_, u8>> {
        let buffer = match self {
            Self::Read(_) | Self::Shared(_) => return None,
            Self::Written(buffer) => &mut **buffer,
            Self::Scratch(buffer) => buffer,
        };
        let len = buffer.len();
        Some(buffer.as_mut_slice().slice(offset.min(len)..len))
    }
}

/// Enqueues work on buffers, which it names by [`Region`] so that one may be both read and written.
pub struct Launcher<'a, 'g> {
    pub gpu: &'a mut Gpu<'g>,
    buffers: SmallVec<[Held<'a>; 8]>,
}

impl<'a, 'g> Launcher<'a, 'g> {
    pub fn new(gpu: &'a mut Gpu<'g>) -> Self {
        Self { gpu, buffers: SmallVec::new() }
    }

    fn hold(&mut self, buffer: Held<'a>) -> Region {
        self.buffers.push(buffer);
        Region { buffer: self.buffers.len() - 1, offset: 0 }
    }

    /// The elements of an array on the host or on any device, where kernels can read them.
    pub fn reading(&mut self, blob: &'a Blob) -> Result<Region> {
        let held = match blob {
            Blob::Array(array) => Held::Shared(array.on_device(self.gpu)?),
            Blob::Device(array) if array.is_on(self.gpu) => Held::Read(array.buffer()),
            Blob::Device(array) => {
                let mut copy = self.gpu.alloc(array.buffer().len())?;
                self.gpu.copy(array.buffer(), &mut copy)?;
                Held::Scratch(copy)
            }
            _ => unreachable!("only arrays are read"),
        };
        Ok(self.hold(held))
    }

    /// Copies the whole of an array, from the host or from any device, straight to `target`.
    pub fn transfer(&mut self, target: Region, blob: &Blob) -> Result<()> {
        self.with_slices(target, [], |gpu, target, []| match blob {
            Blob::Array(array) => gpu.upload(array.as_bytes(), target),
            Blob::Device(array) => gpu.copy(array.buffer(), target),
            _ => unreachable!("only arrays are read"),
        })
    }

    pub fn writing(&mut self, buffer: &'a mut DeviceBuffer) -> Region {
        self.hold(Held::Written(buffer))
    }

    /// Room for `floats` arbitrary values, for as long as the launcher lives.
    pub fn scratch(&mut self, floats: usize) -> Result<Region> {
        let buffer = self.gpu.alloc(floats.saturating_mul(size_of::<f32>()))?;
        Ok(self.hold(Held::Scratch(buffer)))
    }

    /// A copy of values that the host has worked out. Unlike a kernel's arguments, they can change
    /// between the replays of one graph.
    pub fn upload(&mut self, values: &[impl NoUninit]) -> Result<Region> {
        let mut buffer = self.gpu.alloc(size_of_val(values))?;
        self.gpu.upload(bytemuck::cast_slice::<_, u8>(values), &mut buffer)?;
        Ok(self.hold(Held::Scratch(buffer)))
    }

    /// Lends `work` the region `target`, and `sources`, which must be in other buffers.
    pub(super) fn with_slices<const N: usize>(
        &mut self,
        target: Region,
        sources: [Region; N],
        work: impl FnOnce(&mut Gpu, DeviceSliceMut<u8>, [DeviceSlice<u8>; N]) -> Result<()>,
    ) -> Result<()> {
        let vacant = Held::Scratch(DeviceBuffer::default());
        let mut held = mem::replace(&mut self.buffers[target.buffer], vacant);
        let sources = sources.map(|source| self.buffers[source.buffer].slice(source.offset));
        let written = held.slice_mut(target.offset).expect("inputs are never written");
        let result = work(self.gpu, written, sources);
        self.buffers[target.buffer] = held;
        result
    }

    /// Launches a kernel that shares `count` elements among its threads.
    pub fn for_each(
        &mut self,
        module: &Module,
        kernel: &str,
        count: usize,
        rest: &[&dyn Parameter],
    ) -> Result<()> {
        self.launch(module, kernel, [count, count.div_ceil(BLOCK), BLOCK], rest)
    }

    /// Launches a kernel that gives each of `rows` a block, to share out `width` elements.
    pub fn for_each_row(
        &mut self,
        module: &Module,
        kernel: &str,
        (rows, width): (usize, usize),
        rest: &[&dyn Parameter],
    ) -> Result<()> {
        // A few elements for each thread pay for its part in the reduction.
        let threads = (width / 4).clamp(1, BLOCK).next_multiple_of(WARP);
        self.launch(module, kernel, [rows, rows, threads], rest)
    }

    fn launch(
        &mut self,
        module: &Module,
        kernel: &str,
        [count, blocks, threads]: [usize; 3],
        rest: &[&dyn Parameter],
    ) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let mut values = SmallVec::<[Value; 16]>::new();
        values.push(Value::Word(count as u64));
        for parameter in rest {
            values.push(parameter.value(self)?);
        }
        let arguments: SmallVec<[_; 16]> = values.iter().map(Value::argument).collect();
        let (grid, block) = ([blocks.min(MAX_BLOCKS) as u32, 1, 1], [threads as u32, 1, 1]);
        // SAFETY: only this crate's kernels come here, each from one place that passes its
        // parameters in order, with sizes from a shape rule that has passed and indices that the
        // host has checked. So they stay within their buffers, whose uses `value` has noted.
        unsafe {
            self.gpu.launch(module, kernel, Launch { grid, block, shared_bytes: 0 }, &arguments)
        }
    }
}

/// A parameter as the kernel receives it.
pub enum Value<'a> {
    /// A pointer or an `Index`.
    Word(u64),
    Plain(&'a dyn Argument),
}

impl Value<'_> {
    fn argument(&self) -> &dyn Argument {
        match self {
            Self::Word(word) => word,
            Self::Plain(value) => *value,
        }
    }
}

/// What can be passed to a kernel. Integers and `bool` become an `Index`, and arrays a struct.
pub trait Parameter {
    fn value(&self, launcher: &mut Launcher) -> Result<Value<'_>>;
}

impl Parameter for Region {
    fn value(&self, Launcher { gpu, buffers }: &mut Launcher) -> Result<Value<'_>> {
        let held = &mut buffers[self.buffer];
        Ok(Value::Word(match held.slice_mut(self.offset) {
            Some(written) => gpu.address_mut(written)?,
            None => gpu.address(held.slice(self.offset))?,
        }))
    }
}

impl Parameter for Option<Region> {
    fn value(&self, launcher: &mut Launcher) -> Result<Value<'_>> {
        self.as_ref().map_or(Ok(Value::Word(0)), |region| region.value(launcher))
    }
}

macro_rules! parameters {
    ($($(<$length:ident>)? for $type:ty: $this:ident => $value:expr;)*) => {$(
        impl $(<const $length: usize>)? Parameter for $type {
            fn value(&self, _: &mut Launcher) -> Result<Value<'_>> {
                let $this = self;
                Ok($value)
            }
        }
    )*};
}

parameters! {
    for usize: size => Value::Word(*size as u64);
    for bool: flag => Value::Word((*flag).into());
    for f32: number => Value::Plain(number);
    <N> for [usize; N]: sizes => Value::Plain(sizes);
    <N> for [f32; N]: numbers => Value::Plain(numbers);
}
