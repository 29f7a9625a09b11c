//! Loaded code. A "cubin" here is just the PTX.

use std::collections::BTreeMap;

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::errors::{Result, valid};
use gpushare_cuda_entry::new_handle;
use gpushare_ptx_exec::{Kernel, Program};

use crate::attributes::{CAPABILITY, MOST_SHARED_BYTES, SHARED_BYTES, THREADS_PER_BLOCK};
use crate::complaint::complain;
use crate::memory::Allocation;

/// The executor keeps every register that the PTX names, so a block can take 1,024 times this.
const MOST_THREAD_BYTES: usize = 256 << 10;

pub struct Module {
    pub linked: gpushare_ptx_exec::Module,
    /// Of each variable.
    addresses: Vec<u64>,
    /// The handles of the kernels that have been looked up, by their index.
    functions: BTreeMap<usize, usize>,
    _variables: Allocation,
}

#[derive(Clone)]
pub struct Function {
    pub module: gpushare_ptx_exec::Module,
    pub index: usize,
    pub constants: Option<u64>,
    pub most_dynamic_shared: i32,
}

#[derive(Default)]
pub struct Code {
    pub modules: BTreeMap<usize, Module>,
    functions: BTreeMap<usize, Function>,
}

impl Module {
    pub fn load(program: &Program) -> Result<Self> {
        let (mut offsets, mut end, mut alignment) = (Vec::new(), 0usize, 1);
        for variable in program.variables() {
            // A kernel may read a constant's last bytes as part of a vector.
            let offset = end.next_multiple_of(variable.align.max(16));
            (end, alignment) = (offset + variable.size, alignment.max(variable.align));
            offsets.push(offset);
        }
        let variables = Allocation::new(end.max(1), alignment)?;
        let addresses =
            Vec::from_iter(offsets.iter().map(|&at| variables.mapping.address + at as u64));
        let linked = program.link(&addresses);
        for (index, offset) in offsets.into_iter().enumerate() {
            let bytes = linked.initial_bytes(index);
            valid(offset + bytes.len() <= end)?;
            // SAFETY: the pages are `end` long, and nothing else knows of them yet.
            unsafe {
                variables.mapping.pages.start().add(offset).copy_from(bytes.as_ptr(), bytes.len())
            };
        }
        Ok(Self { linked, addresses, functions: BTreeMap::new(), _variables: variables })
    }

    /// Its address and size.
    pub fn variable(&self, name: &str) -> Option<(u64, usize)> {
        let variables = self.linked.program().variables();
        let index = variables.iter().position(|variable| variable.name == name)?;
        Some((self.addresses[index], variables[index].size))
    }
}

impl Code {
    pub fn module(&mut self, handle: usize) -> Result<&mut Module> {
        self.modules.get_mut(&handle).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    pub fn function(&mut self, handle: usize) -> Result<&mut Function> {
        self.functions.get_mut(&handle).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    pub fn unload(&mut self, handle: usize) -> Result {
        let module = self.modules.remove(&handle).ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        module.functions.values().for_each(|function| _ = self.functions.remove(function));
        Ok(())
    }

    /// A kernel that could fail for want of something in the executor is refused here.
    pub fn find(&mut self, module: usize, name: &str) -> Result<usize> {
        let module = self.modules.get_mut(&module).ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        let index = module.linked.program().kernel(name).ok_or(CUDA_ERROR_NOT_FOUND)?;
        let kernel = &module.linked.program().kernels()[index];
        let refuse = |why: &str| {
            Err(complain(
                CUDA_ERROR_NOT_SUPPORTED,
                format!("kernel {name:.200} cannot run on the CPU, as {why}; run it on a GPU"),
            ))
        };
        if let Some(lacking) = kernel.refusal.as_ref().or(kernel.possible_refusal.as_ref()) {
            return refuse(&format!("{} is not supported there", lacking.what));
        } else if kernel.thread_bytes > MOST_THREAD_BYTES {
            return refuse(&format!(
                "each thread's registers would take over {} KiB",
                MOST_THREAD_BYTES >> 10
            ));
        }
        let handle = *module.functions.entry(index).or_insert_with(new_handle);
        self.functions.entry(handle).or_insert_with(|| Function {
            module: module.linked.clone(),
            index,
            constants: module.variable(gpushare_fence_abi::CONSTANTS).map(|(address, _)| address),
            most_dynamic_shared: (SHARED_BYTES as usize).saturating_sub(kernel.static_shared_bytes)
                as i32,
        });
        Ok(handle)
    }
}

impl Function {
    pub fn kernel(&self) -> &Kernel {
        &self.module.program().kernels()[self.index]
    }

    pub fn attribute(&self, attribute: u32) -> i32 {
        let (kernel, program) = (self.kernel(), self.module.program());
        let clamped = |bytes: usize| bytes.try_into().unwrap_or(i32::MAX);
        let constants = program.variables().iter().filter(|variable| variable.constant);
        let target = program.target().capability;
        let declared = kernel
            .max_threads
            .or(kernel.required_block.map(|it| it.into_iter().fold(1, u32::saturating_mul)));
        match attribute {
            CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => {
                declared.unwrap_or(u32::MAX).min(THREADS_PER_BLOCK as u32) as i32
            }
            CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => clamped(kernel.static_shared_bytes),
            CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => clamped(kernel.local_bytes),
            CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES => clamped(constants.map(|it| it.size).sum()),
            // The most that never limits occupancy.
            CU_FUNC_ATTRIBUTE_NUM_REGS => 32,
            CU_FUNC_ATTRIBUTE_PTX_VERSION => (10 * target.major + target.minor) as i32,
            CU_FUNC_ATTRIBUTE_BINARY_VERSION => 10 * CAPABILITY.0 + CAPABILITY.1,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => self.most_dynamic_shared,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1,
            _ => 0,
        }
    }

    pub fn allow_dynamic_shared(&mut self, bytes: i32) -> Result {
        let fixed = self.attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
        valid((0..=MOST_SHARED_BYTES - fixed).contains(&bytes))?;
        self.most_dynamic_shared = bytes;
        Ok(())
    }
}
