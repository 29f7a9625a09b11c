//! What the simulated card says of itself.

use gpushare_cuda_abi::driver::*;
use gpushare_ptx_exec::Machine;
use gpushare_sim::{Device, h100};

pub const THREADS_PER_BLOCK: i32 = 1024;
/// What a block may have unless its function asks for more.
pub const SHARED_BYTES_PER_BLOCK: i32 = 48 << 10;
pub const MOST_SHARED_BYTES_PER_BLOCK: i32 = 227 << 10;
pub const RESERVED_SHARED_BYTES_PER_BLOCK: i32 = 1 << 10;
pub const MOST_PITCH: i32 = i32::MAX;

/// A feature that is not simulated, such as textures or clusters, reads as absent.
pub fn of_device(device: &Device, attribute: u32) -> Option<i32> {
    let machine = Machine::H100;
    Some(match attribute {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => h100::COMPUTE_CAPABILITY.0,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => h100::COMPUTE_CAPABILITY.1,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => h100::MULTIPROCESSORS as i32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => {
            h100::THREADS_PER_MULTIPROCESSOR as i32
        }
        CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => {
            machine.blocks_per_multiprocessor as i32
        }
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        | CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => THREADS_PER_BLOCK,
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => 64,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => i32::MAX,
        CU_DEVICE_ATTRIBUTE_MAX_PITCH => MOST_PITCH,
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y | CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => 65_535,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => SHARED_BYTES_PER_BLOCK,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => MOST_SHARED_BYTES_PER_BLOCK,
        CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => RESERVED_SHARED_BYTES_PER_BLOCK,
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
            machine.shared_bytes_per_multiprocessor as i32
        }
        CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY
        | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => 65_536,
        CU_DEVICE_ATTRIBUTE_CLOCK_RATE => machine.clock_khz as i32,
        CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE => 2_619_000,
        CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH => 5120,
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => 50 << 20,
        CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT => crate::memory::ALIGNMENT as i32,
        CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
        CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => device.pci_bus() as i32,
        CU_DEVICE_ATTRIBUTE_GPU_OVERLAP
        | CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT
        | CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING
        | CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS
        | CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        | CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
        | CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => 1,
        1..=CU_DEVICE_ATTRIBUTE_D3D12_CIG_STREAMS_SUPPORTED => 0,
        _ => return None,
    })
}

/// How many blocks one multiprocessor holds at once. Registers are not modelled.
pub fn resident_blocks(threads: u64, shared_bytes: u64) -> u64 {
    let machine = Machine::H100;
    let by_threads = h100::THREADS_PER_MULTIPROCESSOR / threads.max(1).next_multiple_of(32);
    let shared_bytes = shared_bytes.saturating_add(RESERVED_SHARED_BYTES_PER_BLOCK as u64);
    let by_shared = machine.shared_bytes_per_multiprocessor as u64 / shared_bytes;
    by_threads.min(by_shared).min(machine.blocks_per_multiprocessor.into())
}
