//! Tasks that have a GPU and have not started, and what each waits for.

use smallvec::SmallVec;

use crate::lanes::{ENGINES, Engine, LaneSet, Lanes, Mark};
use crate::{Gpu, Kind, MOST_GPUS, Nanos};

/// Why something could not start. It is tried again when any part of that changes.
#[derive(Default)]
pub struct Awaited {
    marks: SmallVec<[Mark; 4]>,
    /// Those of the marks.
    pub lanes: LaneSet,
    pub room: Option<Engine>,
}

impl Awaited {
    #[inline]
    pub fn clear(&mut self) {
        self.marks.clear();
        (self.lanes, self.room) = (0, None);
    }

    /// Says whether there was any.
    pub fn add(&mut self, marks: impl IntoIterator<Item = Mark>) -> bool {
        let before = self.marks.len();
        marks.into_iter().for_each(|mark| {
            self.lanes |= mark.lane.bit();
            self.marks.push(mark);
        });
        self.marks.len() > before
    }

    #[inline]
    pub fn has_news(&self, lanes: &Lanes) -> bool {
        self.marks.iter().any(|&mark| lanes.has_ended(mark))
    }
}

pub struct Placed {
    pub slot: u32,
    pub engine: Engine,
    /// None for a release.
    pub kind: Option<Kind>,
    pub gpu: Gpu,
    pub cost: Nanos,
    pub awaited: Awaited,
}

#[derive(Clone, Copy, Default)]
pub struct Promised {
    pub tasks: usize,
    pub cost: Nanos,
}

/// Oldest first, with gaps where tasks have been taken out.
#[derive(Default)]
pub struct Waiting {
    tasks: Vec<Option<Placed>>,
    /// For each, the lanes in which a step must end before it is worth another try. They are kept
    /// apart because all are read whenever one does.
    watched: Vec<LaneSet>,
    promised: [[Promised; ENGINES]; MOST_GPUS],
    counts: [usize; ENGINES],
}

impl Waiting {
    #[inline]
    pub fn promised(&self, gpu: Gpu, engine: Engine) -> Promised {
        self.promised[gpu][engine as usize]
    }

    pub fn count(&self, engine: Engine) -> usize {
        self.counts[engine as usize]
    }

    /// It may close the gaps.
    pub fn push(&mut self, watched: LaneSet, placed: Placed) {
        if self.tasks.len() > 8 + self.counts.iter().sum::<usize>() * 3 / 2 {
            let mut tasks = self.tasks.iter();
            self.watched.retain(|_| tasks.next().is_some_and(Option::is_some));
            self.tasks.retain(Option::is_some);
        }
        self.tasks.push(None);
        self.watched.push(0);
        self.put(self.tasks.len() - 1, watched, placed);
    }

    #[inline]
    pub fn first_watching(&self, lanes: LaneSet, from: usize) -> Option<usize> {
        let watched = if lanes == 0 { &[] } else { &self.watched[from..] };
        Some(from + watched.iter().position(|watched| watched & lanes != 0)?)
    }

    #[inline]
    pub fn get(&self, at: usize) -> &Placed {
        self.tasks[at].as_ref().expect("a gap watches nothing")
    }

    #[inline]
    pub fn put(&mut self, at: usize, watched: LaneSet, placed: Placed) {
        let promised = &mut self.promised[placed.gpu][placed.engine as usize];
        promised.tasks += 1;
        promised.cost += placed.cost;
        self.counts[placed.engine as usize] += 1;
        (self.watched[at], self.tasks[at]) = (watched, Some(placed));
    }

    #[inline]
    pub fn take(&mut self, at: usize) -> Placed {
        let placed = self.tasks[at].take().expect("a gap watches nothing");
        let promised = &mut self.promised[placed.gpu][placed.engine as usize];
        promised.tasks -= 1;
        promised.cost -= placed.cost;
        self.counts[placed.engine as usize] -= 1;
        self.watched[at] = 0;
        placed
    }

    pub fn take_all(&mut self, is_chosen: impl Fn(&Placed) -> bool) -> Vec<Placed> {
        let is_there = |&at: &usize| self.tasks[at].as_ref().is_some_and(&is_chosen);
        let chosen: Vec<usize> = (0..self.tasks.len()).filter(is_there).collect();
        chosen.into_iter().map(|at| self.take(at)).collect()
    }
}
