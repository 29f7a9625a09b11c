//! Brings a resource from one leg to another: over their link if they have one, from chunks that
//! the one has exported to the other, and otherwise through the host.

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::fd::AsFd;

use gpushare_channel::{Call, LegCall, Work};
use gpushare_graph::{Gpu, Lane, MOST_GPUS, Resource};

use super::Process;
use super::bounce::Bounce;
use super::space::Content;
use super::steps::Flight;

#[derive(Default)]
pub struct Pulls {
    pub bounce: Bounce,
    /// By source, and then by destination.
    pub is_linked: [[bool; MOST_GPUS]; MOST_GPUS],
    /// Each chunk, with the leg that has exported it and the one that has imported it.
    imports: BTreeSet<(u64, Gpu, Gpu)>,
}

impl Process {
    pub(super) fn pull(&mut self, lane: Lane, resource: Resource, from: Gpu) -> Flight {
        let ranges = self.space.content(resource).map_or(&[][..], Content::ranges).to_vec();
        match &ranges[..] {
            [range]
                if self.space.is_in_window(range.start) && self.import(range, from, lane.gpu()) =>
            {
                let work = Work::Pull {
                    peer: from as u32,
                    at: range.start,
                    bytes: range.end - range.start,
                };
                Flight::Pull { number: self.legs[lane.gpu()].leg.send(lane.index(), work) }
            }
            _ => Flight::Bounce(self.pulls.bounce.start(from, lane.gpu(), ranges)),
        }
    }

    /// Tells whether the range can now be pulled. A link that fails is not tried again.
    pub(super) fn import(&mut self, range: &Range<u64>, from: Gpu, to: Gpu) -> bool {
        let Pulls { is_linked, imports, .. } = &mut self.pulls;
        let mut import = |chunk| {
            let file = self.legs[from].leg.export(chunk)?;
            let call = Call::Leg { call: LegCall::Import { peer: from as u32, chunk } };
            self.legs[to].leg.begin(call, Some(file.as_fd()));
            self.legs[to].leg.answer().ok()
        };
        is_linked[from][to] = is_linked[from][to]
            && self.space.chunks_of(range).all(|chunk| {
                let key = (chunk, from, to);
                imports.contains(&key) || import(chunk).is_some() && imports.insert(key)
            });
        is_linked[from][to]
    }

    /// Of a range of chunks, from the legs that are chosen.
    pub(super) fn forget_imports(&mut self, range: Range<u64>, is_chosen: impl Fn(Gpu) -> bool) {
        let within = (range.start, 0, 0)..(range.end, 0, 0);
        let forgotten = self.pulls.imports.extract_if(within, |&(_, from, _)| is_chosen(from));
        for (from, to) in BTreeSet::from_iter(forgotten.map(|(_, from, to)| (from, to))) {
            let call = LegCall::Forget {
                peer: from as u32,
                at: range.start,
                bytes: range.end - range.start,
            };
            // A leg that cannot let go has failed, which is seen in its turn.
            let _ = self.legs[to].leg.ask(Call::Leg { call });
        }
    }

    /// Of a leg that goes, so that its number can be another's.
    pub(super) fn forget_links(&mut self, gpu: Gpu) {
        self.pulls.imports.retain(|&(_, _, to)| to != gpu);
        self.forget_imports(self.space.span.clone().unwrap_or_default(), |from| from == gpu);
        self.pulls.bounce.abandon(gpu, &mut self.legs);
        self.pulls.is_linked[gpu].fill(false);
        self.pulls.is_linked.iter_mut().for_each(|row| row[gpu] = false);
    }
}
