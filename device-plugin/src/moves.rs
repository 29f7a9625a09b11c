//! Carries out the moves that pods' grants order, and finds how each has ended. The operator keeps
//! the room on both devices until then, and frees one on this word, so the word never changes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpushare_api::MoveReport;
use gpushare_api::moving::Move;
use gpushare_node::{Arrival, Error, Moved, Node};
use tracing::{info, warn};

use crate::pods::Pods;
use crate::tenants::{Attempt, Tenants};

/// How often a move that has not ended is looked at.
pub const PERIOD: Duration = Duration::from_millis(100);
/// For room that the operator has seen freed, and that a pod which has ended still holds here.
const PATIENCE: Duration = Duration::from_secs(15);

/// By pod, with the revision of the grant that orders the move.
#[derive(Default)]
pub struct Moves(BTreeMap<String, (u64, State)>);

enum State {
    New {
        has_warned: bool,
    },
    ToBegin {
        since: Instant,
    },
    /// By this plugin or the last.
    Begun,
    Ended(Result<String, String>),
}

impl Moves {
    pub fn report(&self, uid: &str) -> Option<MoveReport> {
        let &(revision, State::Ended(ref outcome)) = self.0.get(uid)? else { return None };
        let (Ok(message) | Err(message)) = outcome.clone();
        Some(MoveReport { revision, arrived: outcome.is_ok(), message })
    }

    /// Returns whether any move is still to be waited for.
    pub fn look(&mut self, pods: &Pods, tenants: &Tenants) -> bool {
        let mut known = std::mem::take(&mut self.0);
        for (uid, pod) in pods {
            let Ok(granted) = &pod.granted else { continue };
            let (Some(moving), revision) = (granted.moving, granted.revision) else { continue };
            let before =
                known.remove(uid).filter(|&(at, _)| at == revision).map(|(_, state)| state);
            let was_over = matches!(before, Some(State::Ended(_)));
            let state = before.unwrap_or(State::New { has_warned: false });
            let state = state.advance(tenants, uid, revision, moving);
            let Move { from, to, .. } = moving;
            match &state {
                State::Ended(Ok(how)) if !was_over => info!(%pod, uid, %from, %to, "moved: {how}"),
                State::Ended(Err(why)) if !was_over => {
                    warn!(%pod, uid, %from, %to, "not moved: {why}")
                }
                _ => {}
            }
            self.0.insert(uid.clone(), (revision, state));
        }
        self.0.values().any(|(_, state)| !matches!(state, State::Ended(_)))
    }
}

impl State {
    fn advance(self, tenants: &Tenants, uid: &str, revision: u64, moving: Move) -> Self {
        let node = tenants.node();
        match self {
            Self::New { has_warned } => match tenants.attempt_move(uid, revision, moving.to) {
                Ok(Attempt::Needless) => Self::Ended(Ok("it had not started yet".into())),
                Ok(Attempt::First) => Self::ToBegin { since: Instant::now() },
                Ok(Attempt::Earlier) => Self::Begun,
                // Unrecorded, not even a failure can be told: the next plugin might try again.
                Err(error) => {
                    (!has_warned).then(|| warn!(uid, "cannot begin a move yet: {error:#}"));
                    Self::New { has_warned: true }
                }
            },
            // Placement has kept the isolations apart, where they must be.
            Self::ToBegin { since } => {
                match node.begin_move(uid, Some(moving.from), moving.to, true) {
                    Ok(()) => Self::Begun,
                    Err(error) if may_pass(&error) && since.elapsed() < PATIENCE => self,
                    Err(error) => Self::Ended(Err(error.to_string())),
                }
            }
            Self::Begun => outcome(node, uid, moving).map_or(Self::Begun, Self::Ended),
            Self::Ended(_) => self,
        }
    }
}

fn may_pass(error: &Error) -> bool {
    use Error::{Moving, NoCompute, NoMemory, NoMemoryForBroker, TooManySandboxes};
    matches!(
        error,
        Moving { .. }
            | NoMemory { .. }
            | NoMemoryForBroker { .. }
            | NoCompute { .. }
            | TooManySandboxes(_)
    )
}

fn outcome(node: &Node, uid: &str, moving: Move) -> Option<Result<String, String>> {
    // The daemon forgets an outcome when it restarts, and then only the grant in force tells.
    match node.last_move(uid).map(|last| last.arrival) {
        Some(Arrival::Pending) => None,
        Some(Arrival::Arrived(moved)) => Some(Ok(describe(moved))),
        Some(Arrival::Failed(why)) => Some(Err(why)),
        None => Some(match node.grant(uid).is_some_and(|grant| grant.gpus.contains(&moving.to)) {
            true => Ok("its node's plugin restarted meanwhile".into()),
            false => Err("its node's plugin restarted meanwhile".into()),
        }),
    }
}

fn describe(moved: Moved) -> String {
    let Moved { bytes, paused, is_peer_to_peer, .. } = moved;
    let route = if is_peer_to_peer { "peer to peer" } else { "through the host" };
    match moved == Moved::default() {
        true => "it was not paused".into(),
        false => {
            format!("{bytes} was copied {route}, and it was paused for {} ms", paused.as_millis())
        }
    }
}
