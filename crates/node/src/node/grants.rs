//! Admitting, resizing and releasing tenants.

use std::path::PathBuf;
use std::time::Duration;

use gpushare_protocol::{Listener, PageFile};
use gpushare_units::{GpuUuid, Grant};

use super::Node;
use crate::admission::{self, Room};
use crate::error::Doing;
use crate::store::{Record, Store};
use crate::{Error, Gpu, Result, lock};

/// For the broker's process to end, on a GPU where it had only a loan.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

impl Node {
    /// The grants in force, by tenant. One that is moving holds room on both devices.
    pub(super) fn claims(&self) -> Vec<(String, Grant)> {
        let mut grants = self.sandboxes.claims();
        let server = lock(&self.shared.server);
        grants.extend(server.grants().map(|(name, grant)| (name.into(), grant.clone())));
        grants
    }

    pub fn room(&self, gpu: &Gpu) -> Room {
        Room::left(gpu, self.claims().iter().map(|(_, grant)| grant))
    }

    /// Adds a tenant, or changes its memory and compute, and returns its directory. It does not wait
    /// for the broker, as a sandbox's processes do, unless a loan must first make room.
    pub fn admit(&self, name: &str, grant: &Grant) -> Result<PathBuf> {
        admission::check_name(name)?;
        admission::check_shape(grant)?;
        let store = lock(&self.store);
        let gpus = admission::locate(&self.devices, grant)?;
        let (held, directory) = (self.grant(name), store.directory(name));
        match &held {
            Some(_) if self.sandboxes.is_leaving(name) => return Err(Error::Leaving(name.into())),
            Some(held) if held == grant => return Ok(directory),
            Some(_) if self.sandboxes.is_moving(name) => return Err(Error::Moving(name.into())),
            Some(held) => admission::check_resize(name, held, grant)?,
            None => {}
        }
        let grants = self.claims();
        let others = grants.iter().filter(|(tenant, _)| tenant != name).map(|(_, grant)| grant);
        for gpu in gpus {
            if held.is_none() {
                self.check_sound(gpu)?;
            }
            let room = Room::left(gpu, others.clone());
            held.as_ref().map_or(room, |held| room.at_least(gpu, held)).check(gpu, grant)?;
        }
        store.write(name, &grant.clone().into())?;
        self.end_loans_for(name, grant, others);
        match (held, grant.sandbox) {
            (None, _) => self.serve(&store, name, grant.clone().into(), false)?,
            (Some(_), Some(_)) => self.sandboxes.regrant(name, grant),
            (Some(_), None) => {
                let changed = lock(&self.shared.server).regrant(name, grant);
                changed.doing("change the grant of", &directory)?;
                self.shared.wake();
            }
        }
        Ok(directory)
    }

    pub(super) fn check_sound(&self, gpu: &Gpu) -> Result<()> {
        self.fault(gpu).map_or(Ok(()), |fault| Err(Error::Faulty { gpu: gpu.uuid, fault }))
    }

    /// Waits for the end of the loans that cannot stay beside `grant` and the other tenants.
    pub(super) fn end_loans_for<'a>(
        &self,
        name: &str,
        grant: &'a Grant,
        others: impl Iterator<Item = &'a Grant> + Clone,
    ) {
        let regained = self.sandboxes.recall(|borrower, loan| {
            let Ok(gpu) = self.devices.find(loan.gpus[0]) else { return false };
            let fits = || Room::left(gpu, others.clone().chain([grant])).check(gpu, loan).is_ok();
            borrower != name
                && grant.gpus.contains(&gpu.uuid)
                && (grant.sandbox.is_none() || !fits())
        });
        // Nothing is set aside there for the broker's context.
        let is_bare = |gpu: &&Gpu| Room::left(gpu, others.clone().chain([grant])).sandboxes == 0;
        let bare = self.gpus().iter().filter(|gpu| regained.contains(&gpu.uuid)).filter(is_bare);
        self.devices.await_vacancy(bare.cloned().collect(), EXIT_PATIENCE);
    }

    /// Names the GPUs that are lent to no sandbox, from now until the next call. No loan is made
    /// before the first.
    pub fn keep_clear(&self, gpus: &[GpuUuid]) {
        self.sandboxes.keep_clear(gpus);
    }

    /// Also while the broker has yet to say what an earlier daemon has lent.
    pub fn may_be_on_loan(&self, gpu: GpuUuid) -> bool {
        self.sandboxes.may_be_on_loan(gpu)
    }

    /// So that lending never needs the lock that turns do.
    fn note_processes(&self) {
        let server = lock(&self.shared.server);
        let gpus = Vec::from_iter(server.grants().flat_map(|(_, grant)| &grant.gpus).copied());
        drop(server);
        self.sandboxes.note_processes(&gpus);
    }

    pub(super) fn serve(
        &self,
        store: &Store,
        name: &str,
        record: Record,
        restored: bool,
    ) -> Result<()> {
        let (grant, directory) = (record.grant.clone(), store.directory(name));
        let gpus = admission::locate(&self.devices, &grant)?;
        // A GPU that has left the machine since has nothing to hand over, and nothing to receive.
        let is_here = |device| self.devices.find(device).is_ok();
        let moving = record.moving.filter(|intent| is_here(intent.from) && is_here(intent.to));
        let serve = || {
            // Binding goes to the disk, so it comes before the lock that turns need.
            let listener = Listener::bind(&directory)?;
            if grant.sandbox.is_some() {
                return self.sandboxes.add(name, Record { moving, ..record }, listener, restored);
            }
            let position = |gpu: &Gpu| self.gpus().iter().position(|known| known == gpu);
            let (gpus, page) =
                (gpus.into_iter().filter_map(position).collect(), PageFile::create(&grant)?);
            lock(&self.shared.server).add(name, &grant, gpus, page, listener, restored)?;
            self.shared.wake();
            self.note_processes();
            Ok(())
        };
        serve().doing("listen in", &directory)
    }

    /// Frees a tenant's room and removes its directory. Repeating it is harmless.
    ///
    /// A sandbox's processes lose the GPU. It keeps its room, and this fails at once as
    /// [`Error::Leaving`], until the broker has freed its memory or is gone.
    pub fn release(&self, name: &str) -> Result<()> {
        admission::check_name(name)?;
        let store = lock(&self.store);
        if !self.sandboxes.dismiss(name) {
            return Err(Error::Leaving(name.into()));
        }
        let accounts = self.close_account(name);
        self.sandboxes.remove(name);
        lock(&self.shared.server).remove(name);
        drop(accounts);
        self.shared.wake();
        self.note_processes();
        store.remove(name)
    }

    /// Every tenant with state here, in order of name.
    pub fn tenants(&self) -> Vec<String> {
        let mut names = lock(&self.store).names().unwrap_or_default();
        names.extend(self.claims().into_iter().map(|(name, _)| name));
        names.sort();
        names.dedup();
        names
    }

    /// The grant that is in force.
    pub fn grant(&self, name: &str) -> Option<Grant> {
        self.sandboxes.grant(name).or_else(|| {
            let server = lock(&self.shared.server);
            server.grants().find(|&(tenant, _)| tenant == name).map(|(_, grant)| grant.clone())
        })
    }
}
