//! NVRTC, on g++. Both its "PTX" and its "cubin" are the path of a host library.
//!
//! These calls do not lock the driver, so that other threads carry on during a compilation.

use std::ffi::c_char;

use super::{Out, put_string, string};
use crate::compiler::Source;
use crate::driver::IMAGE_PREFIX;

const SUCCESS: u32 = 0;
const COMPILATION_FAILED: u32 = 6;

struct Program {
    source: Source,
    image: String,
    log: String,
}

/// # Safety
/// `list` must point to `count` strings that end in NUL.
unsafe fn strings(list: *const *const c_char, count: i32) -> impl Iterator<Item = String> {
    // SAFETY: the caller's promise.
    (0..count as isize).map(move |index| unsafe { string(*list.offset(index)) })
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcVersion(major: Out<i32>, minor: Out<i32>) -> u32 {
    major.write(13);
    minor.write(0);
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(status: u32) -> *const c_char {
    match status {
        SUCCESS => c"NVRTC_SUCCESS".as_ptr(),
        _ => c"NVRTC_ERROR_COMPILATION".as_ptr(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCreateProgram(
    out: Out<Box<Program>>,
    text: *const c_char,
    _name: *const c_char,
    header_count: i32,
    header_texts: *const *const c_char,
    header_names: *const *const c_char,
) -> u32 {
    // SAFETY: the caller passes strings, and that many headers.
    let (text, headers) = unsafe {
        let names = strings(header_names, header_count);
        (string(text), names.zip(strings(header_texts, header_count)).collect())
    };
    let source = Source { text, headers, definitions: Vec::new() };
    out.write(Box::new(Program { source, image: String::new(), log: String::new() }));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcDestroyProgram(program: &mut Option<Box<Program>>) -> u32 {
    *program = None;
    SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nvrtcCompileProgram(
    program: &mut Program,
    option_count: i32,
    options: *const *const c_char,
) -> u32 {
    // SAFETY: the caller passes that many options.
    let options = unsafe { strings(options, option_count) };
    program.source.definitions = options
        .map(|option| option.replace("--define-macro=", "-D"))
        .filter(|option| option.starts_with("-D"))
        .collect();
    match program.source.compile() {
        Ok(library) => {
            program.image = format!("{IMAGE_PREFIX}{}", library.display());
            SUCCESS
        }
        Err(log) => {
            program.log = log;
            COMPILATION_FAILED
        }
    }
}

/// Defines the pair of functions that give the size and the content of a program's `$field`.
macro_rules! getters {
    ($size:ident, $content:ident, $field:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $size(program: &Program, out: Out<usize>) -> u32 {
            out.write(program.$field.len() + 1);
            SUCCESS
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $content(program: &Program, out: *mut u8) -> u32 {
            // SAFETY: the caller made room for the size that it was told.
            unsafe { put_string(out, program.$field.as_bytes()) };
            SUCCESS
        }
    };
}

getters!(nvrtcGetCUBINSize, nvrtcGetCUBIN, image);
getters!(nvrtcGetPTXSize, nvrtcGetPTX, image);
getters!(nvrtcGetProgramLogSize, nvrtcGetProgramLog, log);
