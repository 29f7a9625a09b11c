//! `gpushare run`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use gpushare_node::layout::{DRIVER, LIBCUDA, LIBNVML, SHIMS};
use gpushare_units::{
    Bounds, Bytes, Compute, DevicePolicy, Grant, Isolation, KernelTimeout, MaxWait, MultiGpu,
    Priority, Sandbox,
};

use crate::child::{Ending, Supervisor};
use crate::control::{self, Admitted, Answer, CONTROL, Request};
use crate::device::Device;
use crate::standalone::{Gpus, Standalone};
use crate::{daemon, host, moving, observe};

/// The daemon may first have to take GPUs back from borrowers, for us and for others before us.
const ADMISSION_PATIENCE: Duration = Duration::from_secs(30);
/// How long to wait for the daemon to free our room, so that the next `run` finds it.
const RELEASE_PATIENCE: Duration = Duration::from_millis(500);
/// The broker may first have to stop its kernels.
const SANDBOX_RELEASE_PATIENCE: Duration = Duration::from_secs(6);

pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

#[derive(clap::Args)]
pub struct Arguments {
    /// The quota on each GPU, contexts included, such as 4Gi
    #[arg(long, value_name = "SIZE", value_parser = Bytes::parse_quota, allow_hyphen_values = true)]
    memory: Bytes,
    /// Percent of each GPU's time to reserve, and the most to use
    #[arg(
        long,
        value_name = "REQUEST[:LIMIT]",
        default_value = "0:100",
        allow_hyphen_values = true
    )]
    compute: Compute,
    /// Who goes first, and who gets idle time
    #[arg(long, value_name = "high|normal|low", default_value = "normal")]
    priority: Priority,
    /// The longest that the command's work should wait for the device, such as 20ms
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    max_wait: Option<MaxWait>,
    /// How many GPUs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = parse_gpus)]
    gpus: u8,
    /// Start on this device; only a sandbox can run on the CPU [default: the GPU with the fewest tenants]
    #[arg(long, value_name = "INDEX|UUID|cpu")]
    device: Option<Device>,
    /// With process the command has the driver; in a sandbox, a broker checks and runs all its work
    #[arg(long, value_name = "process|sandbox", default_value = "process")]
    isolation: Isolation,
    /// Keep kernels and copies within the command's memory: check reports a stray access, mask wraps it [default: none, and check in a sandbox]
    #[arg(long, value_name = "none|check|mask")]
    bounds: Option<Bounds>,
    /// How long one kernel may run in a sandbox, from 100ms to 60s [default: 10s]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    kernel_timeout: Option<KernelTimeout>,
    /// Show a sandbox's GPUs to the command as one, and spread its kernels over them
    #[arg(long)]
    multi_gpu: bool,
    /// With --multi-gpu, how each kernel's GPU is chosen: balanced, round-robin, least-busy, least-bytes, fastest-source or slowest-source [default: balanced]
    #[arg(long, value_name = "POLICY")]
    device_policy: Option<DevicePolicy>,
    /// With --multi-gpu, also borrow GPUs while they are idle
    #[arg(long)]
    elastic: bool,
    /// The tenant's name [default: run-PID]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    #[command(flatten)]
    node: daemon::Arguments,
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Arguments {
    fn isolation(&self) -> Result<(Bounds, Option<Sandbox>)> {
        if self.isolation == Isolation::Process {
            ensure!(
                self.kernel_timeout.is_none(),
                "only a sandbox's kernels can be stopped; add --isolation sandbox, or leave out --kernel-timeout"
            );
            return Ok((self.bounds.unwrap_or_default(), None));
        }
        let (bounds, least) = (self.bounds.unwrap_or(Bounds::Check), Sandbox::LEAST_MEMORY);
        ensure!(
            !bounds.is_none(),
            "a sandbox's kernels are always fenced; write --bounds check or mask"
        );
        ensure!(
            self.gpus == 1 || self.multi_gpu,
            "a sandbox has one GPU; leave out --gpus, add --multi-gpu to make one of several, or write --isolation process"
        );
        ensure!(self.memory >= least, "a sandbox needs at least {least}; raise --memory");
        let kernel_timeout = self.kernel_timeout.unwrap_or_default();
        Ok((bounds, Some(Sandbox { kernel_timeout, ceiling: self.memory, multi_gpu: None })))
    }

    fn multi_gpu(&self) -> Result<Option<MultiGpu>> {
        if !self.multi_gpu {
            ensure!(
                !self.elastic,
                "only a virtual GPU can borrow GPUs; add --multi-gpu, or leave out --elastic"
            );
            ensure!(
                self.device_policy.is_none(),
                "only a virtual GPU chooses among GPUs; add --multi-gpu, or leave out --device-policy"
            );
            return Ok(None);
        }
        ensure!(
            self.isolation == Isolation::Sandbox,
            "only a sandbox can have a virtual GPU; add --isolation sandbox, or leave out --multi-gpu"
        );
        Ok(Some(MultiGpu { policy: self.device_policy.unwrap_or_default(), elastic: self.elastic }))
    }

    fn device(&self) -> Result<Option<Device>> {
        ensure!(
            self.device.is_none() || self.gpus == 1,
            "--device names one device, and --gpus is {}; leave out one of them",
            self.gpus
        );
        if self.device == Some(Device::CPU) {
            ensure!(
                self.isolation == Isolation::Sandbox,
                "only a sandbox can run on the CPU; add --isolation sandbox"
            );
        }
        Ok(self.device)
    }
}

fn parse_gpus(text: &str) -> Result<u8, String> {
    let count = text.trim().parse().ok();
    let count = count.filter(|&count| (1..=Grant::MOST_GPUS).contains(&usize::from(count)));
    count.ok_or_else(|| {
        let most = Grant::MOST_GPUS;
        format!(
            "write a whole number from 1 to {most}; --memory and --compute ask for a part of each"
        )
    })
}

fn parse_name(name: &str) -> gpushare_node::Result<String> {
    gpushare_node::check_name(name).map(|()| name.into())
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let (multi_gpu, device) = (arguments.multi_gpu()?, arguments.device()?);
    let (bounds, sandbox) = arguments.isolation()?;
    let request = Request {
        name: arguments.name.clone().unwrap_or_else(|| format!("run-{}", std::process::id())),
        memory: arguments.memory,
        compute: arguments.compute.with_urgency(arguments.priority, arguments.max_wait),
        gpus: arguments.gpus.into(),
        bounds,
        sandbox,
        multi_gpu,
        device,
        simulate: arguments.node.simulate.map(|spec| spec.to_string()),
    };
    let state_dir = host::state_dir(arguments.node.state_dir.as_deref())?;
    let ending = match control::connect(&state_dir, CONTROL)? {
        Some(daemon) => join(&daemon, &request, &arguments.command)?,
        None => {
            let supervisor = Supervisor::new()?;
            let private = tempfile::Builder::new().prefix(host::PRIVATE).tempdir_in(&state_dir);
            let private =
                private.with_context(|| format!("cannot write in {}", state_dir.display()))?;
            let real = if device == Some(Device::CPU) { Gpus::RealIfAny } else { Gpus::Real };
            let gpus = arguments.node.simulate.map_or(real, Gpus::Simulated);
            let door = Arc::new(Standalone::start(private.path(), gpus, None)?);
            let ending = door.admit(&request, Some(std::process::id())).and_then(|admitted| {
                moving::desk::open(&door, private.path())?;
                observe::start(&door, private.path())?;
                supervisor.run(&mut as_tenant(&arguments.command, &request, &admitted))
            });
            door.stop_broker();
            ending?
        }
    };
    Ok(ending.pass_on())
}

fn join(daemon: &UnixStream, request: &Request, command: &[OsString]) -> Result<Ending> {
    control::send(daemon, request).context("cannot ask the daemon")?;
    let answer: Answer = control::receive_within(daemon, Some(ADMISSION_PATIENCE))
        .context("the daemon does not answer")?;
    let admitted = answer.map_err(|refusal| anyhow!(refusal))?;
    let lease = File::open(&admitted.lease)
        .with_context(|| format!("cannot open {}", admitted.lease.display()))?;
    lease.lock()?;
    daemon.shutdown(Shutdown::Write)?;
    let ending = Supervisor::new()?.run(&mut as_tenant(command, request, &admitted));
    drop(lease);
    let patience = request.sandbox.map_or(RELEASE_PATIENCE, |_| SANDBOX_RELEASE_PATIENCE);
    let _ = daemon.set_read_timeout(Some(patience));
    let _ = std::io::copy(&mut &*daemon, &mut std::io::sink());
    ending
}

fn as_tenant(words: &[OsString], request: &Request, admitted: &Admitted) -> Command {
    let shims = admitted.directory.join(SHIMS);
    let mut folders = vec![shims.clone()];
    if let Some(spec) = &admitted.simulated {
        eprintln!("gpushare: running on simulated GPUs ({spec})");
        folders.extend(request.sandbox.is_none().then(|| admitted.directory.join(DRIVER)));
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command.env(
        "LD_PRELOAD",
        prepended("LD_PRELOAD", &[LIBCUDA, LIBNVML].map(|name| shims.join(name))),
    );
    command.env("LD_LIBRARY_PATH", prepended("LD_LIBRARY_PATH", &folders));
    // Inside a tenant this variable counts the tenant's GPUs; ours counted the machine's.
    if env::var_os(VISIBLE_DEVICES).is_some() {
        eprintln!("gpushare: ignoring {VISIBLE_DEVICES}, since the daemon chooses the GPUs");
    }
    let visible = if request.sandbox.is_some() { 1 } else { request.gpus };
    command.env(VISIBLE_DEVICES, Vec::from_iter((0..visible).map(|gpu| gpu.to_string())).join(","));
    command
}

pub fn prepended(variable: &str, ours: &[impl AsRef<OsStr>]) -> OsString {
    let theirs = env::var_os(variable).filter(|value| !value.is_empty());
    let parts = ours.iter().map(AsRef::as_ref).chain(theirs.as_deref());
    Vec::from_iter(parts).join(":".as_ref())
}
