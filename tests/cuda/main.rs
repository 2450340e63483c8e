//! Nets and tensors on the stand-in CUDA driver. It takes over the process, so these tests have a
//! binary of their own. With `VARFLOW_TEST_DRIVER=installed` they use the machine's driver instead.

/// Sole use of the stand-in, or else the end of the test.
macro_rules! stand_in {
    () => {{
        if $crate::uses_installed_driver() {
            return eprintln!("skipped: it needs the stand-in driver's controls");
        }
        varflow_stand_in::exclusive()
    }};
}

/// The stand-in or an installed driver with this many devices, or else the end of the test.
macro_rules! driver_with {
    ($devices:expr) => {{
        let stand_in = (!$crate::uses_installed_driver()).then(varflow_stand_in::shared);
        if varflow::cuda::device_count().unwrap() < $devices {
            return eprintln!("skipped: it needs {} devices", $devices);
        }
        stand_in
    }};
}

#[allow(dead_code, reason = "the tests of nets use the rest")]
#[path = "../nets/case.rs"]
mod case;
#[allow(dead_code, reason = "the tests of nets use the rest")]
#[path = "../nets/support.rs"]
mod support;

mod cases;
mod failures;
mod kernels;
mod placement;
mod tensors;

use varflow_ops::net::{CompileOptions, Device};

const FIRST: Device = Device::Cuda(0);
const SECOND: Device = Device::Cuda(1);

fn uses_installed_driver() -> bool {
    std::env::var_os("VARFLOW_TEST_DRIVER").is_some_and(|driver| driver == "installed")
}

fn on(device: Device) -> CompileOptions {
    CompileOptions { device: Some(device), ..CompileOptions::default() }
}
