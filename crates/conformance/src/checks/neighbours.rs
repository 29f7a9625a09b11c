//! What can go on in a context while one of its kernels runs. The broker of sandboxes rests on it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use gpushare_cuda_abi::driver::*;

use super::mappings::{CHUNK, allow, on};
use super::memory::create_physical_on;
use crate::Finding;
use crate::gpu::{Gpu, KERNELS, MIB, Spinner, eventually, judge, launch};

pub const HARDWARE_QUEUES: usize = 32;
pub const SAY: &str = concat!(include_str!("../say.ptx"), "\0");

/// Opens the GPU with the broker's settings.
pub fn open() -> Finding<Gpu> {
    // SAFETY: the only other thread is asleep, and reads no variable.
    unsafe {
        std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", HARDWARE_QUEUES.to_string());
        std::env::set_var("CUDA_MODULE_LOADING", "EAGER");
    }
    Gpu::open()
}

pub fn new_stream(priority: i32) -> Finding<u64> {
    Ok(get!(cuStreamCreateWithPriority(CU_STREAM_NON_BLOCKING, priority)))
}

pub fn finishes(stream: u64) -> Finding<()> {
    eventually("the stream is idle", || Ok(code!(cuStreamQuery(stream)) == CUDA_SUCCESS)).map(drop)
}

fn memory_file(bytes: u64) -> Finding<File> {
    // SAFETY: the name ends in a NUL.
    let descriptor = unsafe { libc::memfd_create(c"conformance".as_ptr(), 0) };
    judge(descriptor >= 0, format!("no memfd: {}", io::Error::last_os_error()))?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    let file = unsafe { File::from_raw_fd(descriptor) };
    file.set_len(bytes).map(|()| file).map_err(|error| error.to_string())
}

/// What C writes to `stdout`, until it is dropped.
pub struct Stdout {
    file: File,
    own: OwnedFd,
}

impl Stdout {
    pub fn capture() -> Finding<Self> {
        let own = io::stdout().as_fd().try_clone_to_owned().map_err(|error| error.to_string())?;
        let file = memory_file(0)?;
        // SAFETY: both descriptors are open.
        unsafe { libc::dup2(file.as_raw_fd(), libc::STDOUT_FILENO) };
        Ok(Self { file, own })
    }

    pub fn text(&self) -> Finding {
        // SAFETY: a null stream flushes all of C's.
        unsafe { libc::fflush(null_mut()) };
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        std::fs::read_to_string(path).map_err(|error| error.to_string())
    }
}

impl Drop for Stdout {
    fn drop(&mut self) {
        // SAFETY: both descriptors are open.
        unsafe { libc::dup2(self.own.as_raw_fd(), libc::STDOUT_FILENO) };
    }
}

pub fn streams_overlap() -> Finding {
    // The legacy stream and the first have a queue each.
    const STREAMS: usize = HARDWARE_QUEUES - 2;
    let gpu = open()?;
    let pair = |_| Ok((new_stream(0)?, Spinner::new()?));
    let pairs = (0..STREAMS).map(pair).collect::<Finding<Vec<_>>>()?;
    for &(stream, spinner) in &pairs {
        gpu.start(spinner, stream)?;
        // It would hold up any stream that shared the hardware queue.
        gpu.nap(stream, 1)?;
    }
    gpu.count(gpu.stream)?;
    finishes(gpu.stream)?;
    pairs.iter().for_each(|(_, spinner)| spinner.let_go());
    let counted = gpu.counted()?;
    judge(counted == 1, format!("beside {STREAMS} running kernels, another counted {counted}"))
}

pub fn copies_reach_running_kernels() -> Finding {
    let (gpu, urgent, other) = (open()?, new_stream(i32::MIN)?, new_stream(0)?);
    let (words, host) = (get!(cuMemAlloc_v2(8)), get!(cuMemHostAlloc(8, 0)));
    // SAFETY: the two words are aligned and never freed, and no copy is under way when they are used.
    let read = |index| unsafe { (host as *const u32).add(index).read_volatile() };
    call!(cuMemsetD32_v2(words, 0, 2));
    call!(cuCtxSynchronize());
    // More than any multiprocessor holds at once.
    let blocks = 33 * get!(cuDeviceGetAttribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    gpu.spin_on(gpu.stream, words, blocks)?;
    eventually("a copy shows that the kernel runs", || {
        call!(cuMemcpyDtoHAsync_v2(host, words, 8, urgent));
        finishes(urgent).map(|()| read(1) == 1)
    })?;
    gpu.count(other)?;
    std::thread::sleep(std::time::Duration::from_millis(100));
    let held_up = code!(cuStreamQuery(other)) == CUDA_ERROR_NOT_READY;
    call!(cuMemcpyHtoDAsync_v2(words, host + 4, 4, urgent));
    finishes(gpu.stream)?;
    judge(held_up, format!("a copy stopped {blocks} blocks, which held up a kernel: {held_up}"))
}

pub fn mapping_does_not_wait() -> Finding {
    let gpu = open()?;
    gpu.spin(gpu.stream)?.outlasts("mapping, filling and unmapping", || {
        let (stream, handle) = (new_stream(0)?, create_physical_on(on(0), CHUNK)?);
        let address = get!(cuMemAddressReserve(CHUNK, 0, 0, 0));
        call!(cuMemMap(address, CHUNK, 0, handle, 0));
        allow(0, address, CHUNK)?;
        call!(cuMemsetD8Async(address, 0, MIB, stream));
        call!(cuStreamSynchronize(stream));
        call!(cuMemUnmap(address, CHUNK));
        call!(cuMemRelease(handle));
        call!(cuMemAddressFree(address, CHUNK));
        Ok(())
    })
}

pub fn linking_does_not_wait() -> Finding {
    let gpu = open()?;
    gpu.spin(gpu.stream)?.outlasts("compiling", || {
        let mut link = 0u64;
        call!(cuLinkCreate_v2(0, 0, 0, &mut link));
        call!(cuLinkAddData_v2(link, CU_JIT_INPUT_PTX, KERNELS, KERNELS.len(), 0, 0, 0, 0));
        call!(cuLinkComplete(link, &mut 0u64, &mut 0u64));
        call!(cuLinkDestroy(link));
        Ok(())
    })
}

pub fn registering_does_not_wait() -> Finding {
    let (gpu, other, file) = (open()?, new_stream(0)?, memory_file(MIB)?);
    let (access, bytes) = (libc::PROT_READ | libc::PROT_WRITE, MIB as usize);
    // SAFETY: the kernel chooses an address that is not in use.
    let host =
        unsafe { libc::mmap(null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    judge(host != libc::MAP_FAILED, "cannot map a memfd")?;
    gpu.count(other)?;
    let seen = gpu.spin(gpu.stream)?.outlasts("registering a memfd and copying to it", || {
        call!(cuMemHostRegister_v2(host as usize, bytes, 0));
        call!(cuMemcpyDtoHAsync_v2(host as usize, gpu.counter, 4, other));
        finishes(other)
    })?;
    let mut word = [0; 4];
    file.read_exact_at(&mut word, 0).map_err(|error| error.to_string())?;
    judge(word == 1u32.to_le_bytes(), format!("{seen}; the file holds {word:?}"))
}

pub fn loading_waits() -> Finding {
    let (gpu, mut module) = (open()?, 0u64);
    let load = gpu.spin(gpu.stream)?.blocks(|| {
        call!(cuModuleLoadData(&mut module, KERNELS));
        Ok(())
    })?;
    let unload = gpu.spin(gpu.stream)?.blocks(|| {
        call!(cuModuleUnload(module));
        Ok(())
    })?;
    judge(load && unload, format!("loading waited for a kernel: {load}; unloading: {unload}"))
}

pub fn unregistering_waits() -> Finding {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    let (gpu, page) = (open()?, &*Box::leak(Box::new(Page([0; 4096]))));
    call!(cuMemHostRegister_v2(&page.0, size_of::<Page>(), 0));
    let waited = gpu.spin(gpu.stream)?.blocks(|| {
        call!(cuMemHostUnregister(&page.0));
        Ok(())
    })?;
    judge(waited, format!("waited for an unrelated kernel: {waited}"))
}

pub fn printf_comes_at_synchronising() -> Finding {
    let (gpu, other) = (open()?, new_stream(0)?);
    let say = get!(cuModuleGetFunction(get!(cuModuleLoadData(SAY)), c"say"));
    let event = get!(cuEventCreate(CU_EVENT_DISABLE_TIMING));
    let (stdout, mut bytes) = (Stdout::capture()?, [0; 2]);
    let printed = gpu.spin(gpu.stream).and_then(|spinner| {
        spinner.outlasts("printing", || {
            launch(say, other, 0)?;
            call!(cuEventRecord(event, other));
            finishes(other)?;
            bytes[0] = stdout.text()?.len();
            call!(cuEventSynchronize(event));
            bytes[1] = stdout.text()?.len();
            Ok(())
        })
    });
    let seen = format!("{}; bytes after a query and after synchronising: {bytes:?}", printed?);
    judge(bytes == [0, 6], seen)
}
