//! A process's device addresses: which are free, and which resource of the planner's each is in.

use std::collections::BTreeMap;
use std::ops::Range;

use gpushare_graph::Resource;
use gpushare_heap::{ALIGNMENT, Heap, block_of};
use rustc_hash::FxHashMap;

use crate::hub::legs::Serial;
use crate::lease::Lease;

#[derive(Default)]
pub struct Space {
    /// From the first try to open the window.
    pub plot: Option<Plot>,
    /// Where allocations come from, once it is open.
    pub span: Option<Range<u64>>,
    heap: Heap,
    /// How many blocks touch each chunk. A leg keeps a chunk's memory while any does.
    chunks: FxHashMap<u64, usize>,
    /// What work may name, by its start, with its end.
    named: BTreeMap<u64, (u64, Resource)>,
    contents: FxHashMap<Resource, Content>,
}

/// Where the window lies, and how it is mapped.
pub struct Plot {
    pub lease: Lease,
    pub ceiling: u64,
    pub chunk: u64,
}

pub enum Content {
    Allocation {
        range: Range<u64>,
        item: Serial,
    },
    /// A module's global variables.
    Globals(Range<u64>),
    /// Those of a module's constants that have been looked up. They lie outside the window.
    Constants(Vec<Range<u64>>),
}

impl Space {
    pub fn open(&mut self, span: Range<u64>) {
        self.heap.extend(span.clone());
        self.span = Some(span);
    }

    pub fn chunk_bytes(&self) -> u64 {
        self.plot.as_ref().map_or(1, |plot| plot.chunk)
    }

    /// Whether an allocation would touch one that nothing does yet.
    pub fn needs_a_chunk(&mut self, bytes: u64) -> bool {
        self.take(bytes, 1).is_some_and(|range| !self.give_back(&range).is_empty())
    }

    pub fn chunks_of(&self, range: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
        let bytes = self.chunk_bytes();
        (range.start - range.start % bytes..range.end).step_by(bytes as usize)
    }

    /// A gap follows it, so that a pointer just past its end is in nothing else.
    pub fn take(&mut self, bytes: u64, alignment: u64) -> Option<Range<u64>> {
        let start = self.heap.take(bytes.checked_add(1)?, alignment.max(ALIGNMENT))?.start;
        let range = start..start + bytes;
        self.chunks_of(&range).for_each(|chunk| *self.chunks.entry(chunk).or_default() += 1);
        Some(range)
    }

    /// Gives the chunks that nothing touches any more.
    pub fn give_back(&mut self, range: &Range<u64>) -> Vec<u64> {
        self.heap.give_back(block_of(&(range.start..range.end + 1)));
        let emptied = self.chunks_of(range).filter(|chunk| {
            let blocks = self.chunks.entry(*chunk).or_default();
            *blocks -= 1;
            *blocks == 0 && self.chunks.remove(chunk).is_some()
        });
        emptied.collect()
    }

    pub fn fill(&mut self, resource: Resource, content: Content) {
        let named = content.ranges().iter().map(|range| (range.start, (range.end, resource)));
        self.named.extend(named);
        self.contents.insert(resource, content);
    }

    pub fn add_constant(&mut self, resource: Resource, range: Range<u64>) {
        if let Some(Content::Constants(all)) = self.contents.get_mut(&resource) {
            self.named.insert(range.start, (range.end, resource));
            all.push(range);
        }
    }

    pub fn content(&self, resource: Resource) -> Option<&Content> {
        self.contents.get(&resource)
    }

    /// No later work can name it.
    pub fn hide(&mut self, resource: Resource) {
        for range in self.contents.get(&resource).map_or(&[][..], Content::ranges) {
            self.named.remove(&range.start);
        }
    }

    pub fn empty(&mut self, resource: Resource) -> Option<Content> {
        self.contents.remove(&resource)
    }

    pub fn allocation_at(&self, address: u64) -> Option<Resource> {
        let &(_, resource) = self.named.get(&address)?;
        matches!(self.content(resource)?, Content::Allocation { .. }).then_some(resource)
    }

    /// What holds all of these bytes, and whether they are the whole of it.
    pub fn holder(&self, at: u64, bytes: u64) -> Option<(Resource, bool)> {
        let (&start, &(end, resource)) = self.named.range(..=at).next_back()?;
        let is_whole = bytes == end - start && self.is_in_window(at);
        (at.checked_add(bytes)? <= end).then_some((resource, is_whole))
    }

    /// What a kernel's pointer is in, or is just past the end of.
    pub fn pointee(&self, address: u64) -> Option<Resource> {
        self.holder(address, 0).filter(|_| self.is_in_window(address)).map(|it| it.0)
    }

    pub fn is_in_window(&self, address: u64) -> bool {
        self.span.as_ref().is_some_and(|span| span.contains(&address))
    }
}

impl Content {
    pub fn ranges(&self) -> &[Range<u64>] {
        match self {
            Self::Allocation { range, .. } | Self::Globals(range) => std::slice::from_ref(range),
            Self::Constants(all) => all,
        }
    }
}
