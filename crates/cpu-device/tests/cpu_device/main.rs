//! The device through its calls, as the broker makes them.
#![allow(unsafe_code)]

/// The call's code.
macro_rules! code {
    ($name:ident $arguments:tt) => {{
        // SAFETY: each test passes what the driver's call takes.
        unsafe { gpushare_cpu_device::$name $arguments }
    }};
}

macro_rules! ok {
    ($name:ident $arguments:tt) => {
        assert_eq!(code!($name $arguments), 0, "{:?}", gpushare_cpu_device::take_complaint())
    };
}

/// What the call writes through its first argument.
macro_rules! get {
    ($name:ident($($argument:expr),*)) => {{
        let mut value = Default::default();
        ok!($name(&mut value $(, $argument)*));
        value
    }};
}

mod kernels;
mod memory;

use std::process::Command;

use cudarc::driver::sys;

fn new_stream() -> sys::CUstream {
    get!(cuStreamCreateWithPriority(0, 0))
}

fn read(address: u64, count: usize) -> Vec<u32> {
    let mut words = vec![0u32; count];
    ok!(cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), address, 4 * count, new_stream()));
    words
}

fn write<T>(address: u64, values: &[T]) {
    ok!(cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), size_of_val(values), new_stream()));
}

/// Runs `test` in a process of its own, and gives what that printed. None within that process.
fn alone(test: impl FnOnce()) -> Option<String> {
    const ALONE: &str = "GPUSHARE_TEST_ALONE";
    if std::env::var_os(ALONE).is_some() {
        test();
        return None;
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    let done = again
        .env(ALONE, "")
        .args(["--exact", std::thread::current().name().unwrap()])
        .output()
        .unwrap();
    let printed = String::from_utf8(done.stdout).unwrap();
    assert!(done.status.success() && printed.contains("1 passed"), "{printed}");
    Some(printed)
}
