//! What the device says of itself. Its limits are those of an sm_90 card, which no later one exceeds.

use std::sync::LazyLock;

use gpushare_cuda_abi::driver::*;
use gpushare_ptx_exec::Machine;

pub const DRIVER_VERSION: i32 = 13_020;
/// A program that chooses its code by this can later move to an H100.
pub const CAPABILITY: (i32, i32) = (9, 0);
pub const THREADS_PER_BLOCK: i32 = 1024;
/// What a block may have unless its function asks for more.
pub const SHARED_BYTES: i32 = 48 << 10;
pub const MOST_SHARED_BYTES: i32 = 227 << 10;
const RESERVED_SHARED_BYTES: i32 = 1 << 10;
/// A program that has moved here may index by `%smid` an array that it sized for its GPU.
const MOST_MULTIPROCESSORS: usize = 64;

/// It heeds the process's affinity and its cgroup's quota.
pub static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

pub fn machine() -> Machine {
    Machine { multiprocessors: MOST_MULTIPROCESSORS.min(*CORES) as u32, ..Machine::H100 }
}

pub fn memory_bytes() -> usize {
    // SAFETY: `sysconf` only reads.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) }.max(0)
        as usize
}

/// What it lacks, or has no figure for, reads 0.
pub fn of_device(attribute: u32) -> i32 {
    let machine = machine();
    match attribute {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => CAPABILITY.0,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => CAPABILITY.1,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => machine.multiprocessors as i32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => {
            machine.threads_per_multiprocessor as i32
        }
        CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => {
            machine.blocks_per_multiprocessor as i32
        }
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
            machine.shared_bytes_per_multiprocessor as i32
        }
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE => machine.clock_khz as i32,
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => THREADS_PER_BLOCK,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => 64,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X | CU_DEVICE_ATTRIBUTE_MAX_PITCH => i32::MAX,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y | CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => 65_535,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => SHARED_BYTES,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => MOST_SHARED_BYTES,
        CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => RESERVED_SHARED_BYTES,
        CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY
        | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 65_536,
        CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT => gpushare_heap::ALIGNMENT as i32,
        CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO
        | CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
        | CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT
        | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
        | CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => 1,
        _ => 0,
    }
}

/// What a GPU with these attributes would say. Each of these blocks can wait for all the others.
pub fn blocks_per_multiprocessor(threads: usize, shared_bytes: usize) -> usize {
    let machine = machine();
    let shared_bytes = shared_bytes.saturating_add(RESERVED_SHARED_BYTES as usize);
    let by_threads = machine.threads_per_multiprocessor as usize / threads.next_multiple_of(32);
    let by_shared = machine.shared_bytes_per_multiprocessor / shared_bytes;
    by_threads.min(by_shared).min(machine.blocks_per_multiprocessor as usize)
}
