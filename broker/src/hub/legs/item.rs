//! What a process has made, and every leg must have.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use gpushare_channel::{Call, LegCall};

use crate::loan::Loan;

/// Names an item for good. Their order is one in which they can be made again.
pub type Serial = u64;

pub enum Item {
    Window {
        start: u64,
        ceiling: u64,
        chunk: u64,
    },
    Buffer(Loan),
    Block {
        address: u64,
        bytes: u64,
    },
    Module {
        module: u32,
        globals: u64,
        ptx: OwnedFd,
    },
    /// `threads` is the most in a block that the program has been told of.
    Kernel {
        module: u32,
        name: String,
        threads: Cell<i32>,
    },
    Variable {
        module: u32,
        name: String,
    },
    SharedLimit {
        kernel: Serial,
        bytes: u32,
    },
}

impl Item {
    /// `handle` gives the leg's own for an earlier item.
    pub fn making(&self, handle: impl Fn(Serial) -> u32) -> (Call<'_>, Option<BorrowedFd<'_>>) {
        let of_leg = |call| Call::Leg { call };
        match *self {
            Self::Window { start, ceiling, chunk } => {
                (of_leg(LegCall::BindAt { start, ceiling, chunk }), None)
            }
            Self::Buffer(ref loan) => (Call::Pin, Some(loan.as_fd())),
            Self::Block { address, bytes } => {
                (of_leg(LegCall::AllocateAt { address, bytes }), None)
            }
            Self::Module { module, globals, ref ptx } => {
                (of_leg(LegCall::LoadAt { module, globals }), Some(ptx.as_fd()))
            }
            Self::Kernel { module, ref name, .. } => (Call::Kernel { module, name }, None),
            Self::Variable { module, ref name } => (Call::Variable { module, name }, None),
            Self::SharedLimit { kernel, bytes } => {
                (Call::AllowShared { kernel: handle(kernel), bytes }, None)
            }
        }
    }

    /// `None` for what goes with its module, or with the process.
    pub fn unmaking(&self, handle: u32) -> Option<Call<'static>> {
        match *self {
            Self::Buffer(_) => Some(Call::Unpin { buffer: handle }),
            Self::Block { address, .. } => Some(Call::Free { address }),
            Self::Module { module, .. } => Some(Call::Unload { module }),
            _ => None,
        }
    }
}
