//! The first thread of each of the supervisor's children: it takes the node daemon's connections
//! from the supervisor, and answers their orders.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use gpushare_broker_api::{self as api, Answer, Incident, Order};
use gpushare_protocol::Channel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::lock;

/// How often a child that nobody may need looks whether that is so.
const UNNEEDED: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
const FIRST_ORDER_PATIENCE: Duration = Duration::from_secs(5);

pub trait Servant {
    fn obey(&mut self, order: Order, file: Option<OwnedFd>) -> anyhow::Result<Answer>;

    /// Asked while no daemon is connected.
    fn is_needed(&self) -> bool;

    /// The supervisor has ended.
    fn stop(&self);
}

/// The daemon that is connected now, if any.
#[derive(Default)]
pub struct Daemon(Mutex<Option<Arc<Channel>>>);

pub struct Orders {
    supervisor: Channel,
}

impl Daemon {
    pub fn tell(&self, incident: Incident) {
        match &incident.sandbox {
            Some(name) => tracing::warn!("sandbox {name}: {}", incident.message),
            None => tracing::warn!("{}", incident.message),
        }
        if let Some(daemon) = &*lock(&self.0) {
            let _ = api::send(daemon, &Answer::Incident(incident), None);
        }
    }
}

impl Orders {
    /// It also lets the process open as many files as it may, since tenants bring many.
    pub fn from_supervisor() -> io::Result<Self> {
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        Ok(Self { supervisor: io::stdin().as_fd().try_clone_to_owned()?.into() })
    }

    /// For a child that cannot start.
    pub fn refuse_first(&self, error: &anyhow::Error) -> anyhow::Result<()> {
        let (_, daemon) = self.supervisor.receive_packet(&mut [0], FIRST_ORDER_PATIENCE)?;
        let daemon = Channel::from(daemon.context("the supervisor passed no connection")?);
        let _ = api::receive::<Order>(&daemon, FIRST_ORDER_PATIENCE);
        Ok(api::send(&daemon, &Answer::Refused(format!("{error:#}")), None)?)
    }

    /// Returns when the process should end.
    pub fn serve(&self, shared: &Daemon, servant: &mut impl Servant) {
        let mut daemon: Option<Arc<Channel>> = None;
        loop {
            let files = daemon.iter().map(|it| it.as_fd()).chain([self.supervisor.as_fd()]);
            let mut files =
                Vec::from_iter(files.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
            let is_quiet = poll(&mut files, daemon.is_none().then_some(&UNNEEDED)) == Ok(0);
            if is_quiet && !servant.is_needed() {
                return;
            }
            match self.supervisor.receive_packet(&mut [0], Duration::ZERO) {
                Ok((_, file)) => daemon = file.map(|file| Arc::new(file.into())),
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(_) => return servant.stop(),
            }
            *lock(&shared.0) = daemon.clone();
            if daemon.take_if(|daemon| answer(daemon, servant).is_err()).is_some() {
                *lock(&shared.0) = None;
            }
        }
    }
}

fn answer(daemon: &Channel, servant: &mut impl Servant) -> io::Result<()> {
    let answer = match api::receive(daemon, Duration::ZERO) {
        Ok((order, file)) => {
            servant.obey(order, file).unwrap_or_else(|error| Answer::Refused(format!("{error:#}")))
        }
        Err(error) if error.kind() == ErrorKind::TimedOut => return Ok(()),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Answer::Refused(format!("the broker does not understand an order: {error}"))
        }
        Err(error) => return Err(error),
    };
    api::send(daemon, &answer, None)
}
