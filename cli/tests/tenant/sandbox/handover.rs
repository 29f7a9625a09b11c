//! All that a process has in the broker goes with it to another device, or stays where it was.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Instant;

use gpushare_channel::{Answer, Call, Place, Request, Shape, SharedMemory, Work, sealed_file};
use rustix::fs::{FallocateFlags, fallocate, fstat};

use super::raw::*;
use super::*;
use crate::machine::gpushare;

const SHARED: u32 = 64 << 10;

/// What `gpushare move` said.
fn move_to(machine: &Machine, name: &str, to: &str) -> Result<String, String> {
    let output = gpushare("move", machine.state_dir()).args([name, "--to", to]).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// A process with traveller.ptx, whose kernel needs a bit of everything to have come along.
struct Traveller {
    raw: Raw,
    kernel: u32,
    holder: u64,
    out: u64,
    launches: u32,
}

impl Traveller {
    const OFFSET: u32 = 5000;

    fn join(tenant: &Tenant) -> Self {
        let mut raw = Raw::join(tenant);
        // So that its handles and addresses are not the first.
        let (gap, unloaded) = (raw.allocate(9 * MI), handle(raw.load(&kernels::ptx("gone", ""))));
        let module = handle(raw.load(include_str!("traveller.ptx")));
        let kernel = handle(raw.call(Call::Kernel { module, name: "travel" }));
        let (holder, out) = (raw.allocate(8), raw.allocate(9 * MI) + 9 * MI - 4);
        raw.call(Call::Unload { module: unloaded });
        raw.call(Call::Free { address: gap });
        assert_eq!(raw.call(Call::AllowShared { kernel, bytes: SHARED }), Answer::Done);
        let Answer::Span { address, .. } = raw.call(Call::Variable { module, name: "offset" })
        else {
            panic!("it has no constant")
        };
        for (at, word) in
            [(address, Self::OFFSET), (holder, out as u32), (holder + 4, (out >> 32) as u32)]
        {
            raw.fill(at, word, 1).unwrap();
        }
        Self { raw, kernel, holder, out, launches: 0 }
    }

    fn send_launch(&mut self) {
        let (shape, arguments) =
            (Shape { shared: SHARED, ..ONE_THREAD }, [self.holder, 0].map(u64::to_le_bytes));
        let work = Work::Launch { kernel: self.kernel, shape, arguments: arguments.as_flattened() };
        self.raw.send(Request::Work { stream: 0, work });
        self.launches += 1;
    }

    #[track_caller]
    fn is_whole(&mut self) {
        self.send_launch();
        let expected = 2 * (100 + self.launches) + Self::OFFSET;
        assert_eq!(self.raw.read(self.out, 4), expected.to_le_bytes());
    }
}

#[test]
fn a_busy_sandbox_goes_there_and_back_peer_to_peer_or_through_the_host() {
    for (spec, to, way) in
        [("h100:2", "1", "peer to peer"), ("h100:2:pcie", "1", "host"), ("h100", "cpu", "host")]
    {
        let machine = Machine::simulating(spec);
        let mut neighbour = Neighbour::on(&machine);
        for to in [to, "0", to] {
            let said = move_to(&machine, "neighbour", to).unwrap();
            assert!(said.contains(way), "{spec}: {said}");
            // It answers once it has checked two more rounds.
            assert_eq!(neighbour.program.ask("")[0], neighbour.secrets);
        }
        let mut outsider = machine.outsider();
        eventually("the first GPU is empty", || outsider.nvml_used(0) == 0);
    }
}

#[test]
fn each_process_keeps_its_variables_pointers_handles_and_queued_work() {
    let machine = Machine::simulating("h100:2");
    let tenant = sandbox(&machine, "--name a --memory 256Mi");
    let mut travellers = [(); 2].map(|()| Traveller::join(&tenant));
    let (mut unbound, mut free) = (Raw::join(&tenant), Vec::new());
    for to in ["1", "cpu", "0"] {
        travellers.iter_mut().for_each(Traveller::is_whole);
        let held = &mut travellers[0];
        let hold = held.raw.client.finished(0) + 1;
        held.raw.send(Request::Work { stream: 0, work: Work::Hold });
        (0..50).for_each(|_| held.send_launch());
        move_to(&machine, "a", to).unwrap();
        assert_eq!(held.raw.client.finished(0), hold - 1);
        free.push(held.raw.call(Call::MemoryInfo));
        held.raw.client.release(0, hold);
    }
    travellers.iter_mut().for_each(Traveller::is_whole);
    assert!(free.iter().all(|it| *it == free[0]), "it pays the same everywhere: {free:?}");
    unbound.computes();
    Traveller::join(&tenant).is_whole();
}

#[test]
fn pinned_memory_times_and_printed_text_come_along() {
    let machine = Machine::simulating("h100:2");
    let tenant = sandbox(&machine, "--name a");
    let mut raw = Raw::join(&tenant);
    let (kernel, data) = (raw.kernel("tells", kernels::TELLS), raw.allocate(16));
    let (_memory, file) = SharedMemory::create(4096).unwrap();
    let buffer = handle(raw.call_with(&file, Call::Pin));
    raw.fill(data, 0x2121_2121, 4).unwrap();
    raw.launch(kernel, [data, data + 12]).unwrap();
    let stamp = |raw: &mut Raw, stamp| {
        let before = Instant::now();
        raw.work(Work::Stamp { stamp }).unwrap();
        before..Instant::now()
    };
    let [first, second] = [0, 1].map(|number| stamp(&mut raw, number));
    let before = raw.call(Call::Elapsed { from: 0, to: 1 });

    move_to(&machine, "a", "1").unwrap();
    let third = stamp(&mut raw, 2);
    let nanoseconds = |answer| match answer {
        Answer::Number { number } => number,
        other => panic!("{other:?}"),
    };
    let after = nanoseconds(raw.call(Call::Elapsed { from: 0, to: 1 }));
    assert!(after.abs_diff(nanoseconds(before)) < 1000 && first.start < second.end);
    let across =
        Duration::from_nanos(nanoseconds(raw.call(Call::Elapsed { from: 1, to: 2 })) as u64);
    // Each device's clock is tied to the host's by a thread that may be late.
    let slack = (third.start - second.end) / 2;
    assert!(across > slack && across < third.end - second.start + slack, "{across:?} {slack:?}");
    assert_eq!(raw.printed(), "21212121 !!!!\n");
    let to = Place { buffer, at: 0, pitch: 0 };
    raw.work(Work::Copy { to, from: device(data), width: 4, rows: 1 }).unwrap();
    let mut word = [0; 4];
    File::from(file).read_exact_at(&mut word, 0).unwrap();
    assert_eq!(word, [0x21; 4]);
}

#[test]
fn a_kernel_that_waits_for_a_later_copy_gets_it_and_the_move_waits_for_the_kernel() {
    const WAITS: &str = "st.volatile.global.u32 [%out], 1; AGAIN: nanosleep.u32 1000000;
        { .reg .pred %is; ld.volatile.global.u32 %value, [%target]; setp.eq.u32 %is, %value, 0; @%is bra AGAIN; }";
    let machine = Machine::simulating("h100:2");
    let mut tenant = sandbox(&machine, "--name a --kernel-timeout 60s");
    let probe = &mut tenant.first;
    probe.context();
    let (kernel, stream) = (probe.load("waits", WAITS), probe.side_stream());
    let (flag, word) = (kernel.out + 8, ok!(probe, "cuMemAllocHost_v2 [] 8"));
    ok!(probe, "cuCtxSynchronize");
    probe.launch(kernel, flag, [1, 1]);
    thread::scope(|scope| {
        let moving = scope.spawn(|| move_to(&machine, "a", "1"));
        let mut outsider = machine.outsider();
        eventually("the move is under way", || outsider.nvml_used(1) > 0);
        thread::sleep(Duration::from_secs(2));
        assert!(!moving.is_finished());
        probe.ask(&format!("memset {word} 1 4"));
        ok!(probe, "cuMemcpyHtoDAsync_v2 {flag} {word} 4 {stream}");
        moving.join().unwrap().unwrap();
    });
    assert_eq!((probe.ending(), probe.word_at(kernel.out)), (CUDA_SUCCESS, 0x0101_0101));
}

#[test]
fn processes_and_pinned_buffers_come_and_go_during_moves() {
    let machine = Machine::simulating("h100:2");
    let tenant = sandbox(&machine, "--name a --memory 256Mi");
    let mut resident = Traveller::join(&tenant);
    thread::scope(|scope| {
        let mover = scope.spawn(|| {
            ["1", "0"].repeat(4).into_iter().try_for_each(|to| move_to(&machine, "a", to).map(drop))
        });
        while !mover.is_finished() {
            Raw::join(&tenant).computes();
            let buffer = handle(resident.raw.pin(MI as usize));
            drop(Raw::join(&tenant));
            resident.raw.call(Call::Unpin { buffer });
            resident.is_whole();
        }
        mover.join().unwrap().unwrap();
    });
}

#[test]
fn what_another_sandbox_left_on_the_target_reads_as_zero() {
    let machine = Machine::simulating("h100:2");
    let (tenant, other) =
        (sandbox(&machine, "--name a --device 0"), sandbox(&machine, "--device 1"));
    let (mut raw, _keeps_the_worker) = (Raw::join(&tenant), Raw::join(&other));
    let (kernel, out) = (raw.kernel("loads", "ld.global.u32 %value, [%target];"), raw.allocate(4));
    let mut leaver = Raw::join(&other);
    let secrets = leaver.allocate(48 * MI);
    leaver.fill(secrets, SECRET, 12 * MI).unwrap();
    drop(leaver);
    move_to(&machine, "a", "1").unwrap();
    for (place, target) in [("its own chunk", out + MI), ("a hole", out + 20 * MI)] {
        raw.launch(kernel, [target, out]).unwrap();
        assert_eq!(raw.read(out, 4), [0; 4], "{place}");
    }
}

#[test]
fn a_move_that_fails_at_any_call_on_either_device_leaves_the_sandbox_running() {
    const SHARED_STEPS: &str = "cuMemCreate,cuMemImport*,cuMemSetAccess,cuMemAddressReserve,cuMemcpy*,\
        cuMemset*,cuMemHostRegister*,cuModuleLoadData,cuModuleGet*,cuLinkCreate*,cuFuncSet*";
    for (spec, gpu, calls, outcome) in [
        ("h100:2", 1, SHARED_STEPS, "2"),
        ("h100:2:pcie", 1, "cuMemcpyHtoD*,cuMemHostRegister*", "999"),
        ("h100:2:pcie", 0, "cuMemcpyDtoH*,cuMemHostRegister*", "999"),
        ("h100:2", 1, "cuMemHostRegister*,cuModuleLoadData,cuMemcpyDtoD*", "kill"),
    ] {
        let machine = Machine::simulating(spec);
        let tenant = sandbox(&machine, "--name a --device 0 --memory 128Mi");
        let mut traveller = Traveller::join(&tenant);
        let keeper = sandbox(&machine, "--device 1");
        let [armed, fired] = ["fail", "failed"]
            .map(|end| machine.state_dir().join(format!("simulated/simgpu{gpu}.{end}")));
        let mut failures = 0;
        for nth in 1.. {
            // The target's worker is up, so the call that fails is one of the move's.
            eventually("the target serves", || Raw::try_join(&keeper).is_ok());
            fs::write(&armed, format!("{nth} {calls} {outcome}\n")).unwrap();
            thread::sleep(Duration::from_millis(5));
            let moved = move_to(&machine, "a", "1");
            if fs::remove_file(&armed).is_ok() {
                moved.unwrap();
                break;
            }
            println!("{spec}: {} gave {moved:?}", fs::read_to_string(&fired).unwrap());
            traveller.is_whole();
            match moved {
                // It has gone through the host instead.
                Ok(_) => drop(move_to(&machine, "a", "0").unwrap()),
                Err(_) => failures += 1,
            }
        }
        traveller.is_whole();
        assert!(failures >= 4, "{spec} {calls}: {failures}");
    }
}

#[test]
fn code_that_cannot_go_along_keeps_its_sandbox_where_it_is_with_the_cause() {
    let machine = Machine::simulating("h100:2");
    let tenant = sandbox(&machine, "--name a");
    let mut raw = Raw::join(&tenant);
    let refused_for = |raw: &mut Raw, module, cause: &str| {
        let said = move_to(&machine, "a", "1").unwrap_err();
        assert!(said.contains(cause), "{said}");
        raw.computes();
        raw.call(Call::Unload { module });
    };
    let keeps = "cvta.const.u64 %at, table; st.global.u64 [%target], %at;";
    let module = handle(raw.load(&kernels::ptx("keeps", keeps)));
    refused_for(&mut raw, module, "generic pointer to a __constant__ variable");

    let file = sealed_file(kernels::ptx("first", "").as_bytes()).unwrap();
    let module = handle(raw.call_with(&file, Call::Load));
    File::from(file).write_all_at(kernels::ptx("other", "").as_bytes(), 0).unwrap();
    refused_for(&mut raw, module, "it has changed the PTX of a module");
    move_to(&machine, "a", "1").unwrap();
}

#[test]
fn a_sandbox_cannot_keep_pages_that_the_broker_has_paid_for() {
    let machine = Machine::simulating("h100");
    let tenant = sandbox(&machine, "");
    let mut raw = Raw::join(&tenant);
    let data = raw.allocate(MI);
    let [(unpinned, buffer), (kept, _)] = [(); 2].map(|()| {
        let (_, file) = SharedMemory::create(MI as usize).unwrap();
        let buffer = handle(raw.call_with(&file, Call::Pin));
        fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, MI).unwrap();
        let to = Place { buffer, at: 0, pitch: 0 };
        raw.work(Work::Copy { to, from: device(data), width: MI, rows: 1 }).unwrap();
        assert_ne!(fstat(&file).unwrap().st_blocks, 0);
        (file, buffer)
    });
    raw.call(Call::Unpin { buffer });
    eventually("what it unpins is emptied", || fstat(&unpinned).unwrap().st_blocks == 0);
    // A process that has failed may still read its results.
    assert_eq!(raw.fill(0, 0, 1), Err(CUDA_ERROR_INVALID_VALUE));
    eventually("the broker hangs up", || raw.client.has_hung_up());
    assert_ne!(fstat(&kept).unwrap().st_blocks, 0);
    drop(raw);
    eventually("the rest is emptied at its end", || fstat(&kept).unwrap().st_blocks == 0);
}

#[test]
fn only_the_hub_may_make_a_legs_calls() {
    let machine = Machine::simulating("h100");
    let tenant = sandbox(&machine, "");
    let mut raw = Raw::join(&tenant);
    let data = raw.allocate(4);
    let export = Call::Leg { call: gpushare_channel::LegCall::Export { chunk: data } };
    assert_eq!(refusal(raw.call(export)).0, CUDA_ERROR_NOT_SUPPORTED);
    assert_eq!(
        raw.work(Work::Pull { peer: 0, at: data, bytes: 4 }),
        Err(CUDA_ERROR_INVALID_HANDLE)
    );
}
