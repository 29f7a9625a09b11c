//! What is independent runs at once, and the rest waits.

use std::thread::sleep;

use super::*;

/// Adds the word at `target` to its own.
const ADDS: &str = "ld.global.u32 %word0, [%target]; add.u32 %value, %value, %word0;";
/// Likewise, through the pointer at `target`.
const ADDS_FROM_AFAR: &str =
    "ld.global.u64 %at, [%target]; ld.u32 %word0, [%at]; add.u32 %value, %value, %word0;";

impl Probe {
    /// Copies a word to pinned memory, and tells whether it lands while the stream is still busy.
    fn is_seen_early(&mut self, seen: u64, address: u64, value: u64) -> bool {
        ok!(self, "cuMemcpyDtoHAsync_v2 {seen} {address} 4 0");
        eventually("the word landed", || self.ask(&format!("memcpy [] {seen} 4"))[1] == value);
        code!(self, "cuStreamQuery 0") == u64::from(CUDA_ERROR_NOT_READY)
    }
}

#[test]
fn kernels_of_one_stream_pass_an_endless_one_that_only_reads_what_they_read() {
    for flags in [TWO_GPUS, "--multi-gpu"] {
        let machine = Machine::new(2);
        let tenant = sandbox(&machine, &format!("{flags} --kernel-timeout 60s"));
        let mut probe = tenant.cuda();
        let endless = probe.load("endless", &format!("{ADDS} {}", kernels::DOZES));
        let [first, second] =
            ["first", "second"].map(|name| probe.load(name, &format!("{NAPS} {ADDS}")));
        let (input, seen) =
            (ok!(probe, "cuMemAlloc_v2 [] 4"), ok!(probe, "cuMemAllocHost_v2 [] 4"));
        ok!(probe, "cuMemsetD32_v2 {input} 100 1");
        let clocks = Clocks::start(&machine);
        for (kernel, target) in [(endless, input), (first, input), (second, first.out)] {
            probe.launch(kernel, target, [1, 1]);
        }
        assert!(probe.is_seen_early(seen, second.out, 114), "{flags}");
        eventually("each GPU has run some", || clocks.have_all_run());
    }
}

#[test]
fn a_kernel_that_follows_a_stored_pointer_sees_what_every_gpu_has_written() {
    for spec in ["h100:2", "h100:2:pcie"] {
        let machine = Machine::simulating(spec);
        let tenant = sandbox(&machine, TWO_GPUS);
        let mut probe = tenant.cuda();
        let (afar, holder) = (probe.load("afar", ADDS_FROM_AFAR), ok!(probe, "cuMemAlloc_v2 [] 8"));
        let writers = ["one", "other"].map(|name| probe.load(name, &format!("{NAPS} {ADDS}")));
        let clocks = Clocks::start(&machine);
        for round in 1..=4 {
            writers.into_iter().for_each(|writer| probe.launch(writer, writer.out, [1, 1]));
            ok!(probe, "cuMemcpyHtoD_v2 {holder} [{}] 8", writers[round % 2].out);
            probe.launch(afar, holder, [1, 1]);
            assert_eq!(probe.word_at(afar.out), 7 + 7 * round as u32, "{spec}");
        }
        eventually("both GPUs have run some", || clocks.have_all_run());
    }
}

#[test]
fn events_time_all_that_lies_between_them() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, TWO_GPUS);
    let mut probe = tenant.cuda();
    let (nap, [began, ended]) =
        (probe.nap_kernel(), [(); 2].map(|()| ok!(probe, "cuEventCreate [] 0")));
    ok!(probe, "launch {nap} 300 0");
    ok!(probe, "cuEventRecord {began} 0");
    ok!(probe, "launch {nap} 200 0");
    ok!(probe, "cuEventRecord {ended} 0");
    ok!(probe, "cuEventSynchronize {ended}");
    let milliseconds = f32::from_bits(ok!(probe, "cuEventElapsedTime [] {began} {ended}") as u32);
    assert!(milliseconds >= 200.0, "{milliseconds}");
}

#[test]
fn links_are_measured_once_and_freed_memory_goes_back_to_both_gpus() {
    let machine = Machine::simulating("h100:2");
    let (tenant, mut outsider) =
        (sandbox(&machine, &format!("{TWO_GPUS} --memory 256Mi")), machine.outsider());
    let (_other, mut probe) = (tenant.cuda().load("other", ""), tenant.cuda());
    let [one, other] = ["one", "other"].map(|name| probe.load(name, ADDS));
    let mut used = || [0, 1].map(|gpu| outsider.nvml_used(gpu));
    eventually("the other process has gone", || probe.used() < 20 * MI);
    let before = used();
    for round in 1..=3 {
        let large = ok!(probe, "cuMemAlloc_v2 [] {}", 40 * MI) + 39 * MI;
        probe.launch(Loaded { out: large, ..one }, one.out, [1, 1]);
        probe.launch(Loaded { out: large, ..one }, large, [1, 1]);
        ok!(probe, "cuMemsetD32_v2 {large} {round} 1");
        [one, other]
            .into_iter()
            .for_each(|it| probe.launch(Loaded { out: other.out, ..it }, large, [1, 1]));
        assert_eq!(probe.word_at(other.out), 7 + round);
        ok!(probe, "cuMemFree_v2 {}", large - 39 * MI);
        eventually("no import keeps it", || used() == before);
    }
    let log = fs::read_to_string(machine.state_dir().join("broker.log")).unwrap();
    assert_eq!(
        [" copies to GPU-", " copies to the host"].map(|it| log.matches(it).count()),
        [2, 2],
        "{log}"
    );
}

#[test]
fn the_hub_sleeps_when_idle_and_naps_through_a_long_kernel() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, &format!("{TWO_GPUS} --kernel-timeout 60s"));
    let mut probe = tenant.cuda();
    let (endless, hub) = (probe.load("endless", kernels::DOZES), hub_of(&machine));
    let time_on_cpu = || -> Duration {
        let threads = fs::read_dir(hub.join("task")).unwrap().flatten();
        let stats = threads.filter_map(|it| fs::read_to_string(it.path().join("schedstat")).ok());
        stats.map(|it| Duration::from_nanos(it.split(' ').next().unwrap().parse().unwrap())).sum()
    };
    let in_a_second = || {
        let before = time_on_cpu();
        sleep(Duration::from_secs(1));
        time_on_cpu().saturating_sub(before)
    };
    eventually("it takes no time", || in_a_second() < Duration::from_millis(1));
    probe.launch(endless, 0, [1, 1]);
    let taken = in_a_second();
    assert!(!taken.is_zero() && taken < Duration::from_millis(150), "{taken:?}");
}
