//! Linking, modules, kernels and launches.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{LazyLock, Mutex};

use gpushare_cuda_entry::arguments::Optional;
use gpushare_cuda_entry::launch::Arguments;
use gpushare_ptx_exec::Program;

use super::prelude::*;
use crate::attributes::{blocks_per_multiprocessor, machine};
use crate::complaint::complain;
use crate::kernel::Launch;
use crate::module::{Code, Module};
use crate::pool::{Work, pool};
use crate::{Decoded, lock};

static CODE: LazyLock<Mutex<Code>> = LazyLock::new(Mutex::default);
/// Each one's text, once it has some.
static LINKS: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

/// # Safety
/// `start` must be null, or a C string that outlives the result.
unsafe fn text<'a>(start: *const c_char) -> Result<&'a str> {
    valid(!start.is_null())?;
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| CUDA_ERROR_INVALID_VALUE)
}

calls!(
    /// It only passes the text on. [`Decoded`] is what compiles it.
    fn cuLinkCreate_v2(
        _count: c_uint,
        _names: *mut sys::CUjit_option,
        _values: *mut *mut c_void,
        link: *mut sys::CUlinkState,
    ) -> link {
        let handle = new_handle();
        lock(&LINKS).insert(handle, String::new());
        Ok(handle as sys::CUlinkState)
    }

    /// A link takes one input, of PTX that ends in a NUL.
    fn cuLinkAddData_v2(
        link: sys::CUlinkState,
        kind: sys::CUjitInputType,
        data: *mut c_void,
        _bytes: usize,
        _name: *const c_char,
        _count: c_uint,
        _names: *mut sys::CUjit_option,
        _values: *mut *mut c_void,
    ) {
        ensure(kind as u32 == CU_JIT_INPUT_PTX, CUDA_ERROR_NOT_SUPPORTED)?;
        // SAFETY: the driver takes PTX only as a C string.
        let ptx = unsafe { text(data.cast()) }?;
        let mut links = lock(&LINKS);
        let input = links.get_mut(&(link as usize)).ok_or(CUDA_ERROR_INVALID_HANDLE)?;
        ensure(input.is_empty(), CUDA_ERROR_NOT_SUPPORTED)?;
        *input = format!("{ptx}\0");
        Ok(())
    }

    fn cuLinkComplete(
        link: sys::CUlinkState,
        cubin: *mut *mut c_void,
        bytes: *mut usize,
    ) -> (cubin, bytes) {
        let mut links = lock(&LINKS);
        let input = links.get_mut(&(link as usize)).filter(|input| !input.is_empty());
        input.map(|input| (input.as_mut_ptr().cast(), input.len())).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    fn cuLinkDestroy(link: sys::CUlinkState) {
        lock(&LINKS).remove(&(link as usize)).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    fn cuModuleLoadData(module: *mut sys::CUmodule, image: *const c_void) -> module {
        let program = match Decoded::find(image as usize) {
            Some(program) => program,
            // SAFETY: PTX, and so what the linker makes, is a C string.
            None => Program::compile(unsafe { text(image.cast()) }?)
                .map_err(|error| complain(CUDA_ERROR_INVALID_PTX, error))?,
        };
        let (handle, loaded) = (new_handle(), Module::load(&program)?);
        lock(&CODE).modules.insert(handle, loaded);
        Ok(handle as sys::CUmodule)
    }

    fn cuModuleUnload(module: sys::CUmodule) {
        crate::pool::wait_for_all().and(lock(&CODE).unload(module as usize))
    }

    fn cuModuleGetFunction(
        function: *mut sys::CUfunction,
        module: sys::CUmodule,
        name: *const c_char,
    ) -> function {
        // SAFETY: the caller's name.
        Ok(lock(&CODE).find(module as usize, unsafe { text(name) }?)? as sys::CUfunction)
    }

    fn cuModuleGetGlobal_v2(
        address: *mut CUdeviceptr,
        bytes: *mut usize,
        module: sys::CUmodule,
        name: *const c_char,
    ) -> (address, bytes) {
        // SAFETY: the caller's name.
        let name = unsafe { text(name) }?;
        lock(&CODE).module(module as usize)?.variable(name).ok_or(CUDA_ERROR_NOT_FOUND)
    }

    fn cuFuncGetAttribute(
        value: *mut c_int,
        attribute: sys::CUfunction_attribute,
        function: sys::CUfunction,
    ) -> value {
        Ok(lock(&CODE).function(function as usize)?.attribute(attribute as u32))
    }

    fn cuFuncSetAttribute(
        function: sys::CUfunction,
        attribute: sys::CUfunction_attribute,
        value: c_int,
    ) {
        let is_served = attribute as u32 == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        ensure(is_served, CUDA_ERROR_NOT_SUPPORTED)?;
        lock(&CODE).function(function as usize)?.allow_dynamic_shared(value)
    }

    fn cuFuncGetParamInfo(
        function: sys::CUfunction,
        index: usize,
        offset: *mut usize,
        bytes: *mut usize,
    ) -> (offset, bytes) {
        let found = lock(&CODE).function(function as usize)?.kernel().params.get(index).copied();
        found.map(|it| (it.offset, it.size)).ok_or(CUDA_ERROR_INVALID_VALUE)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int,
        function: sys::CUfunction,
        threads: c_int,
        shared: usize,
    ) -> blocks {
        let fixed = lock(&CODE).function(function as usize)?.kernel().static_shared_bytes;
        valid(threads > 0)?;
        Ok(blocks_per_multiprocessor(threads as usize, shared.saturating_add(fixed)) as c_int)
    }

    fn cuLaunchKernel(
        function: sys::CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared: c_uint,
        stream: sys::CUstream,
        each: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) {
        let function = lock(&CODE).function(function as usize)?.clone();
        valid(shared <= function.most_dynamic_shared as u32)?;
        // SAFETY: each is null, or a list of the caller's.
        let [each, extra] =
            [each, extra].map(|list| unsafe { Optional::nested(list.cast_const().cast()) });
        let (kernel, mut params) = (function.kernel(), vec![0; function.kernel().param_bytes]);
        let places = kernel.params.iter().map(|param| param.offset..param.offset + param.size);
        Arguments { each, extra }.pack(places, &mut params)?;
        let launch = gpushare_ptx_exec::Launch {
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_shared_bytes: shared as usize,
            params,
            start_ns: 0,
        };
        let checked = function.module.launch(function.index, launch, &machine());
        let execution = checked.map_err(|error| complain(CUDA_ERROR_INVALID_VALUE, error))?;
        let launch = Box::new(Launch { execution, constants: function.constants });
        pool()?.submit(stream as usize, Work::Launch(launch))
    }
);
