//! What kernels have been seen to take.

use rustc_hash::FxHashMap;

use crate::Nanos;

/// A program chooses its identities, so past this many all are forgotten.
const MOST_KNOWN: usize = 4096;

#[derive(Clone, Copy)]
pub struct Cost {
    /// How much of a GPU's time it uses up.
    pub share: Nanos,
    /// How long it runs on a GPU that has nothing else, erring on the long side.
    pub alone: Nanos,
}

/// One run, as the driver saw it. Alone, it would have taken something between the two.
pub struct Sample {
    /// Of time in which several kernels ran, each has an equal part.
    pub share: Nanos,
    pub elapsed: Nanos,
}

#[derive(Default)]
pub struct Costs(FxHashMap<u64, Cost>);

impl Costs {
    pub fn of(&self, identity: u64) -> Option<Cost> {
        self.0.get(&identity).copied()
    }

    /// Says whether it is the first that is known of that kernel.
    pub fn learn(&mut self, identity: u64, Sample { share, elapsed }: Sample) -> bool {
        if let Some(cost) = self.0.get_mut(&identity) {
            cost.share = (3 * cost.share + share) / 4;
            // One long run counts at once, and it takes several short ones to undo.
            cost.alone = share.max((3 * cost.alone + cost.alone.min(elapsed)) / 4);
            return false;
        }
        if self.0.len() == MOST_KNOWN {
            self.0.clear();
        }
        self.0.insert(identity, Cost { share, alone: elapsed });
        true
    }
}
