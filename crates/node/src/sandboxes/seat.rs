//! What one process of the broker's holds of one sandbox, and how far it has been told. No I/O.

use std::time::{Duration, Instant};

use gpushare_broker_api::{LegState, Order};
use gpushare_units::{Bytes, Grant};
use gpushare_usage::Problem;

use super::tally::Tally;

/// How soon the broker is asked again for what it has refused.
pub const ASK_AGAIN: Duration = Duration::from_secs(2);

pub struct Seat {
    pub role: Role,
    pub parting: Parting,
    pub tally: Tally,
    /// The larger of its quota and its use, if the broker has given them under this grant.
    pub most_held: Option<Bytes>,
    /// What the broker has accepted over the present connection.
    pub served: Option<Order>,
    /// That must be sent again, though it has not changed.
    pub is_stale: bool,
    pub refused: Option<(Instant, Problem)>,
    /// Why the device's process serves nobody.
    pub outage: Option<Problem>,
    /// Nothing, if the hub is certain not to use it.
    pub leg: Option<LegState>,
    /// The hub could not join it, and has another try then.
    pub benched_until: Option<Instant>,
}

pub enum Role {
    /// For this position in the grant. During a move, a position has two.
    Own(usize),
    Hub,
    Loan(Loan),
}

pub struct Loan {
    pub grant: Grant,
    pub is_recalled: bool,
    /// When it is released whatever the hub says, because a grant needs its room.
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parting {
    Staying,
    Asked,
    /// The broker holds nothing of it.
    Gone,
}

impl Seat {
    pub fn new(role: Role, restored: bool) -> Self {
        Self {
            role,
            parting: Parting::Staying,
            tally: Tally::new(restored),
            most_held: None,
            served: None,
            is_stale: false,
            refused: None,
            outage: None,
            leg: None,
            benched_until: None,
        }
    }

    pub fn dismiss(&mut self) {
        if self.parting == Parting::Staying {
            self.parting = Parting::Asked;
        }
    }

    pub fn is_current(&self, order: &Order) -> bool {
        self.served.as_ref() == Some(order) && !self.is_stale
    }

    pub fn is_due(&self, now: Instant, order: &Order) -> bool {
        let is_resting = self.refused.as_ref().is_some_and(|(at, _)| now < *at + ASK_AGAIN);
        !self.is_current(order) && !is_resting
    }

    /// Why its last order is not obeyed.
    pub fn trouble(&self) -> Option<&Problem> {
        self.refused.as_ref().map(|(_, why)| why).or(self.outage.as_ref())
    }

    /// Why a process would wait for it in vain. One that has been refused a resize still serves.
    pub fn absence(&self) -> Option<&Problem> {
        if self.served.is_none() { self.trouble() } else { self.outage.as_ref() }
    }

    pub fn loan(&self) -> Option<&Loan> {
        if let Role::Loan(loan) = &self.role { Some(loan) } else { None }
    }

    /// Does nothing unless it is a loan. An earlier deadline stands.
    pub fn recall(&mut self, deadline: Option<Instant>) {
        if let Role::Loan(loan) = &mut self.role {
            (loan.is_recalled, loan.deadline) = (true, loan.deadline.or(deadline));
        }
    }
}
