//! A move, step by step. A plain sandbox is handed from one worker to another. A virtual GPU gets one
//! leg in place of another. Either way the grant changes only once that is on disk, and the place that
//! is no longer needed is released only after that.

use std::time::{Duration, Instant};

use gpushare_broker_api::{Arrival, HUB, LegState, Moved, Order};
use gpushare_protocol::Channel;
use gpushare_units::{GpuUuid, Grant};

use super::{POLL, Sandbox};
use crate::sandboxes::incident::named;
use crate::sandboxes::seat::{Parting, Role, Seat};
use crate::store::{Intent, Record};
use crate::{Error, Result};

/// For one leg to take another's place. A hand-over is bounded by the broker, which alone can end it safely.
const JOIN_PATIENCE: Duration = Duration::from_secs(120);

/// How often the source is asked whether it has given up, in case the target is silent.
const DEPARTURE_POLL: Duration = Duration::from_millis(500);

/// It stays pending until the room that it no longer needs is free, or that device's broker is silent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: GpuUuid,
    pub to: GpuUuid,
    pub arrival: Arrival,
}

pub struct Moving {
    from: GpuUuid,
    pub to: GpuUuid,
    began: Instant,
    stage: Stage,
    /// Of the hand-over's channel, between `Receive` and `Send`.
    near_end: Option<Channel>,
    source_asked_at: Instant,
    /// An earlier daemon began it, and may never have told the source.
    is_resumed: bool,
}

impl Moving {
    fn new(now: Instant, from: GpuUuid, to: GpuUuid) -> Self {
        let stage = Stage::Begun;
        Self {
            from,
            to,
            began: now,
            stage,
            near_end: None,
            source_asked_at: now,
            is_resumed: false,
        }
    }
}

enum Stage {
    Begun,
    /// The target waits for it.
    Expected,
    /// Only the target knows where it is.
    Sent,
    /// This and the last wait for the disk.
    Arrived(Moved),
    /// The grant names the target.
    Switched(Moved),
    Failed(String),
    Ended(Arrival),
}

fn switched(grant: &Grant, from: GpuUuid, to: GpuUuid) -> Grant {
    let gpus = grant.gpus.iter().map(|&gpu| if gpu == from { to } else { gpu });
    Grant { gpus: gpus.collect(), ..grant.clone() }
}

impl Sandbox {
    pub fn last_move(&self) -> Option<Move> {
        let pending = |it: &Moving| Move { from: it.from, to: it.to, arrival: Arrival::Pending };
        self.moving.as_ref().map(pending).or_else(|| self.last_move.clone())
    }

    pub fn is_moving(&self) -> bool {
        self.moving.is_some()
    }

    /// A GPU that it has borrowed can become its own. Any other seat there must go first.
    pub fn check_free_to_move(&self, to: GpuUuid) -> Result<()> {
        let is_in_the_way = |seat: &Seat| seat.loan().is_none() || seat.parting != Parting::Staying;
        match self.is_moving() || self.seats.get(&to).is_some_and(is_in_the_way) {
            true => Err(Error::Moving(self.name.clone())),
            false => Ok(()),
        }
    }

    pub fn begin_move(&mut self, now: Instant, from: GpuUuid, to: GpuUuid) {
        let position = self.grant.gpus.iter().position(|&gpu| gpu == from).unwrap_or_default();
        let seat = self.seats.entry(to).or_insert_with(|| Seat::new(Role::Own(position), false));
        self.past.absorb(to, seat);
        seat.role = Role::Own(position);
        self.moving = Some(Moving::new(now, from, to));
    }

    /// An earlier daemon may have taken any number of steps since it stored this.
    pub(super) fn resume_move(&mut self, now: Instant, Intent { from, to, moved }: Intent) {
        let (granted, other, stage) = match moved {
            Some(moved) => (to, from, Stage::Switched(moved)),
            None => (from, to, if self.is_virtual() { Stage::Begun } else { Stage::Sent }),
        };
        if let Some(position) = self.grant.gpus.iter().position(|&gpu| gpu == granted) {
            self.seats.insert(other, Seat::new(Role::Own(position), true));
            self.moving = Some(Moving { stage, is_resumed: true, ..Moving::new(now, from, to) });
        }
    }

    /// The leg that a virtual GPU is trying to leave, and the one for its place.
    pub(super) fn swap(&self) -> Option<(GpuUuid, GpuUuid)> {
        let Moving { from, to, stage, .. } = self.moving.as_ref()?;
        matches!(stage, Stage::Begun | Stage::Arrived(_)).then_some((*from, *to))
    }

    /// To serve it where it was could then make a second of it.
    pub(super) fn is_in_transit(&self) -> bool {
        self.moving.as_ref().is_some_and(|it| matches!(it.stage, Stage::Sent | Stage::Arrived(_)))
    }

    pub(super) fn move_order(&self, now: Instant, device: GpuUuid) -> Option<Order> {
        let (&Moving { from, to, ref stage, source_asked_at, .. }, name) =
            (self.moving.as_ref()?, self.name.clone());
        let is_served = self.seats.get(&from).is_some_and(|seat| seat.served.is_some());
        match stage {
            Stage::Begun if device == to && is_served => {
                Some(Order::Receive { name, grant: self.grant_on(to) })
            }
            Stage::Expected if device == from && is_served => Some(Order::Send { name }),
            Stage::Sent if device == to && now >= self.polled_at + POLL => {
                Some(Order::Arrival { name })
            }
            Stage::Sent if device == from && now >= source_asked_at + DEPARTURE_POLL => {
                Some(Order::Departure { name })
            }
            _ => None,
        }
    }

    /// `Receive` goes with the other end.
    pub fn keep_near_end(&mut self, end: Channel) {
        if let Some(moving) = &mut self.moving {
            moving.near_end = Some(end);
        }
    }

    /// `Send` goes with it.
    pub fn give_near_end(&mut self) -> Option<Channel> {
        let moving = self.moving.as_mut()?;
        moving.stage = Stage::Sent;
        moving.near_end.take()
    }

    pub(super) fn note_expected(&mut self) {
        if let Some(Moving { stage: stage @ Stage::Begun, .. }) = &mut self.moving {
            *stage = Stage::Expected;
        }
    }

    pub fn note_arrival(&mut self, arrival: Arrival) {
        let Some(Moving { stage: stage @ Stage::Sent, .. }) = &mut self.moving else { return };
        match arrival {
            Arrival::Pending => {}
            Arrival::Arrived(moved) => *stage = Stage::Arrived(moved),
            Arrival::Failed(why) => self.fail_move(why),
        }
    }

    pub(super) fn note_source_asked(&mut self, now: Instant) {
        self.moving.iter_mut().for_each(|moving| moving.source_asked_at = now);
    }

    /// A source that never heard of this move tells of its last. The sandbox is there all the same,
    /// and nothing can send it off any more, but that move's cause is not this one's.
    pub fn note_departure(&mut self, departure: Arrival) {
        let Arrival::Failed(why) = departure else { return };
        let is_resumed = self.moving.as_ref().is_some_and(|moving| moving.is_resumed);
        let why = if is_resumed { "the node daemon was restarted meanwhile".into() } else { why };
        self.note_arrival(Arrival::Failed(why));
    }

    /// A worker that was just ending never read the `Receive`, so until then it is tried again.
    pub(super) fn note_target_gone(&mut self, device: GpuUuid) {
        let moving = self.moving.as_ref().filter(|it| it.to == device);
        if moving.is_some_and(|it| matches!(it.stage, Stage::Expected | Stage::Sent)) {
            self.fail_move(format!(
                "the broker's process for {} ended; read its log",
                named(device)
            ));
        }
    }

    /// The source's refusal may come after the target has seen the channel close, and says more.
    pub(super) fn fail_move(&mut self, why: String) {
        let is_plain = !self.is_virtual();
        let Some(moving) = &mut self.moving else { return };
        match moving.stage {
            Stage::Arrived(_) | Stage::Switched(_) | Stage::Ended(_) => return,
            Stage::Sent => self.seats.get_mut(&moving.from).into_iter().for_each(|seat| {
                // It may be passing new processes on to a target that has since died.
                seat.is_stale = true;
            }),
            Stage::Begun | Stage::Expected | Stage::Failed(_) => {}
        }
        (moving.stage, moving.near_end) = (Stage::Failed(why), None);
        if is_plain {
            self.seats.get_mut(&moving.to).into_iter().for_each(Seat::dismiss);
        }
    }

    pub(super) fn advance_move(&mut self, now: Instant) {
        let Some(&Moving { from, to, began, ref stage, .. }) = self.moving.as_ref() else { return };
        let trouble = |device| Some(self.seats.get(&device)?.trouble()?.message.clone());
        let is_done_with = |device| self.seats.get(&device).is_none_or(|it| it.outage.is_some());
        let has_left = || self.seats.get(&from).is_none_or(|seat| seat.leg.is_none());
        let next = match stage {
            Stage::Begun if self.is_virtual() => match self.seats.get(&to).map(|seat| &seat.leg) {
                Some(Some(LegState::Serving)) if self.is_named_as_own(to) && has_left() => {
                    Ok(Stage::Arrived(Moved::default()))
                }
                Some(Some(LegState::Failed(why))) => Err(Some(why.clone())),
                _ if now >= began + JOIN_PATIENCE => Err(Some(format!(
                    "its processes have not gone over to {to} in {} s; read the broker's log",
                    JOIN_PATIENCE.as_secs()
                ))),
                _ => Err(trouble(to).or(trouble(HUB))),
            },
            Stage::Begun | Stage::Expected => {
                let absence = self.seats.get(&from).and_then(Seat::absence);
                Err(trouble(to).or(absence.map(|why| why.message.clone())))
            }
            Stage::Switched(moved) if is_done_with(from) => {
                Ok(Stage::Ended(Arrival::Arrived(*moved)))
            }
            Stage::Failed(why) if is_done_with(to) || trouble(HUB).is_some() => {
                Ok(Stage::Ended(Arrival::Failed(why.clone())))
            }
            _ => Err(None),
        };
        // The source takes new processes in until the target does.
        let is_switched = matches!(stage, Stage::Switched(_)) && !self.is_virtual();
        if is_switched && (self.is_current(to) || trouble(to).is_some() || next.is_ok()) {
            self.seats.get_mut(&from).into_iter().for_each(Seat::dismiss);
        }
        match (next, &mut self.moving) {
            (Ok(stage), Some(moving)) => moving.stage = stage,
            (Err(Some(why)), _) => self.fail_move(why),
            _ => {}
        }
    }

    /// What must be on disk before the move goes on.
    pub fn unsaved(&self) -> Option<Record> {
        let &Moving { from, to, ref stage, .. } = self.moving.as_ref()?;
        match *stage {
            Stage::Arrived(moved) => Some(Record {
                grant: switched(&self.grant, from, to),
                moving: Some(Intent { from, to, moved: Some(moved) }),
            }),
            Stage::Ended(_) => Some(self.grant.clone().into()),
            _ => None,
        }
    }

    /// Returns the move, if that has ended it.
    pub fn note_saved(&mut self) -> Option<Move> {
        let moving = self.moving.as_mut()?;
        let Stage::Arrived(moved) = moving.stage else { return self.end_move() };
        self.grant = switched(&self.grant, moving.from, moving.to);
        moving.stage = Stage::Switched(moved);
        self.withhold_spread();
        None
    }

    /// Before its time, that is only for a sandbox that is released.
    pub fn end_move(&mut self) -> Option<Move> {
        let Moving { from, to, stage, .. } = self.moving.take()?;
        let arrival = match stage {
            Stage::Ended(arrival) => arrival,
            Stage::Switched(moved) => Arrival::Arrived(moved),
            Stage::Failed(why) => Arrival::Failed(why),
            _ => Arrival::Failed("the sandbox has ended".into()),
        };
        self.last_move = Some(Move { from, to, arrival });
        self.last_move.clone()
    }
}
