//! What kernels have been seen to take.

use rustc_hash::FxHashMap;

use crate::Nanos;

/// A program chooses its identities, so past this many all are forgotten.
const MOST_KNOWN: usize = 4096;
/// The longest kernel or pull that a borrowed GPU gets.
pub const SHORT: Nanos = 25_000_000;
/// A trial gives up some overlap, so they are few.
const TRIALS: u8 = 8;
const RUNS_BETWEEN_TRIALS: u8 = 128;

#[derive(Clone, Copy)]
pub struct Cost {
    /// How much of a GPU's time it uses up.
    pub share: Nanos,
    /// How long it runs on a GPU that has nothing else, erring on the long side.
    pub alone: Nanos,
    runs: u8,
    trials: u8,
}

impl Cost {
    pub fn is_short(self) -> bool {
        self.alone <= SHORT
    }

    /// Whether it may seem long only because it has always run beside others.
    pub fn is_worth_a_trial(self) -> bool {
        self.trials > 0 && self.share <= SHORT && !self.is_short()
    }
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
    #[inline]
    pub fn of(&self, identity: u64) -> Option<Cost> {
        self.0.get(&identity).copied()
    }

    /// Says whether it is the first that is known of that kernel.
    pub fn learn(&mut self, identity: u64, Sample { share, elapsed }: Sample) -> bool {
        let Some(cost) = self.0.get_mut(&identity) else {
            if self.0.len() == MOST_KNOWN {
                self.0.clear();
            }
            self.0.insert(identity, Cost { share, alone: elapsed, runs: 1, trials: TRIALS });
            return true;
        };
        cost.share = (3 * cost.share + share) / 4;
        // A GPU that runs kernels one by one makes the last of four seem twice its length.
        let was_alone = share >= elapsed;
        let at_least = if was_alone { share } else { share / 2 };
        // One long run counts at once, and it takes a few short ones to undo.
        cost.alone = at_least.max(cost.share).max(cost.alone.midpoint(cost.alone.min(elapsed)));
        cost.runs = (cost.runs + 1) % RUNS_BETWEEN_TRIALS;
        if cost.runs == 0 || cost.is_short() {
            cost.trials = TRIALS;
        } else if was_alone && share > SHORT {
            cost.trials = 0;
        }
        false
    }

    pub fn count_trial(&mut self, identity: u64) {
        self.0.entry(identity).and_modify(|cost| cost.trials -= 1);
    }
}
