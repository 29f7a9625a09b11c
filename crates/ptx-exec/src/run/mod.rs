//! Runs a launch, a slice at a time.
//!
//! Blocks run one after another, which keeps memory small and caches warm. When they seem to wait
//! for one that has not started, more are brought in, as many as the machine could hold.

mod block;
mod calls;
mod collective;
mod memory;
mod printf;
mod registers;
mod special;
mod step;
mod warp;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::address::SHARED_RESERVED;
use crate::code::{Code, LANES};
use crate::{Cost, Device, Fault, FaultKind, Kernel, LaunchError, Machine, Module};
use block::{Block, Place};

const MOST_THREADS: u64 = 1024;
const MOST_BLOCK: [u32; 3] = [1024, 1024, 64];
const MOST_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// The instructions of one slice: about a millisecond of the host's time.
const SLICE: u64 = 16_384;
/// A loop that reads one value again and again may only seem to wait, so it still gets this far.
const POLLING_SLICE: u64 = 2048;
/// A kernel that polls gets no further than this in a slice, or it would sleep through a write.
const POLLING_NS: u64 = 1_000_000;
/// Blocks that poll while they work are seldom waiting, so they bring another in only this often.
const BUSY_TURNS_PER_ADMISSION: u64 = 16;

#[derive(Clone, Debug)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
    /// Laid out as [`Kernel::params`] says.
    pub params: Vec<u8>,
    /// What `%globaltimer` reads as the launch starts.
    pub start_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    Running,
    /// All its threads wait for memory that something else must change.
    Polling,
}

/// A launch under way. Dropping it aborts the launch.
pub struct Execution {
    grid: Grid,
    resident: VecDeque<Block>,
    /// A finished block, whose memory the next one takes over.
    spare: Option<Block>,
    started: u64,
    /// The next block that no part has taken, if this is one part of a divided launch.
    untaken: Option<Arc<AtomicU64>>,
    /// Turns in which a block polled, and did not finish.
    polling_turns: u64,
    /// Each of the machine's places that a block has left, and the cycle at which it did.
    vacated: BinaryHeap<Reverse<(u64, u32)>>,
    usage: Usage,
    fault: Option<Fault>,
}

/// What stays the same throughout a launch.
#[derive(Clone)]
struct Grid {
    module: Module,
    kernel: usize,
    launch: Launch,
    machine: Machine,
    workspace: u64,
    never_awaited: Option<u64>,
}

#[derive(Default)]
struct Usage {
    instructions: u64,
    global_bytes: u64,
    longest_cycles: u64,
}

/// Everything outside itself that a warp may use.
struct Context<'a> {
    grid: &'a Grid,
    code: &'a Code,
    device: &'a mut dyn Device,
    usage: &'a mut Usage,
    place: Place,
    shared: &'a mut [u8],
}

/// A fault, as far as the operation that raised it knows.
struct LaneFault {
    kind: FaultKind,
    lane: usize,
}

/// How a block or a warp used its turn.
#[derive(Clone, Copy, Default)]
struct Turn {
    /// It read memory in a way that could be a wait.
    polled: bool,
    /// It did nothing but wait.
    idle: bool,
}

impl Grid {
    fn kernel(&self) -> &Kernel {
        &self.module.program().kernels()[self.kernel]
    }

    fn code(&self) -> &Code {
        &self.module.program().0.code
    }

    fn blocks(&self) -> u64 {
        volume(self.launch.grid)
    }

    fn threads(&self) -> usize {
        volume(self.launch.block) as usize
    }

    fn shared_bytes(&self) -> usize {
        self.kernel().shared.fixed_bytes.saturating_add(self.launch.dynamic_shared_bytes)
    }

    fn capacity(&self) -> usize {
        let shared_bytes = self.shared_bytes() + SHARED_RESERVED;
        self.machine.resident_blocks(self.threads().div_ceil(LANES), shared_bytes)
    }

    fn check(&self) -> Result<(), LaunchError> {
        let (kernel, &Launch { grid, block, .. }) = (self.kernel(), &self.launch);
        let fits =
            |shape: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&shape[i]));
        let limit = self.machine.shared_bytes_per_multiprocessor.saturating_sub(SHARED_RESERVED);
        Err(if let Some(refusal) = &kernel.refusal {
            LaunchError::Unsupported(refusal.clone())
        } else if !fits(grid, MOST_GRID) || !fits(block, MOST_BLOCK) || volume(block) > MOST_THREADS
        {
            LaunchError::Shape { grid, block }
        } else if kernel.max_threads.is_some_and(|most| volume(block) > most.into())
            || kernel.required_block.is_some_and(|required| block != required)
        {
            LaunchError::Bounds { block }
        } else if self.launch.params.len() < kernel.param_bytes {
            LaunchError::Params { expected: kernel.param_bytes, given: self.launch.params.len() }
        } else if self.shared_bytes() > limit {
            LaunchError::SharedMemory { needed: self.shared_bytes(), limit }
        } else {
            return Ok(());
        })
    }
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).product()
}

/// The coordinates of the `index`th point of `shape`, with x varying fastest.
fn coordinates(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

impl Execution {
    pub(crate) fn new(
        module: Module,
        kernel: usize,
        launch: Launch,
        machine: Machine,
    ) -> Result<Self, LaunchError> {
        let grid = Grid { module, kernel, launch, machine, workspace: 0, never_awaited: None };
        grid.check().map(|()| Self::of(grid, None))
    }

    fn of(grid: Grid, untaken: Option<Arc<AtomicU64>>) -> Self {
        Self {
            untaken,
            grid,
            resident: VecDeque::new(),
            spare: None,
            started: 0,
            polling_turns: 0,
            vacated: BinaryHeap::new(),
            usage: Usage::default(),
            fault: None,
        }
    }

    /// Divides a launch that has not begun into at most so many parts, which may run on different
    /// threads. Each takes the next block when it needs one, and holds as many as its device has
    /// room for. Every block's clock starts with the launch.
    pub fn divide(self, parts: usize) -> impl Iterator<Item = Self> {
        let (parts, untaken) = (self.grid.blocks().min(parts as u64), Arc::default());
        std::iter::repeat_n(self.grid, parts as usize)
            .map(move |grid| Self::of(grid, Some(Arc::clone(&untaken))))
    }

    /// A loop that reads only this word again and again is then known to be at work.
    pub fn never_wait_for(&mut self, address: u64) {
        self.grid.never_awaited = Some(address);
    }

    /// About how much of the host's memory one running block takes.
    pub fn block_bytes(&self) -> usize {
        let warp_bytes = size_of::<warp::Warp>() + LANES * self.grid.kernel().thread_bytes;
        self.grid.threads().div_ceil(LANES) * warp_bytes
            + SHARED_RESERVED
            + self.grid.shared_bytes()
    }

    /// For a launch that was checked before its start was known.
    pub fn set_start_ns(&mut self, start_ns: u64) {
        self.grid.launch.start_ns = start_ns;
    }

    /// Makes the launch cooperative. `address` is that of eight zeroed bytes of device memory,
    /// at which cooperative groups synchronise the grid.
    pub fn set_grid_workspace(&mut self, address: u64) {
        self.grid.workspace = address;
    }

    /// How many of the launch's blocks can run at once, and so wait for each other.
    pub fn resident_blocks(&self) -> usize {
        self.grid.capacity()
    }

    /// The part of the machine's places for blocks that the launch needs now, up to 1.
    pub fn occupancy(&self) -> f64 {
        let unfinished = self.grid.blocks() - self.started + self.resident.len() as u64;
        (unfinished as f64 / self.grid.capacity() as f64).min(1.0)
    }

    /// What the launch has used so far. It never decreases.
    pub fn cost(&self) -> Cost {
        let Usage { instructions, global_bytes, longest_cycles } = self.usage;
        self.grid.machine.cost(instructions, global_bytes, longest_cycles)
    }

    /// Runs to the end, however long that takes.
    pub fn finish(&mut self, device: &mut dyn Device) -> Result<Cost, Fault> {
        loop {
            match self.resume(device)? {
                Progress::Finished => return Ok(self.cost()),
                Progress::Running => {}
                Progress::Polling => std::thread::yield_now(),
            }
        }
    }

    /// Runs for about a millisecond. After a fault it runs nothing, and repeats the fault.
    pub fn resume(&mut self, device: &mut dyn Device) -> Result<Progress, Fault> {
        if let Some(fault) = &self.fault {
            return Err(fault.clone());
        }
        self.slice(device).inspect_err(|fault| self.fault = Some(fault.clone()))
    }

    fn slice(&mut self, device: &mut dyn Device) -> Result<Progress, Fault> {
        let start = self.usage.instructions;
        let horizon = self.usage.longest_cycles + self.grid.machine.cycles(POLLING_NS);
        let mut idle_turns = 0;
        while self.usage.instructions - start < SLICE {
            if self.resident.is_empty() {
                self.admit(device);
            }
            let Some(mut block) = self.resident.pop_front() else {
                return Ok(if self.has_blocks_left() {
                    Progress::Polling
                } else {
                    Progress::Finished
                });
            };
            let turn = block.run(&self.grid, device, &mut self.usage, horizon)?;
            idle_turns = if turn.idle { idle_turns + 1 } else { 0 };
            if let Some(end) = block.end() {
                self.vacated
                    .extend(self.untaken.is_none().then_some(Reverse((end, block.place.slot))));
                self.spare = Some(block);
                continue;
            }
            self.resident.push_back(block);
            self.polling_turns += u64::from(turn.polled);
            let overdue =
                turn.polled && self.polling_turns.is_multiple_of(BUSY_TURNS_PER_ADMISSION);
            if (turn.idle || overdue) && self.admit(device) {
                idle_turns = 0;
            }
            let slept = turn.polled && self.usage.longest_cycles >= horizon;
            let waited = slept || self.usage.instructions - start >= POLLING_SLICE;
            if waited && idle_turns >= self.resident.len() {
                return Ok(Progress::Polling);
            } else if slept {
                break;
            }
        }
        Ok(Progress::Running)
    }

    fn has_blocks_left(&self) -> bool {
        self.untaken.as_ref().map_or(self.started, |next| next.load(Relaxed)) < self.grid.blocks()
    }

    /// Starts the next block, if there is one and there is room for it.
    fn admit(&mut self, device: &mut dyn Device) -> bool {
        if !self.has_blocks_left()
            || self.spare.is_none() && !device.has_room_for(self.resident.len() + 1)
        {
            return false;
        }
        let index = self.untaken.as_ref().map_or(self.started, |next| next.fetch_add(1, Relaxed));
        let (start, slot) = if index >= self.grid.blocks() {
            return false;
        } else if self.untaken.is_some() || index < self.grid.capacity() as u64 {
            (0, index as u32)
        } else {
            let Some(Reverse(earliest)) = self.vacated.pop() else { return false };
            earliest
        };
        let place = Place { block: coordinates(index, self.grid.launch.grid), slot };
        let mut block = self.spare.take().unwrap_or_else(|| Block::new(&self.grid));
        block.start(&self.grid, place, start);
        self.resident.push_front(block);
        self.started += 1;
        true
    }
}
