use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use cudarc::driver::sys;
use gpushare_cpu_device::{Decoded, take_complaint};
use gpushare_cuda_abi::driver::*;
use gpushare_fence_abi::Constants;

use crate::{alone, new_stream, read, write};

const KERNELS: &str = concat!(include_str!("kernels.ptx"), "\0");

/// The kernels, with an abort word of their own.
struct Loaded {
    module: sys::CUmodule,
    abort_word: u64,
    /// 4 MiB of zeroes.
    words: u64,
}

impl Loaded {
    fn new() -> Self {
        Self::of(KERNELS)
    }

    fn of(text: &str) -> Self {
        let module = get!(cuModuleLoadData(text.as_ptr().cast()));
        let (abort_word, words) = (get!(cuMemAlloc_v2(4)), get!(cuMemAlloc_v2(4 << 20)));
        let loaded = Self { module, abort_word, words };
        write(loaded.variable(c"__gpushare_window") + Constants::ABORT, &[abort_word]);
        loaded
    }

    fn variable(&self, name: &CStr) -> u64 {
        get!(cuModuleGetGlobal_v2(&mut 0, self.module, name.as_ptr()))
    }

    /// On a new stream.
    fn launch(&self, name: &CStr, [x, y, threads]: [u32; 3], mut argument: u64) -> sys::CUstream {
        let (kernel, stream) =
            (get!(cuModuleGetFunction(self.module, name.as_ptr())), new_stream());
        let mut each = [(&raw mut argument).cast()];
        ok!(cuLaunchKernel(
            kernel,
            x,
            y,
            1,
            threads,
            1,
            1,
            0,
            stream,
            each.as_mut_ptr(),
            null_mut()
        ));
        stream
    }

    fn run(&self, name: &CStr, shape: [u32; 3], argument: u64) -> CUresult {
        code!(cuStreamSynchronize(self.launch(name, shape, argument)))
    }
}

#[test]
fn every_block_runs_exactly_once() {
    let it = Loaded::new();
    assert_eq!(it.run(c"add_one", [61, 67, 100], it.words), 0);
    let mut expected = vec![1; 61 * 67 * 100];
    expected.push(0);
    assert!(read(it.words, expected.len()) == expected);
    assert_eq!(read(it.variable(c"initial"), 1), [41]);
}

#[test]
fn a_lock_holds_between_threads_of_the_host() {
    let it = Loaded::new();
    assert_eq!(it.run(c"locked", [50_000, 1, 1], it.words), 0);
    assert_eq!(read(it.words, 2), [0, 50_000]);
}

#[test]
fn as_many_blocks_as_an_h100_holds_can_wait_for_each_other() {
    let it = Loaded::new();
    assert_eq!(it.run(c"meet", [132 * 32, 1, 1], it.words), 0);
    assert_eq!(read(it.words, 1), [132 * 32]);
}

#[test]
fn streams_go_on_beside_endless_hung_and_vast_kernels_until_the_abort_word_ends_those() {
    let (bad, good) = (Loaded::new(), Loaded::new());
    let streams = [
        bad.launch(c"endless", [1024, 1, 1], bad.words),
        bad.launch(c"hang", [1, 1, 64], 0),
        bad.launch(c"nap", [i32::MAX as u32, 65_535, 1], 1),
    ];
    assert_eq!(good.run(c"add_one", [500, 1, 256], good.words), 0);
    assert_eq!(read(good.words, 500 * 256), [1; 500 * 256]);
    while read(bad.words, 1) == [0] {}
    assert_eq!(streams.map(|it| code!(cuStreamQuery(it))), [CUDA_ERROR_NOT_READY; 3]);
    write(bad.abort_word, &[1]);
    assert_eq!(streams.map(|it| code!(cuStreamSynchronize(it))), [0; 3]);
}

#[test]
fn an_event_ends_with_the_work_before_it() {
    let it = Loaded::new();
    let [start, end] = [(); 2].map(|()| get!(cuEventCreate(0)));
    ok!(cuEventRecord(start, new_stream()));
    ok!(cuEventRecord(end, it.launch(c"hang", [1, 1, 64], 0)));
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!(code!(cuEventQuery(end)), CUDA_ERROR_NOT_READY);
    assert_eq!(code!(cuEventElapsedTime(&mut 0.0, start, end)), CUDA_ERROR_NOT_READY);
    write(it.abort_word, &[1]);
    ok!(cuEventSynchronize(end));
    let milliseconds: f32 = get!(cuEventElapsedTime(start, end));
    assert!(milliseconds >= 20.0, "{milliseconds}");
}

#[test]
fn sleeping_and_waiting_take_time_but_not_a_core() {
    alone(|| {
        let (it, began) = (Loaded::new(), Instant::now());
        // It waits for a count that it never reaches.
        write(it.words, &[u32::MAX]);
        it.launch(c"meet", [1, 1, 1], it.words);
        assert_eq!(it.run(c"nap", [1, 1, 1], 1000), 0);
        let mut used = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes one time.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut used) };
        let used = Duration::new(used.tv_sec as u64, used.tv_nsec as u32);
        assert!(began.elapsed() >= Duration::from_secs(1), "{:?}", began.elapsed());
        assert!(used < began.elapsed() / 2, "{used:?} of {:?}", began.elapsed());
    });
}

#[test]
fn each_printf_reaches_stdout_whole() {
    let printed = alone(|| {
        assert_eq!(Loaded::new().run(c"say", [2000, 1, 1], 0), 0);
        // SAFETY: null stands for every stream of C's.
        unsafe { libc::fflush(null_mut()) };
    });
    let Some(printed) = printed else { return };
    let block =
        |line: &str| line.split_once("block ")?.1.strip_suffix(" whole")?.trim().parse().ok();
    let mut blocks: Vec<u32> = printed.lines().filter_map(block).collect();
    blocks.sort();
    assert_eq!(blocks, Vec::from_iter(0..2000));
}

#[test]
fn a_kernel_cannot_reach_the_hosts_memory_even_if_that_is_registered() {
    alone(|| {
        let (it, mut own) = (Loaded::new(), vec![0u32; 1024]);
        ok!(cuMemHostRegister_v2(own.as_mut_ptr().cast(), 4096, 0));
        assert_eq!(
            it.run(c"add_one", [1, 1, 1], own.as_mut_ptr() as u64),
            CUDA_ERROR_ILLEGAL_ADDRESS
        );
        assert_eq!(own[0], 0);
        assert_eq!(
            code!(cuStreamCreateWithPriority(&mut null_mut(), 0, 0)),
            CUDA_ERROR_ILLEGAL_ADDRESS
        );
    });
}

#[test]
fn a_warp_cannot_reach_past_the_end_of_a_mapping() {
    alone(|| {
        let (it, short): (_, u64) = (Loaded::new(), get!(cuMemAlloc_v2(4 * 31)));
        assert_eq!(it.run(c"add_one", [1, 1, 31], short), 0);
        assert_eq!(it.run(c"add_one", [1, 1, 32], short), CUDA_ERROR_ILLEGAL_ADDRESS);
    });
}

#[test]
fn a_kernel_that_could_not_run_is_refused_when_it_is_looked_up() {
    let refusal = |module, name: &CStr| {
        assert_eq!(
            code!(cuModuleGetFunction(&mut null_mut(), module, name.as_ptr())),
            CUDA_ERROR_NOT_SUPPORTED
        );
        take_complaint().unwrap()
    };
    for name in [c"lacking", c"lacking_by_pointer"] {
        let line = refusal(Loaded::new().module, name);
        assert!(line.contains("cannot run on the CPU") && line.contains("vabsdiff4"), "{line}");
    }
    let moves = String::from_iter((0..40_000).map(|n| format!("mov.u32 %r{n}, 0;\n")));
    let text = format!(
        ".version 8.0\n.target sm_120\n.address_size 64\n.entry vast() {{ .reg .b32 %r<40000>;\n{moves} }}"
    );
    let text = CString::new(text).unwrap();
    let line = refusal(get!(cuModuleLoadData(text.as_ptr().cast())), c"vast");
    assert!(line.contains("registers would take over 256 KiB"), "{line}");
}

#[test]
fn a_decoded_image_is_not_read_again_however_often_it_is_loaded() {
    let mut image = KERNELS.as_bytes().to_vec();
    let decoded = Decoded::new(&image).unwrap();
    image[0] = b'?';
    let load = || code!(cuModuleLoadData(&mut null_mut(), image.as_ptr().cast()));
    assert_eq!([load(), load()], [0; 2]);
    drop(decoded);
    assert_eq!(load(), CUDA_ERROR_INVALID_PTX);
}

/// Each of its blocks takes 245 MiB, and waits for a million others.
#[test]
fn one_process_cannot_take_the_room_that_anothers_blocks_need_to_meet() {
    alone(|| {
        let registers = ".reg .b32 %arrived, %all;";
        let text = KERNELS.replace(registers, &format!("{registers} .local .b8 padding[250000];"));
        let (hog, other) = (Loaded::of(&text), Loaded::new());
        hog.launch(c"meet", [1 << 20, 1, 1024], hog.words);
        let begun = || read(hog.words, 1)[0].div_ceil(1024);
        while begun() < 2 {
            std::thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(other.run(c"nap", [1, 1, 1], 1000), 0);
        assert_eq!(other.run(c"meet", [132 * 32, 1, 1], other.words), 0);
        assert_eq!(begun(), 2);
    });
}
