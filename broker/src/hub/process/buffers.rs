//! A process's pinned host memory, and the order of the copies that touch the same bytes of it.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use gpushare_channel::limits::{MOST_PINNED_BUFFERS, MOST_PINNED_BYTES};
use gpushare_channel::{Answer, Broken, Place, STAGING_AT, STAGING_BYTES, SharedMemory};
use gpushare_cuda_abi::driver::*;
use gpushare_graph::{Access, MOST_USES, Planner, Resource, Use};
use gpushare_units::Bytes;

use super::Process;
use crate::hub::legs::{Item, Serial};
use crate::loan::Loan;
use crate::process::stop::{Stop, Trouble};
use crate::process::table::Table;
use crate::refusal::Refusal;

/// Further copies wait, since each is compared with all of these.
const MOST_IN_USE: usize = 512;

#[derive(Default)]
pub struct Buffers {
    pinned: Table<Buffer>,
    /// It is part of the channel's file.
    staging: Option<Buffer>,
    in_use: Vec<Part>,
}

#[derive(Clone, Copy)]
pub struct Buffer {
    pub item: Serial,
    /// In its file.
    pub offset: u64,
    pub bytes: u64,
}

/// Bytes that unfinished copies touch.
struct Part {
    item: Serial,
    range: Range<u64>,
    resource: Resource,
    copies: usize,
}

pub fn cannot_pin(error: io::Error) -> Refusal {
    Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, format!("the broker cannot pin memory: {error}"))
}

impl Buffers {
    pub fn has_staging(&self) -> bool {
        self.staging.is_some()
    }

    pub fn get(&self, handle: u32) -> Option<Buffer> {
        if handle == Place::STAGING { self.staging } else { self.pinned.get(handle).copied() }
    }

    /// Adds the uses that order a copy after those that overlap it, and gives the one to
    /// [`Self::end_copy`] with. `None` if it must wait.
    pub fn begin_copy<T>(
        &mut self,
        planner: &mut Planner<T>,
        (item, range): (Serial, Range<u64>),
        access: Access,
        uses: &mut Vec<Use>,
    ) -> Option<Resource> {
        let mut same = None;
        for (index, part) in self.in_use.iter().enumerate() {
            if part.item == item && part.range.start < range.end && range.start < part.range.end {
                uses.push((part.resource, access));
                same = same.or((part.range == range).then_some(index));
            }
        }
        if uses.len() >= MOST_USES || same.is_none() && self.in_use.len() == MOST_IN_USE {
            return None;
        }
        let part = match same {
            Some(index) => &mut self.in_use[index],
            None => {
                self.in_use.push_mut(Part { item, range, resource: planner.add_host(), copies: 0 })
            }
        };
        part.copies += 1;
        uses.extend(same.is_none().then_some((part.resource, access)));
        Some(part.resource)
    }

    pub fn end_copy<T>(&mut self, planner: &mut Planner<T>, resource: Resource) {
        let Some(index) = self.in_use.iter().position(|it| it.resource == resource) else { return };
        self.in_use[index].copies -= 1;
        if self.in_use[index].copies == 0 {
            planner.release(self.in_use.swap_remove(index).resource);
        }
    }
}

impl Process {
    pub(super) fn pin_staging(&mut self) -> Result<(), Refusal> {
        let mut loan =
            Loan::new(self.board.file().try_clone_to_owned().map_err(cannot_pin)?, vec![]);
        loan.is_ours = false;
        let (item, _) = self.legs.add(Item::Buffer(loan))?;
        let (offset, bytes) = (STAGING_AT as u64, STAGING_BYTES as u64);
        self.buffers.staging = Some(Buffer { item, offset, bytes });
        Ok(())
    }

    pub(super) fn pin(&mut self, file: OwnedFd) -> Result<Answer, Trouble> {
        let bytes = SharedMemory::size_of(&file).map_err(|_| Stop::from(Broken))?;
        let taken = self.tenant.pinned_buffers.take(1).zip(self.tenant.pinned_bytes.take(bytes));
        let taken = taken.ok_or_else(|| {
            let most = Bytes(MOST_PINNED_BYTES);
            let line = format!(
                "a sandbox can pin at most {most} of host memory, in {MOST_PINNED_BUFFERS} buffers"
            );
            Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line)
        })?;
        self.bind()?;
        let (item, _) = self.legs.add(Item::Buffer(Loan::new(file, vec![taken.0, taken.1])))?;
        Ok(Answer::Handle { handle: self.buffers.pinned.insert(Buffer { item, offset: 0, bytes }) })
    }

    pub(super) fn unpin(&mut self, handle: u32) -> Result<Answer, Trouble> {
        let buffer = self.buffers.pinned.remove(handle);
        let Buffer { item, .. } = buffer.ok_or(Refusal::silent(CUDA_ERROR_INVALID_VALUE))?;
        self.set_loans_aside()?;
        self.wait_until(|process| process.buffers.in_use.iter().all(|part| part.item != item))?;
        self.legs.remove(item);
        Ok(Answer::Done)
    }
}
