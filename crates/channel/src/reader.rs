//! The broker's end of the ring. It copies each request out before it reads it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use gpushare_protocol::Channel;
use rustix::thread::futex;

use crate::layout::{self, ASLEEP, AWAKE, DOZING, NAPPING, RING_WORDS};
use crate::{Answer, Board, encode};

/// A request that was sent just as a long rest began has become visible after this long.
const LOOK_AGAIN: Duration = Duration::from_micros(100);

/// The process has not kept to the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// Sending does not end it, and so costs the process no system call. Waiting does.
    Nap(Duration),
    /// Ends when the process sends a request or releases a hold.
    Doze(Duration),
    /// Likewise, with no time limit, and slower to end.
    Sleep,
}

/// The right to read requests.
#[derive(Debug)]
pub struct Reader {
    board: Arc<Board>,
    read: u64,
    /// How far the process had written at the last look.
    written: u64,
    answers: u64,
}

impl Reader {
    /// `memory` is the file that came with the process's hello.
    pub fn new(socket: Channel, memory: &OwnedFd) -> io::Result<Self> {
        let board = Arc::new(Board::new(socket, memory)?);
        Ok(Self { board, read: 0, written: 0, answers: 0 })
    }

    pub fn board(&self) -> &Arc<Board> {
        &self.board
    }

    /// How much has been read and answered, for another broker to go on from.
    pub fn position(&self) -> [u64; 2] {
        [self.read, self.answers]
    }

    pub fn go_on_from(&mut self, [read, answers]: [u64; 2]) {
        (self.read, self.written, self.answers) = (read, read, answers);
    }

    /// Whether requests were left at the last look. It does not look again.
    pub fn is_behind(&self) -> bool {
        self.written != self.read
    }

    pub fn has_request(&self) -> bool {
        self.is_behind() || self.board.shared.written.load(SeqCst) != self.read
    }

    /// Copies the next request into `bytes`, and tells whether there was one.
    pub fn next(&mut self, bytes: &mut Vec<u8>) -> Result<bool, Broken> {
        if self.written == self.read {
            self.written = self.board.shared.written.load(Acquire);
        }
        let waiting = self.written.wrapping_sub(self.read);
        if waiting == 0 {
            return Ok(false);
        }
        layout::load(&self.board.shared.ring, self.read, bytes).ok_or(Broken)?;
        let words = layout::words_for(bytes.len());
        if waiting > RING_WORDS as u64 || words > waiting {
            return Err(Broken);
        }
        self.read += words;
        Ok(true)
    }

    /// Gives the process back the room of what has been read. Follow it with [`Board::announce`].
    pub fn make_room(&self) {
        self.board.shared.read.store(self.read, Release);
    }

    /// The answer must fit in [`LONGEST_MESSAGE`].
    pub fn answer(&mut self, answer: &Answer) {
        self.answers += 1;
        layout::store(&self.board.shared.answers.last, 0, &encode(answer));
        self.board.shared.answers.count.store(self.answers, Release);
        self.board.announce();
    }

    /// The file that the process has passed, once [`Board::listen`] has it. It is sealed memory.
    pub fn take_file(&self) -> Option<OwnedFd> {
        self.board.take_file()
    }

    /// Does not rest if `is_due` once the process would know to wake us, or if the channel is over.
    pub fn rest(&self, rest: Rest, is_due: impl Fn() -> bool) {
        let asleep = &self.board.shared.asleep;
        let (state, longest) = match rest {
            Rest::Nap(longest) => (NAPPING, Some(longest)),
            Rest::Doze(longest) => (DOZING, Some(longest)),
            Rest::Sleep => (ASLEEP, None),
        };
        asleep.store(state, SeqCst);
        let may_rest = || {
            let is_wanted = self.board.is_over() || self.board.is_summoned();
            !is_due() && !is_wanted && asleep.load(SeqCst) == state
        };
        let wait = |longest| {
            let longest = futex::Timespec::try_from(longest).unwrap_or_default();
            let _ = futex::wait(asleep, futex::Flags::empty(), state, Some(&longest));
        };
        if longest.is_none_or(|longest| longest > 10 * LOOK_AGAIN) && may_rest() {
            wait(LOOK_AGAIN);
        }
        match longest {
            _ if !may_rest() => {}
            Some(longest) => wait(longest),
            None => self.board.await_ring(),
        }
        asleep.store(AWAKE, Relaxed);
    }
}
