//! Programs that run in sandboxes, and time what they see.

use std::ffi::CString;
use std::hint::black_box;
use std::sync::mpsc;
use std::time::Instant;
use std::{io, thread};

use anyhow::{Result, ensure};
use clap::Subcommand;
use gpushare_cuda_abi::driver::{CUdeviceptr, CUmodule, CUstream};

use super::kernels::{PTX, THREADS};
use super::native::{self, CASES};
use crate::driver::{Driver, check};
use crate::median;

const REPEATS: usize = 3;
/// Of a round of `Naps`: so many chains, of so many kernels, of so many milliseconds.
pub const CHAINS: usize = 8;
pub const LINKS: usize = 3;
pub const NAP_MS: u64 = 20;

#[derive(Subcommand)]
pub enum Probe {
    /// From one line of input to the next, run kernels one by one; then print the seconds of each
    Pulse {
        /// Memory to hold, and to check at each second line
        mib: usize,
        /// The length of each kernel
        milliseconds: u64,
    },
    /// Run independent chains of kernels again and again, and print the seconds of each round
    Naps,
    /// Print the seconds that some kernels take, and the same loops in Rust
    Compute,
}

struct Gpu {
    driver: Driver,
    module: CUmodule,
    stream: CUstream,
}

impl Gpu {
    fn open() -> Result<Self> {
        let driver = Driver::open()?;
        let mut module = CUmodule::default();
        check((driver.cuModuleLoadData)(&mut module, CString::new(PTX)?.as_ptr()))?;
        Ok(Self { stream: driver.stream()?, module, driver })
    }

    fn launch(&self, name: &str, threads: u64, arguments: &[u64]) -> Result<()> {
        let (mut kernel, name) = (Default::default(), CString::new(name)?);
        check((self.driver.cuModuleGetFunction)(&mut kernel, self.module, name.as_ptr()))?;
        let (blocks, each) = ((threads / THREADS) as u32, THREADS as u32);
        let pointers = Vec::from_iter(arguments);
        let (launch, stream) = (self.driver.cuLaunchKernel, self.stream);
        check(launch(kernel, blocks, 1, 1, each, 1, 1, 0, stream, pointers.as_ptr(), 0))
    }

    /// The seconds from the first of the launches until all have ended.
    fn time(&self, launches: impl FnOnce() -> Result<()>) -> Result<f64> {
        let began = Instant::now();
        launches()?;
        check((self.driver.cuStreamSynchronize)(self.stream))?;
        Ok(began.elapsed().as_secs_f64())
    }

    fn upload(&self, floats: &[f32]) -> Result<CUdeviceptr> {
        let (pointer, bytes) = (self.driver.allocate(size_of_val(floats))?, size_of_val(floats));
        check((self.driver.cuMemcpyHtoD)(pointer, floats.as_ptr().cast(), bytes))?;
        Ok(pointer)
    }

    fn download(&self, pointer: CUdeviceptr, count: usize) -> Result<Vec<f32>> {
        let mut floats = vec![0f32; count];
        check((self.driver.cuMemcpyDtoH)(floats.as_mut_ptr().cast(), pointer, 4 * count))?;
        Ok(floats)
    }
}

pub fn run(probe: &Probe) -> Result<()> {
    let gpu = Gpu::open()?;
    match *probe {
        Probe::Pulse { mib, milliseconds } => pulse(&gpu, mib, milliseconds),
        Probe::Naps => naps(&gpu),
        Probe::Compute => compute(&gpu),
    }
}

fn pulse(gpu: &Gpu, mib: usize, milliseconds: u64) -> Result<()> {
    let mut held = Vec::from_iter((0..mib << 18).map(|index| index as f32));
    let pointer = gpu.upload(&held)?;
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|_| sender.send(())));
    println!("ready");
    while lines.recv().is_ok() {
        let mut beats = Vec::new();
        while beats.is_empty() || lines.try_recv() == Err(mpsc::TryRecvError::Empty) {
            beats.push(gpu.time(|| gpu.launch("nap", THREADS, &[pointer, milliseconds]))?);
            held[0] += 1.0;
        }
        ensure!(gpu.download(pointer, held.len())? == held, "the memory has changed");
        println!("{}", serde_json::to_string(&beats)?);
    }
    Ok(())
}

fn naps(gpu: &Gpu) -> Result<()> {
    let counters = (0..CHAINS).map(|_| gpu.upload(&[0.0])).collect::<Result<Vec<_>>>()?;
    for round in 1.. {
        let mut all = counters.iter().cycle().take(CHAINS * LINKS);
        let seconds =
            gpu.time(|| all.try_for_each(|&it| gpu.launch("nap", THREADS, &[it, NAP_MS])))?;
        let counter = gpu.download(counters[round % CHAINS], 1)?;
        ensure!(counter == [(round * LINKS) as f32], "{counter:?} kernels ran in {round} rounds");
        println!("{seconds}");
    }
    Ok(())
}

fn compute(gpu: &Gpu) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = || Vec::from_iter((0..native::FLOATS).map(|_| 30.0 + 60.0 * rng.f32()));
    let (inputs, mut expected) = ([random(), random()], random());
    let [a, b, result] = [&inputs[0], &inputs[1], &expected].map(|floats| gpu.upload(floats));
    let (pointers, result) = ([a?, b?], result?);
    let mut times = Vec::new();
    for case in CASES {
        let arguments = [&pointers[..case.inputs], &[result], case.counts].concat();
        let on_device = |_| gpu.time(|| gpu.launch(case.name, native::FLOATS, &arguments));
        let on_device = median((0..REPEATS).map(on_device).collect::<Result<_>>()?);
        let in_rust = |_| {
            let began = Instant::now();
            (case.in_rust)(black_box(&inputs), black_box(&mut expected));
            began.elapsed().as_secs_f64()
        };
        times.push([on_device, median((0..REPEATS).map(in_rust).collect())]);
        for (got, expected) in gpu.download(result, expected.len())?.into_iter().zip(&expected) {
            let is_near = (got - expected).abs() <= 1e-4 * expected.abs().max(10.0);
            ensure!(is_near, "{} gave {got}, not {expected}", case.name);
        }
    }
    println!("{}", serde_json::to_string(&times)?);
    Ok(())
}
