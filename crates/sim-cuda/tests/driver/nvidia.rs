//! NVIDIA's own driver and clients as judges.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;

use gpushare_testkit::{python, tool};
use libloading::Library;

use crate::simulated_driver;

/// Runs one function of `clients.py` on a driver of its own, and returns what it printed.
fn client(scenario: &str) -> String {
    let driver = simulated_driver();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/driver/clients.py");
    let mut python = python();
    python.arg(script).arg(scenario).env("LD_LIBRARY_PATH", driver.path());
    let done = python.env_remove("CUDA_VISIBLE_DEVICES").output().unwrap();
    let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success(), "{}: {said}", done.status);
    said
}

/// The simulated driver, then the real one. Neither is initialised.
fn both_drivers() -> [Library; 2] {
    let simulated = simulated_driver();
    let paths = [simulated.path().join("libcuda.so.1"), tool("driver/cuda-compat/libcuda.so.1")];
    // SAFETY: both are meant to be loaded into any process.
    paths.map(|path| unsafe { Library::new(path) }.unwrap())
}

/// The code, the status, and the export whose address was given.
fn resolve(
    driver: &Library,
    name: &CStr,
    exports: &[(usize, String)],
    version: i32,
    flags: u64,
) -> (u32, u32, Option<String>) {
    type Resolve = unsafe extern "C" fn(*const c_char, &mut usize, i32, u64, &mut u32) -> u32;
    let (mut address, mut status) = (0, u32::MAX);
    // SAFETY: this is the signature in `cuda.h`.
    let code = unsafe {
        driver.get::<Resolve>("cuGetProcAddress_v2").unwrap()(
            name.as_ptr(),
            &mut address,
            version,
            flags,
            &mut status,
        )
    };
    let export =
        |address| exports.iter().find(|(at, _)| *at == address).expect("an export").1.clone();
    (code, status, (address != 0).then(|| export(address)))
}

fn variants(driver: &Library, name: &str) -> Vec<(usize, String)> {
    let versions = ["", "_v2", "_v3", "_v4"].into_iter();
    let symbols = versions.flat_map(|v| ["", "_ptsz", "_ptds"].map(|s| format!("{name}{v}{s}")));
    // SAFETY: the address is only compared.
    let address =
        |symbol: &str| unsafe { driver.get::<*const c_void>(symbol).map(|at| *at as usize) };
    symbols.filter_map(|symbol| Some((address(&symbol).ok()?, symbol))).collect()
}

#[test]
fn every_name_version_and_flag_resolves_as_in_the_real_driver() {
    let drivers = both_drivers();
    let calls =
        include_str!("../../../link/calls.txt").lines().filter(|line| !line.starts_with('#'));
    let names = calls.filter_map(|line| line.split(' ').next());
    for name in names.chain(["cuMemAlloc_v2", "cuNothing", ""]) {
        let exports = drivers.each_ref().map(|driver| variants(driver, name));
        let text = CString::new(name).unwrap();
        for version in
            (1..=13).flat_map(|major| (0..10).map(move |minor| major * 1000 + minor * 10))
        {
            for flags in [0, 1, 2, 4] {
                let [ours, real] =
                    [0, 1].map(|n| resolve(&drivers[n], &text, &exports[n], version, flags));
                assert_eq!(ours, real, "{name} at {version} with flags {flags}");
            }
        }
    }
}

#[test]
fn errors_have_the_real_drivers_names() {
    type Name = unsafe extern "C" fn(u32, &mut *const c_char) -> u32;
    let name = |driver: &Library, code| {
        let mut text = std::ptr::null();
        // SAFETY: this is the signature in `cuda.h`, and success gives a static C string.
        unsafe {
            (driver.get::<Name>("cuGetErrorName").unwrap()(code, &mut text) == 0)
                .then(|| CStr::from_ptr(text))
        }
    };
    let [ours, real] = both_drivers();
    let known = Vec::from_iter((0..1000).filter(|code| name(&ours, *code).is_some()));
    assert!(known.len() > 40, "{known:?}");
    for code in known {
        assert_eq!(name(&ours, code), name(&real, code));
    }
}

#[test]
fn cuda_bindings_computes_with_a_kernel_from_nvrtc() {
    assert_eq!(client("compute"), "");
}

#[test]
fn a_graph_that_is_built_by_hand_runs_in_the_order_of_its_edges() {
    assert_eq!(client("built_graph"), "");
}

#[test]
fn nvml_and_cuda_agree_on_each_gpu_and_its_memory() {
    assert_eq!(client("agree"), "");
}

#[test]
fn seventy_gibibytes_cost_the_host_nothing() {
    assert_eq!(client("lazy"), "");
}

#[test]
fn any_order_of_allocations_and_frees_gives_all_memory_back() {
    assert_eq!(client("churn"), "");
}

#[test]
fn bad_arguments_are_refused_and_take_nothing() {
    assert_eq!(client("bad_arguments"), "");
}

#[test]
fn what_is_not_simulated_says_so_once() {
    let said = client("unsupported");
    let lines = Vec::from_iter(said.lines());
    assert_eq!(lines.len(), 3, "{said}");
    assert_eq!(
        lines[0],
        "gpushare simulator: cuIpcGetMemHandle is not simulated; it needs a real GPU"
    );
    assert!(lines[1].ends_with("link with `nvcc -cudart shared` to run here"), "{said}");
    assert!(lines[2].starts_with("gpushare simulator: the PTX is not valid: line 1"), "{said}");
}

#[test]
fn streams_go_on_beside_an_endless_kernel_unless_it_fills_the_device() {
    assert_eq!(client("beside_an_endless_kernel"), "");
}

#[test]
fn changing_a_contexts_code_or_pinned_memory_waits_for_all_its_work() {
    assert_eq!(client("calls_that_wait"), "");
}

#[test]
fn printf_waits_for_a_synchronisation_in_a_buffer_that_can_overflow() {
    assert_eq!(client("printing"), "finished\nkernel 1\nsynchronised\nkernel 2\nkernel 2\n");
}

#[test]
fn threads_at_different_barriers_hang_and_say_so_once() {
    let said = client("hang");
    assert!(said.lines().count() == 1 && said.ends_with("so it hangs as on a GPU\n"), "{said}");
}

#[test]
fn physical_memory_comes_with_junk_or_with_what_it_last_held() {
    assert_eq!(client("used_pages"), "");
}

#[test]
fn thousands_of_exportable_chunks_take_neither_descriptors_nor_the_hosts_memory() {
    assert_eq!(client("many_exportable"), "");
}
