mod figures;
mod grants;
mod moves;

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpushare_units::Bytes;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::accounts::Accounts;
use crate::count::Count;
use crate::error::Doing;
use crate::health::records::Records;
use crate::health::{Condition, Fault, Monitor};
use crate::report::Audited;
use crate::sandboxes::{Incident, Office, Sandboxes};
use crate::server::{Server, Token};
use crate::store::Store;
use crate::survey::{Reading, Survey};
use crate::{Devices, Gpu, Result, lock, meter};

const WAKE: Token = 0;
/// That may wait to be told.
const MOST_INCIDENTS: usize = 1024;

/// For one GPU, so that the next turn waits for little.
type CountRequest = (usize, mpsc::Sender<Vec<Count>>);

/// A running daemon. Dropping it stops it, and leaves the tenants on disk for the next one.
pub struct Node {
    shared: Arc<Shared>,
    sandboxes: Sandboxes,
    /// Until they get a thread of their own.
    incidents: Mutex<Option<mpsc::Receiver<Incident>>>,
    devices: Arc<Devices>,
    /// In the order of the GPUs.
    conditions: Arc<Mutex<Vec<Condition>>>,
    /// Until it gets a thread of its own.
    monitor: Mutex<Option<Monitor>>,
    thread: Option<JoinHandle<()>>,
    /// Held through a whole admission or release, so that the disk never delays a turn.
    store: Arc<Mutex<Store>>,
    /// Held while tenants are counted or leave, so that no time is posted twice or not at all.
    accounts: Mutex<Accounts>,
    audited: Mutex<Arc<Audited>>,
    started: Instant,
    /// The thread that deals out turns counts between two of them. Were another to take its lock for
    /// that, and then lose the CPU, every tenant would wait.
    ask_for_count: mpsc::Sender<CountRequest>,
}

struct Shared {
    server: Mutex<Server>,
    epoll: Arc<OwnedFd>,
    wake: OwnedFd,
    stopping: AtomicBool,
}

impl Node {
    /// How often the GPUs should be probed.
    pub const HEALTH_PERIOD: Duration = Duration::from_secs(5);

    pub fn start(state_dir: &Path, mut devices: Devices) -> Result<Self> {
        let store = Store::open(state_dir)?;
        let stored = store.names()?;
        let records = Records::open(state_dir, &mut devices)?;
        let node = Self::spawn(state_dir, store, devices, records)
            .doing("start the daemon in", state_dir)?;
        for name in stored {
            let store = lock(&node.store);
            // What cannot be served stays on disk, until its front door admits or releases it.
            if let Err(error) =
                store.read(&name).and_then(|record| node.serve(&store, &name, record, true))
            {
                tracing::warn!("not serving tenant {name}: {error}");
            }
        }
        Ok(node)
    }

    fn spawn(
        state_dir: &Path,
        store: Store,
        devices: Devices,
        records: Records,
    ) -> io::Result<Self> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        let wake = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&epoll, &wake, EventData::new_u64(WAKE), EventFlags::IN | EventFlags::ET)?;
        // Each tenant process takes a descriptor.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        let (tell, incidents) = mpsc::sync_channel(MOST_INCIDENTS);
        let devices = Arc::new(devices);
        let monitor = Monitor::new(Arc::clone(&devices), records);
        let conditions = Arc::new(Mutex::new(monitor.conditions().to_vec()));
        let monitor = Mutex::new(Some(monitor));
        let store = Arc::new(Mutex::new(store));
        let office = Office::new(state_dir, Arc::clone(&devices), Arc::clone(&conditions), tell)?;
        let sandboxes = Sandboxes::new(office, Arc::clone(&store))?;
        let metered = Arc::clone(&devices);
        let (ask, questions) = mpsc::sync_channel(meter::QUEUE);
        thread::Builder::new()
            .name("meter".into())
            .spawn(move || meter::answer(&metered, &questions))?;
        let server = Mutex::new(Server::new(epoll.clone(), devices.gpus().len(), ask));
        let shared = Arc::new(Shared { server, epoll, wake, stopping: AtomicBool::new(false) });
        let (serving, (ask_for_count, asked)) = (shared.clone(), mpsc::channel());
        let thread =
            thread::Builder::new().name("turns".into()).spawn(move || serving.run(&asked))?;
        Ok(Self {
            shared,
            sandboxes,
            incidents: Mutex::new(Some(incidents)),
            devices,
            conditions,
            monitor,
            thread: Some(thread),
            store,
            accounts: Mutex::default(),
            audited: Mutex::default(),
            started: Instant::now(),
            ask_for_count,
        })
    }

    pub fn gpus(&self) -> &[Gpu] {
        self.devices.gpus()
    }

    /// The CPU as a device, whose memory is what the node sets aside for sandboxes there.
    pub fn cpu(&self) -> &Gpu {
        self.devices.cpu()
    }

    pub(crate) fn devices(&self) -> &Devices {
        &self.devices
    }

    /// In the order of the GPUs. They stay as at the start until [`Node::watch_health`].
    pub fn conditions(&self) -> Vec<Condition> {
        lock(&self.conditions).clone()
    }

    pub fn fault(&self, gpu: &Gpu) -> Option<Fault> {
        let position = self.gpus().iter().position(|known| known == gpu)?;
        lock(&self.conditions)[position].fault
    }

    /// Listens for Xids and probes the GPUs each `period`, on a thread of its own. `tell` is called
    /// once that listens, and after each change. A second call does nothing.
    pub fn watch_health(
        &self,
        period: Duration,
        tell: impl Fn(&[Condition]) + Send + 'static,
    ) -> io::Result<()> {
        let Some(monitor) = lock(&self.monitor).take() else { return Ok(()) };
        let (known, mut first) = (Arc::downgrade(&self.conditions), true);
        let keep = move |now: &[Condition]| {
            let Some(known) = known.upgrade() else { return false };
            let before = std::mem::replace(&mut *lock(&known), now.to_vec());
            if std::mem::take(&mut first) || before != now {
                tell(now);
            }
            true
        };
        thread::Builder::new()
            .name("health".into())
            .spawn(move || monitor.run(period, keep))
            .map(drop)
    }

    /// Whether turns are dealt out. It does not return while their thread is stuck.
    pub fn is_serving(&self) -> bool {
        drop(lock(&self.shared.server));
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// `tell` is called on a thread of its own, first with what has happened since the start. A
    /// second call does nothing.
    pub fn watch_incidents(&self, tell: impl Fn(Incident) + Send + 'static) -> io::Result<()> {
        let Some(incidents) = lock(&self.incidents).take() else { return Ok(()) };
        let watch = move || incidents.into_iter().for_each(tell);
        thread::Builder::new().name("incidents".into()).spawn(watch).map(drop)
    }

    /// `start` is called, up to many times a second, while a sandbox needs a broker and none
    /// listens. A second call does nothing.
    pub fn start_broker_by(&self, start: impl Fn() + Send + Sync + 'static) {
        self.sandboxes.start_broker_by(Box::new(start));
    }

    /// Asks the driver who is on the `wanted` GPUs, which may be slow but delays no turn. `tenant_of`
    /// is given a PID and its `/proc/PID/cgroup`, since a process without the shim never says whose it is.
    pub fn survey(
        &self,
        wanted: impl Fn(&Gpu) -> bool,
        tenant_of: impl Fn(u32, &str) -> Option<String>,
    ) -> Survey {
        let gpus = self.gpus().iter().filter(|gpu| wanted(gpu));
        let listings = Vec::from_iter(
            gpus.filter_map(|gpu| Some((gpu.uuid, self.devices.listing(gpu).ok()?))),
        );
        // Afterwards, since a process joins before it makes a context.
        let joined = lock(&self.shared.server).joined();
        let broker = self.sandboxes.supervisor();
        let attribute =
            |(gpu, listing)| (gpu, Reading::attribute(listing, &joined, broker, &tenant_of));
        let mut survey = Survey(listings.into_iter().map(attribute).collect());
        for seen in survey.0.values_mut().flat_map(|reading| &mut reading.processes) {
            if let Some(name) = seen.tenant.as_ref().filter(|_| !seen.joined) {
                seen.turned_away =
                    lock(&self.shared.server).may_have_turned_away(name, seen.id.pid);
            }
        }
        survey
    }

    /// Whether the tenant is certain to hold no more than `memory` on each of its GPUs, and to be
    /// refused more. The survey must have begun after its quota was set.
    pub fn is_within(&self, name: &str, memory: Bytes, survey: &Survey) -> bool {
        if let Some(most) = self.sandboxes.most_held(name) {
            return most <= memory;
        }
        let Some((grant, page)) = lock(&self.shared.server).books(name) else { return false };
        let held = |(position, gpu)| {
            survey.0.get(gpu)?.most_held(name, page.charged(position, usize::MAX).ok()?)
        };
        let mut held = grant.gpus.iter().enumerate().map(held);
        grant.memory <= memory && held.all(|held| held.is_some_and(|held| held <= memory))
    }

    /// Whether any tenant's process has ever reached this daemon, or its broker.
    pub fn has_been_reached(&self) -> bool {
        self.sandboxes.has_been_reached() || lock(&self.shared.server).has_welcomed
    }

    /// Whether any process of the tenant is connected. Those of a sandbox do not count, since its
    /// release takes the GPU from them.
    pub fn is_in_use(&self, name: &str) -> bool {
        lock(&self.shared.server).is_in_use(name)
    }
}

impl Shared {
    fn wake(&self) {
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    fn run(&self, asked: &mpsc::Receiver<CountRequest>) {
        let mut events = Vec::with_capacity(256);
        let mut patience: Option<Duration> = None;
        while !self.stopping.load(Ordering::Acquire) {
            let timeout = patience.and_then(|patience| Timespec::try_from(patience).ok());
            // The only error that our arguments allow is an interruption.
            let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref());
            let mut server = lock(&self.server);
            events.drain(..).for_each(|event| server.on_ready(event.data.u64()));
            patience = server.act();
            // Taken first, or the asker's next request would go before the tenants' messages.
            for (gpu, answer) in Vec::from_iter(asked.try_iter()) {
                let counts = server.count_on(gpu);
                patience = server.act();
                let _ = answer.send(counts);
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.shared.wake();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use gpushare_units::Grant;

    use super::*;
    use crate::devices::tests::simulated;

    #[test]
    fn a_socket_is_bound_without_the_lock_that_turns_need() {
        let state = tempfile::tempdir().unwrap();
        let node = Node::start(state.path(), simulated(state.path()).0).unwrap();
        let (gpus, (compute, bounds)) = (vec![node.gpus()[0].uuid], Default::default());
        let grant = Grant { gpus, memory: Bytes::gib(1), compute, bounds, sandbox: None };
        let store = &*lock(&node.store);
        store.write("a", &grant.clone().into()).unwrap();
        thread::scope(|scope| {
            let _turns = lock(&node.shared.server);
            scope.spawn(|| node.serve(store, "a", grant.into(), false).unwrap());
            let began = Instant::now();
            while !store.directory("a").join("socket").exists() {
                assert!(began.elapsed() < Duration::from_secs(30), "the socket waits for the lock");
                thread::sleep(Duration::from_millis(10));
            }
        });
    }
}
