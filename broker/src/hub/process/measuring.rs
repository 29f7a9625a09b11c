//! Finds which of a process's legs are linked, and tells the planner how fast they copy. What the
//! hub has never measured is timed now, on a block that is lent by the process's quota.

use std::ops::Range;

use gpushare_channel::{Answer, Call, LegCall, Work};
use gpushare_graph::Gpu;
use gpushare_units::Bytes;

use super::Process;
use super::bounce::PIECE_BYTES;
use crate::hub::legs::{Member, OUTWARD, TRIALS};
use crate::hub::speeds::Route;
use crate::refusal::Refusal;

/// The least chunk.
const TRIAL_BYTES: u64 = 8 << 20;
/// The best counts, since other work can only slow one.
const TRIES: usize = 3;

impl Process {
    /// The window is open.
    pub(super) fn introduce_legs(&mut self) -> Result<(), Refusal> {
        if self.legs.those(Member::is_in_step).len() < 2 {
            return Ok(());
        }
        self.pulls.bounce.open(&mut self.legs)?;
        let all = self.legs.those(Member::is_in_step);
        let mut routes =
            Vec::from_iter(all.iter().map(|&it| (it, it, Route::ToHost(self.legs[it].leg.gpu))));
        for &from in &all {
            for &to in all.iter().filter(|&&to| to != from) {
                let [source, target] = [from, to].map(|it| self.legs[it].leg.gpu);
                let is_linked = self.legs[to].leg.affirms(LegCall::IsLinked { gpu: source.0 });
                self.pulls.is_linked[from][to] = is_linked;
                routes.extend(is_linked.then_some((
                    from,
                    to,
                    Route::Link { from: source, to: target },
                )));
            }
        }
        routes.retain(|&(.., route)| self.tenant.hub.speeds.of(route).is_none());
        if !routes.is_empty() {
            self.measure(&routes);
        }
        self.tell_speeds(&all);
        Ok(())
    }

    /// With no room for the block, the planner goes by its own guesses.
    fn measure(&mut self, routes: &[(Gpu, Gpu, Route)]) {
        let room = self.legs.ask(|it| it.leg.ask(Call::MemoryInfo));
        let has_room = matches!(room, Ok(Answer::Memory { free: TRIAL_BYTES.., .. }));
        let Some(Ok(block)) = has_room.then(|| self.make_block(TRIAL_BYTES)) else { return };
        for &(from, to, route) in routes {
            let tries = (0..TRIES).filter_map(|_| self.try_route(from, to, &block.ranges()[0]));
            tries.max().into_iter().for_each(|speed| self.tenant.hub.speeds.keep(route, speed));
        }
        self.dispose_of(block);
    }

    /// A leg's route to itself is the one to the host. Gives the bytes a second, by its own clock.
    fn try_route(&mut self, from: Gpu, to: Gpu, block: &Range<u64>) -> Option<Bytes> {
        let at = block.start;
        let (work, bytes) = match self.legs[from].is_in_step() && self.legs[to].is_in_step() {
            true if from == to && self.pulls.bounce.is_idle() => (
                self.pulls.bounce.copy(&self.legs[to], OUTWARD, 0, &(at..at + PIECE_BYTES)),
                PIECE_BYTES,
            ),
            true if self.import(block, from, to) => {
                (Work::Pull { peer: from as u32, at, bytes: TRIAL_BYTES }, TRIAL_BYTES)
            }
            _ => return None,
        };
        let leg = &mut self.legs[to].leg;
        for work in [Work::Stamp { stamp: 0 }, work, Work::Stamp { stamp: 1 }] {
            leg.send(TRIALS, work);
        }
        match leg.await_stream(TRIALS).and_then(|()| leg.ask(Call::Elapsed { from: 0, to: 1 })) {
            Ok(Answer::Number { number: nanos @ 1.. }) => {
                Some(Bytes(bytes * 1_000_000_000 / nanos as u64))
            }
            _ => None,
        }
    }

    fn tell_speeds(&mut self, all: &[Gpu]) {
        let speeds = &self.tenant.hub.speeds;
        let with_host = |gpu: Gpu| speeds.of(Route::ToHost(self.legs[gpu].leg.gpu));
        for &from in all {
            with_host(from)
                .into_iter()
                .for_each(|speed| self.planner.set_host_bandwidth(from, speed));
            for &to in all.iter().filter(|&&to| to != from) {
                let link = Route::Link { from: self.legs[from].leg.gpu, to: self.legs[to].leg.gpu };
                // Most copies have one piece, which crosses the two buses in turn.
                let in_turn = |(out, back): (Bytes, Bytes)| {
                    Bytes(((out.0 as f64).recip() + (back.0 as f64).recip()).recip() as u64)
                };
                let speed = match self.pulls.is_linked[from][to] {
                    true => speeds.of(link),
                    false => with_host(from).zip(with_host(to)).map(in_turn),
                };
                speed.into_iter().for_each(|speed| self.planner.set_bandwidth(from, to, speed));
            }
        }
    }
}
