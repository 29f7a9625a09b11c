//! How a tenant is kept apart from its neighbours.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::urgency::milliseconds;
use crate::{Bytes, MultiGpu};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Isolation {
    /// The tenant has the driver, and contexts of its own.
    #[default]
    Process,
    /// The tenant has only a channel to the broker.
    Sandbox,
}

/// What the broker must know of a sandbox, besides its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub kernel_timeout: KernelTimeout,
    /// The most that its memory can be resized to. Its windows are made for that.
    pub ceiling: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multi_gpu: Option<MultiGpu>,
}

/// How long one kernel may run: whole milliseconds, 100 ms to 60 s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KernelTimeout(u16);

/// The caller names the field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IsolationError {
    #[error("{0:?} is not a kind of isolation; write Process or Sandbox")]
    NotAnIsolation(String),
    #[error("{0:?} is not a timeout; write a whole number and ms or s, such as 10s")]
    NotATimeout(String),
    #[error("{0} is out of range; write a time from 100ms to 60s")]
    TimeoutOutOfRange(String),
}

impl Sandbox {
    /// Set aside for the broker's context on each GPU that has a sandbox. No tenant pays for it.
    pub const BROKER_MEMORY: Bytes = Bytes::gib(2);
    /// A window with less could hold hardly anything.
    pub const LEAST_MEMORY: Bytes = Bytes(32 << 20);
    pub const MOST_ON_A_GPU: u32 = 256;
}

impl FromStr for Isolation {
    type Err = IsolationError;

    fn from_str(text: &str) -> Result<Self, IsolationError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "process" => Ok(Self::Process),
            "sandbox" => Ok(Self::Sandbox),
            _ => Err(IsolationError::NotAnIsolation(text.into())),
        }
    }
}

impl KernelTimeout {
    pub const fn get(self) -> Duration {
        Duration::from_millis(self.0 as u64)
    }
}

impl Default for KernelTimeout {
    fn default() -> Self {
        Self(10_000)
    }
}

impl FromStr for KernelTimeout {
    type Err = IsolationError;

    fn from_str(text: &str) -> Result<Self, IsolationError> {
        let text = text.trim();
        let millis = milliseconds(text).ok_or_else(|| IsolationError::NotATimeout(text.into()))?;
        let in_range = (100..=60_000).contains(&millis).then_some(Self(millis));
        in_range.ok_or_else(|| IsolationError::TimeoutOutOfRange(text.into()))
    }
}

impl fmt::Display for KernelTimeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % 1000 {
            0 => write!(f, "{}s", self.0 / 1000),
            _ => write!(f, "{}ms", self.0),
        }
    }
}

impl TryFrom<String> for KernelTimeout {
    type Error = IsolationError;

    fn try_from(text: String) -> Result<Self, IsolationError> {
        text.parse()
    }
}

impl From<KernelTimeout> for String {
    fn from(timeout: KernelTimeout) -> Self {
        timeout.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_whole_milliseconds_or_seconds_within_range() {
        let shown = |text: &str| text.parse::<KernelTimeout>().map(String::from);
        for (text, clean) in [("100ms", "100ms"), (" 2000ms\r", "2s"), ("60s", "60s")] {
            assert_eq!(shown(text), Ok(clean.into()));
        }
        for text in ["10", "1.5s", "1m", "-5s", ""] {
            assert_eq!(shown(text), Err(IsolationError::NotATimeout(text.into())));
        }
        for text in ["99ms", "61s", "66s", "99999999999999999999s"] {
            assert_eq!(shown(text), Err(IsolationError::TimeoutOutOfRange(text.into())));
        }
    }
}
