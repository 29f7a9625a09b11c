//! Which of a window's addresses are free. It makes no call to the driver.
#![forbid(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Of every block's address and size, as with the driver's own allocations.
pub const ALIGNMENT: u64 = 512;

/// Best fit, so that small blocks fill the gaps in chunks that are already mapped.
#[derive(Default)]
pub struct Heap {
    /// Each hole's start and end. No two touch.
    holes: BTreeMap<u64, u64>,
    /// Each hole's size and start.
    by_size: BTreeSet<(u64, u64)>,
    taken: u64,
}

/// The whole block that holds an allocation.
pub fn block_of(allocation: &Range<u64>) -> Range<u64> {
    allocation.start..allocation.end.next_multiple_of(ALIGNMENT)
}

impl Heap {
    pub fn taken(&self) -> u64 {
        self.taken
    }

    /// `bytes` is not zero, and `alignment` is a power of two.
    pub fn take(&mut self, bytes: u64, alignment: u64) -> Option<Range<u64>> {
        let (size, hole) = self.best_hole(bytes, alignment)?;
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        self.remove(hole..hole + size);
        let start = hole.next_multiple_of(alignment);
        self.insert(hole..start);
        self.insert(start + bytes..hole + size);
        self.taken += bytes;
        Some(start..start + bytes)
    }

    /// `None` unless the block is aligned, not empty, and free.
    pub fn take_at(&mut self, start: u64, bytes: u64) -> Option<Range<u64>> {
        let end = start.checked_add(bytes.checked_next_multiple_of(ALIGNMENT)?)?;
        let (&below, &above) = self.holes.range(..=start).next_back()?;
        if bytes == 0 || !start.is_multiple_of(ALIGNMENT) || above < end {
            return None;
        }
        self.remove(below..above);
        self.insert(below..start);
        self.insert(end..above);
        self.taken += end - start;
        Some(start..end)
    }

    pub fn fits(&self, bytes: u64, alignment: u64) -> bool {
        self.best_hole(bytes, alignment).is_some()
    }

    fn best_hole(&self, bytes: u64, alignment: u64) -> Option<(u64, u64)> {
        let with_padding = bytes.checked_add(alignment.saturating_sub(ALIGNMENT))?;
        self.by_size.range((with_padding, 0)..).next().copied()
    }

    pub fn give_back(&mut self, block: Range<u64>) {
        self.taken -= block.end - block.start;
        self.extend(block);
    }

    /// Adds addresses that are not free yet.
    pub fn extend(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some(&above) = self.holes.get(&end) {
            self.remove(end..above);
            end = above;
        }
        if let Some((&below, _)) = self.holes.range(..start).next_back().filter(|h| *h.1 == start) {
            self.remove(below..start);
            start = below;
        }
        self.insert(start..end);
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.holes.range(..=range.start).next_back().is_some_and(|(_, &end)| end >= range.end)
    }

    fn insert(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            self.holes.insert(hole.start, hole.end);
            self.by_size.insert((hole.end - hole.start, hole.start));
        }
    }

    fn remove(&mut self, hole: Range<u64>) {
        self.holes.remove(&hole.start);
        self.by_size.remove(&(hole.end - hole.start, hole.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    const START: u64 = 1 << 32;
    const CELLS: usize = 96;

    fn cells(block: &Range<u64>) -> Range<usize> {
        let cell = |address: u64| ((address - START) / ALIGNMENT) as usize;
        cell(block.start)..cell(block.end)
    }

    #[test]
    fn a_size_that_would_wrap_finds_no_room() {
        let mut heap = Heap::default();
        heap.extend(START..2 * START);
        assert_eq!([heap.take(u64::MAX, 1), heap.take(1 << 63, 1 << 63)], [None, None]);
    }

    #[test]
    fn a_block_at_a_chosen_address_must_be_free_and_splits_its_hole() {
        let mut heap = Heap::default();
        heap.extend(START..START + 2048);
        assert_eq!(heap.take_at(START + 512, 513), Some(START + 512..START + 1536));
        for (at, bytes) in [(0, 513), (1024, 1), (1536, 513), (1, 1), (0, 0), (0, u64::MAX)] {
            assert_eq!(heap.take_at(START + at, bytes), None, "{at} {bytes}");
        }
        assert_eq!(
            [(); 3].map(|()| heap.take(1, 1).map(|it| it.start - START)),
            [Some(0), Some(1536), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// The model is a flag for each 512 bytes. Half of them are added midway, as a window grows.
        #[test]
        fn it_agrees_with_a_bitmap(
            steps in prop::collection::vec((1..9000u64, 0..13u32, any::<Option<Index>>()), 0..80),
        ) {
            let address = |cell: usize| START + cell as u64 * ALIGNMENT;
            let (mut heap, mut free, mut held) = (Heap::default(), Vec::new(), Vec::new());
            for (step, (bytes, power, freed)) in steps.into_iter().enumerate() {
                if step % 40 == 0 {
                    heap.extend(address(free.len())..address(free.len() + CELLS / 2));
                    free.extend([true; CELLS / 2]);
                }
                if let Some(block) = heap.take(bytes, 1 << power) {
                    prop_assert!(block.start.is_multiple_of(ALIGNMENT.max(1 << power)));
                    prop_assert_eq!(&block, &block_of(&(block.start..block.start + bytes)));
                    prop_assert!(free[cells(&block)].iter().all(|&free| free));
                    free[cells(&block)].fill(false);
                    held.push(block);
                } else {
                    let longest = free.split(|&free| !free).map(<[_]>::len).max().unwrap() as u64;
                    prop_assert!(longest * ALIGNMENT < bytes + (1u64 << power).saturating_sub(ALIGNMENT));
                }
                if let Some(index) = freed.filter(|_| !held.is_empty()) {
                    let block = held.swap_remove(index.index(held.len()));
                    free[cells(&block)].fill(true);
                    heap.give_back(block);
                }
                prop_assert_eq!(heap.taken(), free.iter().filter(|&&free| !free).count() as u64 * ALIGNMENT);
                for (chunk, flags) in free.chunks(8).enumerate() {
                    let range = address(8 * chunk)..address(8 * chunk + 8);
                    prop_assert_eq!(heap.is_free(range), flags == [true; 8]);
                }
            }
        }
    }
}
