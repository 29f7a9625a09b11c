//! Host memory for the registers, shared and local memory of running blocks, which no quota pays for.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::lock;

const ALL_BYTES: usize = 2 << 30;
/// So that one process's blocks cannot keep another's from meeting.
const EACH_PROCESS_BYTES: usize = ALL_BYTES / 4;
/// Kept from blocks that are brought in beside waiting ones, so that new launches can still start.
const STARTING_BYTES: usize = ALL_BYTES / 4;

/// By each process's abort word.
static TAKEN: Mutex<BTreeMap<Option<u64>, usize>> = Mutex::new(BTreeMap::new());

/// What one part of a launch holds.
#[derive(Default)]
pub struct Room {
    process: Option<u64>,
    block_bytes: usize,
    blocks: usize,
}

impl Room {
    pub fn new(process: Option<u64>, block_bytes: usize) -> Self {
        Self { process, block_bytes, blocks: 0 }
    }

    /// Makes it at least large enough for so many blocks, if it can.
    pub fn hold(&mut self, blocks: usize) -> bool {
        if blocks <= self.blocks {
            return true;
        }
        let (more, mut taken) = ((blocks - self.blocks) * self.block_bytes, lock(&TAKEN));
        let own = taken.get(&self.process).unwrap_or(&0) + more;
        let kept = if blocks == 1 { 0 } else { STARTING_BYTES };
        let fits =
            own <= EACH_PROCESS_BYTES && taken.values().sum::<usize>() + more + kept <= ALL_BYTES;
        if fits {
            taken.insert(self.process, own);
            self.blocks = blocks;
        }
        fits
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.blocks > 0 {
            let mut taken = lock(&TAKEN);
            let left = taken.remove(&self.process).unwrap_or(0) - self.blocks * self.block_bytes;
            taken.extend((left > 0).then_some((self.process, left)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_gets_a_quarter_and_the_last_quarter_only_starts_launches() {
        let room = |process| Room::new(Some(process), ALL_BYTES / 16);
        let mut hogs = [1, 2, 3].map(room);
        for hog in &mut hogs {
            assert_eq!([hog.hold(4), hog.hold(5)], [true, false]);
        }
        let mut late = room(4);
        assert_eq!([room(1).hold(1), late.hold(1), late.hold(2)], [false, true, false]);
        drop(hogs);
        assert!(late.hold(4) && room(1).hold(4));
    }
}
