//! Lets a tenant's processes in to its worker, and gives each its threads.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use gpushare_channel::{Board, Device, Reader};
use gpushare_protocol::Channel;

use crate::allowance::Allowance;
use crate::door::{Host, refuse, refuse_another_process, welcome};
use crate::loan::Loan;
use crate::process::Process;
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
        let (id, board) = (self.gpu.new_id(), reader.board().clone());
        if !self.enter(id, &board) {
            return refuse(board.socket(), "this sandbox has ended");
        }
        welcome(&**self, board.socket());
        serve(&board, || {
            Process::run(id, self.clone(), reader, seat);
            self.leave(id);
            Vec::new()
        });
    }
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
