//! Work that has been read from a process and is not yet on the device. What it names is looked up
//! only when it is issued, since that may be freed meanwhile.

use std::collections::VecDeque;

use gpushare_channel::limits::{MOST_QUEUED, MOST_QUEUED_BYTES, MOST_STAMPS, MOST_STREAMS};
use gpushare_channel::{Broken, Field, Shape, Work};

use super::stop::Stop;
use super::transfer::Transfer;

pub enum Op {
    Launch { kernel: u32, shape: Shape, arguments: Box<[u8]> },
    Transfer(Transfer),
    After { stream: usize, count: u64 },
    Stamp(u32),
    Hold,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Op>,
    finished: u64,
}

pub struct Queues {
    streams: Vec<Queue>,
    /// The streams that have work waiting, in the order in which they are served.
    active: VecDeque<usize>,
    ops: usize,
    argument_bytes: usize,
}

/// So that an idle stream keeps little of the room that a burst took.
const KEPT_CAPACITY: usize = 64;

fn within(kind: &str, handle: u32, most: usize) -> Result<usize, Stop> {
    Some(handle as usize).filter(|&it| it < most).ok_or_else(|| Stop::bad_handle(kind, handle))
}

impl Op {
    fn as_work(&self) -> Work<'_> {
        match *self {
            Self::Launch { kernel, shape, ref arguments } => {
                Work::Launch { kernel, shape, arguments }
            }
            Self::Transfer(transfer) => transfer.as_work(),
            Self::After { stream, count } => Work::After { stream: stream as u32, count },
            Self::Stamp(stamp) => Work::Stamp { stamp },
            Self::Hold => Work::Hold,
        }
    }
}

impl Default for Queues {
    fn default() -> Self {
        let streams = std::iter::repeat_with(Queue::default).take(MOST_STREAMS).collect();
        Self { streams, active: VecDeque::new(), ops: 0, argument_bytes: 0 }
    }
}

impl Queues {
    pub fn has_room(&self) -> bool {
        self.ops < MOST_QUEUED && self.argument_bytes < MOST_QUEUED_BYTES
    }

    pub fn push(&mut self, stream: u32, work: Work<'_>) -> Result<(), Stop> {
        let stream = within("stream", stream, MOST_STREAMS)?;
        let op = match work {
            Work::Launch { kernel, shape, arguments } => {
                self.argument_bytes += arguments.len();
                Op::Launch { kernel, shape, arguments: arguments.into() }
            }
            Work::Copy { to, from, width, rows } => {
                Op::Transfer(Transfer::copy(to, from, width, rows)?)
            }
            Work::Fill { to, pitch, value, element, width, rows } => {
                Op::Transfer(Transfer::fill(to, pitch, value, element, width, rows)?)
            }
            Work::After { stream, count } => {
                Op::After { stream: within("stream", stream, MOST_STREAMS)?, count }
            }
            Work::Stamp { stamp } => Op::Stamp(within("stamp", stamp, MOST_STAMPS)? as u32),
            Work::Hold => Op::Hold,
            Work::Pull { peer, at, bytes } => Op::Transfer(Transfer::pull(peer, at, bytes)?),
        };
        if self.streams[stream].waiting.is_empty() {
            self.active.push_back(stream);
        }
        self.streams[stream].waiting.push_back(op);
        self.ops += 1;
        Ok(())
    }

    /// All that is waiting, for [`Self::unpack`].
    pub fn pack(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &stream in &self.active {
            for op in &self.streams[stream].waiting {
                (stream as u32).put(&mut bytes);
                op.as_work().put(&mut bytes);
            }
        }
        bytes
    }

    pub fn all_finished(&self) -> Vec<u64> {
        self.streams.iter().map(|queue| queue.finished).collect()
    }

    pub fn unpack(&mut self, finished: &[u64], mut packed: &[u8]) -> Result<(), Stop> {
        self.streams.iter_mut().zip(finished).for_each(|(queue, &count)| queue.finished = count);
        while !packed.is_empty() {
            let stream = u32::take(&mut packed).ok_or(Broken)?;
            self.push(stream, Work::take(&mut packed).ok_or(Broken)?)?;
        }
        Ok(())
    }

    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    /// Takes the next stream to serve. It must be given back to [`Self::end_turn`].
    pub fn begin_turn(&mut self) -> Option<usize> {
        self.active.pop_front()
    }

    pub fn end_turn(&mut self, stream: usize) {
        let waiting = &mut self.streams[stream].waiting;
        if waiting.is_empty() {
            waiting.shrink_to(KEPT_CAPACITY)
        } else {
            self.active.push_back(stream)
        }
    }

    pub fn first(&mut self, stream: usize) -> Option<&mut Op> {
        self.streams[stream].waiting.front_mut()
    }

    pub fn pop(&mut self, stream: usize) {
        if let Some(op) = self.streams[stream].waiting.pop_front() {
            self.ops -= 1;
            if let Op::Launch { arguments, .. } = op {
                self.argument_bytes -= arguments.len();
            }
        }
    }

    pub fn finished(&self, stream: usize) -> u64 {
        self.streams[stream].finished
    }

    /// Gives the stream's new count.
    pub fn finish(&mut self, stream: usize, more: u64) -> u64 {
        self.streams[stream].finished += more;
        self.streams[stream].finished
    }

    /// Whether a stream waits at a hold that has been released.
    pub fn has_released_hold(&self, released: impl Fn(usize) -> u64) -> bool {
        self.active.iter().any(|&stream| {
            let queue = &self.streams[stream];
            matches!(queue.waiting.front(), Some(Op::Hold)) && released(stream) > queue.finished
        })
    }
}
