//! A device, as a flag names it.

use std::fmt;
use std::str::FromStr;

use gpushare_units::GpuUuid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    /// As nvidia-smi and `top` show it.
    Index(u32),
    /// Or the CPU.
    Uuid(GpuUuid),
}

impl Device {
    pub const CPU: Self = Self::Uuid(GpuUuid::CPU);

    pub fn is(self, uuid: GpuUuid, index: u32) -> bool {
        self == Self::Uuid(uuid) || (self == Self::Index(index) && uuid != GpuUuid::CPU)
    }

    /// As a sentence names it.
    pub fn named(uuid: GpuUuid, index: u32) -> String {
        if uuid == GpuUuid::CPU { "the CPU".into() } else { format!("GPU {index}") }
    }
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = if text.trim().eq_ignore_ascii_case("cpu") { "cpu" } else { text.trim() };
        let device = text.parse().map(Self::Index).ok().or(text.parse().map(Self::Uuid).ok());
        device.ok_or(
            "write one GPU's index, such as 1, or its UUID as `nvidia-smi -L` shows it, or cpu",
        )
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(f),
            Self::Uuid(uuid) => uuid.fmt(f),
        }
    }
}
