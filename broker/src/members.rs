//! Which processes a tenant has on this device, and where a new one should go.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use gpushare_budget::ProcessId;
use gpushare_channel::Board;

use crate::lock;
use crate::moving::Line;
use crate::process::Errand;

#[derive(Default)]
pub struct Members {
    state: Mutex<State>,
    settled: Condvar,
}

#[derive(Default)]
struct State {
    members: BTreeMap<ProcessId, Member>,
    whereabouts: Whereabouts,
    have_ended: bool,
}

#[derive(Clone)]
pub struct Member {
    pub board: Arc<Board>,
    pub errands: Sender<Errand>,
}

#[derive(Default)]
pub enum Whereabouts {
    #[default]
    Here,
    /// Here, since its last move failed for this cause.
    Stayed(String),
    Leaving,
    /// A new process waits to hear where the others are.
    Undecided,
    /// It is here again, with no process, if the other end of the line lets it go.
    Gone(Arc<Line>),
}

pub enum Absence {
    Ended,
    Gone(Arc<Line>),
}

impl Member {
    pub fn send(&self, errand: Errand) {
        let _ = self.errands.send(errand);
        self.board.summon();
    }
}

impl State {
    fn gone_by(&mut self) -> Option<Arc<Line>> {
        match &self.whereabouts {
            Whereabouts::Gone(line) if line.is_open() => return Some(line.clone()),
            Whereabouts::Gone(_) => self.whereabouts = Whereabouts::Here,
            _ => {}
        }
        None
    }
}

impl Members {
    pub fn enter(&self, id: ProcessId, member: Member) -> Result<(), Absence> {
        let is_undecided = |it: &mut State| matches!(it.whereabouts, Whereabouts::Undecided);
        let state = self.settled.wait_while(lock(&self.state), is_undecided);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        match state.gone_by() {
            Some(line) => Err(Absence::Gone(line)),
            None if state.have_ended => Err(Absence::Ended),
            None => Ok(_ = state.members.insert(id, member)),
        }
    }

    pub fn leave(&self, id: ProcessId) {
        lock(&self.state).members.remove(&id);
    }

    pub fn all(&self) -> Vec<(ProcessId, Member)> {
        lock(&self.state).members.iter().map(|(&id, member)| (id, member.clone())).collect()
    }

    /// Fails them, and takes no more.
    pub fn end(&self, code: u32, line: &str) {
        // Each board is dropped under the lock that `leave` takes, so never last: closing its
        // socket could block.
        let mut state = lock(&self.state);
        state.have_ended = true;
        for Member { board, .. } in std::mem::take(&mut state.members).into_values() {
            board.fail(code, line);
            board.dismiss();
        }
    }

    pub fn have_ended(&self) -> bool {
        lock(&self.state).have_ended
    }

    /// False if they are not simply here.
    pub fn begin_leaving(&self) -> bool {
        let mut state = lock(&self.state);
        let is_here = state.gone_by().is_none()
            && matches!(state.whereabouts, Whereabouts::Here | Whereabouts::Stayed(_));
        is_here.then(|| state.whereabouts = Whereabouts::Leaving).is_some()
    }

    pub fn why_they_stayed(&self) -> Option<String> {
        match &lock(&self.state).whereabouts {
            Whereabouts::Stayed(cause) => Some(cause.clone()),
            _ => None,
        }
    }

    /// Keeps new processes waiting, if all that are in are `ready`.
    pub fn shut_if(&self, is_ready: impl Fn(ProcessId) -> bool) -> bool {
        let mut state = lock(&self.state);
        let are_ready = state.members.keys().all(|&id| is_ready(id));
        are_ready.then(|| state.whereabouts = Whereabouts::Undecided).is_some()
    }

    pub fn settle(&self, whereabouts: Whereabouts) {
        lock(&self.state).whereabouts = whereabouts;
        self.settled.notify_all();
    }
}
