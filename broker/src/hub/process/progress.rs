//! Work ends in any order, and each stream's count must rise as if it had not.

use std::collections::VecDeque;

use gpushare_channel::limits::{MOST_QUEUED, MOST_QUEUED_BYTES, MOST_STREAMS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// With the size of its arguments.
    Running(usize),
    /// It ends when another stream's count has come so far.
    After {
        stream: usize,
        count: u64,
    },
    Ended,
}

/// A piece of work, by its number in its stream.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    stream: usize,
    number: u64,
}

#[derive(Default)]
struct Stream {
    finished: u64,
    /// What has been handed on, from the first that has not finished.
    open: VecDeque<State>,
}

pub struct Progress {
    streams: Vec<Stream>,
    /// Those with anything open.
    busy: Vec<usize>,
    pieces: usize,
    argument_bytes: usize,
    has_news: bool,
}

impl Default for Progress {
    fn default() -> Self {
        let streams = Vec::from_iter((0..MOST_STREAMS).map(|_| Stream::default()));
        Self { streams, busy: Vec::new(), pieces: 0, argument_bytes: 0, has_news: false }
    }
}

impl Progress {
    pub fn has_room(&self) -> bool {
        self.pieces < MOST_QUEUED && self.argument_bytes < MOST_QUEUED_BYTES
    }

    pub fn is_busy(&self, stream: usize) -> bool {
        !self.streams[stream].open.is_empty()
    }

    pub fn open(&mut self, stream: usize, state: State) -> Mark {
        let Stream { finished, open } = &mut self.streams[stream];
        self.busy.extend(open.is_empty().then_some(stream));
        open.push_back(state);
        self.pieces += 1;
        match state {
            State::Running(bytes) => self.argument_bytes += bytes,
            _ => self.has_news = true,
        }
        Mark { stream, number: *finished + open.len() as u64 }
    }

    pub fn end(&mut self, Mark { stream, number }: Mark) {
        let Stream { finished, open } = &mut self.streams[stream];
        let state = &mut open[(number - *finished - 1) as usize];
        if let State::Running(bytes) = std::mem::replace(state, State::Ended) {
            self.argument_bytes -= bytes;
        }
        self.has_news = true;
    }

    /// Gives `show` each count that has risen, and tells whether any has.
    pub fn settle(&mut self, mut show: impl FnMut(usize, u64)) -> bool {
        let before = self.pieces;
        while std::mem::take(&mut self.has_news) {
            for &index in &self.busy {
                let has_ended = |state: &&State| match **state {
                    State::Running(_) => false,
                    State::After { stream, count } => self.streams[stream].finished >= count,
                    State::Ended => true,
                };
                if let count @ 1.. = self.streams[index].open.iter().take_while(has_ended).count() {
                    let Stream { finished, open } = &mut self.streams[index];
                    open.drain(..count);
                    open.shrink_to(64.max(4 * open.len()));
                    *finished += count as u64;
                    (self.pieces, self.has_news) = (self.pieces - count, true);
                    show(index, *finished);
                }
            }
            self.busy.retain(|&index| !self.streams[index].open.is_empty());
        }
        self.pieces < before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_waits_for_earlier_work_and_for_the_streams_that_it_follows() {
        let mut progress = Progress::default();
        progress.open(0, State::After { stream: 1, count: 2 });
        let [last, first, second] = [0, 1, 1].map(|it| progress.open(it, State::Running(8)));
        let mut shown = Vec::new();
        for (mark, counts) in [(last, &[][..]), (second, &[]), (first, &[(1, 2), (0, 2)])] {
            progress.end(mark);
            progress.settle(|stream, count| shown.push((stream, count)));
            assert_eq!(shown, counts);
        }
        assert_eq!((progress.pieces, progress.argument_bytes), (0, 0));
    }
}
