//! One virtual GPU over several.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MultiGpu {
    pub policy: DevicePolicy,
    /// Whether it may also borrow GPUs that are idle.
    pub elastic: bool,
}

/// How a GPU is chosen for each kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DevicePolicy {
    /// Weighs load and transfers together.
    #[default]
    Balanced,
    RoundRobin,
    LeastBusy,
    LeastBytes,
    /// The least time to bring the inputs, each from the fastest GPU that has it.
    FastestSource,
    /// Likewise, from the slowest.
    SlowestSource,
}

/// The caller names the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{:?} is not a device policy; write one of {:?}", .0, DevicePolicy::ALL)]
pub struct DevicePolicyError(String);

impl DevicePolicy {
    pub const ALL: [Self; 6] = [
        Self::Balanced,
        Self::RoundRobin,
        Self::LeastBusy,
        Self::LeastBytes,
        Self::FastestSource,
        Self::SlowestSource,
    ];
}

impl FromStr for DevicePolicy {
    type Err = DevicePolicyError;

    fn from_str(text: &str) -> Result<Self, DevicePolicyError> {
        let letters = text.trim().replace('-', "");
        let is_named = |policy: &Self| format!("{policy:?}").eq_ignore_ascii_case(&letters);
        Self::ALL.into_iter().find(is_named).ok_or_else(|| DevicePolicyError(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_written_as_in_a_share_or_as_in_a_flag() {
        assert_eq!(
            ["RoundRobin", "round-robin"].map(str::parse),
            [const { Ok(DevicePolicy::RoundRobin) }; 2]
        );
        let error = "fastest".parse::<DevicePolicy>().unwrap_err().to_string();
        assert!(error.starts_with("\"fastest\" is not a device policy; write one of [Balanced, "));
    }
}
