//! A virtual GPU is held to a sandbox's limits, and a fault in one fails only its own process.

use gpushare_channel::limits::{MOST_PINNED_BUFFERS, MOST_STREAMS};
use gpushare_channel::{Answer, Call, LegCall, Place, Request, Work};
use rustix::process::{Pid, Signal, kill_process};

use super::super::raw::{Raw, device, handle, refusal};
use super::super::requests::{PINNED, bad_transfers};
use super::*;

#[test]
fn a_stray_access_or_a_timeout_fails_its_process_with_the_usual_line_and_is_counted_once() {
    let machine = Machine::new(2);
    let mut neighbour = Neighbour::with(&machine, &format!("--memory 64Mi {TWO_GPUS}"));
    let tenant = sandbox(&machine, &format!("{TWO_GPUS} --kernel-timeout 200ms --name faulty"));
    let (mut probe, mut sibling) = (tenant.cuda(), tenant.cuda());
    for (body, code, words) in [
        ("st.global.u32 [%target], 1;", CUDA_ERROR_ILLEGAL_ADDRESS, "kernel faulty made a stray"),
        (kernels::DOZES, CUDA_ERROR_LAUNCH_TIMEOUT, "kernel faulty ran for over 200ms"),
    ] {
        let kernel = probe.load("faulty", body);
        probe.launch(kernel, neighbour.secrets, [1, 1]);
        assert_eq!(probe.ending(), code);
        let line = probe.one_line();
        assert!(line.contains(words), "{line}");
        probe.reset();
        probe.computes();
    }
    sibling.computes();
    neighbour.program.ask("");
    let violations = || machine.scrape().all("tenant_bounds_violations_total", &[]);
    eventually("it is counted once", || violations().iter().sum::<f64>() == 1.0);
}

#[test]
fn text_comes_in_order_across_a_move_and_before_a_failure() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, "--multi-gpu --device 0 --name teller");
    let mut raw = Raw::join(&tenant);
    let (tells, traps) = (raw.kernel("tells", kernels::TELLS), raw.kernel("traps", "trap;"));
    let (target, out) = (raw.allocate(8), raw.allocate(4));
    let tell = |raw: &mut Raw, letter: u8| {
        raw.fill(target, letter.into(), 2).unwrap();
        raw.launch(tells, [target, out]).unwrap();
    };
    tell(&mut raw, b'a');
    move_between(&machine, "teller", "0", "1").unwrap();
    tell(&mut raw, b'b');
    assert_eq!(raw.printed() + &raw.printed(), "61 a\n62 b\n");
    assert!(!raw.client.has_printed());
    tell(&mut raw, b'c');
    assert_eq!(raw.launch(traps, [0, out]), Err(CUDA_ERROR_LAUNCH_FAILED));
    assert_eq!(raw.printed(), "63 c\n");
}

#[test]
fn work_that_is_out_of_range_or_only_for_a_leg_fails_its_process() {
    let machine = Machine::simulating("h100:2:pcie");
    let (mut neighbour, tenant) = (Neighbour::on(&machine), sandbox(&machine, TWO_GPUS));
    let cases = |own, buffer| {
        let mut cases = bad_transfers(own, buffer, neighbour.secrets);
        cases.push(Work::Pull { peer: 0, at: own, bytes: 4 });
        Vec::from_iter(
            cases.into_iter().map(|work| (work, CUDA_ERROR_INVALID_VALUE)).chain(
                [
                    // On a leg, that is a buffer of the hub's.
                    Work::Copy {
                        to: Place { buffer: buffer + 1, at: 0, pitch: 0 },
                        from: device(own),
                        width: 4,
                        rows: 1,
                    },
                    Work::After { stream: MOST_STREAMS as u32, count: 0 },
                    Work::Launch {
                        kernel: 0,
                        shape: super::super::raw::ONE_THREAD,
                        arguments: &[],
                    },
                ]
                .map(|work| (work, CUDA_ERROR_INVALID_HANDLE)),
            ),
        )
    };
    for case in 0..cases(1, 0).len() {
        let mut raw = Raw::join(&tenant);
        let (own, buffer) = (raw.allocate(4096), handle(raw.pin(PINNED as usize)));
        let (work, code) = cases(own, buffer).swap_remove(case);
        assert_eq!(raw.work(work.clone()), Err(code), "{work:x?}");
    }
    let mut raw = Raw::join(&tenant);
    let call = LegCall::Export { chunk: raw.allocate(4) };
    assert_eq!(refusal(raw.call(Call::Leg { call })).0, CUDA_ERROR_NOT_SUPPORTED);
    raw.send(Request::Work { stream: 0, work: Work::Hold });
    drop(raw);
    neighbour.program.ask("");
}

#[test]
fn the_quota_and_the_limit_on_pinned_buffers_are_one_gpus() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, TWO_GPUS);
    let mut raw = Raw::join(&tenant);
    for bytes in [57 * MI, 1 << 40, u64::MAX] {
        let (code, line) = refusal(raw.call(Call::Allocate { bytes }));
        assert!(code == CUDA_ERROR_OUT_OF_MEMORY && line.contains("quota 64Mi"), "{line}");
    }
    assert_eq!(raw.call(Call::MemoryInfo), Answer::Memory { free: 56 * MI, total: 64 * MI });
    raw.allocate(56 * MI);
    (0..MOST_PINNED_BUFFERS).for_each(|_| _ = handle(raw.pin(4096)));
    assert!(refusal(raw.pin(4096)).1.contains("in 256 buffers"));
    let refused = || machine.scrape().all("tenant_allocation_failures_total", &[]);
    eventually("each refusal is counted once", || refused().iter().sum::<f64>() == 3.0);
}

#[test]
fn a_call_that_one_gpu_refuses_is_undone_on_the_other() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, TWO_GPUS);
    let mut raw = Raw::join(&tenant);
    raw.computes();
    for gpu in 0..2 {
        order_failure(&machine, gpu, "1 cuMemCreate 2");
        let (_, line) = refusal(raw.call(Call::Allocate { bytes: 40 * MI }));
        assert!(line.contains("the GPU itself is full"), "{line}");
        order_failure(&machine, gpu, "1 cuModuleLoadData 2");
        refusal(raw.load(&kernels::ptx("honest", "")));
    }
    raw.allocate(40 * MI);
    raw.computes();
}

#[test]
fn the_end_of_a_gpus_broker_or_of_the_hub_fails_the_process_with_a_line_and_a_reset_mends_it() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, &format!("{TWO_GPUS} --kernel-timeout 60s"));
    for kills_hub in [false, true] {
        let mut probe = tenant.cuda();
        let endless = ["one", "other"].map(|name| probe.load(name, kernels::DOZES));
        let clocks = Clocks::start(&machine);
        endless.into_iter().for_each(|kernel| probe.launch(kernel, 0, [1, 1]));
        eventually("both run", || clocks.have_all_run());
        if kills_hub {
            let number = fs::read_to_string(hub_of(&machine).join("stat")).unwrap();
            let number = number.split(' ').next().unwrap().parse().unwrap();
            kill_process(Pid::from_raw(number).unwrap(), Signal::KILL).unwrap();
        } else {
            order_failure(&machine, 1, "1 * kill");
        }
        assert_eq!(probe.ending(), CUDA_ERROR_UNKNOWN);
        let line = probe.one_line();
        assert!(line.contains("has ended") && line.contains("reset the context"), "{line}");
        eventually("both GPUs serve it again", || {
            probe.reset();
            let (nap, clocks) = (probe.nap_kernel(), Clocks::start(&machine));
            (0..2).for_each(|_| _ = ok!(probe, "launch {nap} 100 0"));
            probe.ending() == CUDA_SUCCESS && clocks.have_all_run()
        });
    }
}

#[test]
fn a_target_that_fails_late_in_a_move_has_been_given_no_work_to_lose() {
    let machine = Machine::simulating("h100:2:pcie");
    let tenant = sandbox(&machine, "--multi-gpu --device 0 --name mover");
    let mut probe = tenant.cuda();
    let slow = probe.load("slow", &NAPS.repeat(20));
    let counter = probe.load("counter", "ld.global.u32 %value, [%out]; add.u32 %value, %value, 1;");
    let large = ok!(probe, "cuMemAlloc_v2 [] {}", 40 * MI);
    probe.launch(Loaded { out: large, ..slow }, 0, [1, 1]);
    // The large allocation goes last, once its kernel has ended, in ten pieces.
    order_failure(&machine, 1, "14 cuMemcpy* 999");
    let mut launches = 0;
    let cause = std::thread::scope(|scope| {
        let moving = scope.spawn(|| move_between(&machine, "mover", "0", "1"));
        while !moving.is_finished() {
            probe.launch(counter, 0, [1, 1]);
            launches += 1;
            std::thread::sleep(Duration::from_millis(20));
        }
        moving.join().unwrap().unwrap_err()
    });
    assert!(cause.contains("failed with CUDA error 999. It stays on GPU 0"), "{cause}");
    assert_eq!([counter.out, large].map(|it| probe.word_at(it)), [launches, 7]);
}
