//! What the broker assumes of a context with its settings.

use gpushare_cuda_abi::driver::*;
use gpushare_units::Bytes;

use super::neighbours::{HARDWARE_QUEUES, SAY, Stdout, finishes, new_stream};
use crate::Finding;
use crate::gpu::{Gpu, MIB, judge, launch};
use crate::nvml::Nvml;

/// Indexes 4 KiB of local memory, as much as a sandbox's kernel may have.
const DEEP: &str = concat!(include_str!("../deep.ptx"), "\0");

fn open() -> Finding<Gpu> {
    let gpu = super::neighbours::open()?;
    call!(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4096 + 512));
    call!(cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, 32 * MIB));
    Ok(gpu)
}

pub fn context_fits() -> Finding {
    let gpu = open()?;
    launch(
        get!(cuModuleGetFunction(get!(cuModuleLoadData(DEEP)), c"deep")),
        gpu.stream,
        gpu.counter,
    )?;
    call!(cuCtxSynchronize());
    let taken = Bytes(Nvml::open()?.memory_of(std::process::id())?);
    judge(taken <= Bytes(2048 * MIB), format!("it takes {taken}"))
}

pub fn first_launch_does_not_wait() -> Finding {
    let (gpu, other) = (open()?, new_stream(0)?);
    let deep = get!(cuModuleGetFunction(get!(cuModuleLoadData(DEEP)), c"deep"));
    gpu.spin(gpu.stream)?.outlasts("the first launch of a kernel with local memory", || {
        launch(deep, other, gpu.counter).and_then(|()| finishes(other))
    })
}

pub fn urgent_copies_pass_full_queues() -> Finding {
    const STREAMS: usize = 2 * HARDWARE_QUEUES;
    let (gpu, urgent) = (open()?, new_stream(i32::MIN)?);
    let streams = (0..STREAMS).map(|_| new_stream(0)).collect::<Finding<Vec<_>>>()?;
    let (words, one) = (get!(cuMemAlloc_v2(8)), get!(cuMemHostAlloc(4, 0)));
    // SAFETY: the word is aligned, and nothing else uses it yet.
    unsafe { (one as *mut u32).write(1) };
    call!(cuMemsetD32_v2(words, 0, 2));
    call!(cuCtxSynchronize());
    for stream in streams {
        gpu.spin_on(stream, words, 1)?;
        // It would hold up any stream that shared the hardware queue.
        gpu.nap(stream, 1)?;
    }
    call!(cuMemcpyHtoDAsync_v2(words, one, 4, urgent));
    finishes(urgent)?;
    call!(cuCtxSynchronize());
    Ok(format!("a copy stopped the kernels of {STREAMS} streams"))
}

pub fn printf_is_whole() -> Finding {
    const THREADS: usize = 64 * 256;
    let (gpu, other) = (open()?, new_stream(0)?);
    let say = get!(cuModuleGetFunction(get!(cuModuleLoadData(SAY)), c"say"));
    let stdout = Stdout::capture()?;
    for stream in [gpu.stream, other] {
        call!(cuLaunchKernel(say, 64, 1, 1, 256, 1, 1, 0, stream, &[&0u64], 0));
    }
    call!(cuCtxSynchronize());
    let text = stdout.text()?;
    let whole = text.lines().filter(|line| *line == "hello").count();
    judge(
        text == "hello\n".repeat(2 * THREADS),
        format!("{whole} whole lines from {} threads", 2 * THREADS),
    )
}
