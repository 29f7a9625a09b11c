use std::collections::VecDeque;

use gpushare_cuda_abi::driver::*;
use gpushare_sim::{Nanos, Progress, QueueId, Seat};

use super::Mark;
use crate::errors::Result;

/// A context's work on its device's timeline. A ticket is the sum of the costs up to some point.
pub struct Backlog {
    seat: &'static Seat,
    queue: QueueId,
    pub progress: Progress,
    /// By ticket, each with the earliest time at which it may be said to end.
    marks: VecDeque<(Nanos, Nanos, Mark)>,
    /// When its one copy engine is next free.
    copied_at: Nanos,
}

impl Backlog {
    pub fn open(seat: &'static Seat) -> Result<Self> {
        let queue = seat.open_queue().map_err(|_| CUDA_ERROR_OUT_OF_MEMORY)?;
        Ok(Self {
            seat,
            queue,
            progress: Progress::default(),
            marks: VecDeque::new(),
            copied_at: 0,
        })
    }

    /// Books `cost`, which could have started at `ready`, and returns the ticket of its end.
    pub fn submit(&mut self, cost: Nanos, ready: Nanos) -> Nanos {
        // Past an idle gap, the timeline no longer tells when earlier work ended.
        self.settle();
        self.absorb(self.seat.submit(self.queue, cost, ready));
        self.progress.submitted
    }

    /// Books `span` on the copy engine, from `ready` at the earliest, and returns when it ends.
    pub fn transfer(&mut self, span: Nanos, ready: Nanos) -> Nanos {
        self.copied_at = self.copied_at.max(ready) + span;
        self.copied_at
    }

    pub fn end_at(&mut self, ticket: Nanos, not_before: Nanos, mark: Mark) {
        if ticket == 0 {
            return mark.end(not_before);
        }
        mark.book(ticket, not_before);
        let place = self.marks.partition_point(|(earlier, ..)| *earlier <= ticket);
        self.marks.insert(place, (ticket, not_before, mark));
        self.absorb(Some(self.progress));
    }

    pub fn settle(&mut self) {
        if self.progress.backlog() > 0 {
            self.absorb(self.seat.progress(self.queue));
        }
    }

    pub fn forecast(&self, ticket: Nanos) -> Nanos {
        self.seat.forecast(self.queue, ticket)
    }

    /// The earliest time at which all that is booked can have ended.
    pub fn free_at(&self) -> Nanos {
        self.progress.served_at + self.progress.backlog()
    }

    fn absorb(&mut self, progress: Option<Progress>) {
        // A device that has lost the queue, as when its file is overwritten, must hang nobody.
        self.progress =
            progress.unwrap_or(Progress { served: self.progress.submitted, ..self.progress });
        while let Some((ticket, not_before, mark)) = self.marks.front()
            && let Some(time) = self.progress.reached(*ticket)
        {
            mark.end(time.max(*not_before));
            self.marks.pop_front();
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.seat.close_queue(self.queue);
    }
}
