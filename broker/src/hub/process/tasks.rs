//! Hands a process's work to the planner, with what each piece reads and writes.
//!
//! The planner gives what running its tasks in order would. So a stream's order, and a wait for
//! another stream, need only that the earlier work has been handed over. A hold or a stamp is seen
//! by the host, so it waits for its stream to finish, and nothing passes it.

use std::hash::BuildHasher;

use gpushare_channel::{Place, Shape};
use gpushare_graph::{Access, Kind, Reach, Resource, Use};
use gpushare_units::Bytes;
use rustc_hash::FxBuildHasher;

use super::Process;
use super::buffers::Buffer;
use super::progress::{Mark, State};
use crate::hub::legs::Serial;
use crate::process::queues::Op;
use crate::process::stop::Stop;
use crate::process::transfer::{Source, Transfer};

pub struct Task {
    pub mark: Mark,
    pub job: Job,
}

pub enum Job {
    Launch {
        kernel: Serial,
        shape: Shape,
        arguments: Box<[u8]>,
    },
    /// With its end on the host, if it has one, and the resource that stands for those bytes.
    Transfer(Transfer, Option<(Buffer, Resource)>),
}

fn access_for(used: gpushare_reach::Use) -> Access {
    match used {
        gpushare_reach::Use::Read => Access::Read,
        gpushare_reach::Use::Write => Access::Write,
    }
}

impl Process {
    /// Tells whether anything was handed over.
    pub(super) fn submit(&mut self) -> Result<bool, Stop> {
        let (mut has_progressed, mut uses) = (false, Vec::new());
        for _ in 0..self.queues.active_count() {
            let Some(stream) = self.queues.begin_turn() else { break };
            while self.submit_first(stream, &mut uses)? {
                self.queues.pop(stream);
                self.queues.finish(stream, 1);
                has_progressed = true;
            }
            self.queues.end_turn(stream);
        }
        Ok(has_progressed)
    }

    fn submit_first(&mut self, stream: usize, uses: &mut Vec<Use>) -> Result<bool, Stop> {
        let number = self.queues.finished(stream) + 1;
        uses.clear();
        let state = match self.queues.first(stream) {
            None => return Ok(false),
            Some(&mut Op::Launch { kernel, shape, ref arguments }) => {
                let arguments = arguments.clone();
                return self.submit_launch(stream, kernel, shape, arguments, uses).map(|()| true);
            }
            Some(&mut Op::Transfer(transfer)) => {
                return self.submit_transfer(stream, transfer, uses);
            }
            Some(&mut Op::After { stream, count }) => {
                (self.queues.finished(stream) >= count).then_some(State::After { stream, count })
            }
            Some(Op::Hold | Op::Stamp(_)) if self.progress.is_busy(stream) => None,
            Some(Op::Hold) => (self.board.released(stream) >= number).then_some(State::Ended),
            Some(&mut Op::Stamp(stamp)) => {
                self.stamps.insert(stamp, self.began.elapsed());
                Some(State::Ended)
            }
        };
        Ok(state.map(|state| self.progress.open(stream, state)).is_some())
    }

    fn submit_launch(
        &mut self,
        stream: usize,
        handle: u32,
        shape: Shape,
        arguments: Box<[u8]>,
        uses: &mut Vec<Use>,
    ) -> Result<(), Stop> {
        let kernel =
            self.code.kernels.get(handle).ok_or_else(|| Stop::bad_handle("kernel", handle))?;
        uses.extend(kernel.globals.zip(kernel.reach.variables().map(access_for)));
        uses.extend(kernel.reach.reads_constants().then_some((kernel.constants, Access::Read)));
        let touch = |resource, used| uses.push((resource, access_for(used)));
        let touched = kernel.reach.touched(&arguments, |it| self.space.pointee(it), touch);
        let reach = touched.map_or(Reach::Everything, |()| Reach::Only(uses));
        let identity = FxBuildHasher.hash_one((kernel.item, shape.grid, shape.block));
        let mark = self.progress.open(stream, State::Running(arguments.len()));
        let job = Job::Launch { kernel: kernel.item, shape, arguments };
        self.planner.submit(Kind::Kernel { identity }, reach, Task { mark, job });
        Ok(())
    }

    fn submit_transfer(
        &mut self,
        stream: usize,
        transfer: Transfer,
        uses: &mut Vec<Use>,
    ) -> Result<bool, Stop> {
        let from = match transfer.from {
            Source::Place(place) => Some((place, Access::Read)),
            Source::Value { .. } => None,
            Source::Peer(_) => return Err(Stop::bad_value("only a leg can pull")),
        };
        let (moved, mut on_host) = (transfer.bytes(), None);
        for (place, access) in from.into_iter().chain([(transfer.to, Access::Write)]) {
            let (Place { buffer, at, .. }, bytes) = (place, transfer.checked_extent(place)?);
            if buffer == Place::DEVICE {
                let holder = self.space.holder(at, bytes);
                let (resource, is_whole) =
                    holder.ok_or_else(|| Stop::outside(at, bytes, "one allocation"))?;
                let sets_all = access == Access::Write && is_whole && moved == bytes;
                uses.push((resource, if sets_all { Access::Overwrite } else { access }));
            } else {
                let found = self.buffers.get(buffer);
                let found = found.ok_or_else(|| Stop::bad_handle("host buffer", buffer))?;
                let end = at.checked_add(bytes).filter(|&end| end <= found.bytes);
                let end = end.ok_or_else(|| Stop::outside(at, bytes, "its host buffer"))?;
                on_host = Some((found, at..end, access));
            }
        }
        let (kind, host) = match on_host {
            None => (Kind::OnDevice(Bytes(moved)), None),
            Some((buffer, range, access)) => {
                let part =
                    self.buffers.begin_copy(&mut self.planner, (buffer.item, range), access, uses);
                let Some(part) = part else { return Ok(false) };
                let kind = if access == Access::Read { Kind::FromHost } else { Kind::ToHost };
                (kind(Bytes(moved)), Some((buffer, part)))
            }
        };
        let mark = self.progress.open(stream, State::Running(0));
        self.planner.submit(
            kind,
            Reach::Only(uses),
            Task { mark, job: Job::Transfer(transfer, host) },
        );
        Ok(true)
    }
}
