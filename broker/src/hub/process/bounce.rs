//! Copies between legs that have no link, in pieces, through a buffer that all legs have pinned.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use gpushare_channel::{Place, SharedMemory, Work};
use gpushare_graph::Gpu;

use super::buffers::cannot_pin;
use crate::hub::legs::{INWARD, Item, Legs, Member, OUTWARD, Serial};
use crate::loan::Loan;
use crate::refusal::Refusal;

pub const PIECE_BYTES: u64 = 4 << 20;
const PLACES: usize = 8;

/// How many of a copy's bytes have yet to arrive.
pub type Remaining = Rc<Cell<u64>>;

#[derive(Default)]
pub struct Bounce {
    buffer: Option<Serial>,
    /// They take turns.
    waiting: VecDeque<Transfer>,
    places: [Option<Piece>; PLACES],
}

#[derive(Clone)]
struct Transfer {
    from: Gpu,
    to: Gpu,
    range: Range<u64>,
    remaining: Remaining,
}

struct Piece {
    of: Transfer,
    /// The leg, the stream and the number of the copy that is under way.
    awaited: (Gpu, usize, u64),
}

impl Bounce {
    pub fn open(&mut self, legs: &mut Legs) -> Result<(), Refusal> {
        if self.buffer.is_none() {
            let (_, file) =
                SharedMemory::create(PLACES * PIECE_BYTES as usize).map_err(cannot_pin)?;
            self.buffer = Some(legs.add(Item::Buffer(Loan::new(file, Vec::new())))?.0);
        }
        Ok(())
    }

    pub fn start(&mut self, from: Gpu, to: Gpu, ranges: Vec<Range<u64>>) -> Remaining {
        let remaining = Rc::new(Cell::new(ranges.iter().map(|it| it.end - it.start).sum()));
        let transfer = |range| Transfer { from, to, range, remaining: remaining.clone() };
        self.waiting.extend(ranges.into_iter().map(transfer));
        remaining
    }

    /// Between a range and a place in the buffer, in the direction of that stream.
    pub fn copy(
        &self,
        member: &Member,
        stream: usize,
        place: usize,
        range: &Range<u64>,
    ) -> Work<'static> {
        let buffer = member.handle(self.buffer.unwrap_or(Serial::MAX));
        let host = Place { buffer, at: place as u64 * PIECE_BYTES, pitch: 0 };
        let device = Place { buffer: Place::DEVICE, at: range.start, pitch: 0 };
        let (to, from) = if stream == OUTWARD { (host, device) } else { (device, host) };
        Work::Copy { to, from, width: range.end - range.start, rows: 1 }
    }

    fn send(&self, legs: &mut Legs, gpu: Gpu, stream: usize, place: usize, of: Transfer) -> Piece {
        let work = self.copy(&legs[gpu], stream, place, &of.range);
        Piece { of, awaited: (gpu, stream, legs[gpu].leg.send(stream, work)) }
    }

    /// Tells whether any piece has moved on.
    pub fn advance(&mut self, legs: &mut Legs) -> bool {
        let mut has_moved = false;
        for place in 0..PLACES {
            let has_ended = |&mut Piece { awaited: (gpu, stream, number), .. }: &mut Piece| {
                legs[gpu].leg.finished(stream) >= number
            };
            if let Some(Piece { of, awaited: (_, stream, _) }) =
                self.places[place].take_if(has_ended)
            {
                has_moved = true;
                if stream == OUTWARD {
                    self.places[place] = Some(self.send(legs, of.to, INWARD, place, of));
                } else {
                    of.remaining.update(|bytes| bytes - (of.range.end - of.range.start));
                }
            }
            if let Some(mut rest) = self.waiting.pop_front_if(|_| self.places[place].is_none()) {
                let end = rest.range.end.min(rest.range.start + PIECE_BYTES);
                let piece = Transfer { range: rest.range.start..end, ..rest.clone() };
                self.places[place] = Some(self.send(legs, rest.from, OUTWARD, place, piece));
                rest.range.start = end;
                self.waiting.extend(Some(rest).filter(|rest| !rest.range.is_empty()));
            }
        }
        has_moved
    }

    /// Gives up the copies to a leg that goes. Their sources may be freed once this returns.
    pub fn abandon(&mut self, gpu: Gpu, legs: &mut Legs) {
        self.waiting.retain(|it| it.to != gpu);
        for piece in self.places.iter_mut().filter_map(|it| it.take_if(|it| it.of.to == gpu)) {
            // A source that has failed is seen in its turn.
            let _ = legs[piece.of.from].leg.await_stream(OUTWARD);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.places.iter().all(Option::is_none)
    }
}
