//! All that a process and the broker can say. A handle is an index into a table of that process
//! alone, so no number names anything of another's.

use crate::encoding::{choice, record};
use crate::launch::Shape;

pub const VERSION: u32 = 1;

choice! {
    /// The first packet on the socket. A later version keeps its first five bytes.
    Hello {
        /// Carries the channel's memory.
        1 => Join { version: u32 },
        /// Only asks for the greeting.
        2 => Observe { version: u32 },
    }
}

choice! {
    Greeting {
        1 => Welcome { device: Device },
        /// `line` has the cause and the mend.
        2 => Refused { line: String },
    }
}

record! {
    Device {
        name: String,
        uuid: [u8; 16],
        /// As `cuDriverGetVersion` gives it.
        driver_version: i32,
        /// By the number of a `CUdevice_attribute`, and 0 for what a sandbox cannot use.
        attributes: Vec<i32>,
        quota: u64,
        used: u64,
    }
}

choice! {
    Request<'a> {
        /// It has no answer. Each stream's work is numbered from 1, and finishes in that order.
        /// Work that is not valid fails the process.
        1 => Work { stream: u32, work: Work<'a> },
        /// It is answered in its turn, without waiting for earlier work.
        2 => Call { call: Call<'a> },
    }
}

choice! {
    Work<'a> {
        /// `arguments` is laid out as the kernel's parameters say, and is exactly that long.
        1 => Launch { kernel: u32, shape: Shape, arguments: &'a [u8] },
        /// `rows` of `width` bytes, neither 0. At least one end is on the device.
        2 => Copy { to: Place, from: Place, width: u64, rows: u64 },
        /// `rows` of `width` elements, each of 1, 2 or 4 bytes.
        3 => Fill { to: u64, pitch: u64, value: u32, element: u8, width: u64, rows: u64 },
        /// Waits until another stream has finished `count` pieces of work.
        4 => After { stream: u32, count: u64 },
        /// Records the time.
        5 => Stamp { stamp: u32 },
        /// Waits until the process releases it, as after running a host function.
        6 => Hold,
        /// Only for a leg. Copies bytes from the same addresses of a leg that it has imported from.
        7 => Pull { peer: u32, at: u64, bytes: u64 },
    }
}

record! {
    /// One end of a copy.
    #[derive(Copy)]
    Place {
        /// [`Place::DEVICE`], [`Place::STAGING`], or a pinned buffer.
        buffer: u32,
        /// An address on the device, and otherwise an offset.
        at: u64,
        /// From one row to the next. With one row it is not read.
        pitch: u64,
    }
}

impl Place {
    pub const DEVICE: u32 = u32::MAX;
    pub const STAGING: u32 = u32::MAX - 1;
}

choice! {
    /// Any of these may be answered with `Refused`.
    Call<'a> {
        /// Opens the process's window, as its first allocation or load would. Gives the `Span` from
        /// which allocations come.
        1 => Bind,
        /// Gives `Memory`.
        2 => MemoryInfo,
        /// Gives a `Span`.
        3 => Allocate { bytes: u64 },
        /// The work that uses it should have finished. Gives `Done`.
        4 => Free { address: u64 },
        /// Follows a [`SharedMemory`](crate::SharedMemory) on the socket. Gives its `Handle`.
        5 => Pin,
        /// The work that uses it should have finished. Gives `Done`.
        6 => Unpin { buffer: u32 },
        /// Follows a [`sealed_file`](crate::sealed_file) of PTX, with no NUL. Gives a `Handle`.
        7 => Load,
        /// The work that uses it should have finished. Gives `Done`.
        8 => Unload { module: u32 },
        /// Gives a `Kernel`, the same one each time.
        9 => Kernel { module: u32, name: &'a str },
        /// Gives a `Span`, which copies and fills may then reach.
        10 => Variable { module: u32, name: &'a str },
        /// Sets the most dynamic shared memory that a launch may ask for. Gives `Done`.
        11 => AllowShared { kernel: u32, bytes: u32 },
        /// Gives the `Number` of blocks that fit on a multiprocessor.
        12 => Occupancy { kernel: u32, threads: u32, shared: u32 },
        /// Gives the `Number` of nanoseconds between two stamps that have finished.
        13 => Elapsed { from: u32, to: u32 },
        /// Gives some of the `Text` that its kernels have printed, and none when all is taken.
        14 => TakePrinted,
        /// Refused unless the channel is a leg's.
        15 => Leg { call: LegCall<'a> },
    }
}

choice! {
    /// What the hub asks of one GPU's part of a virtual GPU. All legs of a process have the same
    /// window, and the same blocks in it. Any of these may be answered with `Refused`.
    LegCall<'a> {
        /// Opens the window in the reservation that starts at `start`, for a ceiling and a size of
        /// chunk. It comes first, and gives the `Span` from which allocations come.
        1 => BindAt { start: u64, ceiling: u64, chunk: u64 },
        /// As `Allocate`, at an address that is free. The memory holds zeroes, or this process's own
        /// old bytes. Gives `Done`.
        2 => AllocateAt { address: u64, bytes: u64 },
        /// Follows a file of PTX, and loads nothing. Gives the module's `Outline`.
        3 => Outline,
        /// As `Load`, with that handle, which is free, and its variables in the free block at
        /// `globals`, if it has any. They get their initial values. Copies and pulls may reach all
        /// of that block. Gives `Done`.
        4 => LoadAt { module: u32, globals: u64 },
        /// Gives the `Text` that says what a kernel reads and writes.
        5 => Reach { module: u32, name: &'a str },
        /// Gives the `Number` 1 if this GPU can pull from that one, and otherwise 0.
        6 => IsLinked { gpu: [u8; 16] },
        /// Sends the file of the chunk that starts there over the socket, and gives `Done`.
        7 => Export { chunk: u64 },
        /// Follows such a file. `peer` is the hub's number for the leg that gave it. Gives `Done`.
        8 => Import { peer: u32, chunk: u64 },
        /// Lets go of a peer's imported chunks in a range. No pull of them may be unfinished.
        9 => Forget { peer: u32, at: u64, bytes: u64 },
        /// Gives the `Number` 1 if another sandbox has lately had work for this GPU.
        10 => IsWanted,
        /// Gives the `Number` of bytes of memory that its device has.
        11 => DeviceBytes,
    }
}

choice! {
    Answer {
        1 => Done,
        /// `code` is a `CUresult`. `line` is for the user, unless it is empty.
        2 => Refused { code: u32, line: String },
        3 => Span { address: u64, bytes: u64 },
        4 => Memory { free: u64, total: u64 },
        5 => Handle { handle: u32 },
        6 => Kernel { kernel: Kernel },
        7 => Number { number: i64 },
        8 => Text { text: Vec<u8> },
        /// The size and alignment of a module's variables in the window.
        9 => Outline { bytes: u64, alignment: u64 },
    }
}

record! {
    Kernel {
        handle: u32,
        parameters: Vec<Parameter>,
        /// By the number of a `CUfunction_attribute`.
        attributes: Vec<i32>,
    }
}

record! {
    #[derive(Copy)]
    Parameter { offset: u32, bytes: u32 }
}

impl Kernel {
    pub fn argument_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.offset as usize + last.bytes as usize)
    }
}
