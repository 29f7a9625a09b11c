//! All that a process has in the broker, by its handles and addresses.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpushare_channel::{Board, STAGING_BYTES, SharedMemory};

use super::kernel::Kernel;
use super::memory::Memory;
use super::modules::Module;
use super::stamps::Stamps;
use super::table::Table;
use crate::driver;
use crate::gpu::{Mirror, Registered, Signal};
use crate::loan::Loan;

/// Every tenant is held meanwhile.
const CLEARING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Holdings {
    pub bound: Option<Bound>,
    pub spans: Spans,
    pub pinned: Table<Buffer>,
    pub modules: Table<Module>,
    pub kernels: Table<Rc<Kernel>>,
    pub stamps: Stamps,
    /// Of a leg's peers.
    pub mirrors: BTreeMap<u32, Mirror>,
    pub leftovers: Leftovers,
}

/// What it has once it has used the device.
pub struct Bound {
    pub memory: Memory,
    pub signal: Signal,
    pub staging: Pinned,
}

/// Given up by the process. Dropping them may wait for the whole context, so that needs a pause.
#[derive(Default)]
pub struct Leftovers {
    pub modules: Vec<Module>,
    pub pinned: Vec<(Pinned, Option<Loan>)>,
}

impl Leftovers {
    pub fn is_empty(&self) -> bool {
        self.modules.is_empty() && self.pinned.is_empty()
    }

    /// Drops as many as fit in one pause. Freeing pages is slow and needs none, so their mappings are
    /// given back, to be dropped after it.
    #[must_use]
    pub fn clear_some(&mut self) -> Vec<(Mapping, Option<Loan>)> {
        let (began, mut mappings) = (Instant::now(), Vec::new());
        while !self.is_empty() && began.elapsed() < CLEARING {
            match self.pinned.pop() {
                Some((pinned, loan)) => mappings.push((pinned.mapping, loan)),
                None => drop(self.modules.pop()),
            }
        }
        mappings
    }
}

/// The device memory that copies and fills may reach.
#[derive(Default)]
pub struct Spans {
    /// Each one's start and size.
    pub allocations: BTreeMap<u64, u64>,
    /// By the addresses that the process knows them at.
    pub variables: BTreeMap<u64, Variable>,
}

pub struct Variable {
    pub bytes: u64,
    pub module: u32,
    /// A constant is wherever this device's driver has put it.
    pub on_device: u64,
}

impl Spans {
    /// The device's address for a range that lies within one of them.
    pub fn locate(&self, at: u64, bytes: u64) -> Option<u64> {
        let within = |start: u64, size: u64, on_device: u64| {
            (at - start <= size.checked_sub(bytes)?).then(|| on_device + (at - start))
        };
        let allocation = self.allocations.range(..=at).next_back();
        allocation.and_then(|(&start, &size)| within(start, size, start)).or_else(|| {
            let (&start, variable) = self.variables.range(..=at).next_back()?;
            within(start, variable.bytes, variable.on_device)
        })
    }
}

pub struct Buffer {
    pub number: u64,
    pub pinned: Pinned,
    pub loan: Loan,
}

/// The process's own host memory, registered with the driver.
pub struct Pinned {
    /// It is dropped before the mapping.
    pub registered: Registered,
    mapping: Mapping,
}

pub enum Mapping {
    Staging { _board: Arc<Board> },
    Buffer { _memory: SharedMemory },
}

impl Pinned {
    pub fn staging(board: &Arc<Board>) -> driver::Result<Self> {
        Self::new(board.staging(), STAGING_BYTES, Mapping::Staging { _board: board.clone() })
    }

    pub fn buffer(memory: SharedMemory) -> driver::Result<Self> {
        Self::new(memory.start(), memory.bytes(), Mapping::Buffer { _memory: memory })
    }

    fn new(start: *mut u8, bytes: usize, mapping: Mapping) -> driver::Result<Self> {
        // SAFETY: the mapping covers the range, and is kept until it is unregistered, in a pause.
        Ok(Self { registered: unsafe { Registered::new(start, bytes) }?, mapping })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_must_lie_within_one_span() {
        let spans = Spans {
            allocations: [(1000, 24), (1024, 8)].into(),
            variables: [(5000, Variable { bytes: 4, module: 0, on_device: 9000 })].into(),
        };
        for (at, bytes, found) in
            [(1000, 24, 1000), (1023, 1, 1023), (1024, 8, 1024), (5002, 2, 9002)]
        {
            assert_eq!(spans.locate(at, bytes), Some(found));
        }
        for (at, bytes) in
            [(999, 2), (1023, 2), (1032, 1), (5002, 3), (1001, u64::MAX), (u64::MAX, 2)]
        {
            assert_eq!(spans.locate(at, bytes), None, "{at} {bytes}");
        }
    }
}
