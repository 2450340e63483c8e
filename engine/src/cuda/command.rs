//! Device work as plain data, which can be compared with a replay's and captured in a graph.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::blas::{Blas, Product};
use super::driver::{Function, Route, Stream};
use super::{Device, Result};

/// The shape of a kernel launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Blocks along x, y and z. If there are none, nothing is launched.
    pub grid: [u32; 3],
    /// Threads in a block along x, y and z.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Launch {
    /// At least one thread for each element, in blocks of 256 along x.
    pub fn for_elements(count: usize) -> Self {
        // A grid that is too large is refused at the launch.
        let blocks = u32::try_from(count.div_ceil(256)).unwrap_or(u32::MAX);
        Self { grid: [blocks, 1, 1], block: [256, 1, 1], shared_bytes: 0 }
    }
}

/// A kernel's arguments, each starting on a word.
#[derive(Default, PartialEq)]
pub struct Packed {
    words: SmallVec<[u64; 12]>,
    starts: SmallVec<[u32; 12]>,
}

impl Packed {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        let start = self.words.len();
        self.starts.push(start as u32);
        self.words.resize(start + bytes.len().div_ceil(size_of::<u64>()), 0);
        bytemuck::cast_slice_mut(&mut self.words[start..])[..bytes.len()].copy_from_slice(bytes);
    }
}

#[derive(PartialEq)]
pub(super) enum Command {
    Kernel { function: Function, launch: Launch, arguments: Packed },
    Copy { from: u64, to: u64, bytes: usize },
    Fill { to: u64, byte: u8, bytes: usize },
    Multiply { product: Product, operands: [u64; 3] },
}

/// A stream, and the cuBLAS handle that it gets with its first product.
pub(super) struct Target<'a> {
    pub(super) device: &'a Device,
    pub(super) stream: &'a Stream,
    pub(super) blas: &'a mut Option<Blas>,
}

impl Target<'_> {
    pub(super) fn blas(&mut self) -> Result<&Blas> {
        match &mut *self.blas {
            Some(blas) => Ok(blas),
            vacant => Ok(vacant.insert(Blas::new(self.device, self.stream)?)),
        }
    }
}

impl Command {
    /// # Safety
    /// The memory at its addresses is allocated, and ordered for this use on the target's stream. A
    /// kernel is sound on its arguments.
    pub(super) unsafe fn enqueue(&self, target: &mut Target<'_>) -> Result<()> {
        let stream = target.stream;
        // SAFETY: promised above. The driver only reads the parameters.
        unsafe {
            match *self {
                Self::Kernel { function, launch, arguments: Packed { ref words, ref starts } } => {
                    let parameter = |&start| words[start as usize..].as_ptr().cast_mut().cast();
                    let mut parameters: SmallVec<[_; 12]> = starts.iter().map(parameter).collect();
                    stream.launch(function, launch, &mut parameters)
                }
                Self::Copy { from, to, bytes } => stream.copy(Route::Within, from, to, bytes),
                Self::Fill { to, byte, bytes } => stream.fill(to, byte, bytes),
                Self::Multiply { ref product, operands } => {
                    target.blas()?.multiply(product, operands)
                }
            }
        }
    }
}
