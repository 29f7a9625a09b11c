use std::fmt;

use gpushare_broker_api::{HUB, IncidentKind};
use gpushare_units::GpuUuid;

/// Something that befell a sandbox, or all those of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    /// Or the CPU, or the hub.
    pub gpu: GpuUuid,
    pub kind: IncidentKind,
    /// Who caused it. For a restart, that is only likely, and there may be nobody.
    pub sandbox: Option<String>,
    /// The other sandboxes that a restart has failed.
    pub bystanders: Vec<String>,
    pub message: String,
}

/// What one process of the broker's serves, as a sentence names it.
pub fn named(device: GpuUuid) -> String {
    match device {
        GpuUuid::CPU => "the CPU".into(),
        HUB => "virtual GPUs".into(),
        gpu => gpu.to_string(),
    }
}

impl fmt::Display for Incident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (gpu, message) = (named(self.gpu), &self.message);
        match (self.kind, &self.sandbox) {
            (IncidentKind::Restart, Some(name)) => {
                write!(
                    f,
                    "the broker restarts on {gpu}, likely because of sandbox {name}: {message}"
                )
            }
            (IncidentKind::Restart, None) => write!(f, "the broker restarts on {gpu}: {message}"),
            (_, Some(name)) => write!(f, "sandbox {name}: {message}"),
            (_, None) => write!(f, "{gpu}: {message}"),
        }
    }
}
