use gpushare_sim::h100;

use super::prelude::*;
use crate::attributes;

calls!(
    fn cuDeviceGetCount(call: &mut Call, count: Out<i32>) {
        count.set(call.gpus.len() as i32)
    }

    fn cuDeviceGet(call: &mut Call, device: Out<CUdevice>, ordinal: i32) {
        call.gpu(ordinal)?;
        device.set(ordinal)
    }

    fn cuDeviceGetName(call: &mut Call, name: Out<u8>, capacity: i32, device: CUdevice) {
        call.gpu(device)?;
        name.set_text(h100::NAME, capacity.max(0) as usize)
    }

    #[also(cuDeviceGetUuid_v2)]
    fn cuDeviceGetUuid(call: &mut Call, uuid: Out<CUuuid>, device: CUdevice) {
        uuid.set(CUuuid { bytes: call.gpu(device)?.device.uuid().0 })
    }

    fn cuDeviceTotalMem_v2(call: &mut Call, bytes: Out<u64>, device: CUdevice) {
        call.gpu(device)?;
        bytes.set(h100::USABLE_MEMORY)
    }

    fn cuDeviceGetAttribute(call: &mut Call, value: Out<i32>, attribute: u32, device: CUdevice) {
        let found = attributes::of_device(&call.gpu(device)?.device, attribute);
        value.set(found.ok_or(CUDA_ERROR_INVALID_VALUE)?)
    }

    fn cuDeviceComputeCapability(
        call: &mut Call,
        major: Out<i32>,
        minor: Out<i32>,
        device: CUdevice,
    ) {
        call.gpu(device)?;
        major.set(h100::COMPUTE_CAPABILITY.0).and(minor.set(h100::COMPUTE_CAPABILITY.1))
    }

    fn cuDeviceGetPCIBusId(call: &mut Call, id: Out<u8>, capacity: i32, device: CUdevice) {
        let bus = call.gpu(device)?.device.pci_bus();
        id.set_text(&format!("0000:{bus:02X}:00.0"), capacity.max(0) as usize)
    }

    fn cuDeviceGetByPCIBusId(call: &mut Call, device: Out<CUdevice>, id: Text) {
        let id = id.text()?;
        let found = call.gpus.iter().position(|gpu| gpu.device.has_pci_id(&id));
        device.set(found.ok_or(CUDA_ERROR_INVALID_DEVICE)? as CUdevice)
    }

    fn cuDevicePrimaryCtxRetain(call: &mut Call, context: Out<CUcontext>, device: CUdevice) {
        let primary = &call.gpu(device)?.primary;
        let (handle, flags) = (primary.handle, primary.flags);
        if !call.contexts.contains_key(&handle) {
            call.create_context(handle, device, flags)?;
        }
        call.gpu(device)?.primary.retained += 1;
        context.set(handle)
    }

    #[also(cuDevicePrimaryCtxRelease_v2)]
    fn cuDevicePrimaryCtxRelease(call: &mut Call, device: CUdevice) {
        let primary = &mut call.gpu(device)?.primary;
        primary.retained = primary.retained.checked_sub(1).ok_or(CUDA_ERROR_INVALID_CONTEXT)?;
        if let (0, handle) = (primary.retained, primary.handle) {
            call.destroy_context(handle);
        }
        Ok(())
    }

    #[also(cuDevicePrimaryCtxReset_v2)]
    fn cuDevicePrimaryCtxReset(call: &mut Call, device: CUdevice) {
        let handle = call.gpu(device)?.primary.handle;
        call.destroy_context(handle);
        Ok(())
    }

    #[also(cuDevicePrimaryCtxSetFlags_v2)]
    fn cuDevicePrimaryCtxSetFlags(call: &mut Call, device: CUdevice, flags: u32) {
        let primary = &mut call.gpu(device)?.primary;
        valid(flags & !CU_CTX_FLAGS_MASK == 0)?;
        primary.flags = flags;
        let handle = primary.handle;
        call.contexts.entry(handle).and_modify(|context| context.flags = flags);
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(
        call: &mut Call,
        device: CUdevice,
        flags: Out<u32>,
        active: Out<i32>,
    ) {
        let primary = &call.gpu(device)?.primary;
        flags.set(primary.flags)?;
        let handle = primary.handle;
        active.set(call.contexts.contains_key(&handle).into())
    }

    /// No profiler can be attached, and without one these do nothing.
    #[also(cuProfilerStop)]
    fn cuProfilerStart(call: &mut Call) {
        call.current().map(drop)
    }
);
