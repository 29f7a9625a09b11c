use std::collections::BTreeMap;

use super::ranges::Ranges;
use super::{ALIGNMENT, Block, PAGE};

/// A context's small allocations, packed in pages. A page is given back when it is empty.
#[derive(Default)]
pub struct Heap {
    pages: BTreeMap<u64, (Block, Ranges)>,
}

impl Heap {
    pub const LARGEST: u64 = PAGE / 2;

    pub fn add(&mut self, page: Block) {
        let address = page.address();
        self.pages.insert(address, (page, Ranges::new(address, PAGE)));
    }

    pub fn pages(&self) -> impl Iterator<Item = &Block> {
        self.pages.values().map(|(page, _)| page)
    }

    pub fn take(&mut self, size: u64) -> Option<u64> {
        self.pages.values_mut().find_map(|(_, free)| free.take(size.next_multiple_of(ALIGNMENT)))
    }

    pub fn give_back(&mut self, address: u64, size: u64) {
        let page = address - address % PAGE;
        if let Some((_, free)) = self.pages.get_mut(&page) {
            free.give_back(address, size.next_multiple_of(ALIGNMENT));
            if free.is_free(page, PAGE) {
                self.pages.remove(&page);
            }
        }
    }
}
