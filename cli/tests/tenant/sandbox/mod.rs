//! Sandboxes: ordinary programs work in one, and faulty ones harm no neighbour.

mod api;
mod channel;
mod cpu;
mod handover;
mod isolation;
mod kernels;
mod limits;
mod move_command;
mod nvidia;
mod raw;
mod requests;
mod runaways;
mod shares;
mod spread;
mod strays;

use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use gpushare_cuda_abi::driver::*;
use tempfile::NamedTempFile;

use crate::MI;
use crate::machine::{Machine, Tenant};
use crate::probe::{Probe, code, compiled, eventually, ok};

/// What each word of a neighbour's data holds.
const SECRET: u32 = 0x5ec2_e7ed;
const SECRET_BYTES: u64 = 4096;
const LONGEST_STALL: Duration = Duration::from_secs(1);

static NEIGHBOUR: LazyLock<PathBuf> = LazyLock::new(|| compiled("sandbox/neighbour.c"));

/// neighbour.c, in a sandbox of its own.
struct Neighbour {
    program: Probe,
    /// The address of its secrets, which is as good in any sandbox's kernel: they share a context.
    secrets: u64,
}

impl Neighbour {
    fn on(machine: &Machine) -> Self {
        Self::with(machine, "--memory 64Mi")
    }

    fn with(machine: &Machine, flags: &str) -> Self {
        let mut run = machine.run(&format!("--isolation sandbox --name neighbour {flags}"));
        let mut program = Probe::start(run.arg(&*NEIGHBOUR));
        Self { secrets: program.ask("")[0], program }
    }

    /// It would have ended at an error or a wrong byte.
    #[track_caller]
    fn is_unharmed(&mut self, by: &str) {
        println!("asking the neighbour, after {by}");
        let stall = Duration::from_micros(self.program.ask("")[1]);
        assert!(stall < LONGEST_STALL, "{by} stalled the neighbour for {stall:?}");
        assert_eq!(self.program.said(), [""; 0], "{by}");
    }
}

/// A sandbox of 64 MiB, unless the flags say otherwise. Its first process has not started CUDA.
fn sandbox(machine: &Machine, flags: &str) -> Tenant {
    let memory = if flags.contains("--memory") { "" } else { "--memory 64Mi" };
    machine.tenant(&format!("--isolation sandbox {memory} {flags}"))
}

fn file_of(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// One of [`kernels`], loaded in a probe's context.
#[derive(Clone, Copy)]
struct Loaded {
    function: u64,
    out: u64,
}

impl Probe {
    #[track_caller]
    fn load(&mut self, name: &str, body: &str) -> Loaded {
        let source = file_of(kernels::ptx(name, body).as_bytes());
        let module = ok!(self, "cuModuleLoad [] '{}", source.path().display());
        let function = ok!(self, "cuModuleGetFunction [] {module} '{name}");
        let out = ok!(self, "cuMemAlloc_v2 [] 4096");
        ok!(self, "cuMemsetD8_v2 {out} 0 4096");
        Loaded { function, out }
    }

    #[track_caller]
    fn launch(&mut self, kernel: Loaded, target: u64, [blocks, threads]: [u32; 2]) {
        let Loaded { function, out } = kernel;
        let arguments = file_of([target, out].map(u64::to_le_bytes).as_flattened());
        let first = ok!(self, "keep {}", arguments.path().display());
        ok!(
            self,
            "cuLaunchKernel {function} {blocks} 1 1 {threads} 1 1 0 0 [{first},{}] 0",
            first + 8
        );
    }

    /// Launches [`kernels::DOZES`], and returns once it runs.
    fn doze(&mut self) {
        let (kernel, stream) = (self.load("dozer", kernels::DOZES), self.side_stream());
        let seen = ok!(self, "cuMemAllocHost_v2 [] 8");
        ok!(self, "cuCtxSynchronize");
        self.launch(kernel, 0, [1, 1]);
        eventually("the kernel began", || {
            ok!(self, "cuMemcpyDtoHAsync_v2 {seen} {} 4 {stream}", kernel.out);
            ok!(self, "cuStreamSynchronize {stream}");
            self.ask(&format!("memcpy [] {seen} 4"))[1] == 1
        });
    }

    fn side_stream(&mut self) -> u64 {
        ok!(self, "cuStreamCreate [] {CU_STREAM_NON_BLOCKING}")
    }

    fn ending(&mut self) -> CUresult {
        code!(self, "cuCtxSynchronize") as CUresult
    }

    #[track_caller]
    fn word_at(&mut self, address: u64) -> u32 {
        ok!(self, "cuMemcpyDtoH_v2 [] {address} 4") as u32
    }

    #[track_caller]
    fn one_line(&mut self) -> String {
        let [line] = self.said().try_into().unwrap();
        line
    }

    #[track_caller]
    fn reset(&mut self) {
        ok!(self, "cuDevicePrimaryCtxReset_v2 0");
        self.context();
    }

    #[track_caller]
    fn computes(&mut self) {
        let kernel = self.load("honest", "");
        self.launch(kernel, 0, [1, 1]);
        assert_eq!(self.word_at(kernel.out), 7);
    }
}
