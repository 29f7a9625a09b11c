//! Kernels that never end.

use std::time::Instant;

use super::kernels::{DOZES, HANGS, SPINS};
use super::*;

/// As many one-warp blocks as the simulated GPU holds at once.
const FULL: u32 = 132 * 32;
const NAPS: &str = "nanosleep.u32 1000000; nanosleep.u32 1000000; nanosleep.u32 1000000;";

#[test]
fn an_endless_kernel_is_stopped_at_its_timeout() {
    let kernels =
        [("spinner", SPINS, [1, 64]), ("dozer", DOZES, [1, 1]), ("crowd", DOZES, [FULL, 32])];
    each_times_out(&Machine::new(1), &kernels);
}

/// Each is a name, a body, and its blocks and threads.
pub fn each_times_out(machine: &Machine, kernels: &[(&str, &str, [u32; 2])]) {
    let mut neighbour = Neighbour::on(machine);
    let mut probe = sandbox(machine, "--kernel-timeout 300ms").first;
    probe.context();
    for &(name, body, size) in kernels {
        let (kernel, began) = (probe.load(name, body), Instant::now());
        probe.launch(kernel, 0, size);
        assert_eq!(probe.ending(), CUDA_ERROR_LAUNCH_TIMEOUT, "{name}");
        assert!(began.elapsed() >= Duration::from_millis(300), "{name} was stopped early");
        let line = probe.one_line();
        assert!(line.contains(name) && line.contains("300ms"), "{line}");
        neighbour.is_unharmed(name);
        probe.reset();
    }
    probe.computes();
}

#[test]
fn the_timeout_is_for_one_kernel_and_not_for_a_queue_of_them() {
    let machine = Machine::new(1);
    let mut probe = sandbox(&machine, "--kernel-timeout 1s").first;
    let (context, nap) = (probe.context(), probe.nap_kernel());
    ok!(probe, "work stream {context} {nap} 50 30");
}

#[test]
fn a_kernel_that_only_waits_for_room_is_not_blamed() {
    let machine = Machine::new(1);
    let mut hog = sandbox(&machine, "--kernel-timeout 2s").first;
    let mut hasty = sandbox(&machine, "--kernel-timeout 500ms").first;
    let [crowd, honest] = [(&mut hog, DOZES), (&mut hasty, "")].map(|(probe, body)| {
        probe.context();
        let kernel = probe.load("kernel", body);
        ok!(probe, "cuCtxSynchronize");
        kernel
    });
    hog.launch(crowd, 0, [FULL, 32]);
    std::thread::sleep(Duration::from_millis(200));
    hasty.launch(honest, 0, [1, 1]);
    assert_eq!(hasty.word_at(honest.out), 7);
    assert_eq!(hog.ending(), CUDA_ERROR_LAUNCH_TIMEOUT);
}

/// The broker learns late that the first of two queued kernels has ended, so the order in which it
/// sees kernels come first in their streams is not the order in which they start.
#[test]
fn a_busy_tenant_is_not_blamed_for_a_runaway_that_was_queued_behind_a_short_kernel() {
    let machine = Machine::new(1);
    let mut neighbour = Neighbour::with(&machine, "--memory 64Mi --kernel-timeout 100ms");
    let mut hog = sandbox(&machine, "--kernel-timeout 300ms").first;
    hog.context();
    for _ in 0..8 {
        let [short, crowd] = [NAPS, DOZES].map(|body| hog.load("kernel", body));
        hog.launch(short, 0, [1, 1]);
        ok!(hog, "cuCtxSynchronize");
        hog.launch(short, 0, [1, 1]);
        hog.launch(crowd, 0, [FULL, 32]);
        assert_eq!(hog.ending(), CUDA_ERROR_LAUNCH_TIMEOUT);
        neighbour.is_unharmed("a queued runaway");
        hog.reset();
    }
}

#[test]
fn a_runaway_is_not_excused_by_an_earlier_one_that_leaves_it_room() {
    let machine = Machine::new(1);
    let mut patient = sandbox(&machine, "--kernel-timeout 60s").first;
    let mut hasty = sandbox(&machine, "--kernel-timeout 200ms").first;
    let [wide, small] = [&mut patient, &mut hasty].map(|probe| {
        probe.context();
        let kernel = probe.load("dozer", DOZES);
        ok!(probe, "cuCtxSynchronize");
        kernel
    });
    patient.launch(wide, 0, [132, 1]);
    std::thread::sleep(Duration::from_millis(100));
    hasty.launch(small, 0, [1, 1]);
    assert_eq!(hasty.ending(), CUDA_ERROR_LAUNCH_TIMEOUT);
    assert_eq!(code!(patient, "cuStreamQuery 0"), u64::from(CUDA_ERROR_NOT_READY));
}

#[test]
fn an_endless_kernel_ends_with_its_process_and_a_load_that_waits_for_it_stalls_nobody() {
    let machine = Machine::new(1);
    let mut neighbour = Neighbour::on(&machine);
    let (tenant, mut loader) =
        (sandbox(&machine, "--kernel-timeout 60s"), sandbox(&machine, "").first);
    let source = file_of(kernels::ptx("honest", "").as_bytes());
    loader.context();
    let mut runaway = tenant.cuda();
    runaway.doze();
    loader.send(&format!("cuModuleLoad [] '{}", source.path().display()));
    std::thread::sleep(3 * LONGEST_STALL / 2);
    neighbour.is_unharmed("a load beside an endless kernel");

    let began = Instant::now();
    runaway.kill();
    assert_eq!(loader.answer()[0], 0);
    loader.computes();
    assert!(began.elapsed() < Duration::from_secs(20), "the kernel ran on");
    neighbour.is_unharmed("a killed runaway");
}

#[test]
fn a_kernel_that_cannot_be_stopped_restarts_only_its_gpus_broker() {
    // By their sizes, the neighbour has one GPU, and the others share the second.
    let machine = Machine::new(2);
    let mut neighbour = Neighbour::with(&machine, "--memory 76Gi");
    let mut offender =
        sandbox(&machine, "--memory 4Gi --name offender --kernel-timeout 200ms").first;
    let mut bystander = sandbox(&machine, "--memory 4Gi --name bystander").first;
    bystander.context();
    bystander.computes();
    offender.context();
    let kernel = offender.load("hanger", HANGS);
    offender.launch(kernel, 0, [1, 64]);

    assert!([CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_UNKNOWN].contains(&offender.ending()));
    let line = offender.one_line();
    assert!(line.contains("hanger"), "{line}");
    let line = machine.logged("restart");
    assert!(line.contains("offender") && !line.contains("bystander"), "{line}");
    assert_eq!(code!(bystander, "cuMemAlloc_v2 [] 8"), u64::from(CUDA_ERROR_UNKNOWN));
    let line = bystander.one_line();
    assert!(
        line.contains("restart") && !line.contains("offender") && !line.contains("hanger"),
        "{line}"
    );

    for probe in [&mut bystander, &mut offender] {
        probe.reset();
        probe.computes();
    }
    neighbour.is_unharmed("another GPU's restart");
}
