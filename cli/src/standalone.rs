//! The front door to the node daemon on a machine without Kubernetes: it picks GPUs for a tenant
//! and furnishes its directory.

use std::cmp::Reverse;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpushare_node::layout::{DRIVER, LIBCUDA, LIBCUDARTS, LIBNVML, SHIMS};
use gpushare_node::{Devices, Error, Gpu, Libraries, Node, Reservation};
use gpushare_sim::Spec;
use gpushare_units::{Bytes, GpuUuid, Grant, Sandbox};
use gpushare_usage::{Owner, Report};

use crate::broker::Broker;
use crate::control::{Admitted, Request};
use crate::device::Device;
use crate::{BUNDLE, host};

/// What stands for a namespace in reports.
const NAMESPACE: &str = "standalone";
const RELEASE_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub enum Gpus {
    Real,
    /// For a command that asks for the CPU, and may later be moved to a GPU.
    RealIfAny,
    Simulated(Spec),
    None,
}

impl Gpus {
    /// With the driver's folder.
    fn open(self, state_dir: &Path) -> Result<(Devices, PathBuf)> {
        match self {
            Self::Real => {
                let driver = host::driver()?;
                let devices = Devices::open(&driver.join(LIBNVML)).map_err(|error| {
                    anyhow!("{error}. Check that nvidia-smi works, or pass --simulate h100 to use a simulated GPU")
                })?;
                Ok((devices, driver))
            }
            Self::RealIfAny => Self::Real.open(state_dir).or_else(|_| Self::None.open(state_dir)),
            Self::Simulated(spec) => {
                let driver = gpushare_node::simulate(state_dir, &spec, BUNDLE)?;
                Ok((Devices::open(&driver.join(LIBNVML))?, driver))
            }
            // The broker opens it only for a GPU.
            Self::None => Ok((Devices::without_gpus(), state_dir.join("no-driver"))),
        }
    }
}

pub struct Standalone {
    pub node: Node,
    /// Whether sandboxes and other tenants may share a GPU.
    pub mixes: bool,
    broker: Arc<Broker>,
    state_dir: PathBuf,
    libraries: Libraries,
    driver: PathBuf,
    simulated: Option<Spec>,
    admitting: Mutex<()>,
}

impl Standalone {
    pub fn start(state_dir: &Path, gpus: Gpus, cpu_memory: Option<Bytes>) -> Result<Self> {
        let (devices, driver) = gpus.open(state_dir)?;
        let simulated = if let Gpus::Simulated(spec) = gpus { Some(spec) } else { None };
        let half = || Bytes::mib(host::memory().0 / Bytes::mib(2).0);
        let node = Node::start(state_dir, devices.with_cpu(cpu_memory.unwrap_or_else(half)))?;
        node.keep_clear(&[]);
        let broker = Broker::new(state_dir, &driver)?;
        let starter = Arc::clone(&broker);
        node.start_broker_by(move || starter.start());
        account_for_tenants(&node);
        let libraries = Libraries::install(state_dir, BUNDLE)?;
        Ok(Self {
            node,
            mixes: false,
            broker,
            state_dir: state_dir.into(),
            libraries,
            driver,
            simulated,
            admitting: Mutex::new(()),
        })
    }

    /// For a private daemon, whose broker serves nobody else and whose log is about to be removed.
    pub fn stop_broker(&self) {
        let has_restarted = |report: Report| {
            let brokers = report.devices().filter_map(|device| device.broker.as_ref());
            brokers.chain(&report.hub).any(|broker| broker.restarts > 0)
        };
        if self.node.report().is_ok_and(has_restarted) {
            tracing::warn!("the broker has restarted{}", self.broker.last_words());
        }
        self.broker.stop();
    }

    fn one_at_a_time(&self) -> MutexGuard<'_, ()> {
        self.admitting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn device(&self, device: Device) -> Result<&Gpu> {
        let gpus = self.node.gpus();
        gpus.iter().chain([self.node.cpu()]).find(|it| device.is(it.uuid, it.index)).with_context(
            || {
                let names = gpus.iter().map(|gpu| gpu.index.to_string()).chain(["cpu".into()]);
                format!(
                    "this machine has no GPU {device}; its devices are {}",
                    Vec::from_iter(names).join(", ")
                )
            },
        )
    }

    pub fn begin_move(&self, name: &str, from: Option<GpuUuid>, to: GpuUuid) -> Result<(), Error> {
        let _one_at_a_time = self.one_at_a_time();
        self.node.begin_move(name, from, to, self.mixes)
    }

    /// A sandbox may take a while, during which others come and go.
    pub fn release(&self, name: &str) -> Result<(), Error> {
        loop {
            match self.try_release(name) {
                Err(Error::Leaving(_)) => thread::sleep(RELEASE_POLL),
                released => return released,
            }
        }
    }

    fn try_release(&self, name: &str) -> Result<(), Error> {
        let _one_at_a_time = self.one_at_a_time();
        let released = self.node.release(name);
        account_for_tenants(&self.node);
        released
    }

    /// A move changes what is reserved, and may end with nobody waiting for it.
    pub fn follow_moves(&self) {
        let _one_at_a_time = self.one_at_a_time();
        account_for_tenants(&self.node);
    }

    /// Removes the libraries of other versions that no tenant needs.
    pub fn prune(&self) {
        let _one_at_a_time = self.one_at_a_time();
        if let Err(error) = self.libraries.prune(|| Ok::<_, Error>(Vec::new())) {
            tracing::warn!("{error}");
        }
    }

    /// `gpushare run` keeps this file locked while its command runs, which outlasts any daemon.
    /// It holds that process's PID.
    pub fn lease(&self, name: &str) -> PathBuf {
        self.state_dir.join("tenants").join(name).join("lease")
    }

    /// The PID of the tenant's `gpushare run`.
    pub fn runner(&self, name: &str) -> Option<u32> {
        fs::read_to_string(self.lease(name)).ok()?.parse().ok()
    }

    pub fn report(&self) -> Result<Report, Error> {
        let node = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Ok(Report { node, simulated: self.simulated.is_some(), ..self.node.report()? })
    }

    pub fn admit(&self, request: &Request, runner: Option<u32>) -> Result<Admitted> {
        let one_at_a_time = self.one_at_a_time();
        let simulated = self.simulated.map(|spec| spec.to_string());
        if let Some(asked) =
            request.simulate.as_ref().filter(|&asked| Some(asked) != simulated.as_ref())
        {
            let has = simulated.map_or("real GPUs".into(), |spec| format!("simulated {spec}"));
            bail!(
                "the daemon in {} has {has}, not simulated {asked}; leave out --simulate or choose another --state-dir",
                self.state_dir.display()
            );
        }
        let name = &request.name;
        ensure!(
            !self.node.tenants().contains(name),
            "a tenant named {name} is running; choose another --name"
        );
        let directory = self.node.admit(name, &self.place(request)?)?;
        if let Err(error) = self.furnish(request, &directory, runner) {
            drop(one_at_a_time);
            self.release(name)?;
            return Err(error).with_context(|| format!("cannot prepare {}", directory.display()));
        }
        account_for_tenants(&self.node);
        Ok(Admitted { directory, lease: self.lease(name), simulated })
    }

    /// Takes the GPUs with the fewest tenants, then the most free memory, so that commands started
    /// by hand spread out.
    fn place(&self, request: &Request) -> Result<Grant> {
        let candidates = match request.device {
            Some(device) => std::slice::from_ref(self.device(device)?),
            None => self.node.gpus(),
        };
        let (wanted, present) = (request.gpus, candidates.len());
        ensure!(present > 0, "this daemon has no GPU; add --isolation sandbox --device cpu");
        ensure!(
            wanted <= present,
            "--gpus is {wanted}, and this machine has {present}; ask for fewer"
        );
        let mut grant = Grant {
            gpus: Vec::new(),
            memory: request.memory,
            compute: request.compute,
            bounds: request.bounds,
            sandbox: request.sandbox.map(|it| Sandbox { multi_gpu: request.multi_gpu, ..it }),
        };
        let (mut fitting, mut refusals) = (Vec::new(), Vec::new());
        for gpu in candidates {
            let room = self.node.room(gpu);
            let fault = self.node.fault(gpu).map(|fault| Error::Faulty { gpu: gpu.uuid, fault });
            let mixing = || if self.mixes { Ok(()) } else { room.check_unmixed(gpu, &grant) };
            match fault.map_or_else(|| room.check(gpu, &grant), Err).and_then(|()| mixing()) {
                Err(Error::NoCpu) => bail!(
                    "the daemon has --cpu-memory 0; start it with more, or leave out --device"
                ),
                Ok(()) => fitting.push((room, gpu)),
                Err(refusal) => refusals.push(refusal.to_string()),
            }
        }
        ensure!(
            fitting.len() >= wanted,
            "no room: {}. Lower --memory or --compute, or wait for a tenant to end",
            refusals.join("; ")
        );
        fitting.sort_by_key(|(room, gpu)| (room.tenants, Reverse(room.memory), gpu.index));
        fitting.truncate(wanted);
        fitting.sort_by_key(|(_, gpu)| gpu.index);
        grant.gpus = fitting.iter().map(|(_, gpu)| gpu.uuid).collect();
        Ok(grant)
    }

    fn furnish(
        &self,
        request: &Request,
        directory: &Path,
        runner: Option<u32>,
    ) -> std::io::Result<()> {
        let (lease, ours) = (self.lease(&request.name), &self.libraries);
        fs::write(lease, runner.map(|pid| pid.to_string()).unwrap_or_default())?;
        let shims = directory.join(SHIMS);
        fs::create_dir(&shims)?;
        let (cuda, nvml) = if request.sandbox.is_some() {
            for name in LIBCUDARTS.into_iter().chain(["libcudart.so"]) {
                symlink(ours.cudart(), shims.join(name))?;
            }
            (ours.sandbox_cuda(), ours.sandbox_nvml())
        } else {
            symlink(&self.driver, directory.join(DRIVER))?;
            (ours.cuda_shim(), ours.nvml_shim())
        };
        for (shim, soname) in [(cuda, LIBCUDA), (nvml, LIBNVML)] {
            // cudarc, Triton and Numba open the name without a version.
            for name in [soname, soname.trim_end_matches(".1")] {
                symlink(shim, shims.join(name))?;
            }
        }
        Ok(())
    }
}

fn account_for_tenants(node: &Node) {
    let reserve = |name: String| {
        let owner =
            || Owner { namespace: NAMESPACE.into(), pod: name.clone(), share: String::new() };
        node.introduce(&name, owner);
        Some(Reservation { namespace: NAMESPACE.into(), grant: node.grant(&name)? })
    };
    node.reserve(&Vec::from_iter(node.tenants().into_iter().filter_map(reserve)));
}
