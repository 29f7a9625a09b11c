//! One GPU's process. Its first thread obeys the node daemon.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use gpushare_broker_api::{self as api, Answer, Count, MOST_SANDBOXES, Order};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_protocol::Channel;
use gpushare_units::{GpuUuid, Grant};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::door::Door;
use crate::gpu::{Gpu, exit};
use crate::lock;
use crate::tenant::Tenant;

const RELEASE_PATIENCE: Duration = Duration::from_secs(5);
/// How often a worker that nobody may need looks whether that is so.
const UNNEEDED: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
const FIRST_ORDER_PATIENCE: Duration = Duration::from_secs(5);

struct Worker {
    gpu: &'static Gpu,
    doors: BTreeMap<String, Door>,
}

pub fn run(uuid: GpuUuid, driver: &Path) -> anyhow::Result<()> {
    let supervisor = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let gpu = match Gpu::open(uuid, driver) {
        Ok(gpu) => gpu,
        Err(error) => {
            refuse_first_order(&supervisor, &error)?;
            return Err(error);
        }
    };
    tracing::info!("the broker of {uuid} is ready");
    Worker { gpu, doors: BTreeMap::new() }.serve(&supervisor);
    exit(0)
}

fn refuse_first_order(supervisor: &Channel, error: &anyhow::Error) -> anyhow::Result<()> {
    let (_, daemon) = supervisor.receive_packet(&mut [0], FIRST_ORDER_PATIENCE)?;
    let daemon = Channel::from(daemon.context("the supervisor passed no connection")?);
    let _ = api::receive::<Order>(&daemon, FIRST_ORDER_PATIENCE);
    Ok(api::send(&daemon, &Answer::Refused(format!("{error:#}")), None)?)
}

impl Worker {
    fn serve(&mut self, supervisor: &Channel) {
        let mut daemon: Option<Arc<Channel>> = None;
        loop {
            let files = daemon.iter().map(|it| it.as_fd()).chain([supervisor.as_fd()]);
            let mut files =
                Vec::from_iter(files.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            let is_quiet = poll(&mut files, daemon.is_none().then_some(&UNNEEDED)) == Ok(0);
            if is_quiet && self.gpu.tenants().iter().all(|tenant| tenant.processes.used() == 0) {
                return;
            }
            match supervisor.receive_packet(&mut [0], Duration::ZERO) {
                Ok((_, file)) => daemon = file.map(|file| Arc::new(file.into())),
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(_) => {
                    let line =
                        "this GPU's broker has been stopped, and its memory is lost; run again";
                    return self
                        .gpu
                        .tenants()
                        .iter()
                        .for_each(|it| it.end(CUDA_ERROR_UNKNOWN, line));
                }
            }
            self.gpu.set_daemon(daemon.clone());
            if daemon.take_if(|daemon| self.answer(daemon).is_err()).is_some() {
                self.gpu.set_daemon(None);
            }
        }
    }

    fn answer(&mut self, daemon: &Channel) -> io::Result<()> {
        let answer = match api::receive(daemon, Duration::ZERO) {
            Ok((Order::Serve { name, grant }, listener)) => self
                .admit(name, &grant, listener)
                .map_or_else(|error| Answer::Refused(format!("{error:#}")), |()| Answer::Served),
            Ok((Order::Release { name }, _)) => Answer::Counts(Vec::from_iter(self.release(&name))),
            Ok((Order::Count, _)) => {
                Answer::Counts(self.gpu.tenants().iter().map(|tenant| tenant.count()).collect())
            }
            Ok(_) => Answer::Refused("that order is not for a device's broker".into()),
            Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(()),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Answer::Refused(format!("the broker does not understand an order: {error}"))
            }
            Err(error) => return Err(error),
        };
        api::send(daemon, &answer, None)
    }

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
