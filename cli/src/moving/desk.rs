//! A standalone daemon's side of `gpushare move`: one line of JSON, answered when the move has ended.

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gpushare_node::{Arrival, Error, Moved};
use serde::{Deserialize, Serialize};

use crate::control::{self, MOVES};
use crate::device::Device;
use crate::standalone::Standalone;

const POLL: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub name: String,
    pub to: Device,
    pub from: Option<Device>,
}

/// Devices are named for a person.
#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Moved { from: String, to: String, moved: Option<Moved> },
    AlreadyOn(String),
}

pub type Answer = Result<Outcome, String>;

/// Its threads keep the daemon alive only for a move.
pub fn open(door: &Arc<Standalone>, state_dir: &Path) -> Result<()> {
    let listener = control::listen(state_dir, MOVES)
        .with_context(|| format!("cannot listen in {}", state_dir.display()))?;
    let door = Arc::downgrade(door);
    let attend_all = move || control::attend_each(&listener, move |stream| attend(&door, &stream));
    Ok(thread::Builder::new().name("moves".into()).spawn(attend_all).map(drop)?)
}

fn attend(door: &Weak<Standalone>, stream: &UnixStream) {
    let Some(door) = door.upgrade() else { return };
    let outcome = control::receive_request(stream).and_then(|request| carry_out(&door, &request));
    let _ = control::send(stream, &outcome.map_err(|error| format!("{error:#}")));
}

fn carry_out(door: &Standalone, Request { name, to, from }: &Request) -> Result<Outcome> {
    let named = |uuid| door.device(Device::Uuid(uuid)).map(|it| Device::named(it.uuid, it.index));
    let (to, from) = (door.device(*to)?.uuid, from.map(|it| door.device(it)).transpose()?);
    match door.begin_move(name, from.map(|gpu| gpu.uuid), to) {
        Err(Error::AlreadyThere(..)) => return Ok(Outcome::AlreadyOn(named(to)?)),
        Err(error) => bail!("cannot move {name} to {}: {error}", named(to)?),
        Ok(()) => {}
    }
    loop {
        let last = door.node.last_move(name);
        let (Some(last), Some(grant)) = (last, door.node.grant(name)) else {
            bail!("sandbox {name} has ended during the move");
        };
        let (from, to) = (named(last.from)?, named(last.to)?);
        match last.arrival {
            Arrival::Pending => thread::sleep(POLL),
            Arrival::Arrived(moved) => {
                let moved = grant.multi_gpu().is_none().then_some(moved);
                return Ok(Outcome::Moved { from, to, moved });
            }
            Arrival::Failed(why) => bail!("cannot move {name} to {to}: {why}. It stays on {from}"),
        }
    }
}
