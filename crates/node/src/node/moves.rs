//! Moving a sandbox from one device to another.

use gpushare_broker_api::Arrival;
use gpushare_units::{GpuUuid, Grant};

use super::Node;
use crate::admission::{self, Room};
use crate::store::{Intent, Record};
use crate::{Error, Move, Result, lock};

impl Node {
    /// Begins a move, which holds room on both devices until [`Node::last_move`] tells its outcome.
    /// `from` is needed only for a virtual GPU over several. Repeating it meanwhile is harmless.
    ///
    /// Like [`Node::admit`], it waits only for a loan to make room.
    pub fn begin_move(
        &self,
        name: &str,
        from: Option<GpuUuid>,
        to: GpuUuid,
        mixes_isolations: bool,
    ) -> Result<()> {
        let store = lock(&self.store);
        let grant = self.grant(name).ok_or_else(|| Error::UnknownTenant(name.into()))?;
        match self.last_move(name).filter(|last| last.arrival == Arrival::Pending) {
            _ if grant.sandbox.is_none() => return Err(Error::NotASandbox(name.into())),
            _ if self.sandboxes.is_leaving(name) => return Err(Error::Leaving(name.into())),
            Some(last) if last.to == to && from.is_none_or(|it| it == last.from) => return Ok(()),
            Some(_) => return Err(Error::Moving(name.into())),
            None => {}
        }
        let (from, target) = (source(name, &grant, from, to)?, self.devices.find(to)?);
        let arriving = Grant { gpus: vec![to], ..grant.clone() };
        admission::check_shape(&arriving)?;
        self.sandboxes.check_free_to_move(name, to)?;
        self.check_sound(target)?;
        let claims = self.claims();
        let claims = claims.iter().map(|(_, grant)| grant);
        let room = Room::left(target, claims.clone());
        room.check(target, &arriving)?;
        if !mixes_isolations {
            room.check_unmixed(target, &arriving)?;
        }
        self.end_loans_for(name, &arriving, claims);

        let moving = Some(Intent { from, to, moved: None });
        store.write(name, &Record { grant: grant.clone(), moving })?;
        // A loan of its own there may just have begun to end.
        self.sandboxes
            .begin_move(name, from, to)
            .inspect_err(|_| drop(store.write(name, &grant.into())))
    }

    /// The move that is under way, or else the last that this daemon saw end.
    pub fn last_move(&self, name: &str) -> Option<Move> {
        self.sandboxes.last_move(name)
    }
}

fn source(name: &str, grant: &Grant, from: Option<GpuUuid>, to: GpuUuid) -> Result<GpuUuid> {
    let from = match (from, &grant.gpus[..]) {
        (Some(from), gpus) if !gpus.contains(&from) => Err(Error::NotThere(name.into(), from)),
        (Some(from), _) | (None, &[from]) => Ok(from),
        (None, gpus) => Err(Error::WhichLeg(name.into(), gpus.len())),
    }?;
    match grant.gpus.contains(&to) {
        true if from == to => Err(Error::AlreadyThere(name.into(), to)),
        true => Err(Error::HasLeg(name.into(), to)),
        false => Ok(from),
    }
}
