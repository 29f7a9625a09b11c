//! The driver that this process finds, and the making of one that does nothing.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gpushare_cuda_abi::driver::*;
use tempfile::TempDir;

/// It takes as many parameters as a small kernel would.
const EMPTY_KERNEL: &CStr = c".version 7.0\n.target sm_75\n.address_size 64\n\
    .visible .entry empty(.param .u64 a, .param .u64 b, .param .u64 c) { ret; }\n";
const ARGUMENTS: &[&u64; 3] = &[&1, &2, &3];
const CUDA_VERSION: i32 = 12000;

type Lookup = extern "C" fn(*const c_char, &mut usize, i32, u64, usize) -> CUresult;

/// Functions are found through `cuGetProcAddress`, as NVIDIA's runtime finds them.
macro_rules! driver {
    ($($name:ident($($parameter:ty),*);)*) => {
        #[allow(non_snake_case, clippy::type_complexity)]
        pub struct Driver {
            $(pub $name: extern "C" fn($($parameter),*) -> CUresult,)*
        }

        fn look_up(lookup: Lookup) -> Result<Driver> {
            Ok(Driver {$($name: {
                let (name, mut address) = (concat!(stringify!($name), "\0"), 0);
                check(lookup(name.as_ptr().cast(), &mut address, CUDA_VERSION, 0, 0))?;
                ensure!(address != 0, "the driver has no {}", stringify!($name));
                // SAFETY: the type is the one that cuda.h gives the function in CUDA_VERSION.
                unsafe {
                    std::mem::transmute::<usize, extern "C" fn($($parameter),*) -> CUresult>(address)
                }
            },)*})
        }
    };
}

driver! {
    cuInit(u32);
    cuDevicePrimaryCtxRetain(&mut CUcontext, CUdevice);
    cuCtxSetCurrent(CUcontext);
    cuModuleLoadData(&mut CUmodule, *const c_char);
    cuModuleGetFunction(&mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuStreamCreate(&mut CUstream, u32);
    cuStreamSynchronize(CUstream);
    cuLaunchKernel(CUfunction, u32, u32, u32, u32, u32, u32, u32, CUstream, *const &u64, usize);
    cuMemGetInfo(&mut usize, &mut usize);
    cuMemAlloc(&mut CUdeviceptr, usize);
    cuMemFree(CUdeviceptr);
    cuMemHostAlloc(&mut *mut u8, usize, u32);
    cuMemcpyHtoD(CUdeviceptr, *const u8, usize);
    cuMemcpyDtoH(*mut u8, CUdeviceptr, usize);
}

#[inline]
pub fn check(code: CUresult) -> Result<()> {
    ensure!(code == CUDA_SUCCESS, "the driver failed with error {code}");
    Ok(())
}

impl Driver {
    /// Makes the first device's primary context current.
    pub fn open() -> Result<Self> {
        // SAFETY: this is the CUDA driver, which is never unloaded, and the type is cuda.h's.
        let lookup = unsafe {
            *Box::leak(Box::new(libloading::Library::new("libcuda.so.1")?))
                .get::<Lookup>("cuGetProcAddress_v2")?
        };
        let (driver, mut context) = (look_up(lookup)?, CUcontext::default());
        check((driver.cuInit)(0))?;
        check((driver.cuDevicePrimaryCtxRetain)(&mut context, 0))?;
        check((driver.cuCtxSetCurrent)(context)).map(|()| driver)
    }

    /// Loads a kernel that does nothing.
    pub fn load(&self) -> Result<(CUmodule, CUfunction)> {
        let (mut module, mut kernel) = Default::default();
        check((self.cuModuleLoadData)(&mut module, EMPTY_KERNEL.as_ptr()))?;
        check((self.cuModuleGetFunction)(&mut kernel, module, c"empty".as_ptr()))?;
        Ok((module, kernel))
    }

    #[inline]
    pub fn launch(&self, kernel: CUfunction, stream: CUstream) -> Result<()> {
        check((self.cuLaunchKernel)(kernel, 1, 1, 1, 1, 1, 1, 0, stream, ARGUMENTS.as_ptr(), 0))
    }

    pub fn stream(&self) -> Result<CUstream> {
        let mut stream = CUstream::default();
        check((self.cuStreamCreate)(&mut stream, 0)).map(|()| stream)
    }

    #[inline]
    pub fn allocate(&self, bytes: usize) -> Result<CUdeviceptr> {
        let mut pointer = 0;
        check((self.cuMemAlloc)(&mut pointer, bytes)).map(|()| pointer)
    }

    /// It is zeroed, and never freed.
    pub fn pinned(&self, bytes: usize) -> Result<&'static mut [u8]> {
        let mut start = std::ptr::null_mut();
        check((self.cuMemHostAlloc)(&mut start, bytes, 0))?;
        // SAFETY: the driver has given this many bytes to us alone, and they are set before use.
        unsafe {
            start.write_bytes(0, bytes);
            Ok(std::slice::from_raw_parts_mut(start, bytes))
        }
    }
}

/// A folder that holds it as `libcuda.so.1`.
pub fn null_driver() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("null.c"), include_str!("null_driver.c"))?;
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic"]);
    let status = cc.args(["null.c", "-ldl", "-o", "libcuda.so.1"]).status();
    ensure!(
        status.context("cannot run cc")?.success(),
        "cannot compile the driver that does nothing"
    );
    Ok(folder)
}
