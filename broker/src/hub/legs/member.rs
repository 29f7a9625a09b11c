//! One leg's copy of a process: which items it has, and how it catches up on the rest.

use std::collections::BTreeMap;
use std::rc::Rc;

use gpushare_channel::{Answer, Call};
use gpushare_cuda_abi::driver::CUDA_ERROR_NOT_SUPPORTED;
use rustc_hash::FxHashMap;

use super::{Item, Leg, Serial};
use crate::refusal::Refusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It is being given the items that were made before it came, which are those below `until`.
    Joining {
        until: Serial,
    },
    Standby,
    Owned,
    Borrowed,
    /// Its data is being taken off.
    Leaving {
        was_owned: bool,
    },
}

pub struct Member {
    pub leg: Leg,
    pub stage: Stage,
    /// Why it lacks an item. It is given no more, and must go.
    pub fault: Option<Refusal>,
    /// Of each item that it has.
    handles: FxHashMap<Serial, u32>,
    /// While it joins: the least serial that it has not been given,
    next: Serial,
    /// the calls that take back what the process has given up since,
    stale: Vec<Call<'static>>,
    /// and whether a call is unanswered, with its item.
    asked: Option<Option<(Serial, Rc<Item>)>>,
}

impl Member {
    pub fn new(leg: Leg, until: Serial) -> Self {
        let (fault, handles, next, stale, asked) = Default::default();
        Self { leg, stage: Stage::Joining { until }, fault, handles, next, stale, asked }
    }

    pub fn is_joining(&self) -> bool {
        matches!(self.stage, Stage::Joining { .. })
    }

    /// Whether the planner knows of it.
    pub fn is_planned(&self) -> bool {
        !self.is_joining() && self.stage != Stage::Standby
    }

    /// Whether it gets each item as that is made.
    pub fn is_in_step(&self) -> bool {
        !self.is_joining() && self.fault.is_none() && self.leg.failure().is_none()
    }

    /// Whether the process can have only what this leg can.
    pub fn is_relied_on(&self) -> bool {
        matches!(self.stage, Stage::Owned | Stage::Leaving { was_owned: true }) && self.is_in_step()
    }

    /// One that it lacks is a handle that its worker refuses.
    pub fn handle(&self, serial: Serial) -> u32 {
        self.handles.get(&serial).copied().unwrap_or(u32::MAX / 2)
    }

    pub(super) fn has(&self, serial: Serial) -> bool {
        self.handles.contains_key(&serial)
    }

    pub(super) fn begin_making(&mut self, item: &Item) {
        let (call, file) = item.making(|serial| self.handle(serial));
        self.leg.begin(call, file);
    }

    pub(super) fn finish_making(&mut self, serial: Serial, item: &Item) -> Result<Answer, Refusal> {
        let answer = self.leg.answer()?;
        let handle = match (&answer, item) {
            (Answer::Kernel { kernel }, Item::Kernel { name, threads, .. })
                if kernel.attributes.first().is_some_and(|&most| most < threads.get()) =>
            {
                let line = format!("kernel {name:.200} takes fewer threads in a block there");
                return Err(Refusal::new(CUDA_ERROR_NOT_SUPPORTED, line));
            }
            (Answer::Kernel { kernel }, _) => kernel.handle,
            (Answer::Handle { handle }, _) => *handle,
            _ => 0,
        };
        self.handles.insert(serial, handle);
        Ok(answer)
    }

    /// Tells whether there is an answer to wait for.
    pub(super) fn begin_unmaking(&mut self, serial: Serial, item: &Item) -> bool {
        match self.handles.remove(&serial).and_then(|handle| item.unmaking(handle)) {
            Some(call) if self.is_joining() => self.stale.push(call),
            Some(call) => {
                self.leg.begin(call, None);
                return true;
            }
            None => {}
        }
        false
    }

    /// Takes a step, and tells whether it could. It waits only for what was made after it came, so
    /// that a busy process cannot stay ahead of it. It ends on standby, or with a fault.
    pub fn catch_up(&mut self, items: &BTreeMap<Serial, Rc<Item>>) -> bool {
        let Stage::Joining { until } = self.stage else { return false };
        if self.asked.is_some() && self.next <= until && !self.leg.is_answered() {
            return false;
        }
        match self.asked.take() {
            Some(Some((serial, item))) => {
                let made = self.finish_making(serial, &item);
                match items.contains_key(&serial) {
                    true => self.fault = made.err(),
                    false => _ = self.begin_unmaking(serial, &item),
                }
            }
            Some(None) => self.fault = self.leg.answer().err(),
            None => {}
        }
        if self.fault.is_some() {
            self.stage = Stage::Standby;
        } else if let Some(call) = self.stale.pop() {
            self.leg.begin(call, None);
            self.asked = Some(None);
        } else if let Some((&serial, item)) = items.range(self.next..).next() {
            self.begin_making(item);
            (self.next, self.asked) = (serial + 1, Some(Some((serial, item.clone()))));
        } else {
            self.stage = Stage::Standby;
        }
        true
    }
}
