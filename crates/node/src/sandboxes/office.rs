//! Where the links, the steward and the front door's threads meet.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::thread::{self, JoinHandle};

use gpushare_broker_api::HUB;
use gpushare_units::GpuUuid;
use rustix::event::{EventfdFlags, eventfd};

use super::Incident;
use super::link::Link;
use super::roster::{Desk, Roster};
use crate::{Condition, Devices, lock};

pub struct Office {
    /// Nobody waits for the broker or the disk under its lock.
    roster: Mutex<Roster>,
    /// The roster has changed.
    pub stirred: Condvar,
    pub state_dir: PathBuf,
    pub devices: Arc<Devices>,
    pub start_broker: OnceLock<Box<dyn Fn() + Send + Sync>>,
    pub incidents: SyncSender<Incident>,
    conditions: Arc<Mutex<Vec<Condition>>>,
    pub lines: BTreeMap<GpuUuid, Line>,
}

/// To one link, whose thread starts when it is first needed.
pub struct Line {
    pub wake: OwnedFd,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Line {
    fn ring(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    /// The roster must say that the daemon is stopping.
    pub fn close(&self) {
        self.ring();
        let thread = lock(&self.thread).take();
        thread.into_iter().for_each(|link| drop(link.join()));
    }
}

impl Office {
    pub fn new(
        state_dir: &Path,
        devices: Arc<Devices>,
        conditions: Arc<Mutex<Vec<Condition>>>,
        incidents: SyncSender<Incident>,
    ) -> io::Result<Arc<Self>> {
        let (mut roster, mut lines) = (Roster::default(), BTreeMap::new());
        for device in devices.gpus().iter().map(|gpu| gpu.uuid).chain([GpuUuid::CPU, HUB]) {
            let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            lines.insert(device, Line { wake, thread: Mutex::default() });
            roster.desks.insert(device, Desk::default());
        }
        let (roster, state_dir, (stirred, start_broker)) =
            (roster.into(), state_dir.into(), Default::default());
        Ok(Arc::new(Self {
            roster,
            stirred,
            state_dir,
            devices,
            start_broker,
            incidents,
            conditions,
            lines,
        }))
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    pub fn broker_directory(&self) -> PathBuf {
        self.state_dir.join(gpushare_broker_api::DIRECTORY)
    }

    pub fn sound_gpus(&self) -> Vec<GpuUuid> {
        let conditions = lock(&self.conditions);
        let gpus = self.devices.gpus().iter().zip(conditions.iter());
        gpus.filter(|(_, it)| it.fault.is_none()).map(|(gpu, _)| gpu.uuid).collect()
    }

    pub fn start_link(self: &Arc<Self>, device: GpuUuid) -> io::Result<()> {
        let mut thread = lock(&self.lines[&device].thread);
        if thread.is_none() {
            let link = Link::new(Arc::clone(self), device);
            *thread = Some(thread::Builder::new().name("broker".into()).spawn(|| link.run())?);
        }
        Ok(())
    }

    /// A thread that cannot be started is tried again by the next call.
    pub fn wake(self: &Arc<Self>, device: GpuUuid) {
        let _ = self.start_link(device);
        self.lines[&device].ring();
    }
}
