//! Addresses and physical memory, managed apart.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::prelude::*;
use crate::memory::{
    Access, Allocation, Kind, Mapping, PAGE, Pages, Physical, PhysicalHandle, Reservation, View,
};

calls!(
    fn cuMemGetAllocationGranularity(
        _call: &mut Call,
        granularity: Out<u64>,
        _properties: In<CUmemAllocationProp>,
        option: u32,
    ) {
        valid(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)?;
        granularity.set(PAGE)
    }

    fn cuMemAddressReserve(
        call: &mut Call,
        address: Out<CUdeviceptr>,
        size: u64,
        alignment: u64,
        hint: u64,
        flags: u64,
    ) {
        valid(
            is_whole_pages(size) && flags == 0 && (alignment == 0 || alignment.is_power_of_two()),
        )?;
        let reservation = Reservation::new(size, alignment.max(PAGE), hint)?;
        address.set(reservation.address)?;
        call.reservations.insert(reservation.address, reservation);
        Ok(())
    }

    fn cuMemAddressFree(call: &mut Call, address: CUdeviceptr, size: u64) {
        valid(call.reservations.get(&address).is_some_and(|reserved| reserved.size == size))?;
        valid(call.allocations.range(address..address + size).next().is_none())?;
        call.reservations.remove(&address);
        Ok(())
    }

    fn cuMemCreate(
        call: &mut Call,
        out: Out<u64>,
        size: u64,
        properties: In<CUmemAllocationProp>,
        flags: u64,
    ) {
        let CUmemAllocationProp { kind, location, requestedHandleTypes: handle_types, .. } =
            properties.get()?;
        valid(is_whole_pages(size) && flags == 0)?;
        let device = owning_device(call, kind, location)?;
        let charge = device.map(|device| call.charge(device, size)).transpose()?;
        let exportable =
            device.is_some() && handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR != 0;
        let (handle, pages) = (new_handle() as u64, Pages::soiled(size, exportable)?);
        let memory = Arc::new(Physical { handle, size, location, handle_types, pages, charge });
        call.physical.insert(handle, PhysicalHandle { memory, references: 1 });
        out.set(handle)
    }

    fn cuMemRelease(call: &mut Call, handle: u64) {
        let held = call.physical.get_mut(&handle).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        held.references -= 1;
        if held.references == 0 {
            call.physical.remove(&handle);
        }
        Ok(())
    }

    fn cuMemRetainAllocationHandle(call: &mut Call, out: Out<u64>, address: CUdeviceptr) {
        let Some((_, Allocation { kind: Kind::Mapped(_, memory), .. })) =
            call.allocation_at(address)
        else {
            return Err(CUDA_ERROR_INVALID_VALUE);
        };
        let (handle, memory) = (memory.handle, memory.clone());
        call.physical
            .entry(handle)
            .or_insert(PhysicalHandle { memory, references: 0 })
            .references += 1;
        out.set(handle)
    }

    fn cuMemGetAllocationPropertiesFromHandle(
        call: &mut Call,
        properties: Out<CUmemAllocationProp>,
        handle: u64,
    ) {
        let memory = &call.physical.get(&handle).ok_or(CUDA_ERROR_INVALID_VALUE)?.memory;
        properties.set(CUmemAllocationProp {
            kind: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: memory.handle_types,
            location: memory.location,
            win32HandleMetaData: std::ptr::null_mut(),
            allocFlags: [0; 8],
        })
    }

    fn cuMemMap(
        call: &mut Call,
        address: CUdeviceptr,
        size: u64,
        offset: u64,
        handle: u64,
        flags: u64,
    ) {
        let memory = call.physical.get(&handle).ok_or(CUDA_ERROR_INVALID_VALUE)?.memory.clone();
        valid(
            address.is_multiple_of(PAGE)
                && is_whole_pages(size)
                && size <= memory.size
                && flags == 0,
        )?;
        ensure(offset == 0 && size == memory.size, CUDA_ERROR_NOT_SUPPORTED)?;
        let end = address.checked_add(size).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let reserved = call.reservations.range(..=address).next_back();
        valid(reserved.is_some_and(|(start, reserved)| end <= start + reserved.size))?;
        let below = call.allocations.range(..end).next_back();
        valid(below.is_none_or(|(start, below)| start + below.size <= address))?;
        let view = View::new(address, size, memory.pages.clone(), 0, Access::default());
        let mapped =
            Allocation::new(CUcontext::NULL, memory.location.id, size, Kind::Mapped(view, memory));
        call.allocations.insert(address, mapped);
        Ok(())
    }

    /// It does not wait for work that uses the range.
    fn cuMemUnmap(call: &mut Call, address: CUdeviceptr, size: u64) {
        let starts =
            Vec::from_iter(views(call, address, size)?.iter().map(|(view, _)| view.address));
        starts.iter().for_each(|start| _ = call.allocations.remove(start));
        Ok(())
    }

    fn cuMemSetAccess(
        call: &mut Call,
        address: CUdeviceptr,
        size: u64,
        grants: In<CUmemAccessDesc>,
        count: usize,
    ) {
        let change = granted(call, &grants, count)?;
        let (views, asked) = (views(call, address, size)?, change(Access::default()));
        let owners = BTreeSet::from_iter(views.iter().filter_map(|(_, memory)| memory.device()));
        for device in (0..call.gpus.len() as CUdevice).filter(|&it| asked.allows(it, false)) {
            for &owner in owners.iter().filter(|&&owner| owner != device) {
                ensure(call.are_linked(device, owner)?, CUDA_ERROR_INVALID_DEVICE)?;
            }
        }
        views.iter().for_each(|(view, _)| view.change_access(&change));
        Ok(())
    }

    fn cuMemGetAccess(
        call: &mut Call,
        flags: Out<u64>,
        location: In<CUmemLocation>,
        address: CUdeviceptr,
    ) {
        let device = location.get()?.id;
        call.gpu(device)?;
        flags.set(Mapping::at(address).ok_or(CUDA_ERROR_INVALID_VALUE)?.access.flags(device).into())
    }
);

/// The device whose memory a location means, or none for the host's.
pub fn owning_device(
    call: &mut Call,
    kind: u32,
    location: CUmemLocation,
) -> Result<Option<CUdevice>> {
    match (kind, location.kind) {
        (CU_MEM_ALLOCATION_TYPE_MANAGED, _) => Err(not_simulated("a pool of managed memory")),
        (CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE) => {
            call.gpu(location.id).map(|_| Some(location.id))
        }
        (
            CU_MEM_ALLOCATION_TYPE_PINNED,
            CU_MEM_LOCATION_TYPE_HOST | CU_MEM_LOCATION_TYPE_HOST_NUMA,
        ) => Ok(None),
        _ => Err(CUDA_ERROR_INVALID_VALUE),
    }
}

/// Checks a list of grants, and returns what they do to an entry's access.
pub fn granted(
    call: &mut Call,
    grants: &In<CUmemAccessDesc>,
    count: usize,
) -> Result<impl Fn(Access) -> Access + use<>> {
    let grants: Vec<_> = (0..count).map(|index| grants.nth(index)).collect::<Result<_>>()?;
    for grant in &grants {
        if grant.location.kind != CU_MEM_LOCATION_TYPE_DEVICE {
            return Err(not_simulated("access from the host to mapped or pooled memory"));
        }
        call.gpu(grant.location.id)?;
        valid(grant.flags <= CU_MEM_ACCESS_FLAGS_PROT_READWRITE)?;
    }
    Ok(move |access| {
        grants
            .iter()
            .fold(access, |access: Access, grant| access.with(grant.location.id, grant.flags))
    })
}

fn is_whole_pages(size: u64) -> bool {
    size > 0 && size.is_multiple_of(PAGE)
}

/// The mappings that make up a range exactly.
fn views(call: &Call, address: CUdeviceptr, size: u64) -> Result<Vec<(&View, &Physical)>> {
    let (mut views, mut covered) = (Vec::new(), 0);
    while covered < size {
        let Some(Allocation { kind: Kind::Mapped(view, memory), size, .. }) =
            call.allocations.get(&(address + covered))
        else {
            return Err(CUDA_ERROR_INVALID_VALUE);
        };
        views.push((view, &**memory));
        covered += size;
    }
    valid(covered == size && size > 0).map(|()| views)
}
