//! Contexts: what they cost, and what ends with them.

use std::collections::{BTreeMap, BTreeSet};

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::{ThreadId, new_handle};
use gpushare_sim::h100::RESIDENT_THREADS;

use crate::driver::Driver;
use crate::engine::Backlog;
use crate::entry::Call;
use crate::errors::{Result, valid};
use crate::memory::{Charge, Heap, PAGE};
use crate::printed::{self, Printed};
use crate::stream::Stream;

/// What a context takes besides a stack for every thread that the GPU can hold.
const FIXED_COST: u64 = 256 << 20;
const DEFAULT_STACK: usize = 1024;
const LARGEST_STACK: usize = 512 << 10;

pub struct Context {
    pub device: CUdevice,
    pub flags: u32,
    pub backlog: Backlog,
    pub legacy_stream: CUstream,
    pub thread_streams: BTreeMap<ThreadId, CUstream>,
    pub heap: Heap,
    /// The other devices that can reach what `cuMemAlloc` gives it.
    pub peers: BTreeSet<CUdevice>,
    pub stack: usize,
    pub printed: Printed,
    /// All but the stack's.
    pub limits: BTreeMap<u32, usize>,
    charge: Charge,
}

/// A device's primary context keeps its handle while it is inactive.
pub struct Primary {
    pub handle: CUcontext,
    pub retained: u32,
    pub flags: u32,
}

fn cost(stack: usize) -> u64 {
    FIXED_COST + (stack as u64 * RESIDENT_THREADS).next_multiple_of(PAGE)
}

impl Context {
    pub fn set_stack(&mut self, bytes: usize) -> Result {
        valid(bytes <= LARGEST_STACK)?;
        let bytes = bytes.next_multiple_of(16);
        self.charge.resize(cost(bytes))?;
        self.stack = bytes;
        Ok(())
    }
}

impl Driver {
    pub fn create_context(&mut self, handle: CUcontext, device: CUdevice, flags: u32) -> Result {
        valid(flags & !CU_CTX_FLAGS_MASK == 0)?;
        self.fault.map_or(Ok(()), Err)?;
        let legacy_stream = CUstream(new_handle());
        let context = Context {
            device,
            flags,
            charge: self.charge(device, cost(DEFAULT_STACK))?,
            backlog: Backlog::open(self.gpu(device)?.seat()?)?,
            legacy_stream,
            thread_streams: BTreeMap::new(),
            heap: Heap::default(),
            peers: BTreeSet::new(),
            stack: DEFAULT_STACK,
            printed: Printed::new(),
            limits: BTreeMap::from([
                (CU_LIMIT_PRINTF_FIFO_SIZE, printed::DEFAULT_CAPACITY),
                (CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20),
                (CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048),
                (CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64),
                (CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0),
            ]),
        };
        self.contexts.insert(handle, context);
        self.streams.insert(legacy_stream, Stream::new(handle, 0, 0));
        Ok(())
    }

    /// A context that can still be used.
    pub fn context(&mut self, handle: CUcontext) -> Result<&mut Context> {
        let context = self.contexts.get_mut(&handle).ok_or(CUDA_ERROR_CONTEXT_IS_DESTROYED)?;
        self.fault.map_or(Ok(context), Err)
    }

    /// The calling thread's context, even if it has faulted or been destroyed.
    pub fn bound(&mut self) -> Result<CUcontext> {
        self.context_stack().last().copied().ok_or(CUDA_ERROR_INVALID_CONTEXT)
    }

    /// The calling thread's context, if it can still be used.
    pub fn current(&mut self) -> Result<CUcontext> {
        let handle = self.bound()?;
        self.context(handle).map(|_| handle)
    }

    pub fn current_context(&mut self) -> Result<&mut Context> {
        let handle = self.bound()?;
        self.context(handle)
    }

    /// Even after a fault.
    pub fn write_out_printed(&self, handle: CUcontext) {
        self.contexts.get(&handle).inspect(|context| context.printed.write_out());
    }

    pub fn is_primary(&self, handle: CUcontext) -> bool {
        self.gpus.iter().any(|gpu| gpu.primary.handle == handle)
    }
}

impl Call {
    /// Waits for all that is queued in the context now.
    pub fn drain(&mut self, handle: CUcontext) -> Result {
        let streams = self.streams.values().filter(|stream| stream.context == handle);
        for mark in Vec::from_iter(streams.filter_map(Stream::last)) {
            self.wait(&mark);
        }
        self.context(handle).map(|_| ())
    }

    /// Pools, graphs and `cuMemCreate`'s memory belong to no context, and stay.
    pub fn destroy_context(&mut self, handle: CUcontext) {
        // A fault does not keep a context from being destroyed.
        let _ = self.drain(handle);
        self.write_out_printed(handle);
        self.abandon_work(handle);
        self.captures.forget_context(handle);
        self.streams.retain(|_, stream| stream.context != handle);
        self.events.retain(|_, event| event.context != handle);
        self.arrays.retain(|_, array| array.context != handle);
        self.modules.retain(|_, module| module.context != handle);
        self.forget_unloaded_functions();
        self.allocations.retain(|_, allocation| allocation.context != handle);
        let Some(Context { device, .. }) = self.contexts.remove(&handle) else { return };
        // Access to peers ends with the device's last context.
        if self.contexts.values().all(|context| context.device != device) {
            let contexts = self.contexts.iter_mut();
            let lenders = contexts.filter_map(|(at, it)| it.peers.remove(&device).then_some(*at));
            for lender in Vec::from_iter(lenders) {
                let _ = self.grant_peer(lender, device, CU_MEM_ACCESS_FLAGS_PROT_NONE);
            }
        }
    }
}
