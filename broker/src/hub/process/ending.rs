//! Closes a process's legs, which stops its kernels and frees its memory, and tells it why.

use std::time::{Duration, Instant};

use gpushare_broker_api::IncidentKind;
use gpushare_graph::MOST_GPUS;

use super::Process;
use crate::allowance::Taken;
use crate::loan::Loan;
use crate::lock;
use crate::process::stop::Stop;
use crate::refusal::Refusal;

const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

impl Process {
    pub(super) fn end(mut self, stop: Stop, seat: Taken) -> Vec<Loan> {
        let mut legs = Vec::from_iter((0..MOST_GPUS).filter_map(|gpu| self.legs.take(gpu)));
        if let Stop::Failed(Refusal { code, line }, incident) = stop {
            for leg in legs.iter_mut().filter(|leg| leg.has_printed()) {
                self.printed.extend(leg.take_printed());
            }
            match incident {
                Some(IncidentKind::Timeout) => lock(&self.tenant.count).timeouts += 1,
                Some(_) => lock(&self.tenant.count).violations += 1,
                None => {}
            }
            self.board.leave_printed(&self.printed);
            self.board.fail(code, &line);
        }
        legs.append(&mut self.membership.closing);
        legs.retain(|leg| !leg.close(Duration::ZERO));
        let began = Instant::now();
        legs.iter().for_each(|leg| _ = leg.close(CLOSING_PATIENCE.saturating_sub(began.elapsed())));
        self.tenant.with_roster(|roster| roster.note(self.id, None));
        drop(seat);
        self.board.hang_up();
        self.legs.into_loans()
    }
}
