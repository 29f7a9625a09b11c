//! Between the processes and the GPUs' schedulers: what those ask, and what these decide.

use std::io::{self, ErrorKind};

use gpushare_budget::{Order, Time};
use gpushare_protocol::{Reply, Request};

use super::{Connection, Server, Token};

impl Server {
    /// Returns when a scheduler next has something to decide.
    pub(super) fn deal(&mut self, now: Time) -> Option<Time> {
        let mut next = None;
        for gpu in 0..self.schedulers.len() {
            let mut orders = Vec::new();
            let due =
                self.schedulers[gpu].decide(now, |process, order| orders.push((process, order)));
            next = next.into_iter().chain(due).min();
            for (token, order) in orders {
                if self.send_order(token, gpu, order).is_err() {
                    self.hang_up(token);
                    next = Some(now);
                }
                self.report_misses(now, token);
            }
        }
        next
    }

    pub(super) fn schedule(&mut self, token: Token, request: Request) -> io::Result<()> {
        let connection = &self.connections[&token];
        let granted = &self.tenants[&connection.tenant].gpus;
        let &gpu = request.gpu().and_then(|gpu| granted.get(gpu)).ok_or(ErrorKind::InvalidData)?;
        let scheduler = &mut self.schedulers[gpu];
        let now = self.started.elapsed();
        match request {
            Request::Hello { .. } | Request::Launched(_) => {
                return Err(ErrorKind::InvalidData.into());
            }
            Request::Want { .. } => {
                scheduler.want(now, connection.tenant, token);
                connection.channel.send(&Reply::Heard, None)?;
            }
            Request::StillRunning { .. } => {
                scheduler.still_running(now, token);
                for &other in granted.iter().filter(|&&other| other != gpu) {
                    self.schedulers[other].waive_limit(now, connection.tenant);
                }
            }
            Request::Used { busy, .. } => scheduler.used(now, token, busy),
            Request::Done { busy, more, .. } => {
                scheduler.done(now, token, busy);
                if more {
                    scheduler.want(now, connection.tenant, token);
                }
            }
        }
        Ok(())
    }

    fn send_order(&self, token: Token, node_gpu: usize, order: Order) -> io::Result<()> {
        let connection = self.connections.get(&token).ok_or(ErrorKind::NotFound)?;
        let granted = &self.tenants[&connection.tenant].gpus;
        let gpu = granted.iter().position(|&gpu| gpu == node_gpu).ok_or(ErrorKind::NotFound)?;
        let reply = match order {
            Order::Turn { budget, depth, linger } => Reply::Turn { gpu, budget, depth, linger },
            Order::Open => Reply::Open { gpu },
            Order::Close => Reply::Close { gpu },
        };
        connection.channel.send(&reply, None)
    }

    fn report_misses(&mut self, now: Time, process: Token) {
        let Some(&Connection { tenant: token, .. }) = self.connections.get(&process) else {
            return;
        };
        if let Some(tenant) = self.tenants.get_mut(&token)
            && let Some(goal) = tenant.grant.compute.max_wait
        {
            let usage =
                tenant.gpus.iter().filter_map(|&gpu| self.schedulers[gpu].usage(now, token));
            tenant.misses.report(
                now,
                &tenant.name,
                goal,
                usage.map(|usage| usage.missed_waits).sum(),
            );
        }
    }
}
