//! Memory of another GPU, or of another process.

use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Arc;

use super::prelude::*;
use crate::errors::explained;
use crate::memory::{Import, Pages, Physical, PhysicalHandle};

calls!(
    fn cuDeviceCanAccessPeer(call: &mut Call, can: Out<i32>, device: CUdevice, peer: CUdevice) {
        can.set(call.are_linked(device, peer)?.into())
    }

    fn cuCtxEnablePeerAccess(call: &mut Call, peer: CUcontext, flags: u32) {
        let (device, owner) = (call.current_context()?.device, owner(call, peer)?);
        valid(flags == 0)?;
        ensure(call.are_linked(device, owner)?, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)?;
        ensure(call.context(peer)?.peers.insert(device), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)?;
        call.grant_peer(peer, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
    }

    fn cuCtxDisablePeerAccess(call: &mut Call, peer: CUcontext) {
        let device = call.current_context()?.device;
        owner(call, peer)?;
        ensure(call.context(peer)?.peers.remove(&device), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)?;
        call.grant_peer(peer, device, CU_MEM_ACCESS_FLAGS_PROT_NONE)
    }

    fn cuMemExportToShareableHandle(
        call: &mut Call,
        descriptor: Out<i32>,
        handle: u64,
        kind: u32,
        flags: u64,
    ) {
        ensure(kind == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED)?;
        valid(flags == 0)?;
        let memory = call.physical.get(&handle).ok_or(CUDA_ERROR_INVALID_VALUE)?.memory.clone();
        let piece = memory.pages.piece().ok_or(CUDA_ERROR_INVALID_VALUE)?;
        descriptor.set(piece.export(call.gpu(memory.location.id)?.device.uuid().0)?.into_raw_fd())
    }

    /// The descriptor stays the caller's.
    fn cuMemImportFromShareableHandle(
        call: &mut Call,
        out: Out<u64>,
        descriptor: usize,
        kind: u32,
    ) {
        ensure(kind == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED)?;
        let descriptor = i32::try_from(descriptor).map_err(|_| CUDA_ERROR_INVALID_VALUE)?;
        // SAFETY: it is not -1, and the caller keeps it open during the call.
        let import = Import::read(unsafe { BorrowedFd::borrow_raw(descriptor) })?;
        let Some(id) = call.gpus.iter().position(|gpu| gpu.device.uuid().0 == import.gpu) else {
            let why = "the imported memory is on a GPU that CUDA_VISIBLE_DEVICES hides";
            return Err(explained(CUDA_ERROR_INVALID_DEVICE, why));
        };
        let handle = new_handle() as u64;
        let memory = Arc::new(Physical {
            handle,
            size: import.size,
            location: CUmemLocation { kind: CU_MEM_LOCATION_TYPE_DEVICE, id: id as CUdevice },
            handle_types: kind,
            pages: Arc::new(Pages::imported(descriptor, &import)?),
            charge: None,
        });
        call.physical.insert(handle, PhysicalHandle { memory, references: 1 });
        out.set(handle)
    }
);

fn owner(call: &mut Call, context: CUcontext) -> Result<CUdevice> {
    Ok(call.contexts.get(&context).ok_or(CUDA_ERROR_INVALID_CONTEXT)?.device)
}
