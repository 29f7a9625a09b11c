//! One fenced kernel: what a launch of it may ask for, and how long one takes.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUfunction_attribute::*};
use gpushare_channel::limits::MOST_BLOCKS;
use gpushare_channel::{Shape, ShapeLimits};

use super::stop::Stop;
use crate::code;
use crate::driver::{self, Stream, call};
use crate::gpu::{Device, Suspect};

/// In the order of their numbers. The later ones are of clusters.
const ATTRIBUTES: [sys::CUfunction_attribute; 10] = [
    CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
    CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_NUM_REGS,
    CU_FUNC_ATTRIBUTE_PTX_VERSION,
    CU_FUNC_ATTRIBUTE_BINARY_VERSION,
    CU_FUNC_ATTRIBUTE_CACHE_MODE_CA,
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
];
const LONGEST_NAME: usize = 200;

/// It is in its process's table only while its module is.
pub struct Kernel {
    /// Cut short for a line.
    pub name: String,
    pub prints: bool,
    function: sys::CUfunction,
    argument_bytes: usize,
    limits: Cell<ShapeLimits>,
    /// The time of recent launches, and the blocks of the last.
    recent: Cell<Option<(Duration, u64)>>,
}

pub fn short(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
}

fn attributes(function: sys::CUfunction) -> driver::Result<Vec<i32>> {
    let get = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one number.
        unsafe { call!(cuFuncGetAttribute(&mut value, attribute, function)) }.map(|()| value)
    };
    ATTRIBUTES.into_iter().map(get).collect()
}

impl Kernel {
    pub fn new(
        function: sys::CUfunction,
        code: &code::Kernel,
        prints: bool,
        device: &Device,
    ) -> driver::Result<Self> {
        let attributes = attributes(function)?;
        let limits = ShapeLimits {
            grid: [
                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
            ]
            .map(|it| device.attribute(it)),
            block: [
                CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
                CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
                CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
            ]
            .map(|it| device.attribute(it)),
            threads: attributes[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK as usize] as u32,
            shared: attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as usize] as u32,
            static_shared: attributes[CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as usize] as u32,
            local: attributes[CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES as usize] as u32,
        };
        let end = |last: &gpushare_channel::Parameter| last.offset as usize + last.bytes as usize;
        Ok(Self {
            name: short(&code.name).into(),
            prints,
            function,
            argument_bytes: code.parameters.last().map_or(0, end),
            limits: Cell::new(limits),
            recent: Cell::new(None),
        })
    }

    pub fn attributes(&self) -> driver::Result<Vec<i32>> {
        attributes(self.function)
    }

    pub fn allow_shared(&self, bytes: i32) -> driver::Result {
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded, and the driver checks the size.
        unsafe { call!(cuFuncSetAttribute(self.function, attribute, bytes)) }?;
        self.limits.set(ShapeLimits { shared: bytes as u32, ..self.limits.get() });
        Ok(())
    }

    /// The most threads and dynamic shared memory that a launch may have.
    pub fn allowed(&self) -> (u32, u32) {
        (self.limits.get().threads, self.limits.get().shared)
    }

    /// Makes those what they were on another device, or says why they cannot be.
    pub fn allow(&self, threads: u32, shared: u32) -> Result<(), String> {
        let (name, (most_threads, most_shared)) = (&self.name, self.allowed());
        if threads > most_threads {
            return Err(format!(
                "kernel {name} may have {threads} threads in a block where it is, and only {most_threads} there"
            ));
        }
        if shared > most_shared && self.allow_shared(shared as i32).is_err() {
            return Err(format!(
                "kernel {name} cannot have its {shared} bytes of shared memory there"
            ));
        }
        self.limits.set(ShapeLimits { threads, shared, ..self.limits.get() });
        Ok(())
    }

    pub fn occupancy(&self, threads: i32, shared: u32) -> driver::Result<i32> {
        let (mut blocks, function, shared) = (0, self.function, shared as usize);
        // SAFETY: the function is loaded, and it writes one number.
        unsafe {
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                threads,
                shared
            ))
        }?;
        Ok(blocks)
    }

    pub fn launch(&self, shape: Shape, arguments: &[u8], on: &Stream) -> Result<(), Stop> {
        let refuse = |why: &dyn std::fmt::Display| {
            Stop::bad_value(format!("kernel {} cannot be launched: {why}", self.name))
        };
        shape.check(&self.limits.get()).map_err(|error| refuse(&error))?;
        if arguments.len() != self.argument_bytes {
            return Err(refuse(&format_args!(
                "it takes {} bytes of arguments",
                self.argument_bytes
            )));
        }
        let mut bytes = arguments.len();
        let mut buffer = [
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            arguments.as_ptr().cast_mut().cast(),
            ptr::without_provenance_mut(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw mut bytes).cast(),
            ptr::null_mut(),
        ];
        let extra = if arguments.is_empty() { ptr::null_mut() } else { buffer.as_mut_ptr() };
        let Shape { grid: [x, y, z], block: [i, j, k], shared } = shape;
        let (function, stream) = (self.function, on.raw());
        // SAFETY: the function is loaded, and the driver only reads the arguments, during the call.
        // The kernel is fenced, so no value of them reaches outside its window.
        unsafe {
            call!(cuLaunchKernel(
                function,
                x,
                y,
                z,
                i,
                j,
                k,
                shared,
                stream,
                ptr::null_mut(),
                extra
            ))
        }
        .map_err(Stop::Driver)
    }

    pub fn suspect(&self, tenant: &str) -> Suspect {
        let has_finished_before = self.recent.get().is_some();
        Suspect { tenant: tenant.into(), kernel: self.name.clone(), has_finished_before }
    }

    /// `None` until one has finished.
    pub fn estimate(&self, blocks: u64) -> Option<Duration> {
        let scaled = |(time, last): (Duration, u64)| {
            time * (blocks / last.max(1)).clamp(1, MOST_BLOCKS) as u32
        };
        self.recent.get().map(scaled)
    }

    pub fn note_finished(&self, blocks: u64, took: Duration) {
        let recent = self.recent.get().filter(|&(_, last)| last == blocks);
        self.recent.set(Some((recent.map_or(took, |(time, _)| (3 * time + took) / 4), blocks)));
    }
}
