//! The node's devices, and all that NVML is asked about its GPUs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use gpushare_units::{Bytes, GpuUuid};
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper::{Device, Nvml};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const VACANCY_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: GpuUuid,
    /// NVML's index, as nvidia-smi shows it.
    pub index: u32,
    /// The N of `/dev/nvidiaN`.
    pub minor: u32,
    pub model: String,
    pub total: Bytes,
    /// The total, less what the driver reserves.
    pub allocatable: Bytes,
}

impl Gpu {
    /// As one more device, with `memory` of the host's for sandboxes.
    fn cpu(memory: Bytes) -> Self {
        let (uuid, model) = (GpuUuid::CPU, "CPU".into());
        Self { uuid, index: 0, minor: 0, model, total: memory, allocatable: memory }
    }
}

pub type Answer<T> = std::result::Result<T, NvmlError>;

/// The memory in use on one GPU, in all and by PID.
pub struct Listing {
    pub used: Option<Bytes>,
    pub memory: BTreeMap<u32, Option<Bytes>>,
}

/// The node's GPUs, as NVML shows them, and its CPU.
pub struct Devices {
    nvml: Option<Nvml>,
    gpus: Vec<Gpu>,
    cpu: Gpu,
    /// The indexes of those that NVML counts, but could not describe.
    undescribed: Vec<u32>,
    driver_version: String,
}

impl Devices {
    pub fn open(library: &Path) -> Result<Self> {
        let devices = Self::discover(library)
            .map_err(|cause| Error::Driver { library: library.into(), cause })?;
        if devices.gpus.is_empty() { Err(Error::NoGpu(library.into())) } else { Ok(devices) }
    }

    /// For a node that needs no driver.
    pub fn without_gpus() -> Self {
        let (gpus, undescribed, driver_version) = Default::default();
        Self { nvml: None, gpus, cpu: Gpu::cpu(Bytes::ZERO), undescribed, driver_version }
    }

    /// Lets sandboxes run on the CPU, in this much of the host's memory in all. With none, only those
    /// that are there already do.
    pub fn with_cpu(self, memory: Bytes) -> Self {
        Self { cpu: Gpu::cpu(memory), ..self }
    }

    fn discover(library: &Path) -> Answer<Self> {
        let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
        let (mut gpus, mut undescribed) = (Vec::new(), Vec::new());
        for index in 0..nvml.device_count()? {
            match describe(&nvml, index) {
                Ok(gpu) => gpus.push(gpu),
                Err(error) => {
                    tracing::warn!("NVML cannot describe GPU {index}: {error}");
                    undescribed.push(index);
                }
            }
        }
        let driver_version = nvml.sys_driver_version()?;
        Ok(Self { nvml: Some(nvml), gpus, undescribed, driver_version, ..Self::without_gpus() })
    }

    /// Lists a GPU that cannot be described as it was `earlier`, so that it shows as lost.
    pub(crate) fn recall(&mut self, earlier: Vec<Gpu>) {
        for gpu in earlier {
            if self.gpus.iter().any(|known| known.uuid == gpu.uuid) {
                continue;
            }
            let is_replaced = self.gpus.iter().any(|known| known.minor == gpu.minor);
            if self.undescribed.contains(&gpu.index) && !is_replaced {
                self.gpus.push(gpu);
            } else {
                tracing::warn!(
                    "{}, which was GPU {}, is no longer in this machine",
                    gpu.uuid,
                    gpu.index
                );
            }
        }
        self.gpus.sort_by_key(|gpu| gpu.index);
    }

    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    pub(crate) fn cpu(&self) -> &Gpu {
        &self.cpu
    }

    /// A GPU, or the CPU.
    pub(crate) fn find(&self, uuid: GpuUuid) -> Result<&Gpu> {
        self.gpus
            .iter()
            .chain([&self.cpu])
            .find(|it| it.uuid == uuid)
            .ok_or(Error::UnknownGpu(uuid))
    }

    pub fn driver_version(&self) -> &str {
        &self.driver_version
    }

    pub(crate) fn nvml(&self) -> Answer<&Nvml> {
        self.nvml.as_ref().ok_or(NvmlError::Uninitialized)
    }

    /// By index, since a search by UUID may fail on another GPU that is lost.
    pub(crate) fn device(&self, gpu: &Gpu) -> Answer<Device<'_>> {
        let device = self.nvml()?.device_by_index(gpu.index)?;
        if device.uuid()?.parse() == Ok(gpu.uuid) { Ok(device) } else { Err(NvmlError::GpuLost) }
    }

    pub(crate) fn is_in_mig_mode(&self, gpu: &Gpu) -> bool {
        self.device(gpu).is_ok_and(|device| is_in_mig_mode(&device))
    }

    /// Whether the driver asks for a reset, a drain or a restart, if it can say.
    pub(crate) fn needs_recovery(&self, gpu: &Gpu) -> Option<bool> {
        let field = FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
        match self.device(gpu).ok()?.field_values_for(&[field]).ok()?.pop()?.ok()?.value.ok()? {
            SampleValue::U32(action) => Some(action != 0),
            SampleValue::U64(action) => Some(action != 0),
            SampleValue::I64(_) | SampleValue::F64(_) => None,
        }
    }

    pub(crate) fn is_linked(&self, from: &Gpu, to: &Gpu) -> bool {
        let status =
            || self.device(from)?.p2p_status(&self.device(to)?, P2pCapabilitiesIndex::NvLink);
        matches!(status(), Ok(P2pStatus::Ok))
    }

    /// The percent of the last `period` in which each process had kernels running.
    pub(crate) fn busy_by_process(
        &self,
        gpu: &Gpu,
        period: Duration,
    ) -> Answer<BTreeMap<u32, u32>> {
        let since = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(period);
        let mut samples = self.device(gpu)?.process_utilization_stats(since.as_micros() as u64)?;
        samples.retain(|sample| sample.sm_util <= 100);
        samples.sort_by_key(|sample| sample.pid);
        let by_process = samples.chunk_by(|a, b| a.pid == b.pid).map(|own| {
            (own[0].pid, own.iter().map(|sample| sample.sm_util).sum::<u32>() / own.len() as u32)
        });
        Ok(by_process.collect())
    }

    /// Bytes held on a GPU by each process that the driver lists, where it has a figure.
    pub(crate) fn memory_by_process(&self, gpu: &Gpu) -> Answer<BTreeMap<u32, Option<Bytes>>> {
        let mut listed = BTreeMap::new();
        for process in self.device(gpu)?.running_compute_processes()? {
            // A process that is listed twice is counted once.
            let memory = listed.entry(process.pid).or_default();
            *memory = known_bytes(&process.used_gpu_memory).map(Bytes).max(*memory);
        }
        Ok(listed)
    }

    /// Waits until no process is listed on these GPUs. The driver is asked on another thread, since
    /// it can hang.
    pub(crate) fn await_vacancy(self: &Arc<Self>, mut gpus: Vec<Gpu>, patience: Duration) {
        if gpus.is_empty() {
            return;
        }
        let (devices, deadline) = (Arc::clone(self), Instant::now() + patience);
        let (running, ended) = mpsc::channel::<()>();
        let _ = thread::Builder::new().name("vacancy".into()).spawn(move || {
            while !gpus.is_empty() && Instant::now() < deadline {
                thread::sleep(VACANCY_POLL);
                gpus.retain(|gpu| devices.memory_by_process(gpu).is_ok_and(|it| !it.is_empty()));
            }
            drop(running);
        });
        let _ = ended.recv_timeout(patience);
    }

    /// A driver that cannot list processes lists none.
    pub(crate) fn listing(&self, gpu: &Gpu) -> Answer<Listing> {
        let memory = match self.memory_by_process(gpu) {
            Err(NvmlError::NotSupported) => BTreeMap::new(),
            listed => listed?,
        };
        let used = self.device(gpu).and_then(|device| device.memory_info());
        Ok(Listing { used: used.ok().map(|memory| Bytes(memory.used)), memory })
    }
}

/// Every context takes memory, so 0, which some drivers give in a PID namespace, is no figure.
fn known_bytes(used: &UsedGpuMemory) -> Option<u64> {
    match *used {
        UsedGpuMemory::Used(0) | UsedGpuMemory::Unavailable => None,
        UsedGpuMemory::Used(bytes) => Some(bytes),
    }
}

fn is_in_mig_mode(device: &Device) -> bool {
    device.mig_mode().is_ok_and(|mode| mode.current != 0)
}

fn describe(nvml: &Nvml, index: u32) -> std::result::Result<Gpu, Box<dyn std::error::Error>> {
    let device = nvml.device_by_index(index)?;
    let (total, reserved) = match device.memory_info() {
        // Only a privileged caller is told the memory of a card that is divided.
        Err(NvmlError::NoPermission) if is_in_mig_mode(&device) => (0, 0),
        memory => memory.map(|memory| (memory.total, memory.reserved))?,
    };
    Ok(Gpu {
        uuid: device.uuid()?.parse()?,
        index,
        minor: device.minor_number()?,
        model: device.name()?,
        total: Bytes(total),
        allocatable: Bytes(total.saturating_sub(reserved)),
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// One GPU, and its file.
    pub fn simulated(folder: &Path) -> (Devices, std::path::PathBuf) {
        let mut files = gpushare_sim::create(folder, &"h100".parse().unwrap()).unwrap();
        let built = gpushare_testkit::built(&["gpushare-sim-nvml"]);
        std::fs::copy(built.join("libgpushare_sim_nvml.so"), folder.join("nvml.so")).unwrap();
        (Devices::open(&folder.join("nvml.so")).unwrap(), files.remove(0))
    }

    #[test]
    fn a_process_that_keeps_a_gpu_busy_is_seen_to() {
        let folder = tempfile::tempdir().unwrap();
        let (devices, file) = simulated(folder.path());
        let seat = gpushare_sim::Device::open(&file, 0).unwrap().take_seat().unwrap();
        let (hour, second) = (3_600_000_000_000, Duration::from_secs(1));
        seat.submit(seat.open_queue().unwrap(), hour, gpushare_sim::now()).unwrap();
        std::thread::sleep(second / 2);
        let busy = devices.busy_by_process(&devices.gpus()[0], second).unwrap();
        assert_eq!(busy, [(std::process::id(), 100)].into());
    }

    #[test]
    fn a_process_listed_with_no_memory_is_not_measured() {
        let listed = [UsedGpuMemory::Used(7), UsedGpuMemory::Used(0), UsedGpuMemory::Unavailable];
        assert_eq!(listed.each_ref().map(known_bytes), [Some(7), None, None]);
    }
}
