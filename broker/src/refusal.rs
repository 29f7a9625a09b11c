//! What a process is told when the broker will not do something.

use gpushare_channel::Answer;

use crate::driver;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// A `CUresult`.
    pub code: u32,
    /// The cause and the mend. It is empty where the code says it all.
    pub line: String,
}

impl Refusal {
    pub fn new(code: u32, line: impl Into<String>) -> Self {
        Self { code, line: line.into() }
    }

    pub fn silent(code: u32) -> Self {
        Self::new(code, "")
    }
}

impl From<driver::Error> for Refusal {
    fn from(error: driver::Error) -> Self {
        Self::new(
            error.code,
            driver::complaint().unwrap_or_else(|| format!("in the broker, {error}")),
        )
    }
}

impl From<Refusal> for Answer {
    fn from(Refusal { code, line }: Refusal) -> Self {
        Self::Refused { code, line }
    }
}
