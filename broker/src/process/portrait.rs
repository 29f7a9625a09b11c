//! A process, as one worker describes it to another. Both are the same program, so no format here
//! outlives it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::Duration;

use gpushare_budget::ProcessId;
use serde::{Deserialize, Serialize};

use super::memory::Layout;

/// What each file is. A chunk, a module and a buffer each have a number that is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    Socket(ProcessId),
    Channel(ProcessId),
    Lease(ProcessId),
    /// Its queued work.
    Work(ProcessId),
    /// One that it has passed, for a call that is yet to be read.
    Passed(ProcessId),
    Chunk(u64),
    Ptx(u64),
    Pinned(u64),
    Bounce,
}

pub type Files = BTreeMap<Key, OwnedFd>;

/// What it holds. This can be made ready on another device while it runs.
#[derive(Default, Serialize, Deserialize)]
pub struct Portrait {
    pub id: ProcessId,
    /// The device that it started on, as it was encoded for its greeting.
    pub told: Vec<u8>,
    pub layout: Option<Layout>,
    /// The start and number of each chunk that holds anything.
    pub chunks: Vec<(u64, u64)>,
    pub allocations: Vec<(u64, u64)>,
    pub modules: BTreeMap<u32, ModulePortrait>,
    /// Each buffer's number, by its handle.
    pub pinned: BTreeMap<u32, u64>,
    /// Only while it is held still.
    pub snapshot: Option<Snapshot>,
}

#[derive(Serialize, Deserialize)]
pub struct ModulePortrait {
    pub number: u64,
    /// The tenant can still write to its file of PTX.
    pub digest: [u8; 32],
    /// Its bytes on the host and on the device. It pays the same wherever it goes.
    pub charges: [u64; 2],
    pub globals: Option<Range<u64>>,
    pub kernels: Vec<KernelPortrait>,
    /// Those that have been looked up.
    pub variables: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct KernelPortrait {
    pub handle: u32,
    pub index: usize,
    /// What the process has been told that a launch may have.
    pub threads: u32,
    pub shared: u32,
}

/// How far it has come.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    /// When its last work on the device had ended.
    pub still_since: Duration,
    pub position: [u64; 2],
    pub finished: Vec<u64>,
    pub stamps: Vec<(u32, i64)>,
    /// By the addresses that the process knows them at.
    pub constants: Vec<(u64, Vec<u8>)>,
    pub printed: Vec<u8>,
}

impl Portrait {
    pub fn needs(&self, key: Key) -> bool {
        match key {
            Key::Lease(id) | Key::Work(id) | Key::Passed(id) => id == self.id,
            Key::Ptx(number) => self.modules.values().any(|module| module.number == number),
            Key::Pinned(number) => self.pinned.values().any(|&pinned| pinned == number),
            Key::Socket(_) | Key::Channel(_) | Key::Chunk(_) | Key::Bounce => false,
        }
    }
}
