//! The allocations that the program knows by address.

use std::sync::Arc;

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::new_handle;

use super::{Block, Charge, Heap, LARGEST_REQUEST, Mapping, PAGE, Pages, View, shareable};
use crate::driver::Driver;
use crate::errors::{Result, ensure, valid};
use crate::graph::GraphAllocation;

pub struct Allocation {
    pub size: u64,
    pub device: CUdevice,
    /// Null if it outlives contexts.
    pub context: CUcontext,
    pub id: u64,
    pub kind: Kind,
    /// It belongs to a module or an array, so the program may not free it.
    pub internal: bool,
}

pub enum Kind {
    /// In the context's heap.
    Small,
    Large {
        block: Block,
    },
    Managed {
        _block: Block,
    },
    Pinned {
        _block: Block,
        flags: u32,
    },
    Registered {
        _block: Block,
        flags: u32,
    },
    Pooled {
        pool: CUmemoryPool,
        on_device: bool,
    },
    Mapped(View, Arc<Physical>),
    Graph(Arc<GraphAllocation>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    Device,
    /// Known to the driver, and in the host's reach too.
    Shared,
    /// Not known to the driver.
    Pageable,
}

/// What `cuMemCreate` makes. It lasts while it has a handle or a mapping, in any process.
pub struct Physical {
    pub handle: CUmemGenericAllocationHandle,
    pub size: u64,
    pub location: CUmemLocation,
    pub handle_types: u32,
    pub pages: Arc<Pages>,
    pub charge: Option<Charge>,
}

pub struct PhysicalHandle {
    pub memory: Arc<Physical>,
    pub references: u64,
}

/// It takes memory, but nothing can read or write it.
pub struct Array {
    pub context: CUcontext,
    pub descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    pub storage: Option<CUdeviceptr>,
}

impl Physical {
    /// None for the host's memory.
    pub fn device(&self) -> Option<CUdevice> {
        (self.location.kind == CU_MEM_LOCATION_TYPE_DEVICE).then_some(self.location.id)
    }
}

impl Drop for Physical {
    fn drop(&mut self) {
        shareable::release(self.pages.clone(), self.charge.take());
    }
}

impl Allocation {
    pub fn new(context: CUcontext, device: CUdevice, size: u64, kind: Kind) -> Self {
        Self { size, device, context, id: new_handle() as u64, kind, internal: false }
    }

    pub fn is_host_memory(&self) -> bool {
        matches!(
            self.kind,
            Kind::Pinned { .. } | Kind::Registered { .. } | Kind::Pooled { on_device: false, .. }
        )
    }

    pub fn is_managed(&self) -> bool {
        matches!(self.kind, Kind::Managed { .. })
    }
}

impl Driver {
    pub fn allocate(&mut self, context: CUcontext, size: u64) -> Result<CUdeviceptr> {
        valid(size > 0)?;
        ensure(size <= LARGEST_REQUEST, CUDA_ERROR_OUT_OF_MEMORY)?;
        let device = self.context(context)?.device;
        let (address, kind) = if size > Heap::LARGEST {
            let block = self.device_block(context, size.next_multiple_of(PAGE))?;
            (block.address(), Kind::Large { block })
        } else if let Some(address) = self.context(context)?.heap.take(size) {
            (address, Kind::Small)
        } else {
            let page = self.device_block(context, PAGE)?;
            let heap = &mut self.context(context)?.heap;
            heap.add(page);
            (heap.take(size).ok_or(CUDA_ERROR_OUT_OF_MEMORY)?, Kind::Small)
        };
        self.allocations.insert(address, Allocation::new(context, device, size, kind));
        Ok(address)
    }

    /// Makes `size` bytes of `pages` reachable from every device.
    pub fn share(
        &mut self,
        context: CUcontext,
        pages: Pages,
        size: u64,
        kind: impl FnOnce(Block) -> Kind,
    ) -> Result<CUdeviceptr> {
        let (device, address) = (self.context(context)?.device, pages.address());
        let kind = kind(Block::on_host(pages, size));
        self.allocations.insert(address, Allocation::new(context, device, size, kind));
        Ok(address)
    }

    /// It stays on the host, so it takes none of the device's memory.
    pub fn allocate_managed(&mut self, context: CUcontext, size: u64) -> Result<CUdeviceptr> {
        valid(size > 0)?;
        self.share(context, Pages::new(size)?, size, |block| Kind::Managed { _block: block })
    }

    /// Zeroed memory for a module or an array.
    pub fn allocate_internal(
        &mut self,
        context: CUcontext,
        size: u64,
        managed: bool,
    ) -> Result<CUdeviceptr> {
        let address = if managed {
            self.allocate_managed(context, size)
        } else {
            self.allocate(context, size)
        }?;
        self.allocations.entry(address).and_modify(|allocation| allocation.internal = true);
        if let Some(mapping) = Mapping::at(address).filter(|_| size <= Heap::LARGEST) {
            let mut cleared = 0;
            while cleared < size {
                cleared +=
                    mapping.fill(address + cleared, (size - cleared) as usize, [0; 4]) as u64;
            }
        }
        Ok(address)
    }

    /// For allocations of a context, which no queued work may be using.
    pub fn release(&mut self, address: CUdeviceptr) {
        if let Some(Allocation { kind: Kind::Small, context, size, .. }) =
            self.allocations.remove(&address)
            && let Some(context) = self.contexts.get_mut(&context)
        {
            context.heap.give_back(address, size);
        }
    }

    /// The allocation that `address` lies in, and where that starts.
    pub fn allocation_at(&self, address: CUdeviceptr) -> Option<(CUdeviceptr, &Allocation)> {
        let (&start, allocation) = self.allocations.range(..=address).next_back()?;
        (address - start < allocation.size).then_some((start, allocation))
    }

    /// Checks a range for a copy or a fill. Only mappings made by `cuMemMap` may be spanned.
    pub fn residence(&self, address: CUdeviceptr, size: u64, write: bool) -> Result<Residence> {
        let end = address.checked_add(size).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let Some((start, allocation)) = self.allocation_at(address) else {
            // Just past a small allocation, or in a pool's freed memory.
            return valid(Mapping::at(address).is_none() && address != 0)
                .map(|()| Residence::Pageable);
        };
        if matches!(allocation.kind, Kind::Mapped(..)) {
            let mut next = address;
            while next < end {
                let allowed = Mapping::at(next).filter(|mapping| mapping.access.allows_any(write));
                next = allowed.ok_or(CUDA_ERROR_INVALID_VALUE)?.end();
            }
        } else {
            valid(end <= start + allocation.size)?;
        }
        let shared = allocation.is_host_memory() || allocation.is_managed();
        Ok(if shared { Residence::Shared } else { Residence::Device })
    }

    /// Sets what another device may do to all that `cuMemAlloc` has given a context.
    pub fn grant_peer(&mut self, context: CUcontext, peer: CUdevice, flags: u32) -> Result {
        self.context(context)?.heap.pages().for_each(|page| page.grant(peer, flags));
        for allocation in self.allocations.values().filter(|it| it.context == context) {
            if let Kind::Large { block } = &allocation.kind {
                block.grant(peer, flags);
            }
        }
        Ok(())
    }

    fn device_block(&mut self, context: CUcontext, size: u64) -> Result<Block> {
        let device = self.context(context)?.device;
        let block = Block::on_device(device, size, Some(self.charge(device, size)?))?;
        let peers = self.context(context)?.peers.iter();
        peers.for_each(|&peer| block.grant(peer, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
        Ok(block)
    }
}
