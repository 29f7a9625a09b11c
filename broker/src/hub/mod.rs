//! The process that makes one virtual GPU of several, after GrCUDA (CF '25).
//!
//! It has no driver. For each process of a tenant's it is a client of one *leg* on each GPU: an
//! ordinary sandboxed process of that GPU's worker. So workers enforce quota, time and the fence,
//! and nothing that is decided here can reach another tenant.

mod legs;
mod process;
mod roster;
mod speeds;
mod tenant;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, bail, ensure};
use gpushare_broker_api::{Answer, Leg, Order};
use gpushare_units::Grant;

use self::speeds::Speeds;
use self::tenant::Tenant;
use crate::door::Door;
use crate::lease::Leases;
use crate::orders::{Daemon, Orders, Servant};

/// What all of its threads share.
struct Hub {
    state_dir: PathBuf,
    /// Tells its totals from an earlier one's.
    run: u64,
    leases: Leases,
    speeds: Speeds,
}

struct Tenants {
    hub: Arc<Hub>,
    all: BTreeMap<String, (Arc<Tenant>, Door)>,
}

pub fn run(state_dir: &Path) -> anyhow::Result<()> {
    let hub = Arc::new(Hub {
        state_dir: state_dir.into(),
        run: SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64,
        leases: Leases::new(state_dir),
        speeds: Speeds::default(),
    });
    let mut tenants = Tenants { hub, all: BTreeMap::new() };
    Orders::from_supervisor()?.serve(&Daemon::default(), &mut tenants);
    Ok(())
}

impl Servant for Tenants {
    fn obey(&mut self, order: Order, file: Option<OwnedFd>) -> anyhow::Result<Answer> {
        Ok(match order {
            Order::Spread { name, grant, legs } => {
                self.spread(name, &grant, legs, file)?;
                Answer::Served
            }
            Order::Legs { name } => {
                let (tenant, _) = self.all.get(&name).context("the hub has no such sandbox")?;
                Answer::Legs(tenant.leg_states())
            }
            Order::Release { name } => {
                let tenant = self.all.remove(&name).map(|(tenant, _)| tenant);
                Answer::Counts(Vec::from_iter(tenant.map(|tenant| tenant.release())))
            }
            Order::Count => Answer::Counts(self.all.values().map(|it| it.0.count()).collect()),
            _ => bail!("that order is for a device's broker"),
        })
    }

    fn is_needed(&self) -> bool {
        self.all.values().any(|(tenant, _)| tenant.count().processes > 0)
    }

    fn stop(&self) {
        let line = "this node's broker has been stopped, and its memory is lost; run again";
        self.all.values().for_each(|(tenant, _)| tenant.end(line));
    }
}

impl Tenants {
    fn spread(
        &mut self,
        name: String,
        grant: &Grant,
        legs: Vec<Leg>,
        listener: Option<OwnedFd>,
    ) -> anyhow::Result<()> {
        let listener = listener.context("the order came with no socket")?;
        ensure!(legs.iter().any(|leg| !leg.is_borrowed), "a virtual GPU needs a GPU of its own");
        let tenant = match self.all.get(&name) {
            Some((tenant, _)) => tenant.clone(),
            None => Tenant::new(&self.hub, &name, grant, &legs)?,
        };
        tenant.spread(grant.memory, legs);
        self.all.insert(name, (tenant.clone(), Door::open(tenant, listener.into())?));
        Ok(())
    }
}
