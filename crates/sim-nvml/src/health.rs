//! Xids, the need for a reset, and links.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpushare_cuda_abi::nvml::*;
use gpushare_cuda_entry::nvml::{Out, Result};
use gpushare_cuda_entry::nvml_calls;

use crate::session::{device, incidents};
use crate::usage::NO_INSTANCE;

const POLL: Duration = Duration::from_millis(250);

/// For each GPU of a set, how many of its Xids are past.
type EventSet = BTreeMap<nvmlDevice_t, usize>;

static SETS: Mutex<BTreeMap<nvmlEventSet_t, EventSet>> = Mutex::new(BTreeMap::new());

nvml_calls!(
    fn nvmlEventSetCreate(out: Out<nvmlEventSet_t>) {
        let mut sets = sets();
        let set = nvmlEventSet_t(sets.last_key_value().map_or(1, |(last, _)| last.0 + 1));
        out.set(set).map(|()| drop(sets.insert(set, EventSet::new())))
    }

    fn nvmlEventSetFree(set: nvmlEventSet_t) {
        sets().remove(&set).map(drop).ok_or(NVML_ERROR_INVALID_ARGUMENT)
    }

    fn nvmlDeviceRegisterEvents(gpu: nvmlDevice_t, types: u64, set: nvmlEventSet_t) {
        device(gpu)?;
        if types != nvmlEventTypeXidCriticalError {
            return Err(NVML_ERROR_NOT_SUPPORTED);
        }
        let past = incidents(gpu)?.xids.len();
        sets().get_mut(&set).ok_or(NVML_ERROR_INVALID_ARGUMENT)?.entry(gpu).or_insert(past);
        Ok(())
    }

    fn nvmlEventSetWait_v2(set: nvmlEventSet_t, out: Out<nvmlEventData_t>, milliseconds: u32) {
        let deadline = Instant::now() + Duration::from_millis(milliseconds.into());
        loop {
            if let Some(event) = next_event(set)? {
                return out.set(event);
            }
            let left = deadline.checked_duration_since(Instant::now()).ok_or(NVML_ERROR_TIMEOUT)?;
            std::thread::sleep(left.min(POLL));
        }
    }

    /// Only the recovery action is simulated.
    fn nvmlDeviceGetFieldValues(gpu: nvmlDevice_t, count: i32, fields: Out<nvmlFieldValue_t>) {
        device(gpu)?;
        let action = match incidents(gpu)?.needs_reset {
            true => NVML_GPU_RECOVERY_ACTION_GPU_RESET,
            false => NVML_GPU_RECOVERY_ACTION_NONE,
        };
        fields.change_each(count.try_into().map_err(|_| NVML_ERROR_INVALID_ARGUMENT)?, |field| {
            (field.valueType, field.value) = (NVML_VALUE_TYPE_UNSIGNED_INT, action.into());
            let known = field.fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
            field.nvmlReturn = if known { NVML_SUCCESS } else { NVML_ERROR_NOT_SUPPORTED };
        })
    }

    /// Only NVLink is ever found.
    fn nvmlDeviceGetP2PStatus(from: nvmlDevice_t, to: nvmlDevice_t, index: u32, status: Out<u32>) {
        let reaches = |from, to| Result::Ok(incidents(from)?.is_linked_to(device(to)?.minor()));
        let wired = device(from)?.topology().links(device(from)?.minor(), device(to)?.minor());
        let linked =
            reaches(from, to)? & reaches(to, from)? && wired && index == NVML_P2P_CAPS_INDEX_NVLINK;
        status.set(if linked { NVML_P2P_STATUS_OK } else { NVML_P2P_STATUS_NOT_SUPPORTED })
    }
);

fn sets() -> MutexGuard<'static, BTreeMap<nvmlEventSet_t, EventSet>> {
    SETS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn next_event(set: nvmlEventSet_t) -> Result<Option<nvmlEventData_t>> {
    for (&gpu, past) in sets().get_mut(&set).ok_or(NVML_ERROR_INVALID_ARGUMENT)? {
        let incidents = incidents(gpu)?;
        // The file may have been deleted.
        *past = incidents.xids.len().min(*past);
        if let Some(&xid) = incidents.xids.get(*past) {
            *past += 1;
            return Ok(Some(nvmlEventData_t {
                device: gpu,
                eventType: nvmlEventTypeXidCriticalError,
                eventData: xid,
                gpuInstanceId: NO_INSTANCE,
                computeInstanceId: NO_INSTANCE,
            }));
        }
        if incidents.lost {
            return Err(NVML_ERROR_GPU_IS_LOST);
        }
    }
    Ok(None)
}
