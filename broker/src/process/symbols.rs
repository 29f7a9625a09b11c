//! The calls that look up kernels and variables in a process's modules.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;
use std::rc::Rc;

use gpushare_channel::Answer;
use gpushare_cuda_abi::driver::*;
use gpushare_fence_abi::Report;

use super::Process;
use super::holdings::Variable;
use super::kernel::{Kernel, short};
use super::modules::no_module;
use crate::code;
use crate::driver::call;
use crate::refusal::Refusal;

/// Each device's driver puts constants elsewhere, so a process is given addresses that only copies
/// and fills understand. They lie below every window, where Linux puts nothing either.
const CONSTANTS: u64 = 0x1800_0000_0000;
/// Twice the most that a module's constants can take together.
const ROOM_OF_A_CONSTANT: u64 = 128 << 10;
const ROOM_OF_A_MODULE: u64 = ROOM_OF_A_CONSTANT << 16;

fn not_found() -> Refusal {
    Refusal::silent(CUDA_ERROR_NOT_FOUND)
}

fn c_name(name: &str) -> Result<CString, Refusal> {
    CString::new(name).map_err(|_| not_found())
}

impl Process {
    /// With its index in the module's code.
    pub(super) fn code_of(
        &self,
        module: u32,
        name: &str,
    ) -> Result<(usize, &code::Kernel), Refusal> {
        let kernels = &self.holdings.modules.get(module).ok_or_else(no_module)?.code.kernels;
        kernels.iter().enumerate().find(|(_, it)| it.name == name).ok_or_else(not_found)
    }

    pub(super) fn find_kernel(&mut self, module: u32, name: &str) -> Result<Answer, Refusal> {
        let (index, code) = self.code_of(module, name)?;
        let parameters = code.parameters.clone();
        let known = self.holdings.modules.get(module).and_then(|it| it.kernels.get(&index));
        let handle = known.copied().unwrap_or(self.holdings.kernels.next_handle());
        let attributes = self.kernel_at(module, index, handle)?.attributes()?;
        Ok(Answer::Kernel { kernel: gpushare_channel::Kernel { handle, parameters, attributes } })
    }

    /// `handle` is that kernel's already, or free.
    pub(super) fn kernel_at(
        &mut self,
        module: u32,
        index: usize,
        handle: u32,
    ) -> Result<&Kernel, Refusal> {
        let module = self.holdings.modules.get_mut(module).ok_or_else(no_module)?;
        let code = module.code.kernels.get(index).ok_or_else(not_found)?;
        if let Some(line) = &code.refusal {
            return Err(Refusal::new(CUDA_ERROR_NOT_SUPPORTED, line));
        }
        if !module.kernels.contains_key(&index) {
            let (mut function, name) = (ptr::null_mut(), c_name(&code.name)?);
            // SAFETY: the module is loaded, and the function is the one that `code` describes.
            unsafe {
                call!(cuModuleGetFunction(&mut function, module.raw, name.as_ptr()))?;
                code.confirm(function)?;
            }
            let kernel = Kernel::new(function, code, module.code.prints(), &self.gpu.device)?;
            self.holdings.kernels.put(handle, Rc::new(kernel));
            module.kernels.insert(index, handle);
        }
        Ok(self.holdings.kernels.get(handle).ok_or_else(not_found)?)
    }

    /// Only the tenant's own variables are found, and none that the fence relies on.
    pub(super) fn find_variable(&mut self, handle: u32, name: &str) -> Result<Answer, Refusal> {
        let module = self.holdings.modules.get_mut(handle).ok_or_else(no_module)?;
        let relocated = module.code.globals.variables.iter().find(|it| it.name == name);
        let constant = module.code.constants.iter().position(|it| it == name);
        let (address, on_device, bytes) = match (relocated, &module.globals, constant) {
            (Some(it), Some(block), _)
                if it.offset.saturating_add(it.bytes) <= block.end - block.start =>
            {
                (block.start + it.offset, block.start + it.offset, it.bytes)
            }
            (.., Some(index)) => {
                let (mut on_device, mut bytes, name) = (0, 0, c_name(name)?);
                // SAFETY: the module is loaded, and it writes an address and a size.
                unsafe {
                    call!(cuModuleGetGlobal_v2(
                        &mut on_device,
                        &mut bytes,
                        module.raw,
                        name.as_ptr()
                    ))
                }?;
                let first = CONSTANTS + u64::from(handle) * ROOM_OF_A_MODULE;
                (first + index as u64 * ROOM_OF_A_CONSTANT, on_device, bytes as u64)
            }
            _ => return Err(not_found()),
        };
        module.variables.insert(name.into());
        // A leg has its module's whole block as one.
        if bytes > 0 && !(self.tenant.is_leg && address == on_device) {
            let variable = Variable { bytes, module: handle, on_device };
            self.holdings.spans.variables.insert(address, variable);
        }
        Ok(Answer::Span { address, bytes })
    }

    pub(super) fn reporter(&self, Report { module, kernel, .. }: Report) -> &str {
        let module = self.holdings.modules.get(module);
        let kernel = module.and_then(|module| module.code.kernels.get(kernel as usize));
        kernel.map_or("of an unloaded module", |kernel| short(&kernel.name))
    }
}
