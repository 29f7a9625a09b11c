//! Memory that a tenant has lent to the broker.
//!
//! A tenant can punch holes in it, and then the broker pays for the pages that it touches. The only
//! seal against that would also keep another worker from mapping it. So a file is emptied once the
//! broker is through with it, and no tenant can have more of the broker's pages than it may lend.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use gpushare_channel::SharedMemory;

use crate::allowance::Taken;

/// Dropping it empties the file. Do so only once its process has freed it, or closed its channel.
pub struct Loan {
    file: OwnedFd,
    _taken: Vec<Taken>,
    /// False while it is for another process of the broker's to empty.
    pub is_ours: bool,
}

impl Loan {
    pub fn new(file: OwnedFd, taken: Vec<Taken>) -> Self {
        Self { file, _taken: taken, is_ours: true }
    }
}

impl AsFd for Loan {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.is_ours {
            SharedMemory::empty(&self.file);
        }
    }
}
