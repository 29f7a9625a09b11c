//! What the daemon can tell of its tenants' use.

use std::sync::{Arc, MutexGuard, mpsc};
use std::time::Duration;

use gpushare_budget::Usage;
use gpushare_protocol::Launches;
use gpushare_units::{Bounds, GpuUuid};
use gpushare_usage::{Broker, Owner, Report};

use super::Node;
use crate::accounts::{Accounts, Reservation};
use crate::count::Count;
use crate::report::{self, Audited};
use crate::{Error, Result, lock, log};

/// How long a report waits for the thread that deals out turns.
const COUNT_PATIENCE: Duration = Duration::from_secs(2);

impl Node {
    /// Says whose a tenant is. Only from then on is it in reports. Repeating it is harmless.
    pub fn introduce(&self, name: &str, owner: impl FnOnce() -> Owner) {
        let mut accounts = lock(&self.accounts);
        if accounts.stay(name).is_none() && self.grant(name).is_some() {
            accounts.open(self.started.elapsed(), name, owner());
        }
    }

    /// What the namespaces are charged for holding, from now until the next call.
    pub fn reserve(&self, reservations: &[Reservation]) {
        lock(&self.accounts).reserve(self.started.elapsed(), reservations, self.gpus());
    }

    fn count(&self, name: &str) -> Option<Count> {
        self.sandboxes.count(name).or_else(|| lock(&self.shared.server).count(name))
    }

    /// What every tenant and GPU uses. It never asks the driver, whose figures are the last audit's.
    /// The front door fills in the node's name, and whether it is simulated.
    pub fn report(&self) -> Result<Report> {
        self.sandboxes.recount();
        let mut accounts = lock(&self.accounts);
        let mut counts = Vec::new();
        for gpu in 0..self.gpus().len() {
            let (answer, counted) = mpsc::channel();
            self.ask_for_count.send((gpu, answer)).map_err(|_| Error::Stuck)?;
            self.shared.wake();
            counts.extend(counted.recv_timeout(COUNT_PATIENCE).map_err(|_| Error::Stuck)?);
        }
        counts.extend(self.sandboxes.counts());
        let now = self.started.elapsed();
        counts.iter().for_each(|count| accounts.post(now, count, self.gpus()));
        let stays = Vec::from_iter(counts.iter().map(|count| accounts.stay(&count.name).cloned()));
        let totals = accounts.totals(now);
        // A tenant can make its page slow to read, and pods' starts need this lock.
        drop(accounts);
        let audited = Arc::clone(&lock(&self.audited));
        let mut report = report::assemble(self, now, &counts, &stays, &audited);
        let mut accounts = lock(&self.accounts);
        report.tenants.iter_mut().for_each(|tenant| accounts.keep_peaks(tenant));
        Ok(Report {
            accounts: totals,
            hub: self.sandboxes.hub(),
            moves: self.sandboxes.moves(),
            ..report
        })
    }

    /// `gpu` is a position among the node's.
    pub fn broker_on(&self, gpu: usize) -> Option<Broker> {
        self.broker_of(self.gpus()[gpu].uuid)
    }

    pub(crate) fn broker_of(&self, device: GpuUuid) -> Option<Broker> {
        self.sandboxes.broker_on(device)
    }

    pub(crate) fn note_audit(&self, audited: Audited) {
        *lock(&self.audited) = Arc::new(audited);
    }

    /// A tenant's totals on each of its GPUs, since this daemon started.
    pub fn usage(&self, name: &str) -> Vec<(GpuUuid, Usage)> {
        let by_gpu = |count: Count| count.grant.gpus.into_iter().zip(count.usage).collect();
        self.count(name).map(by_gpu).unwrap_or_default()
    }

    /// What a tenant with bounds says that it has launched, on all its GPUs, since this daemon started.
    pub fn launches(&self, name: &str) -> Option<(Bounds, Launches)> {
        let count = self.count(name)?;
        (!count.grant.bounds.is_none()).then_some((count.grant.bounds, count.launches))
    }

    /// Logs and posts a tenant's last totals. No report is made until the guard is dropped.
    pub(super) fn close_account(&self, name: &str) -> MutexGuard<'_, Accounts> {
        self.usage(name).iter().for_each(|(gpu, usage)| log::totals(name, gpu, usage));
        self.launches(name).inspect(|&(bounds, launches)| log::launches(name, bounds, launches));
        if let Some(sandbox) = self.count(name).as_ref().and_then(Count::brokered) {
            log::sandbox(name, sandbox.timeouts, sandbox.restarts);
        }
        let mut accounts = lock(&self.accounts);
        self.count(name).inspect(|count| accounts.post(self.started.elapsed(), count, self.gpus()));
        accounts.close(name);
        accounts
    }
}
