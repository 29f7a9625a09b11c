//! Sandboxes on the CPU, on a machine with no driver at all.

use super::kernels::{AIMED, DOZES, FAULTING, HANGS, SPINS};
use super::*;

#[test]
fn a_sandbox_sees_the_cpu_with_its_quota_and_computes() {
    let machine = Machine::without_gpus();
    let mut probe = sandbox(&machine, "--memory 96Mi").first;
    probe.context();
    let name = ok!(probe, "cuDeviceGetName [] 4 0");
    assert_eq!(&name.to_le_bytes()[..4], b"CPU\0");
    assert_eq!(ok!(probe, "cuDeviceTotalMem_v2 [] 0"), 96 * MI);
    probe.computes();
    assert_eq!(code!(probe, "cuMemAlloc_v2 [] {}", 96 * MI), u64::from(CUDA_ERROR_OUT_OF_MEMORY));
}

#[test]
fn what_one_sandbox_has_freed_is_zero_to_the_next() {
    let machine = Machine::without_gpus();
    let _keeps_the_worker = Neighbour::on(&machine);
    for _ in 0..2 {
        let mut probe = sandbox(&machine, "").first;
        probe.context();
        let words = ok!(probe, "cuMemAlloc_v2 [] {}", 16 * MI);
        assert_eq!([words, words + 16 * MI - 4].map(|at| probe.word_at(at)), [0; 2]);
        ok!(probe, "cuMemsetD32_v2 {words} {SECRET} {}", 4 * MI);
        assert_eq!(probe.word_at(words + 16 * MI - 4), SECRET);
    }
}

#[test]
fn each_stray_access_fails_only_its_own_process() {
    for kernels in [AIMED, FAULTING] {
        strays::contained_on(&Machine::without_gpus(), kernels, "check");
    }
}

#[test]
fn under_mask_each_stray_access_stays_at_home() {
    for kernels in [AIMED, FAULTING] {
        strays::contained_on(&Machine::without_gpus(), kernels, "mask");
    }
}

/// On a GPU, the last would restart the broker.
#[test]
fn endless_vast_and_hung_kernels_are_all_stopped_at_their_timeout() {
    let kernels = [
        ("spinner", SPINS, [64, 64]),
        ("dozer", DOZES, [1, 1]),
        ("vast", "", [1 << 24, 128]),
        ("hanger", HANGS, [1, 64]),
    ];
    runaways::each_times_out(&Machine::without_gpus(), &kernels);
}

#[test]
fn a_kernel_that_the_executor_lacks_is_refused_with_a_line_and_its_process_goes_on() {
    let machine = Machine::without_gpus();
    let mut probe = sandbox(&machine, "").first;
    probe.context();
    let body = "vabsdiff4.u32.u32.u32 %value, %value, %value, %value;";
    let source = file_of(kernels::ptx("video", body).as_bytes());
    let module = ok!(probe, "cuModuleLoad [] '{}", source.path().display());
    let code = code!(probe, "cuModuleGetFunction [] {module} 'video");
    assert_eq!(code, u64::from(CUDA_ERROR_NOT_SUPPORTED));
    let line = probe.one_line();
    assert!(line.contains("video cannot run on the CPU") && line.contains("vabsdiff4"), "{line}");
    probe.computes();
}
