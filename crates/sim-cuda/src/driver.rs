//! All that the driver knows in one process.

use std::collections::BTreeMap;

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::capture::Captures;
use gpushare_cuda_entry::{ThreadId, new_handle, visible};
use gpushare_sim::{Device, Seat, Topology};

use crate::context::{Context, Primary};
use crate::engine::Engine;
use crate::errors::{Result, ensure, explained};
use crate::graph::{Executable, Graph, GraphMemory, Step};
use crate::memory::{Allocation, Array, Charge, PhysicalHandle, Pool, Reservation, sweep};
use crate::module::{Function, Library, Link, Module};
use crate::stream::{Event, Stream};

#[derive(Default)]
pub struct Driver {
    pub gpus: Vec<Gpu>,
    pub engine: Engine,
    /// Once a kernel has faulted, no context of the process works again.
    pub fault: Option<CUresult>,
    pub loads_eagerly: bool,
    /// Not in thread-local storage, which is gone when exit handlers make their calls.
    context_stacks: BTreeMap<ThreadId, Vec<CUcontext>>,
    pub contexts: BTreeMap<CUcontext, Context>,
    pub streams: BTreeMap<CUstream, Stream>,
    pub events: BTreeMap<CUevent, Event>,
    pub captures: Captures<Step>,
    pub graphs: BTreeMap<CUgraph, Graph>,
    pub executables: BTreeMap<CUgraphExec, Executable>,
    pub modules: BTreeMap<CUmodule, Module>,
    pub libraries: BTreeMap<CUlibrary, Library>,
    pub links: BTreeMap<CUlinkState, Link>,
    /// Of modules and of libraries: a launch takes either.
    pub functions: BTreeMap<CUfunction, Function>,
    pub allocations: BTreeMap<CUdeviceptr, Allocation>,
    pub pools: BTreeMap<CUmemoryPool, Pool>,
    pub physical: BTreeMap<CUmemGenericAllocationHandle, PhysicalHandle>,
    pub reservations: BTreeMap<CUdeviceptr, Reservation>,
    /// Mipmapped ones too.
    pub arrays: BTreeMap<usize, Array>,
}

pub struct Gpu {
    pub device: Device,
    pub topology: Topology,
    seat: Option<&'static Seat>,
    pub primary: Primary,
    pub default_pool: CUmemoryPool,
    pub current_pool: CUmemoryPool,
    pub graph_memory: GraphMemory,
}

impl Driver {
    pub fn discover(&mut self) -> Result {
        let mut devices = gpushare_sim::beside_library()
            .map_err(|error| explained(CUDA_ERROR_OPERATING_SYSTEM, error))?;
        if let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
            let uuids = Vec::from_iter(devices.iter().map(|device| device.uuid().to_string()));
            let chosen = visible::select(&list.to_string_lossy(), &uuids);
            devices =
                chosen.ok_or(CUDA_ERROR_INVALID_DEVICE)?.iter().map(|&i| devices[i]).collect();
        }
        ensure(!devices.is_empty(), CUDA_ERROR_NO_DEVICE)?;
        self.loads_eagerly =
            std::env::var_os("CUDA_MODULE_LOADING").is_some_and(|it| it == "EAGER");
        self.gpus = devices.into_iter().map(Gpu::new).collect();
        Ok(())
    }

    pub fn gpu(&mut self, device: CUdevice) -> Result<&mut Gpu> {
        self.gpus.get_mut(device as usize).ok_or(CUDA_ERROR_INVALID_DEVICE)
    }

    /// The calling thread's.
    pub fn context_stack(&mut self) -> &mut Vec<CUcontext> {
        self.context_stacks.entry(ThreadId::current()).or_default()
    }

    /// Takes `bytes` of a device's memory.
    pub fn charge(&mut self, device: CUdevice, bytes: u64) -> Result<Charge> {
        sweep();
        Charge::new(self.gpu(device)?.seat()?, bytes)
    }
}

impl Gpu {
    fn new(device: Device) -> Self {
        let pool = CUmemoryPool(new_handle());
        Self {
            device,
            topology: device.topology(),
            seat: None,
            primary: Primary { handle: CUcontext(new_handle()), retained: 0, flags: 0 },
            default_pool: pool,
            current_pool: pool,
            graph_memory: GraphMemory::default(),
        }
    }

    pub fn seat(&mut self) -> Result<&'static Seat> {
        self.seat = self.seat.or_else(|| Some(Box::leak(Box::new(self.device.take_seat()?))));
        let crowded = "256 processes have used this GPU and still run; end some";
        self.seat.ok_or_else(|| explained(CUDA_ERROR_OUT_OF_MEMORY, crowded))
    }
}
