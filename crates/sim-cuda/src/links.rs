//! The links between the GPUs that this process sees.

use gpushare_cuda_abi::driver::*;
use gpushare_sim::{Incidents, library_folder};

use crate::driver::Driver;
use crate::errors::{Result, explained};

impl Driver {
    pub fn are_linked(&self, a: CUdevice, b: CUdevice) -> Result<bool> {
        let gpu = |device| self.gpus.get(device as usize).ok_or(CUDA_ERROR_INVALID_DEVICE);
        let (topology, a, b) = (gpu(a)?.topology, gpu(a)?.device.minor(), gpu(b)?.device.minor());
        let folder = library_folder().map_err(|_| CUDA_ERROR_UNKNOWN)?;
        let allows = |from, to| match Incidents::read(folder, from) {
            Ok(incidents) => Ok(incidents.is_linked_to(to)),
            Err(error) => Err(explained(CUDA_ERROR_UNKNOWN, error)),
        };
        Ok(topology.links(a, b) && allows(a, b)? && allows(b, a)?)
    }

    /// In bytes a second, between two GPUs' memory or the host's. None within one GPU.
    pub fn bandwidth(&self, ends: [Option<CUdevice>; 2]) -> Result<Option<u64>> {
        let topology = self.gpus[0].topology;
        let minor = |device| self.gpus[device as usize].device.minor();
        Ok(match ends {
            [Some(a), Some(b)] if a == b => None,
            [Some(a), Some(b)] if self.are_linked(a, b)? => {
                Some(topology.bandwidth(minor(a), minor(b)))
            }
            [Some(_), Some(_)] => Some(topology.unlinked_bandwidth()),
            _ => Some(topology.host_bandwidth()),
        })
    }
}
