//! Stops a process's kernels, tells it why, and frees what it had.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpushare_channel::limits::LONGEST_MESSAGE;

use super::Process;
use super::holdings::Buffer;
use super::stop::Stop;
use super::waits::nap_since;
use crate::allowance::Taken;
use crate::driver;
use crate::gpu::GRACE;
use crate::loan::Loan;
use crate::refusal::Refusal;

/// About what a socket has room for.
const LAST_TEXT: usize = 4 * LONGEST_MESSAGE;
/// How long a process that is ending is kept waiting for a pause.
const FAREWELL: Duration = Duration::from_millis(20);

impl Process {
    /// Gives what the process has lent, and may still read.
    pub(super) fn end(mut self, stop: Stop, seat: Taken) -> Vec<Loan> {
        let is_ours = self.board.is_ours();
        if !is_ours {
            self.board.let_go();
        }
        (self.ask, self.errand, self.errands) = (None, None, mpsc::channel().1);
        if let Err(fault) = self.stop_kernels() {
            self.gpu.restart_after_fault(fault, self.lanes.suspects(&self.tenant.name));
        }
        self.report(false);
        self.set_idle();
        match stop {
            Stop::HungUp => {}
            Stop::Driver(error) => self.fail(error.into()),
            Stop::Failed(refusal, incident) => {
                incident.into_iter().for_each(|kind| self.tenant.report(kind, &refusal.line));
                self.fail(refusal);
            }
        }

        let holdings = &mut self.holdings;
        holdings.kernels = Default::default();
        holdings.leftovers.modules.extend(holdings.modules.drain());
        holdings.mirrors.clear();
        holdings.leftovers.pinned.extend(holdings.bound.take().map(|bound| (bound.staging, None)));
        let mut loans = Vec::new();
        for Buffer { pinned, mut loan, .. } in holdings.pinned.drain() {
            holdings.leftovers.pinned.push((pinned, None));
            loan.is_ours &= is_ours;
            loans.push(loan);
        }

        // On a quiet GPU the process hears of its end only once all of its quota is back.
        let (began, mut seat) = (Instant::now(), Some(seat));
        loop {
            self.pulse.beat();
            self.ask_for_leftovers();
            self.clear_leftovers_if_paused();
            let is_clear = self.holdings.leftovers.is_empty();
            if seat.take_if(|_| is_clear || began.elapsed() > FAREWELL).is_some() {
                self.board.hang_up();
            }
            if is_clear {
                return loans;
            }
            nap_since(began);
        }
    }

    /// An error means that the context is lost.
    fn stop_kernels(&mut self) -> driver::Result {
        self.gpu.signals.context_fault().map_or(Ok(()), Err)?;
        if let Some(bound) = self.holdings.bound.as_ref().filter(|_| !self.lanes.is_empty()) {
            bound.signal.abort()?;
        }
        let began = Instant::now();
        loop {
            self.pulse.beat();
            let now = self.gpu.now();
            self.lanes.retire(now, |_, _| {})?;
            if self.lanes.is_empty() {
                return Ok(());
            }
            self.note_starts(now)?;
            if let Some(kernel) = self.lanes.overdue(now, GRACE).filter(|_| began.elapsed() > GRACE)
            {
                let offender = kernel.suspect(&self.tenant.name);
                self.gpu.restart("work on the device could not be stopped", Some(offender));
            }
            self.restart_if_stuck(now);
            nap_since(began);
        }
    }

    fn fail(&self, Refusal { code, line }: Refusal) {
        self.gpu.printer.collect();
        self.board.leave_printed(&self.tray.take(LAST_TEXT));
        self.board.fail(code, &line);
    }
}
