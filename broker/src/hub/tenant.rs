//! One virtual GPU: what its processes share, and what is counted of them.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use gpushare_broker_api::{self as api, Count, Leg, LegState};
use gpushare_channel::limits::{MOST_PINNED_BUFFERS, MOST_PINNED_BYTES, MOST_PROCESSES};
use gpushare_channel::{Board, Client, Device, Reader};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_protocol::Channel;
use gpushare_units::{Bytes, DevicePolicy, GpuUuid, Grant};

use super::Hub;
use super::process::Process;
use super::roster::{Role, Roster};
use crate::allowance::Allowance;
use crate::door::{Host, MOST_CONNECTIONS, refuse, refuse_another_process};
use crate::fit::fits;
use crate::{entrance, lock};

/// A leg is served before it is named, so its worker is up.
const GREETING_PATIENCE: Duration = Duration::from_secs(3);
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Tenant {
    pub hub: Arc<Hub>,
    pub policy: DevicePolicy,
    pub ceiling: Bytes,
    pub pinned_buffers: Arc<Allowance>,
    pub pinned_bytes: Arc<Allowance>,
    /// Its name, its quota, and its refusals and incidents.
    pub count: Mutex<Count>,
    name: String,
    /// Its first GPU, which is what programs are told of wherever it runs.
    shown: Device,
    connections: Arc<Allowance>,
    seats: Arc<Allowance>,
    processes: Mutex<Processes>,
}

#[derive(Default)]
struct Processes {
    roster: Roster,
    boards: BTreeMap<u64, Arc<Board>>,
    ever: u64,
    has_ended: bool,
}

fn connect(hub: &Hub, name: &str, gpu: GpuUuid) -> io::Result<Channel> {
    Channel::connect(&api::leg_directory(&hub.state_dir, name, gpu))
}

fn observe(hub: &Hub, name: &str, gpu: GpuUuid) -> anyhow::Result<Device> {
    let device = connect(hub, name, gpu).and_then(|it| Client::observe(&it, GREETING_PATIENCE));
    device.with_context(|| format!("cannot reach the broker of {gpu}"))
}

impl Tenant {
    pub fn new(
        hub: &Arc<Hub>,
        name: &str,
        grant: &Grant,
        legs: &[Leg],
    ) -> anyhow::Result<Arc<Self>> {
        let sandbox = grant.sandbox.context("the grant is not a sandbox's")?;
        let owned = legs.iter().filter(|leg| !leg.is_borrowed);
        let shown = owned.map(|leg| observe(hub, name, leg.gpu)).reduce(Result::or);
        Ok(Arc::new(Self {
            hub: hub.clone(),
            policy: sandbox.multi_gpu.unwrap_or_default().policy,
            ceiling: sandbox.ceiling,
            pinned_buffers: Allowance::new(MOST_PINNED_BUFFERS as u64),
            pinned_bytes: Allowance::new(MOST_PINNED_BYTES),
            count: Mutex::new(Count { name: name.into(), run: hub.run, ..Count::default() }),
            name: name.into(),
            shown: shown.context("it has no GPU of its own")??,
            connections: Allowance::new(MOST_CONNECTIONS as u64),
            seats: Allowance::new(MOST_PROCESSES as u64),
            processes: Mutex::default(),
        }))
    }

    pub fn connect(&self, gpu: GpuUuid) -> io::Result<Channel> {
        connect(&self.hub, &self.name, gpu)
    }

    pub fn spread(&self, quota: Bytes, legs: Vec<Leg>) {
        lock(&self.count).quota = quota;
        let new = legs.iter().filter(|leg| lock(&self.processes).roster.named(leg.gpu).is_none());
        let unfit = Vec::from_iter(new.filter_map(|&Leg { gpu, .. }| {
            let fit = observe(&self.hub, &self.name, gpu).and_then(|it| fits(&it, &self.shown));
            Some((gpu, format!("{:#}", fit.err()?)))
        }));
        self.with_roster(|roster| roster.name(legs, unfit));
    }

    /// Its processes are summoned if their legs' roles change.
    pub fn with_roster<T>(&self, act: impl FnOnce(&mut Roster) -> T) -> T {
        let Processes { roster, boards, .. } = &mut *lock(&self.processes);
        let (before, outcome) = (roster.roles(), act(roster));
        if roster.roles() != before {
            boards.values().for_each(|board| board.summon());
        }
        outcome
    }

    pub fn leg_states(&self) -> Vec<(GpuUuid, LegState)> {
        lock(&self.processes).roster.states()
    }

    pub fn fail_leg(&self, gpu: GpuUuid, cause: &str) {
        tracing::warn!("sandbox {}: a process goes on without {gpu}: {cause}", self.name);
        self.with_roster(|roster| roster.fail(gpu, cause.into()));
    }

    /// Fails its processes, and takes no more.
    pub fn end(&self, line: &str) {
        let mut processes = lock(&self.processes);
        processes.has_ended = true;
        for board in processes.boards.values() {
            board.fail(CUDA_ERROR_UNKNOWN, line);
            board.dismiss();
        }
    }

    pub fn release(&self) -> Count {
        self.end("this sandbox has ended, and its memory is freed");
        let began = Instant::now();
        while self.seats.used() > 0 && began.elapsed() < RELEASE_PATIENCE {
            thread::sleep(Duration::from_millis(2));
        }
        self.count()
    }

    pub fn count(&self) -> Count {
        Count { processes: self.seats.used() as u32, ..lock(&self.count).clone() }
    }

    fn enter(&self, board: &Arc<Board>) -> Option<u64> {
        let Processes { roster, boards, ever, has_ended } = &mut *lock(&self.processes);
        (!*has_ended).then(|| {
            *ever += 1;
            boards.insert(*ever, board.clone());
            roster.note(*ever, Some(Vec::new()));
            *ever
        })
    }

    fn leave(&self, process: u64) {
        lock(&self.processes).boards.remove(&process);
        self.with_roster(|roster| roster.note(process, None));
    }
}

impl Host for Tenant {
    fn connections(&self) -> &Arc<Allowance> {
        &self.connections
    }

    fn device(&self) -> Device {
        let roles = lock(&self.processes).roster.roles();
        let mut owned = roles.into_iter().filter(|&(_, role)| role == Role::Owned);
        let leg = owned.find_map(|(gpu, _)| observe(&self.hub, &self.name, gpu).ok());
        let (quota, used) = (lock(&self.count).quota.0, leg.map_or(0, |leg| leg.used));
        Device { quota, used, ..self.shown.clone() }
    }

    fn join(self: &Arc<Self>, socket: Channel, memory: OwnedFd) {
        let Some(seat) = self.seats.take(1) else { return refuse_another_process(&socket) };
        let Ok(reader) = Reader::new(socket, &memory) else {
            // Before the file, whose closing may block.
            return drop(seat);
        };
        drop(memory);
        let board = reader.board().clone();
        let Some(id) = self.enter(&board) else {
            return refuse(board.socket(), "this sandbox has ended");
        };
        entrance::serve(&board, || Process::run(id, self.clone(), reader, seat));
        self.leave(id);
    }
}
