//! The C functions that the `cdylib` exports. Their callers make the promises that NVIDIA's
//! documentation asks for, which is what every `unsafe` block here relies on.
#![allow(unsafe_code)]

/// Defines exported functions whose bodies run on the locked driver. `$convert` turns a failure
/// into the library's own status.
macro_rules! entry_points {
    ($convert:expr; $(fn $name:ident($driver:tt $(, $argument:tt: $type:ty)* $(,)?) $body:block)*) => {
        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            super::call(stringify!($name), $convert, |$driver| $body)
        })*
    };
}

mod cublas;
mod cuda;
mod nvrtc;

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use crate::driver::{Driver, Result, Status, variable};

/// The exit status of a process that ends with reports that no test took.
const REPORTED: c_int = 86;

/// Where a function stores a result.
type Out<'a, T> = &'a mut MaybeUninit<T>;

unsafe extern "C" {
    safe fn atexit(function: extern "C" fn()) -> c_int;
    safe fn _exit(status: c_int) -> !;
}

fn driver() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| {
        atexit(conclude);
        Mutex::new(Driver::new())
    });
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn conclude() {
    let driver = driver();
    if variable("SUMMARY") == Some(1) {
        for (symbol, count) in &driver.counts.calls {
            eprintln!("stand-in driver: {count} calls of {symbol}");
        }
        for leak in driver.leaks() {
            eprintln!("stand-in driver: leaked {leak}");
        }
    }
    if !driver.reports.is_empty() {
        eprintln!("stand-in driver: failing for {} reports", driver.reports.len());
        _exit(REPORTED);
    }
}

/// Gives [`crate::loader`] the state of the loaded library.
#[unsafe(no_mangle)]
fn varflow_stand_in_visit(visitor: &mut dyn FnMut(&mut Driver)) {
    visitor(&mut driver());
}

fn call(
    symbol: &'static str,
    convert: fn(Status) -> u32,
    body: impl FnOnce(&mut Driver) -> Result,
) -> u32 {
    let mut driver = driver();
    *driver.counts.calls.entry(symbol).or_default() += 1;
    if let Some((countdown, status)) = driver.settings.failures.get_mut(symbol)
        && countdown.fires()
    {
        return *status;
    }
    let Err(status) = body(&mut driver) else { return 0 };
    if status != Status::NOT_READY {
        let rejection = format!("{symbol}: {}", status.name().to_string_lossy());
        driver.counts.rejections.push(rejection);
    }
    convert(status)
}

fn put<T>(out: Out<T>, value: T) -> Result {
    out.write(value);
    Ok(())
}

/// # Safety
/// `text` must end in NUL.
unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into()
}

/// # Safety
/// `out` must have room for `text` and a NUL.
unsafe fn put_string(out: *mut u8, text: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        out.copy_from(text.as_ptr(), text.len());
        out.add(text.len()).write(0);
    }
}
