//! One device's process, and what the node daemon may order it to do.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use gpushare_broker_api::{Answer, Arrival, Count, MOST_SANDBOXES, Order, leg_directory};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_protocol::Listener;
use gpushare_units::{GpuUuid, Grant};

use crate::door::Door;
use crate::gpu::{Gpu, exit};
use crate::moving::{self, Arrivals, Line};
use crate::orders::{Orders, Servant};
use crate::tenant::Tenant;
use crate::{lock, supervisor};

struct Worker {
    gpu: &'static Gpu,
    state_dir: PathBuf,
    doors: BTreeMap<String, Door>,
    arrivals: Arrivals,
}

pub fn run(uuid: GpuUuid, state_dir: &Path, driver: &Path) -> anyhow::Result<()> {
    let orders = Orders::from_supervisor()?;
    let gpu = match Gpu::open(uuid, state_dir, driver) {
        Ok(gpu) => gpu,
        Err(error) => {
            supervisor::start_again_without_peers(uuid, &error);
            orders.refuse_first(&error)?;
            return Err(error);
        }
    };
    tracing::info!("the broker of {uuid} is ready");
    let (doors, arrivals) = Default::default();
    orders.serve(&gpu.daemon, &mut Worker { gpu, state_dir: state_dir.into(), doors, arrivals });
    exit(0)
}

impl Servant for Worker {
    fn obey(&mut self, order: Order, file: Option<OwnedFd>) -> anyhow::Result<Answer> {
        let socket = || file.context("the order came with no socket");
        match order {
            Order::Serve { name, grant } => {
                ensure!(self.arrivals.of(&name) != Arrival::Pending, "it is still on its way here");
                self.serve(name, &grant, socket()?.into(), false)?
            }
            Order::ServeLeg { name, grant } => {
                let directory = self.leg_directory(&name)?;
                DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
                if self.doors.contains_key(&name) {
                    self.admit(&name, &grant, true)?;
                } else {
                    self.serve(name, &grant, Listener::bind(&directory)?, true)?
                }
            }
            Order::Receive { name, grant } => {
                let line = Line::new(socket()?);
                ensure!(self.tenant(&name).is_none(), "it has a sandbox of that name already");
                let begun = self.arrivals.begin(self.admit(&name, &grant, false)?, line);
                begun.inspect_err(|_| _ = self.release(&name))?
            }
            Order::Send { name } => {
                let tenant = self.tenant(&name).context("it has no sandbox of that name")?;
                moving::depart(tenant, Line::new(socket()?))?
            }
            Order::Departure { name } => {
                let cause = self.tenant(&name).and_then(|it| it.members.why_they_stayed());
                return Ok(Answer::Arrival(cause.map_or(Arrival::Pending, Arrival::Failed)));
            }
            Order::Arrival { name } => return Ok(Answer::Arrival(self.arrivals.of(&name))),
            Order::Release { name } => {
                return Ok(Answer::Counts(Vec::from_iter(self.release(&name))));
            }
            Order::Count => {
                return Ok(Answer::Counts(
                    self.gpu.tenants().iter().map(|it| it.count()).collect(),
                ));
            }
            Order::Spread { .. } | Order::Legs { .. } => bail!("that order is for the hub"),
        }
        Ok(Answer::Served)
    }

    fn is_needed(&self) -> bool {
        self.gpu.tenants().iter().any(|tenant| tenant.processes.used() > 0)
    }

    fn stop(&self) {
        let line = "this GPU's broker has been stopped, and its memory is lost; run again";
        self.gpu.tenants().iter().for_each(|tenant| tenant.members.end(CUDA_ERROR_UNKNOWN, line));
    }
}

impl Worker {
    fn tenant(&self, name: &str) -> Option<Arc<Tenant>> {
        lock(&self.gpu.tenants).get(name).cloned()
    }

    fn leg_directory(&self, name: &str) -> anyhow::Result<PathBuf> {
        ensure!(Path::new(name).file_name() == Some(name.as_ref()), "{name:?} is not a name");
        Ok(leg_directory(&self.state_dir, name, self.gpu.device.uuid))
    }

    fn serve(
        &mut self,
        name: String,
        grant: &Grant,
        listener: Listener,
        is_leg: bool,
    ) -> anyhow::Result<()> {
        let tenant = self.admit(&name, grant, is_leg)?;
        self.doors.insert(name, Door::open(tenant, listener)?);
        Ok(())
    }

    /// Makes the tenant, or resizes it.
    fn admit(&self, name: &str, grant: &Grant, is_leg: bool) -> anyhow::Result<Arc<Tenant>> {
        let sandbox = grant.sandbox.context("the grant is not a sandbox's")?;
        ensure!(grant.gpus == [self.gpu.device.uuid], "the grant is for another GPU");
        let tenant = {
            let mut tenants = lock(&self.gpu.tenants);
            ensure!(
                tenants.len() < MOST_SANDBOXES || tenants.contains_key(name),
                "a GPU takes at most {MOST_SANDBOXES} sandboxes"
            );
            let new = || Tenant::new(self.gpu, name, grant.bounds, sandbox, is_leg);
            tenants.entry(name.into()).or_insert_with(new).clone()
        };
        ensure!(tenant.is_leg == is_leg, "it has another kind of sandbox of that name");
        tenant.resize(grant.memory, grant.compute);
        Ok(tenant)
    }

    fn release(&mut self, name: &str) -> Option<Count> {
        self.doors.remove(name);
        self.arrivals.forget(name);
        let _ = self.leg_directory(name).map(fs::remove_dir_all);
        let tenant = lock(&self.gpu.tenants).remove(name)?;
        tenant.members.end(CUDA_ERROR_UNKNOWN, "this sandbox has ended, and its memory is freed");
        tenant.await_vacancy();
        Some(tenant.count())
    }
}
