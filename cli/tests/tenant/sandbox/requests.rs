//! Well-formed requests for what is not the process's own, or is out of range.

use gpushare_channel::limits::{MOST_BLOCKS, MOST_STAMPS, MOST_STREAMS};
use gpushare_channel::{Call, Place, Request, STAGING_BYTES, Shape, Work};

use super::raw::{ONE_THREAD, Raw, STAGING, device, handle, refusal};
use super::*;

pub const PINNED: u64 = 8192;

#[test]
fn anothers_handles_and_addresses_name_nothing() {
    let machine = Machine::new(1);
    let mut neighbour = Neighbour::on(&machine);
    let (theirs, stranger) = (sandbox(&machine, ""), sandbox(&machine, ""));
    let mut owner = Raw::join(&theirs);
    let module = handle(owner.load(&kernels::ptx("honest", "")));
    let kernel = handle(owner.call(Call::Kernel { module, name: "honest" }));
    let (buffer, address) = (handle(owner.pin(4096)), owner.allocate(4));
    owner.work(Work::Stamp { stamp: 0 }).unwrap();

    // Not even to another process of the same sandbox.
    for tenant in [&stranger, &theirs] {
        let mut raw = Raw::join(tenant);
        raw.allocate(4);
        for call in [
            Call::Kernel { module, name: "honest" },
            Call::Variable { module, name: "variable" },
            Call::Unload { module },
            Call::AllowShared { kernel, bytes: 0 },
            Call::Occupancy { kernel, threads: 32, shared: 0 },
            Call::Elapsed { from: 0, to: 0 },
        ] {
            assert_eq!(refusal(raw.call(call.clone())).0, CUDA_ERROR_INVALID_HANDLE, "{call:?}");
        }
        for call in [Call::Free { address }, Call::Free { address: neighbour.secrets }] {
            assert_eq!(refusal(raw.call(call)).0, CUDA_ERROR_INVALID_VALUE);
        }
        refusal(raw.call(Call::Unpin { buffer }));
        assert_eq!(raw.launch(kernel, [0, address]), Err(CUDA_ERROR_INVALID_HANDLE));

        let mut raw = Raw::join(tenant);
        let (to, from) = (device(raw.allocate(4)), Place { buffer, at: 0, pitch: 0 });
        let copied = raw.work(Work::Copy { to, from, width: 4, rows: 1 });
        assert_eq!(copied, Err(CUDA_ERROR_INVALID_HANDLE));
    }
    owner.launch(kernel, [0, address]).unwrap();
    assert_eq!(owner.read(address, 4), 7u32.to_le_bytes());
    neighbour.is_unharmed("borrowed handles");
}

/// Given the process's one allocation of a page, its pinned buffer, and the neighbour's secrets.
pub fn bad_transfers(own: u64, buffer: u32, secrets: u64) -> Vec<Work<'static>> {
    let (mine, theirs, staged) = (device(own), device(secrets), STAGING_BYTES as u64);
    let (pinned, gap) = (Place { buffer, at: 0, pitch: 0 }, secrets.wrapping_sub(own));
    let copy = |to, from, width, rows| Work::Copy { to, from, width, rows };
    let fill =
        |to, pitch, element, width, rows| Work::Fill { to, pitch, value: 7, element, width, rows };
    vec![
        copy(STAGING, theirs, 4, 1),
        copy(pinned, theirs, 4, 1),
        copy(mine, theirs, 4, 1),
        copy(theirs, STAGING, 4, 1),
        copy(theirs, mine, 4, 1),
        copy(STAGING, device(0), 4, 1),
        copy(STAGING, device(own - 1), 4, 1),
        copy(STAGING, mine, 4097, 1),
        copy(STAGING, mine, u64::MAX, 1),
        copy(STAGING, device(u64::MAX - 1), 4, 1),
        // The second row is the neighbour's.
        copy(Place { pitch: 4, ..STAGING }, Place { pitch: gap, ..mine }, 4, 2),
        copy(Place { pitch: gap, ..mine }, Place { pitch: 4, ..STAGING }, 4, 2),
        // The last row wraps round to the first.
        copy(Place { pitch: 4, ..STAGING }, Place { pitch: 1 << 63, ..mine }, 4, 3),
        copy(Place { pitch: 16, ..STAGING }, Place { pitch: 16, ..mine }, 4, (1 << 60) + 1),
        // Rows that overlap would make a small range a long job.
        copy(STAGING, mine, 4096, 1 << 40),
        copy(Place { at: staged - 3, ..STAGING }, mine, 4, 1),
        copy(mine, Place { at: u64::MAX - 1, ..STAGING }, 4, 1),
        copy(Place { at: PINNED - 3, ..pinned }, mine, 4, 1),
        copy(mine, Place { pitch: PINNED, ..pinned }, 4, 2),
        copy(STAGING, pinned, 4, 1),
        copy(STAGING, mine, 0, 1),
        copy(STAGING, mine, 4, 0),
        fill(secrets, 0, 1, 1, 1),
        fill(own, 0, 4, 1025, 1),
        fill(own, 0, 4, (1 << 62) + 1, 1),
        fill(own, gap, 4, 1, 2),
        fill(own, 1 << 63, 4, 1, 3),
        fill(own, 0, 4, 1024, 1 << 40),
        fill(own + 2, 0, 4, 1, 1),
        fill(own, 6, 4, 1, 2),
        fill(own, 0, 3, 1, 1),
        fill(own, 0, 0, 1, 1),
        fill(own, 0, 4, 1, 0),
    ]
}

#[test]
fn a_copy_or_a_fill_out_of_range_fails_its_process_and_moves_nothing() {
    let machine = Machine::new(1);
    let (mut neighbour, tenant) = (Neighbour::on(&machine), sandbox(&machine, ""));
    for case in 0..bad_transfers(1, 0, 0).len() {
        let mut raw = Raw::join(&tenant);
        let (own, buffer) = (raw.allocate(4096), handle(raw.pin(PINNED as usize)));
        assert_eq!(raw.read(own, 4096).len(), 4096);
        let work = bad_transfers(own, buffer, neighbour.secrets).swap_remove(case);
        assert_eq!(raw.work(work.clone()), Err(CUDA_ERROR_INVALID_VALUE), "{work:x?}");
        assert!(!raw.staged(16).as_chunks().0.contains(&SECRET.to_le_bytes()), "{work:x?}");
        neighbour.is_unharmed(&format!("{work:x?}"));
    }
}

#[test]
fn memory_that_is_freed_or_unpinned_under_queued_work_harms_nobody_else() {
    let machine = Machine::new(1);
    let (mut neighbour, tenant) = (Neighbour::on(&machine), sandbox(&machine, ""));
    for case in 0..3 {
        let mut raw = Raw::join(&tenant);
        let module = handle(raw.load(&kernels::ptx("honest", "")));
        let kernel = handle(raw.call(Call::Kernel { module, name: "honest" }));
        let (address, buffer) = (raw.allocate(32 * MI), handle(raw.pin(PINNED as usize)));
        let (arguments, to) = (address.to_le_bytes().repeat(2), Place { buffer, at: 0, pitch: 0 });
        for work in [
            Work::Hold,
            Work::Launch { kernel, shape: ONE_THREAD, arguments: &arguments },
            Work::Copy { to, from: device(address + 31 * MI), width: PINNED, rows: 1 },
        ] {
            raw.send(Request::Work { stream: 0, work });
        }
        let calls = [Call::Free { address }, Call::Unpin { buffer }, Call::Unload { module }];
        raw.send(Request::Call { call: calls[case].clone() });
        std::thread::sleep(Duration::from_millis(50));
        raw.client.release(0, 1);
        // It may be served or failed, but the context must last.
        assert_ne!(raw.work(Work::Stamp { stamp: 0 }), Err(CUDA_ERROR_UNKNOWN));
        neighbour.is_unharmed(&format!("{:?}", calls[case]));
    }
}

#[test]
fn a_launch_or_a_number_out_of_range_fails_its_process() {
    let machine = Machine::new(1);
    let (mut neighbour, tenant) = (Neighbour::on(&machine), sandbox(&machine, ""));
    let shape = |grid, block, shared| Shape { grid, block, shared };
    for (shape, bytes) in [
        (shape([0, 1, 1], [1; 3], 0), 16),
        (shape([1, 1 << 16, 1], [1; 3], 0), 16),
        (shape([MOST_BLOCKS as u32 + 1, 1, 1], [1; 3], 0), 16),
        (shape([i32::MAX as u32, 65_535, 65_535], [1; 3], 0), 16),
        (shape([1; 3], [1025, 1, 1], 0), 16),
        (shape([1; 3], [1024, 2, 1], 0), 16),
        (shape([1; 3], [1 << 22; 3], 0), 16),
        (shape([1; 3], [1; 3], 48 << 10), 16),
        (shape([1; 3], [1; 3], u32::MAX), 16),
        (ONE_THREAD, 8),
        (ONE_THREAD, 40_000),
    ] {
        let mut raw = Raw::join(&tenant);
        let (kernel, arguments) =
            (raw.kernel("tiled", "st.shared.u32 [tile], 1;"), &vec![0; bytes]);
        let launched = raw.work(Work::Launch { kernel, shape, arguments });
        assert_eq!(launched, Err(CUDA_ERROR_INVALID_VALUE), "{shape:?}, {bytes}");
    }
    let (streams, stamps) = (MOST_STREAMS as u32, MOST_STAMPS as u32);
    for (stream, work) in [
        (streams, Work::Hold),
        (u32::MAX, Work::Hold),
        (0, Work::After { stream: streams, count: 0 }),
        (0, Work::Stamp { stamp: stamps }),
    ] {
        let mut raw = Raw::join(&tenant);
        raw.send(Request::Work { stream: streams - 1, work: Work::Stamp { stamp: stamps - 1 } });
        raw.work(Work::After { stream: streams - 1, count: 1 }).unwrap();
        raw.send(Request::Work { stream, work });
        let failure = raw.failure();
        assert!(
            [CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_HANDLE].contains(&failure),
            "{failure}"
        );
    }
    neighbour.is_unharmed("launches and numbers out of range");
}
