//! Lets a tenant's processes in to its worker, and gives each its threads.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use anyhow::Context;
use gpushare_channel::{Board, Device, Reader};
use gpushare_protocol::Channel;

use crate::allowance::Allowance;
use crate::door::{Host, refuse, refuse_another_process, welcome};
use crate::loan::Loan;
use crate::members::Absence;
use crate::process::{Process, Steps};
use crate::tenant::Tenant;

impl Host for Tenant {
    fn connections(&self) -> &Arc<Allowance> {
        &self.connections
    }

    fn device(&self) -> Device {
        self.gpu.device.as_seen_with(&self.memory)
    }

    fn join(self: &Arc<Self>, socket: Channel, memory: OwnedFd) {
        let Some(seat) = self.processes.take(1) else { return refuse_another_process(&socket) };
        let Ok(reader) = Reader::new(socket, &memory) else {
            // Before the file, whose closing may block.
            return drop(seat);
        };
        drop(memory);
        let board = reader.board().clone();
        if self.is_leg {
            board.take_any_file();
        }
        match Process::enter(self, reader, seat) {
            Ok(newcomer) => {
                welcome(&**self, board.socket());
                serve(&board, || newcomer.run(None));
            }
            Err(Absence::Gone(line)) if line.pass_on(&board).is_ok() => {}
            Err(_) => refuse(board.socket(), "this sandbox has ended"),
        }
    }
}

/// For a process that is on its way from another device.
pub fn seat_guest(tenant: &Arc<Tenant>, reader: Reader, steps: Steps) -> anyhow::Result<()> {
    let (seat, connection) = (tenant.processes.take(1), tenant.connections.take(1));
    let (seat, connection) = seat.zip(connection).context("it has too many processes")?;
    let board = reader.board().clone();
    let newcomer = Process::enter(tenant, reader, seat).ok().context("it has ended")?;
    thread::Builder::new().name("socket".into()).spawn(move || {
        serve(&board, || newcomer.run(Some(steps)));
        drop(connection);
    })?;
    Ok(())
}

/// Runs a process on a thread of its own, and listens to its socket on this one. The process gives
/// back what is still lent at its end, which it may read until it closes its channel.
pub fn serve(board: &Board, process: impl FnOnce() -> Vec<Loan> + Send) {
    let loans = thread::scope(|scope| {
        let process = thread::Builder::new().name("process".into()).spawn_scoped(scope, process);
        process.inspect(|_| board.listen()).ok()?.join().ok()
    });
    board.empty_once_closed();
    drop(loans);
}
