//! NVML's view of a GPU, by default the one that CUDA calls device 0.

use gpushare_cuda_abi::nvml::*;
use gpushare_units::GpuUuid;

use crate::Finding;

pub struct Nvml {
    pub device: u64,
}

pub fn cuda_uuid() -> Finding<GpuUuid> {
    let mut uuid = GpuUuid([0; 16]);
    call!(cuDeviceGetUuid_v2(&mut uuid.0, 0));
    Ok(uuid)
}

impl Nvml {
    pub fn open() -> Finding<Self> {
        call!(nvmlInit_v2());
        Self::of(&cuda_uuid()?.to_string())
    }

    pub fn of(uuid: &str) -> Finding<Self> {
        let mut device = 0u64;
        call!(nvmlInit_v2());
        call!(nvmlDeviceGetHandleByUUID(format!("{uuid}\0").as_str(), &mut device));
        Ok(Self { device })
    }

    pub fn memory(&self) -> Finding<nvmlMemory_v2_t> {
        let mut memory =
            nvmlMemory_v2_t { version: nvmlMemory_v2, total: 0, reserved: 0, free: 0, used: 0 };
        call!(nvmlDeviceGetMemoryInfo_v2(self.device, &mut memory));
        Ok(memory)
    }

    pub fn processes(&self) -> Finding<Vec<nvmlProcessInfo_t>> {
        let blank =
            nvmlProcessInfo_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
        let (mut list, mut count) = ([blank; 256], 256u32);
        call!(nvmlDeviceGetComputeRunningProcesses_v3(self.device, &mut count, &mut list));
        Ok(list[..count as usize].into())
    }

    pub fn memory_of(&self, pid: u32) -> Finding<u64> {
        let listed = self.processes()?;
        let found = listed.iter().find(|process| process.pid == pid).map(|own| own.usedGpuMemory);
        found.ok_or_else(|| {
            format!("NVML lists PIDs {:?}, not {pid}", Vec::from_iter(listed.iter().map(|p| p.pid)))
        })
    }

    pub fn utilisation(&self) -> Finding<u32> {
        let mut rates = nvmlUtilization_t { gpu: 0, memory: 0 };
        call!(nvmlDeviceGetUtilizationRates(self.device, &mut rates));
        Ok(rates.gpu)
    }
}
