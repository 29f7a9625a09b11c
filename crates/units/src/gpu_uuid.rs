use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A GPU's identity. CUDA gives the bytes; NVML and people write `GPU-` and a UUID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GpuUuid(pub [u8; 16]);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a GPU's UUID, which looks like GPU-8f6e1c52-0b1d-4c7a-9e35-2d4b6a8c0f17")]
pub struct UuidError(String);

impl GpuUuid {
    /// The node's CPUs, as one more device that sandboxes can run on. It is written `cpu`.
    pub const CPU: Self = Self([0; 16]);
}

impl FromStr for GpuUuid {
    type Err = UuidError;

    fn from_str(text: &str) -> Result<Self, UuidError> {
        if text == "cpu" {
            return Ok(Self::CPU);
        }
        let number = text.strip_prefix("GPU-").map(|hex| hex.replace('-', ""));
        let number = number.and_then(|hex| u128::from_str_radix(&hex, 16).ok());
        let uuid = number.map(|number| Self(number.to_be_bytes()));
        uuid.filter(|uuid| uuid.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| UuidError(text.into()))
    }
}

impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::CPU {
            return f.pad("cpu");
        }
        let hex = format!("{:032x}", u128::from_be_bytes(self.0));
        let groups = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        f.pad(&format!("GPU-{}", groups.join("-")))
    }
}

impl fmt::Debug for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl TryFrom<String> for GpuUuid {
    type Error = UuidError;

    fn try_from(text: String) -> Result<Self, UuidError> {
        text.parse()
    }
}

impl From<GpuUuid> for String {
    fn from(uuid: GpuUuid) -> Self {
        uuid.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nvml_text_and_cuda_bytes_agree() {
        let text = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f";
        let uuid = GpuUuid(std::array::from_fn(|i| i as u8));
        assert_eq!(text.parse(), Ok(uuid));
        assert_eq!(uuid.to_string(), text);
    }

    #[test]
    fn short_ungrouped_and_mig_names_are_refused() {
        for text in ["GPU-0001", "GPU-000102030405060708090a0b0c0d0e0f", "MIG-1", ""] {
            assert_eq!(text.parse::<GpuUuid>(), Err(UuidError(text.into())));
        }
    }
}
