//! The tenants' sockets. A process that breaks the protocol, or stops reading, is hung up on.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use gpushare_protocol::{Channel, Purpose, Reply, Request, VERSION};
use gpushare_units::GpuTime;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::{Connection, MOST_CONNECTIONS, REJOIN_TIME, Server, Stage, Token};
use crate::meter::Question;

/// Messages or connections taken from one socket before the others are served.
const BATCH: usize = 32;
/// How long a listener rests when the daemon is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

impl Server {
    pub(super) fn accept(&mut self, token: Token) {
        for _ in 0..BATCH {
            let tenant = &self.tenants[&token];
            match tenant.listener.accept() {
                Ok(channel) if tenant.connections >= MOST_CONNECTIONS => {
                    self.tenants.entry(token).and_modify(|tenant| tenant.turn_away(&channel));
                }
                Ok(channel) => {
                    let Ok(id) = self.watch(&channel) else { continue };
                    self.connections.insert(
                        id,
                        Connection { tenant: token, channel, stage: Stage::New, pid: None },
                    );
                    self.tenants.entry(token).and_modify(|tenant| tenant.connections += 1);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    tracing::warn!("cannot accept a process of {}: {error}", tenant.name);
                    let _ = epoll::modify(
                        &self.epoll,
                        &tenant.listener,
                        EventData::new_u64(token),
                        EventFlags::empty(),
                    );
                    self.alarms.insert(token, self.started.elapsed() + ACCEPT_PAUSE);
                    return;
                }
            }
        }
    }

    pub(super) fn read(&mut self, token: Token) -> io::Result<()> {
        for _ in 0..BATCH {
            let Some(connection) = self.connections.get(&token) else { break };
            match (connection.stage, connection.channel.try_receive()?) {
                (_, None) => break,
                (Stage::New, Some(Request::Hello { version, purpose })) => {
                    self.greet(token, version, purpose)?
                }
                (Stage::Welcomed, Some(Request::Launched(new))) => {
                    self.tenants
                        .entry(connection.tenant)
                        .and_modify(|tenant| tenant.launches.add(new));
                }
                (Stage::Welcomed, Some(request)) => self.schedule(token, request)?,
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
        Ok(())
    }

    fn greet(&mut self, token: Token, version: u64, purpose: Purpose) -> io::Result<()> {
        let connection = self.connections.get_mut(&token).ok_or(ErrorKind::NotFound)?;
        let tenant = self.tenants.get_mut(&connection.tenant).ok_or(ErrorKind::NotFound)?;
        if version > VERSION {
            tenant.turn_away(&connection.channel);
            connection.channel.send(&Reply::TooNew { newest: VERSION }, None)?;
            return Err(ErrorKind::Unsupported.into());
        }
        if matches!(purpose, Purpose::Join | Purpose::Rejoin) {
            connection.pid = connection.channel.peer_pid();
        }
        match purpose {
            Purpose::Measure => {
                let gpus = tenant.gpus.clone();
                if let Some(channel) = self.hang_up(token) {
                    let _ = self.meter.try_send(Question { channel, gpus });
                }
                Ok(())
            }
            Purpose::Join | Purpose::Observe
                if tenant.restored && self.started.elapsed() < REJOIN_TIME =>
            {
                connection.stage = Stage::Deferred;
                self.alarms.insert(token, REJOIN_TIME);
                Ok(())
            }
            Purpose::Join | Purpose::Observe | Purpose::Rejoin => self.welcome(token),
        }
    }

    pub(super) fn welcome(&mut self, token: Token) -> io::Result<()> {
        let connection = self.connections.get_mut(&token).ok_or(ErrorKind::NotFound)?;
        let tenant = &self.tenants[&connection.tenant];
        (connection.stage, self.has_welcomed) = (Stage::Welcomed, true);
        let welcome =
            Reply::Welcome { gpus: tenant.grant.gpus.clone(), bounds: tenant.grant.bounds };
        connection.channel.send(&welcome, Some(tenant.page.reopen()?.as_fd()))
    }

    /// Forgets a connection. It pays in full for any turn that it held.
    pub(super) fn hang_up(&mut self, token: Token) -> Option<Channel> {
        let connection = self.connections.remove(&token)?;
        let _ = epoll::delete(&self.epoll, &connection.channel);
        let tenant = self.tenants.get_mut(&connection.tenant)?;
        tenant.connections -= 1;
        let now = self.started.elapsed();
        tenant.gpus.iter().for_each(|&gpu| self.schedulers[gpu].done(now, token, GpuTime::MAX));
        Some(connection.channel)
    }
}
