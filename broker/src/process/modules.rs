//! The calls that load and unload a process's code.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::{ptr, thread};

use cudarc::driver::sys;
use gpushare_channel::limits::{MOST_CODE_BYTES, MOST_MODULES, MOST_PTX_BYTES};
use gpushare_channel::{Answer, SharedMemory};
use gpushare_cuda_abi::driver::*;
use gpushare_fence_abi::Constants;
use gpushare_units::Bytes;
use rustc_hash::FxHashMap;

use super::Process;
use super::kernel::Kernel;
use super::memory::Spot;
use super::portrait::{KernelPortrait, ModulePortrait};
use super::stop::Trouble;
use super::table::Table;
use crate::allowance::Taken;
use crate::code::Compiled;
use crate::driver::call;
use crate::lock;
use crate::refusal::Refusal;
use crate::tenant::Shortage;

pub struct Module {
    pub raw: sys::CUmodule,
    pub number: u64,
    pub code: Arc<Compiled>,
    /// The tenant's own pages, kept for another device to compile.
    pub ptx: File,
    /// Its relocated variables, in the window.
    pub globals: Option<Range<u64>>,
    /// The handles of the kernels that have been looked up, by their index in the code.
    pub kernels: FxHashMap<usize, u32>,
    /// Those that have been looked up.
    pub variables: BTreeSet<String>,
    /// Its place among the tenant's modules, and its bytes on the host and on the device.
    taken: [Taken; 3],
}

/// Compiled and paid for.
pub struct Prepared {
    pub code: Arc<Compiled>,
    ptx: File,
    taken: [Taken; 3],
}

impl Module {
    pub fn portrait(&self, kernels: &Table<Rc<Kernel>>) -> ModulePortrait {
        let kernel = |(&index, &handle)| {
            let (threads, shared) = kernels.get(handle)?.allowed();
            Some(KernelPortrait { handle, index, threads, shared })
        };
        ModulePortrait {
            number: self.number,
            digest: self.code.digest,
            charges: [self.taken[1].amount(), self.taken[2].amount()],
            globals: self.globals.clone(),
            kernels: self.kernels.iter().filter_map(kernel).collect(),
            variables: self.variables.iter().cloned().collect(),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: our own module, dropped in a pause, and its kernels' handles are gone.
        let _ = unsafe { call!(cuModuleUnload(self.raw)) };
    }
}

pub fn no_module() -> Refusal {
    Refusal::silent(CUDA_ERROR_INVALID_HANDLE)
}

impl Process {
    pub(super) fn load(&mut self) -> Result<Answer, Trouble> {
        let (ptx, handle) = (self.await_file()?.into(), self.holdings.modules.next_handle());
        self.load_as(handle, ptx, None).map(|_| Answer::Handle { handle })
    }

    /// Gives the block of its variables, which starts at `at` if that is given.
    pub(super) fn load_as(
        &mut self,
        handle: u32,
        ptx: File,
        at: Option<u64>,
    ) -> Result<Option<Range<u64>>, Trouble> {
        self.bind()?;
        let prepared = self.prepare(ptx, None)?;
        let (bytes, alignment) = prepared.code.outline();
        let spot = at.map_or(Spot::Aligned(alignment), Spot::At);
        let globals = (bytes > 0).then(|| self.take_block(bytes, spot)).transpose()?;
        globals.iter().try_for_each(|block| self.zero(std::slice::from_ref(block)))?;
        let installed = self.install(handle, prepared, globals.clone());
        if let Err(Trouble::Refused(_)) = installed {
            globals.clone().into_iter().try_for_each(|block| self.give_back(block))?;
        }
        installed.map(|()| globals)
    }

    /// `charges` are its bytes on the host and on the device, if another device has set them.
    pub(super) fn prepare(
        &mut self,
        ptx: File,
        charges: Option<[u64; 2]>,
    ) -> Result<Prepared, Trouble> {
        if !SharedMemory::size_of(&ptx).is_ok_and(|bytes| bytes <= MOST_PTX_BYTES) {
            let line =
                format!("a sandbox takes at most {} of PTX in a module", Bytes(MOST_PTX_BYTES));
            return Err(Refusal::new(CUDA_ERROR_NOT_SUPPORTED, line).into());
        }
        let tenant = self.tenant.clone();
        let too_much = || {
            let line = format!(
                "a sandbox can hold at most {MOST_MODULES} modules, with {} of machine code; unload some",
                Bytes(MOST_CODE_BYTES)
            );
            Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line)
        };
        let module = self.take_or_reclaim(|| tenant.modules.take(1))?.ok_or_else(too_much)?;
        let (code, module, ptx) = self.compile(ptx, module)?;
        let [on_host, on_device] = charges.unwrap_or([code.cubin.len() as u64, code.device_bytes]);
        let host =
            self.take_or_reclaim(|| tenant.code_bytes.take(on_host))?.ok_or_else(too_much)?;
        let device = self.take_or_reclaim(|| tenant.memory.take(on_device))?;
        let device = device.ok_or_else(|| tenant.refuse(on_device, Shortage::Quota))?;
        tenant.note_peak();
        Ok(Prepared { code, ptx, taken: [module, host, device] })
    }

    /// On another thread, so that its kernels are tended meanwhile. The driver's compiler cannot be
    /// stopped, so that thread may outlive the process, and holds one of the tenant's modules.
    fn compile(
        &mut self,
        ptx: File,
        module: Taken,
    ) -> Result<(Arc<Compiled>, Taken, File), Trouble> {
        let (tenant, board) = (self.tenant.clone(), Arc::downgrade(&self.board));
        let compile = move || {
            let _one_at_a_time = lock(&tenant.compiling);
            let is_wanted = || board.upgrade().is_some_and(|board| !board.is_over());
            tenant.gpu.device.make_current()?;
            Ok((tenant.gpu.compiler.compile(&ptx, tenant.mode, &is_wanted)?, module, ptx))
        };
        let failed = || Refusal::new(CUDA_ERROR_UNKNOWN, "the broker's compiler has failed");
        let thread = thread::Builder::new().name("compile".into()).spawn(compile);
        let thread = thread.map_err(|_| failed())?;
        self.wait_until(true, |_| thread.is_finished())?;
        Ok(thread.join().unwrap_or_else(|_| Err(failed()))?)
    }

    /// It waits for a pause.
    pub(super) fn install(
        &mut self,
        handle: u32,
        prepared: Prepared,
        globals: Option<Range<u64>>,
    ) -> Result<(), Trouble> {
        let module =
            self.in_pause(|process| process.load_in_pause(handle, prepared, globals))??;
        self.holdings.modules.put(handle, module);
        Ok(())
    }

    fn load_in_pause(
        &mut self,
        handle: u32,
        Prepared { code, ptx, taken }: Prepared,
        globals: Option<Range<u64>>,
    ) -> Result<Module, Refusal> {
        let bound = self.holdings.bound.as_ref().expect("it is bound before it loads");
        let window = bound.memory.window;
        let constants = Constants {
            window,
            globals: globals.as_ref().map_or(window.heap().start, |block| block.start),
            report: bound.signal.report_address(),
            abort: bound.signal.abort_address(),
            module: handle,
        };
        let (mut raw, stream) = (ptr::null_mut(), self.gpu.streams.borrow()?);
        // SAFETY: the driver made this image, from verified PTX. It writes one handle.
        unsafe { call!(cuModuleLoadData(&mut raw, code.cubin.as_ptr().cast())) }?;
        let (number, (kernels, variables)) = (self.gpu.new_id(), Default::default());
        let module = Module { raw, number, code, ptx, globals, kernels, variables, taken };
        // SAFETY: the module is this code's, and its globals are mapped and zeroed.
        unsafe { module.code.install(raw, &constants, &self.tray, stream.raw()) }?;
        Ok(module)
    }

    pub(super) fn unload(&mut self, handle: u32) -> Result<Answer, Trouble> {
        let globals = self.put_away_module(handle)?;
        globals.into_iter().try_for_each(|block| self.give_back(block))?;
        Ok(Answer::Done)
    }

    /// Gives the block of its variables.
    pub(super) fn put_away_module(&mut self, handle: u32) -> Result<Option<Range<u64>>, Refusal> {
        let module = self.holdings.modules.remove(handle).ok_or_else(no_module)?;
        module.kernels.values().for_each(|&kernel| _ = self.holdings.kernels.remove(kernel));
        self.holdings.spans.variables.retain(|_, variable| variable.module != handle);
        Ok(self.holdings.leftovers.modules.push_mut(module).globals.clone())
    }
}
