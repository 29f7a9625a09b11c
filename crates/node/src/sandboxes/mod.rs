//! The sandboxes, which the broker runs. The daemon keeps their grants and their sockets in a roster.
//! Each device that has had one, and the hub, has a link: a thread that brings that process of the
//! broker's in line with the roster. No other thread talks to the broker, and the one that deals out
//! turns knows nothing of all this.

mod doorstep;
mod incident;
mod lending;
mod link;
mod office;
mod roster;
mod sandbox;
mod seat;
mod steward;
mod tally;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpushare_broker_api::HUB;
use gpushare_protocol::Listener;
use gpushare_units::{Bytes, GpuUuid, Grant};
use gpushare_usage::{Broker, Moves};

pub use self::incident::Incident;
pub use self::office::Office;
use self::roster::{Desk, Roster};
pub use self::sandbox::Move;
use self::sandbox::{POLL, Sandbox};
use self::seat::Parting;
use self::steward::Steward;
use crate::Result;
use crate::count::Count;
use crate::store::{Record, Store};

/// A report waits this long for a new count, and only from a broker whose last answer took less.
const PROMPT: Duration = Duration::from_millis(20);
/// For a borrower's data to leave a GPU that a grant needs. Then the leg is released under it.
const RECALL_PATIENCE: Duration = Duration::from_secs(5);
/// For that release. Then the grant is served all the same.
const RELEASE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Sandboxes {
    office: Arc<Office>,
    steward: Option<JoinHandle<()>>,
}

impl Sandboxes {
    pub fn new(office: Arc<Office>, store: Arc<Mutex<Store>>) -> io::Result<Self> {
        let steward = Steward::new(Arc::clone(&office), store);
        let steward = thread::Builder::new().name("steward".into()).spawn(|| steward.run())?;
        Ok(Self { office, steward: Some(steward) })
    }

    pub fn start_broker_by(&self, start: Box<dyn Fn() + Send + Sync>) {
        let _ = self.office.start_broker.set(start);
    }

    /// Every device that the record names must be the node's.
    pub fn add(
        &self,
        name: &str,
        record: Record,
        door: Listener,
        restored: bool,
    ) -> io::Result<()> {
        let sandbox = Sandbox::new(Instant::now(), name, record, door, restored);
        sandbox.seats.keys().try_for_each(|&device| self.office.start_link(device))?;
        self.office.roster().sandboxes.insert(name.into(), sandbox);
        self.change(name, |_| ());
        Ok(())
    }

    fn read<T>(&self, name: &str, read: impl FnOnce(&Sandbox) -> T) -> Option<T> {
        self.office.roster().sandboxes.get(name).map(read)
    }

    fn change<T>(&self, name: &str, change: impl FnOnce(&mut Sandbox) -> T) -> Option<T> {
        let mut roster = self.office.roster();
        let sandbox = roster.sandboxes.get_mut(name)?;
        let result = change(sandbox);
        sandbox.seats.keys().for_each(|&device| self.office.wake(device));
        self.office.stirred.notify_all();
        Some(result)
    }

    pub fn regrant(&self, name: &str, grant: &Grant) {
        self.change(name, |sandbox| sandbox.regrant(grant));
    }

    /// Asks the broker to end a sandbox, and tells whether nothing of that name is left there.
    pub fn dismiss(&self, name: &str) -> bool {
        let dismissed = self.change(name, |sandbox| (sandbox.end_move(), sandbox.dismiss()));
        let Some((ended, is_gone)) = dismissed else { return true };
        ended.inspect(|ended| self.office.roster().count_move(ended));
        is_gone
    }

    pub fn is_leaving(&self, name: &str) -> bool {
        self.read(name, |sandbox| sandbox.is_leaving).unwrap_or(false)
    }

    pub fn remove(&self, name: &str) {
        self.office.roster().sandboxes.remove(name);
    }

    pub fn grant(&self, name: &str) -> Option<Grant> {
        self.read(name, |sandbox| sandbox.grant.clone())
    }

    /// Each sandbox's grant, on all the devices where it holds room.
    pub fn claims(&self) -> Vec<(String, Grant)> {
        self.office.roster().sandboxes.iter().map(|(name, it)| (name.clone(), it.claim())).collect()
    }

    pub fn check_free_to_move(&self, name: &str, to: GpuUuid) -> Result<()> {
        self.read(name, |sandbox| sandbox.check_free_to_move(to)).unwrap_or(Ok(()))
    }

    /// Its intent is on disk.
    pub fn begin_move(&self, name: &str, from: GpuUuid, to: GpuUuid) -> Result<()> {
        let begin = |sandbox: &mut Sandbox| {
            sandbox.check_free_to_move(to).map(|()| sandbox.begin_move(Instant::now(), from, to))
        };
        self.change(name, begin).unwrap_or(Ok(()))
    }

    pub fn last_move(&self, name: &str) -> Option<Move> {
        self.read(name, Sandbox::last_move)?
    }

    pub fn is_moving(&self, name: &str) -> bool {
        self.read(name, Sandbox::is_moving).unwrap_or(false)
    }

    pub fn moves(&self) -> Moves {
        self.office.roster().moves
    }

    pub fn keep_clear(&self, gpus: &[GpuUuid]) {
        let Roster { desks, may_lend, .. } = &mut *self.office.roster();
        desks.iter_mut().for_each(|(gpu, desk)| desk.is_kept_clear = gpus.contains(gpu));
        *may_lend = true;
    }

    pub fn may_be_on_loan(&self, gpu: GpuUuid) -> bool {
        let roster = self.office.roster();
        roster.sandboxes.values().any(|it| it.is_elastic() && it.is_doubted())
            || roster
                .seats_on(gpu)
                .any(|(_, it)| it.loan().is_some() && it.parting != Parting::Gone)
    }

    /// `gpus` are all that have a tenant of Process isolation.
    pub fn note_processes(&self, gpus: &[GpuUuid]) {
        let desks = &mut self.office.roster().desks;
        desks.iter_mut().for_each(|(gpu, desk)| desk.has_processes = gpus.contains(gpu));
    }

    /// Ends the loans that are in the way, and waits a bounded time for them to go. `is_in_the_way` is
    /// given the borrower, and the loan as a grant. The caller holds the store, so that none is made.
    /// Returns their GPUs.
    pub fn recall(&self, is_in_the_way: impl Fn(&str, &Grant) -> bool) -> BTreeSet<GpuUuid> {
        let (began, mut roster, mut gpus) = (Instant::now(), self.office.roster(), BTreeSet::new());
        while began.elapsed() < RECALL_PATIENCE + RELEASE_PATIENCE {
            let mut must_wait = false;
            for (name, sandbox) in &mut roster.sandboxes {
                must_wait |= sandbox.may_have_unknown_loans(Instant::now());
                for (&gpu, seat) in
                    sandbox.seats.iter_mut().filter(|it| it.1.parting != Parting::Gone)
                {
                    if seat.loan().is_some_and(|loan| is_in_the_way(name, &loan.grant)) {
                        seat.recall(Some(began + RECALL_PATIENCE));
                        gpus.insert(gpu);
                        must_wait = true;
                    }
                }
            }
            if !must_wait {
                break;
            }
            let woken = self.office.stirred.wait_timeout(roster, POLL);
            roster = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        gpus
    }

    /// The most that a sandbox holds or can take, if the broker has said since its last resize.
    /// It is asked again, for the next call.
    pub fn most_held(&self, name: &str) -> Option<Bytes> {
        let mut roster = self.office.roster();
        let Roster { sandboxes, desks, .. } = &mut *roster;
        let Sandbox { grant, seats, .. } = sandboxes.get(name)?;
        for &gpu in &grant.gpus {
            desks.entry(gpu).and_modify(|desk| desk.wants_count = true);
            self.office.wake(gpu);
        }
        grant
            .gpus
            .iter()
            .try_fold(grant.memory, |most, gpu| Some(most.max(seats.get(gpu)?.most_held?)))
    }

    /// Brings the counts up to date, as far as that is quick.
    pub fn recount(&self) {
        let mut roster = self.office.roster();
        let desks = roster.desks.iter_mut();
        let asked =
            Vec::from_iter(desks.filter_map(|(&it, desk)| desk.ask_if_prompt().then_some(it)));
        asked.iter().for_each(|&device| self.office.wake(device));
        let is_counting =
            |it: &mut Roster| asked.iter().map(|device| &it.desks[device]).any(Desk::is_counting);
        drop(self.office.stirred.wait_timeout_while(roster, PROMPT, is_counting));
    }

    pub fn count(&self, name: &str) -> Option<Count> {
        self.read(name, Sandbox::count)
    }

    pub fn counts(&self) -> Vec<Count> {
        self.office.roster().sandboxes.values().map(Sandbox::count).collect()
    }

    /// Only for a device that has a sandbox.
    pub fn broker_on(&self, device: GpuUuid) -> Option<Broker> {
        self.office.roster().broker(device)
    }

    pub fn hub(&self) -> Option<Broker> {
        self.broker_on(HUB)
    }

    /// The process that listens for daemons, whose children hold the GPUs.
    pub fn supervisor(&self) -> Option<u32> {
        self.office.roster().desks.values().find_map(|desk| desk.supervisor)
    }

    pub fn has_been_reached(&self) -> bool {
        self.office.roster().has_been_reached
    }
}

/// The broker goes on serving the sandboxes.
impl Drop for Sandboxes {
    fn drop(&mut self) {
        self.office.roster().is_stopping = true;
        self.office.stirred.notify_all();
        // First, since it starts links.
        self.steward.take().into_iter().for_each(|steward| drop(steward.join()));
        self.office.lines.values().for_each(|line| line.close());
    }
}
