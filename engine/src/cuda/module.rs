//! CUDA source, compiled by NVRTC at its first use.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, btree_map};
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cudarc::nvrtc::sys;
use parking_lot::Mutex;

use super::driver::{Code, Function};
use super::error::checked;
use super::{Device, Error, Result, libraries};

/// The source of some `extern "C"` kernels, without headers.
///
/// It is compiled at its first launch, once for each kind of device, and stays loaded on a device
/// until the engine is gone. So make it once: in a `static`, say.
#[derive(Debug)]
pub struct Module {
    name: Cow<'static, str>,
    source: Cow<'static, str>,
    id: OnceLock<u64>,
    images: Mutex<BTreeMap<(u32, u32), Vec<u8>>>,
}

/// What NVRTC made of a [`Module`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cubin {
    /// The machine code.
    pub image: Vec<u8>,
    /// The compiler's warnings and remarks.
    pub log: String,
}

impl Module {
    /// A module for a `static`. The name appears in the compiler's messages.
    pub const fn from_static(name: &'static str, source: &'static str) -> Self {
        Self::of(Cow::Borrowed(name), Cow::Borrowed(source))
    }

    /// A module whose source was put together at run time.
    pub fn new(name: impl Into<Cow<'static, str>>, source: impl Into<Cow<'static, str>>) -> Self {
        Self::of(name.into(), source.into())
    }

    const fn of(name: Cow<'static, str>, source: Cow<'static, str>) -> Self {
        Self { name, source, id: OnceLock::new(), images: Mutex::new(BTreeMap::new()) }
    }

    /// Compiles for a compute capability, with further NVRTC options. It needs no driver or GPU.
    pub fn compile(&self, (major, minor): (u32, u32), options: &[&str]) -> Result<Cubin> {
        libraries::nvrtc()?;
        let architecture = format!("--gpu-architecture=sm_{major}{minor}");
        let options = options.iter().copied().chain([&*architecture]).map(terminated);
        let options = options.collect::<Result<Vec<_>>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (source, name) = (terminated(&self.source)?, terminated(&self.name)?);
        let (mut program, mut size) = (Program(null_mut()), 0);
        // SAFETY: the strings are terminated and outlive the program, and each buffer has the size
        // that NVRTC has just asked for.
        unsafe {
            let (source, name) = (source.as_ptr(), name.as_ptr());
            checked!(nvrtcCreateProgram(&mut program.0, source, name, 0, null(), null()))?;
            let count = pointers.len() as i32;
            let compiled = checked!(nvrtcCompileProgram(program.0, count, pointers.as_ptr()));
            checked!(nvrtcGetProgramLogSize(program.0, &mut size))?;
            let mut log = vec![0_u8; size + 1];
            checked!(nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast()))?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            if let Err(error) = compiled {
                let log = format!("{error}\n{}", log.trim_end());
                return Err(Error::Compile { module: self.name.to_string(), log });
            }
            checked!(nvrtcGetCUBINSize(program.0, &mut size))?;
            let mut image = vec![0_u8; size];
            checked!(nvrtcGetCUBIN(program.0, image.as_mut_ptr().cast()))?;
            Ok(Cubin { image, log: log.into() })
        }
    }

    fn load(&self, device: &Device) -> Result<Code> {
        let (compiler, driver) = (libraries::nvrtc()?.0, libraries::driver()?.version.0);
        if compiler > driver {
            return Err(Error::Unavailable(format!(
                "NVRTC {compiler} is newer than the driver, which is for CUDA {driver}"
            )));
        }
        let (capability, mut images) = (device.compute_capability(), self.images.lock());
        let image = match images.entry(capability) {
            btree_map::Entry::Occupied(compiled) => compiled.into_mut(),
            btree_map::Entry::Vacant(vacant) => vacant.insert(self.compile(capability, &[])?.image),
        };
        // SAFETY: NVRTC made the image.
        unsafe { Code::load(device.context(), image) }
    }
}

fn terminated(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Invalid("CUDA source and names hold no NUL".into()))
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: we own the program.
            unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
        }
    }
}

/// The modules that are loaded on one device, and their kernels by name.
#[derive(Default)]
pub(super) struct Kernels(HashMap<u64, (Code, HashMap<String, Function>)>);

impl Kernels {
    pub(super) fn get(&mut self, device: &Device, module: &Module, name: &str) -> Result<Function> {
        // Only a source of distinct numbers.
        static MODULES: AtomicU64 = AtomicU64::new(0);
        let id = *module.id.get_or_init(|| MODULES.fetch_add(1, Relaxed));
        let (code, functions) = match self.0.entry(id) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(vacant) => vacant.insert((module.load(device)?, HashMap::new())),
        };
        if let Some(function) = functions.get(name) {
            return Ok(*function);
        }
        let function = code.function(&terminated(name)?).map_err(|error| {
            Error::Invalid(format!("cannot get the kernel `{name}` of {}: {error}", module.name))
        })?;
        functions.insert(name.into(), function);
        Ok(function)
    }
}
