//! Xids, as NVML reports them. Each GPU has a set of its own, so that one that is lost or hangs
//! hides no other's, and an Xid can be passed on with no further call.

use std::sync::mpsc::{SendError, Sender};
use std::time::Duration;

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;

use super::monitor::News;
use crate::Devices;

/// Starts over each `period` while it fails, and ends when the monitor has.
pub fn listen(
    devices: &Devices,
    position: usize,
    period: Duration,
    news: &Sender<News>,
) -> Result<(), SendError<News>> {
    let gpu = &devices.gpus()[position];
    let milliseconds = period.as_millis().try_into().unwrap_or(u32::MAX).max(1);
    let mut has_warned = false;
    loop {
        let joined = devices.device(gpu).map(|device| {
            let set = devices.nvml()?.create_event_set()?;
            device.register_events(EventTypes::CRITICAL_XID_ERROR, set).map_err(|it| it.error)
        });
        match joined {
            Ok(Ok(set)) => {
                loop {
                    news.send(News::Listening(position, true))?;
                    match set.wait(milliseconds).map(|event| event.event_data) {
                        Ok(Some(XidError::Value(xid))) => news.send(News::Xid(position, xid))?,
                        Ok(_) | Err(NvmlError::Timeout) => {}
                        Err(_) => break,
                    }
                }
                news.send(News::Listening(position, false))?;
            }
            Ok(Err(error)) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(
                        "cannot hear of Xids on {}, so it is only probed: {error}",
                        gpu.uuid
                    );
                }
                news.send(News::Listening(position, true))?;
            }
            Err(_) => news.send(News::Listening(position, false))?,
        }
        std::thread::sleep(period);
    }
}
