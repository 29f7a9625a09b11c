//! Rewrites PTX so that its kernels touch nothing outside their tenant's window.
//!
//! It works from an allow-list, and refuses by name what it does not understand. It does no I/O.
//! Nothing relies on it being right: `gpushare-fence-verify` proves each output.
#![forbid(unsafe_code)]

mod access;
mod allowed;
mod body;
mod calls;
mod contain;
mod control;
mod emit;
mod flatten;
mod generic;
mod globals;
mod graph;
mod link;
mod manifest;
mod mask;
mod numbering;
mod operands;
mod outside;
mod passes;
mod report;
mod scope;
mod types;

pub use gpushare_fence_abi::{Level, Mode};
pub use manifest::{Global, Globals, Kernel, Manifest, Patch, Refusal};
pub use types::{element_bytes, variable_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub mode: Mode,
    pub level: Level,
    pub refused: Refused,
    /// At the Contained level, each launch adds one to the word after the abort word as it starts.
    pub counts_starts: bool,
}

impl Options {
    pub const fn new(mode: Mode, level: Level, refused: Refused) -> Self {
        Self { mode, level, refused, counts_starts: false }
    }
}

/// What becomes of a kernel that cannot be fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refused {
    /// It stays, unfenced, and uses the same relocated variables as the others.
    Keep,
    Drop,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fenced {
    pub ptx: String,
    pub manifest: Manifest,
}

/// An error is about the whole module; a kernel's refusal is in the manifest.
pub fn fence(text: &str, options: Options) -> Result<Fenced, gpushare_ptx::Error> {
    fence_except(text, options, &[])
}

/// Also refuses the kernels that are named, such as those that the verifier has rejected.
pub fn fence_except(
    text: &str,
    options: Options,
    kernels: &[&str],
) -> Result<Fenced, gpushare_ptx::Error> {
    passes::run(text, &gpushare_ptx::Names::default(), options, kernels)
}
