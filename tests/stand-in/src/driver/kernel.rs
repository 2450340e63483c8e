//! Modules and launches, on the libraries that [`crate::compiler`] builds.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::{ptr, slice};

use libloading::Library;

use super::memory::Use;
use super::stream::Work;
use super::{Driver, Handle, Result, Status, require};

/// What the stand-in's "cubin" starts with; the path of a library follows.
pub const IMAGE_PREFIX: &str = "// varflow stand-in module: ";

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;
const MAX_SHARED_BYTES: u32 = 48 << 10;

// These mirror grid.hpp.
const FINISHED: u32 = 0;
const DIVERGED: u32 = 2;
const VALUE: u32 = 0;
const WRITE: u32 = 2;

type Run = unsafe extern "C" fn(*const *const Chunk, &[u32; 3], &[u32; 3], bool) -> u32;

#[repr(C)]
#[derive(Clone, Copy)]
struct Parameter {
    size: u32,
    alignment: u32,
    role: u32,
}

#[repr(C)]
struct Exported {
    run: Run,
    parameters: *const Parameter,
    parameter_count: u32,
}

/// Storage that is aligned for any argument.
type Chunk = u128;

pub struct Module {
    device: usize,
    library: Library,
}

#[derive(Clone)]
pub struct Function {
    module: Handle,
    name: Arc<str>,
    run: Run,
    parameters: Arc<[Parameter]>,
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Launch {
    fn is_legal(&self) -> bool {
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            sizes.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size))
        };
        within(self.grid, MAX_GRID)
            && within(self.block, MAX_BLOCK)
            && self.block.iter().product::<u32>() <= MAX_THREADS
            && self.shared_bytes <= MAX_SHARED_BYTES
    }
}

impl Driver {
    pub fn load_module(&mut self, image: &str) -> Result<Handle> {
        let device = self.current_device()?;
        let path = image.strip_prefix(IMAGE_PREFIX).ok_or(Status::INVALID_IMAGE)?;
        // SAFETY: the library is one that the stand-in's compiler built.
        let library = unsafe { Library::new(path) }.map_err(|_| Status::INVALID_IMAGE)?;
        let handle = self.new_owned_handle("a module", device);
        self.modules.insert(handle, Module { device, library });
        Ok(handle)
    }

    pub fn unload_module(&mut self, handle: Handle) -> Result {
        let module = self.modules.remove(&handle).ok_or_else(|| self.dead("module", handle))?;
        self.functions.retain(|_, function| function.module != handle);
        self.destroyed(handle, module.device)
    }

    pub fn find_function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        self.current_device()?;
        let Some(Module { library, .. }) = self.modules.get(&module) else {
            return Err(self.dead("module", module));
        };
        // SAFETY: `STAND_IN_EXPORT` defines this symbol as a constant of this layout, whose
        // pointer is to that many parameters.
        let (run, parameters) = unsafe {
            let symbol = library.get::<*const Exported>(format!("stand_in_{name}"));
            let exported = &**symbol.map_err(|_| Status::NOT_FOUND)?;
            let count = exported.parameter_count as usize;
            (exported.run, slice::from_raw_parts(exported.parameters, count).into())
        };
        let handle = self.new_handle();
        self.functions.insert(handle, Function { module, name: name.into(), run, parameters });
        Ok(handle)
    }

    fn function(&mut self, handle: Handle) -> Result<Function> {
        self.functions.get(&handle).cloned().ok_or_else(|| self.dead("function", handle))
    }

    /// The offset and size of a kernel's parameter.
    pub fn parameter_layout(&mut self, function: Handle, index: usize) -> Result<(usize, usize)> {
        let function = self.function(function)?;
        let parameters = function.parameters.get(..=index).ok_or(Status::INVALID_VALUE)?;
        Ok(parameters.iter().fold((0, 0), |(offset, size): (usize, usize), next| {
            ((offset + size).next_multiple_of(next.alignment as usize), next.size as usize)
        }))
    }

    /// Enqueues a kernel.
    ///
    /// # Safety
    /// `arguments` must point to one pointer for each parameter, each to a value of its type.
    pub unsafe fn launch(
        &mut self,
        function: Handle,
        launch: Launch,
        stream: Handle,
        arguments: *const *const u8,
    ) -> Result {
        let device = self.current_device()?;
        let Function { module, name, run, parameters } = self.function(function)?;
        require(self.modules[&module].device == device, Status::INVALID_HANDLE)?;
        require(launch.is_legal(), Status::INVALID_VALUE)?;
        require(parameters.is_empty() || !arguments.is_null(), Status::INVALID_VALUE)?;

        let (mut values, mut uses) = (Vec::new(), Vec::new());
        for (index, parameter) in parameters.iter().enumerate() {
            let size = parameter.size as usize;
            let mut value: Vec<Chunk> = vec![0; size.div_ceil(size_of::<Chunk>())];
            // SAFETY: the caller's promise; `value` has room for `size` bytes.
            unsafe { ptr::copy(*arguments.add(index), value.as_mut_ptr().cast(), size) };
            if parameter.role != VALUE && value[0] != 0 {
                let (address, writes) = (value[0] as usize, parameter.role == WRITE);
                uses.push(Use { address, bytes: None, writes, device: Some(device) });
            }
            values.push(value);
        }

        let faulty = self.settings.faulty_launch.fires();
        let work = Work::new(&name.clone(), uses, move |driver| {
            require(!faulty, Status::ILLEGAL_ADDRESS)?;
            if !driver.modules.contains_key(&module) {
                driver.report(format!("the module of {name} was unloaded before it ran"));
                return Err(Status::ILLEGAL_ADDRESS);
            }
            let pointers: Vec<_> = values.iter().map(|value| value.as_ptr()).collect();
            let backwards = driver.settings.order.bool();
            // SAFETY: the library is loaded, the arguments match the parameters, and the driver's
            // lock keeps other kernels out. What the kernel does is its launcher's affair.
            let outcome = unsafe { run(pointers.as_ptr(), &launch.grid, &launch.block, backwards) };
            if outcome == DIVERGED {
                driver.report(format!("{name} shuffles with a lane that waits at a barrier"));
            }
            require(outcome == FINISHED, Status::LAUNCH_FAILED)
        });
        self.submit(stream, work)
    }
}
