//! From a tenant's PTX to machine code that may share a context.
//!
//! A [`child`] process fences and verifies the text, and takes a [`survey`] of what it proved. Only
//! that text goes to the driver's [`linker`], which waits for no kernel. The result is the same for
//! every tenant, and so is kept in a [`cache`]; [`install`] binds a loaded copy to one process.

mod cache;
mod child;
mod install;
mod limits;
mod lines;
mod linker;
mod slots;
mod survey;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use gpushare_channel::limits::MOST_PTX_BYTES;
use gpushare_channel::{Parameter, SharedMemory};
use gpushare_cpu_device::Decoded;
use gpushare_cuda_abi::driver::*;
use gpushare_fence::Globals;
use gpushare_fence_abi::{Constants, Mode};

use self::cache::Cache;
pub use self::child::serve_fence;
use self::slots::Slots;
use self::survey::{Format, Survey};
use crate::refusal::Refusal;
use crate::{driver, lock};

/// One for each worker.
pub struct Compiler {
    slots: Slots,
    cache: Mutex<Cache<Arc<Compiled>>>,
}

pub struct Compiled {
    /// Of the tenant's text.
    pub digest: [u8; 32],
    /// Its kernels can keep addresses that are good on this device only.
    pub is_tied: bool,
    /// On the CPU. It is dropped before the cubin.
    _decoded: Option<Decoded>,
    /// A NUL follows it.
    pub cubin: Vec<u8>,
    /// Every kernel of the tenant's text, in the order by which a report counts them.
    pub kernels: Vec<Kernel>,
    /// The variables that move into the window. The tenant may look these up.
    pub globals: Globals,
    /// The tenant's own `.const` variables: all else that it may look up.
    pub constants: Vec<String>,
    /// An estimate of what the loaded module takes outside the window.
    pub device_bytes: u64,
    formats: Vec<Format>,
}

pub struct Kernel {
    pub name: String,
    /// A line with the cause and the mend. Such a kernel is not in the cubin.
    pub refusal: Option<String>,
    pub parameters: Vec<Parameter>,
    /// The bytes of a [`gpushare_reach::Reach`], for the hub.
    pub reach: Vec<u8>,
}

/// Fails once the tenant has gone, or has waited too long.
type Patience<'a> = &'a dyn Fn() -> Result<(), Refusal>;

impl Compiler {
    pub fn new() -> Self {
        Self { slots: Slots::default(), cache: Mutex::new(Cache::new(limits::CACHE_BYTES)) }
    }

    /// Blocks, and needs the context to be current. It gives up soon after `is_wanted` turns false,
    /// unless the driver is compiling, which nothing can interrupt.
    ///
    /// Call it for one module of a tenant at a time, so that no tenant holds more than one slot.
    pub fn compile(
        &self,
        ptx: &File,
        mode: Mode,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Arc<Compiled>, Refusal> {
        let deadline = Instant::now() + limits::LONGEST_WAIT;
        let patience = || match () {
            () if !is_wanted() => Err(Refusal::silent(CUDA_ERROR_CONTEXT_IS_DESTROYED)),
            () if Instant::now() > deadline => Err(lines::busy()),
            () => Ok(()),
        };
        let ptx = copy(ptx)?;
        let key = cache::key(&ptx, mode);
        let cached = || lock(&self.cache).get(&key);
        if let Some(compiled) = cached() {
            return Ok(compiled);
        }
        let _slot = self.slots.take(ptx.len() > limits::SMALL_PTX_BYTES, &patience)?;
        // A class starts the same program at the same time.
        if let Some(compiled) = cached() {
            return Ok(compiled);
        }
        let (survey, survey_bytes, text) = child::fence(ptx, mode, &patience)?;
        patience()?;
        let cubin = linker::link(text, &survey)?;
        let decoded =
            driver::is_cpu().then(|| Decoded::new(&cubin)).transpose().map_err(|error| {
                let cause = format!("the CPU refuses its fenced PTX ({error})");
                lines::module(CUDA_ERROR_INVALID_PTX, cause, lines::CHECK_THE_TEXT)
            })?;
        let decoded_bytes = decoded.as_ref().map_or(0, |_| Decoded::GROWTH * cubin.len());
        let host_bytes = cubin.len() + survey_bytes + decoded_bytes;
        let compiled = Arc::new(Compiled::new(key.0, survey, cubin, decoded));
        lock(&self.cache).insert(key, compiled.clone(), host_bytes);
        Ok(compiled)
    }
}

impl Compiled {
    fn new(digest: [u8; 32], survey: Survey, cubin: Vec<u8>, _decoded: Option<Decoded>) -> Self {
        let Survey { kernels, globals, constants, formats, declared_bytes, is_tied, .. } = survey;
        let kernels =
            kernels.into_iter().map(|survey::Entry { name, refusal, parameters, reach }| {
                let parameters =
                    parameters.iter().map(|&(offset, bytes)| Parameter { offset, bytes });
                Kernel { name, refusal, parameters: parameters.collect(), reach }
            });
        let device_bytes = (cubin.len() as u64 + declared_bytes).next_multiple_of(64 << 10);
        Self {
            digest,
            is_tied,
            _decoded,
            cubin,
            kernels: kernels.collect(),
            globals,
            constants,
            device_bytes,
            formats,
        }
    }

    /// The size and alignment of its variables in the window.
    pub fn outline(&self) -> (u64, u64) {
        (self.globals.bytes, self.globals.align.max(Constants::GLOBALS_ALIGN))
    }

    pub fn prints(&self) -> bool {
        !self.formats.is_empty()
    }
}

/// The lines with which a module, or any of its kernels, would be refused before it is compiled.
pub fn refusals(ptx: &str) -> Vec<String> {
    if ptx.len() as u64 > MOST_PTX_BYTES {
        return vec![lines::too_large("its PTX", MOST_PTX_BYTES).line];
    }
    match survey::fence(ptx, Mode::Check) {
        Ok((survey, _)) => survey.kernels.into_iter().filter_map(|it| it.refusal).collect(),
        Err(refusal) => vec![refusal.line],
    }
}

/// The only read of the file, which its tenant can still write to.
fn copy(file: &File) -> Result<Vec<u8>, Refusal> {
    let unreadable =
        |_| Refusal::new(CUDA_ERROR_INVALID_VALUE, "a module's PTX must be in a sealed memfd");
    let bytes = SharedMemory::size_of(file).map_err(unreadable)?;
    if bytes > MOST_PTX_BYTES {
        return Err(lines::too_large("its PTX", MOST_PTX_BYTES));
    }
    let mut ptx = vec![0; bytes as usize];
    file.read_exact_at(&mut ptx, 0).map(|()| ptx).map_err(unreadable)
}
