//! The tenants of Process isolation, and what is due for them.

mod connections;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use gpushare_budget::{Scheduler, Time};
use gpushare_protocol::{Channel, Launches, Listener, MOST_PROCESSES, PageFile};
use gpushare_units::Grant;
use rustix::event::epoll::{self, EventData, EventFlags};

use crate::count::{Count, Source};
use crate::log::Misses;
use crate::meter::Question;
use crate::survey::Joined;

/// After a restart, new processes wait this long, so that running ones are counted first.
const REJOIN_TIME: Duration = Duration::from_millis(500);
/// Each process keeps one connection, and briefly opens another.
const MOST_CONNECTIONS: usize = 2 * MOST_PROCESSES;

/// Names a listener or a connection to epoll, and so its tenant or process to the schedulers.
pub type Token = u64;

struct Tenant {
    name: String,
    grant: Grant,
    /// Positions among the node's GPUs.
    gpus: Vec<usize>,
    page: Arc<PageFile>,
    listener: Listener,
    connections: usize,
    /// The PIDs of processes that asked to be served and were not.
    turned_away: BTreeSet<u32>,
    restored: bool,
    misses: Misses,
    launches: Launches,
}

impl Tenant {
    fn turn_away(&mut self, channel: &Channel) {
        if self.turned_away.len() < MOST_CONNECTIONS {
            self.turned_away.extend(channel.peer_pid());
        }
    }

    fn count(&self, token: Token, now: Time, schedulers: &mut [Scheduler]) -> Count {
        let on = |&gpu: &usize| schedulers[gpu].usage(now, token).unwrap_or_default();
        Count {
            name: self.name.clone(),
            grant: self.grant.clone(),
            source: Source::Page(Arc::clone(&self.page)),
            launches: self.launches,
            usage: self.gpus.iter().map(on).collect(),
        }
    }
}

struct Connection {
    tenant: Token,
    channel: Channel,
    stage: Stage,
    /// Of a process that takes turns.
    pid: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Deferred,
    Welcomed,
}

pub struct Server {
    epoll: Arc<OwnedFd>,
    started: Instant,
    last_token: Token,
    tenants: BTreeMap<Token, Tenant>,
    connections: BTreeMap<Token, Connection>,
    /// Listeners and deferred connections to come back to.
    alarms: BTreeMap<Token, Time>,
    schedulers: Vec<Scheduler>,
    meter: SyncSender<Question>,
    pub has_welcomed: bool,
}

impl Server {
    /// Tokens start at 1.
    pub fn new(epoll: Arc<OwnedFd>, gpus: usize, meter: SyncSender<Question>) -> Self {
        Self {
            epoll,
            started: Instant::now(),
            last_token: 0,
            tenants: BTreeMap::new(),
            connections: BTreeMap::new(),
            alarms: BTreeMap::new(),
            schedulers: (0..gpus).map(|_| Scheduler::default()).collect(),
            meter,
            has_welcomed: false,
        }
    }

    pub fn grants(&self) -> impl Iterator<Item = (&str, &Grant)> + Clone {
        self.tenants.values().map(|tenant| (tenant.name.as_str(), &tenant.grant))
    }

    pub fn is_in_use(&self, name: &str) -> bool {
        self.tenants.values().any(|tenant| tenant.name == name && tenant.connections > 0)
    }

    pub fn joined(&self) -> Joined {
        let mut joined = Joined::new();
        for connection in self.connections.values() {
            let name = &self.tenants[&connection.tenant].name;
            joined.entry(name.clone()).or_default().extend(connection.pid);
        }
        joined
    }

    /// Whether it may be this daemon's doing that a process of the tenant is not connected.
    pub fn may_have_turned_away(&self, name: &str, pid: u32) -> bool {
        let named = self.tenants.iter().find(|(_, tenant)| tenant.name == name);
        named.is_none_or(|(token, tenant)| {
            let has_lost_count = tenant.turned_away.len() == MOST_CONNECTIONS;
            let cannot_accept = self.alarms.contains_key(token);
            tenant.turned_away.contains(&pid) || has_lost_count || cannot_accept
        })
    }

    /// A tenant's grant and page, once its processes have had the time to bring their charges there.
    pub fn books(&self, name: &str) -> Option<(Grant, Arc<PageFile>)> {
        let tenant = self.tenants.values().find(|tenant| tenant.name == name)?;
        let is_whole = !tenant.restored || self.started.elapsed() >= REJOIN_TIME;
        is_whole.then(|| (tenant.grant.clone(), Arc::clone(&tenant.page)))
    }

    pub fn count(&mut self, name: &str) -> Option<Count> {
        let (&token, tenant) = self.tenants.iter().find(|(_, tenant)| tenant.name == name)?;
        Some(tenant.count(token, self.started.elapsed(), &mut self.schedulers))
    }

    /// The tenants whose first GPU this is.
    pub fn count_on(&mut self, gpu: usize) -> Vec<Count> {
        let now = self.started.elapsed();
        let tenants = self.tenants.iter().filter(|(_, tenant)| tenant.gpus.first() == Some(&gpu));
        tenants.map(|(&token, tenant)| tenant.count(token, now, &mut self.schedulers)).collect()
    }

    pub fn add(
        &mut self,
        name: &str,
        grant: &Grant,
        gpus: Vec<usize>,
        page: PageFile,
        listener: Listener,
        restored: bool,
    ) -> io::Result<()> {
        let (token, now) = (self.watch(&listener)?, self.started.elapsed());
        gpus.iter().for_each(|&gpu| self.schedulers[gpu].set_tenant(now, token, grant.compute));
        let tenant = Tenant {
            name: name.into(),
            grant: grant.clone(),
            gpus,
            page: page.into(),
            listener,
            connections: 0,
            turned_away: BTreeSet::new(),
            restored,
            misses: Misses::default(),
            launches: Launches::default(),
        };
        self.tenants.insert(token, tenant);
        Ok(())
    }

    /// Gives a tenant that is served a new grant on the same GPUs.
    pub fn regrant(&mut self, name: &str, grant: &Grant) -> io::Result<()> {
        let named = self.tenants.iter_mut().find(|(_, tenant)| tenant.name == name);
        let (&token, tenant) = named.ok_or(ErrorKind::NotFound)?;
        tenant.page.publish(grant)?;
        tenant.grant = grant.clone();
        let now = self.started.elapsed();
        for &gpu in &tenant.gpus {
            self.schedulers[gpu].set_tenant(now, token, grant.compute);
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        let now = self.started.elapsed();
        for (token, tenant) in self.tenants.extract_if(.., |_, tenant| tenant.name == name) {
            let _ = epoll::delete(&self.epoll, &tenant.listener);
            for (_, connection) in
                self.connections.extract_if(.., |_, connection| connection.tenant == token)
            {
                let _ = epoll::delete(&self.epoll, &connection.channel);
            }
            tenant.gpus.iter().for_each(|&gpu| self.schedulers[gpu].remove_tenant(now, token));
        }
    }

    pub fn on_ready(&mut self, token: Token) {
        if self.tenants.contains_key(&token) {
            self.accept(token);
        } else if self.read(token).is_err() {
            self.hang_up(token);
        }
    }

    /// Does what is due, and returns how long until more is.
    pub fn act(&mut self) -> Option<Duration> {
        let now = self.started.elapsed();
        for (token, _) in Vec::from_iter(self.alarms.extract_if(.., |_, at| *at <= now)) {
            if let Some(tenant) = self.tenants.get(&token) {
                let _ = epoll::modify(
                    &self.epoll,
                    &tenant.listener,
                    EventData::new_u64(token),
                    EventFlags::IN,
                );
            } else if self.welcome(token).is_err() {
                self.hang_up(token);
            }
        }
        let alarm = self.alarms.values().copied().min();
        let next = alarm.into_iter().chain(self.deal(now)).min();
        next.map(|at| at.saturating_sub(now))
    }

    fn watch(&mut self, socket: &impl AsFd) -> io::Result<Token> {
        self.last_token += 1;
        epoll::add(&self.epoll, socket, EventData::new_u64(self.last_token), EventFlags::IN)?;
        Ok(self.last_token)
    }
}
