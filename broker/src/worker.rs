//! One device's process, and what the node daemon may order it to do.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use gpushare_broker_api::{Answer, Count, MOST_SANDBOXES, Order};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_units::{GpuUuid, Grant};

use crate::door::Door;
use crate::gpu::{Gpu, exit};
use crate::lock;
use crate::orders::{Orders, Servant};
use crate::tenant::Tenant;

const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

struct Worker {
    gpu: &'static Gpu,
    doors: BTreeMap<String, Door>,
}

pub fn run(uuid: GpuUuid, state_dir: &Path, driver: &Path) -> anyhow::Result<()> {
    let orders = Orders::from_supervisor()?;
    let gpu = match Gpu::open(uuid, state_dir, driver) {
        Ok(gpu) => gpu,
        Err(error) => {
            orders.refuse_first(&error)?;
            return Err(error);
        }
    };
    tracing::info!("the broker of {uuid} is ready");
    orders.serve(&gpu.daemon, &mut Worker { gpu, doors: BTreeMap::new() });
    exit(0)
}

impl Servant for Worker {
    fn obey(&mut self, order: Order, file: Option<OwnedFd>) -> anyhow::Result<Answer> {
        Ok(match order {
            Order::Serve { name, grant } => {
                self.admit(name, &grant, file).map(|()| Answer::Served)?
            }
            Order::Release { name } => Answer::Counts(Vec::from_iter(self.release(&name))),
            Order::Count => {
                Answer::Counts(self.gpu.tenants().iter().map(|tenant| tenant.count()).collect())
            }
            _ => bail!("that order is not for a device's broker"),
        })
    }

    fn is_needed(&self) -> bool {
        self.gpu.tenants().iter().any(|tenant| tenant.processes.used() > 0)
    }

    fn stop(&self) {
        let line = "this GPU's broker has been stopped, and its memory is lost; run again";
        self.gpu.tenants().iter().for_each(|tenant| tenant.end(CUDA_ERROR_UNKNOWN, line));
    }
}

impl Worker {
    fn admit(
        &mut self,
        name: String,
        grant: &Grant,
        listener: Option<OwnedFd>,
    ) -> anyhow::Result<()> {
        let listener = listener.context("the order came with no socket")?;
        let sandbox = grant.sandbox.context("the grant is not a sandbox's")?;
        ensure!(grant.gpus == [self.gpu.device.uuid], "the grant is for another GPU");
        let tenant = {
            let mut tenants = lock(&self.gpu.tenants);
            ensure!(
                tenants.len() < MOST_SANDBOXES || tenants.contains_key(&name),
                "a GPU takes at most {MOST_SANDBOXES} sandboxes"
            );
            let new = || Tenant::new(self.gpu, &name, grant.bounds, sandbox);
            tenants.entry(name.clone()).or_insert_with(new).clone()
        };
        tenant.resize(grant.memory, grant.compute);
        self.doors.insert(name, Door::open(tenant, listener.into())?);
        Ok(())
    }

    fn release(&mut self, name: &str) -> Option<Count> {
        self.doors.remove(name);
        let tenant = lock(&self.gpu.tenants).remove(name)?;
        tenant.end(CUDA_ERROR_UNKNOWN, "this sandbox has ended, and its memory is freed");
        let began = Instant::now();
        while tenant.processes.used() > 0 && began.elapsed() < RELEASE_PATIENCE {
            thread::sleep(Duration::from_millis(2));
        }
        Some(tenant.count())
    }
}
