//! What the broker shows a process, and what it hears from its socket. Whatever the process writes or
//! sends, nothing here reaches outside the channel, and only the thread that listens can be blocked.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpushare_protocol::Channel;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::thread::futex;

use crate::SharedMemory;
use crate::layout::{self, AWAKE, DOZING, LINE_WORDS, Layout, Mapped, NAPPING};
use crate::limits::LONGEST_MESSAGE;

/// How long the listener has to finish with a packet, when the channel is to be handed over.
const RECEIVING: Duration = Duration::from_secs(1);

/// How a process that breaks the protocol is failed: `CUDA_ERROR_ILLEGAL_STATE`, and the line.
pub const BROKEN: (u32, &str) = (
    401,
    "this process has corrupted its channel to the broker; look for a stray write in its host code",
);

/// Any thread may write to it.
#[derive(Debug)]
pub struct Board {
    socket: Channel,
    file: OwnedFd,
    pub(crate) shared: Mapped,
    is_over: AtomicBool,
    is_summoned: AtomicBool,
    inbox: Mutex<Inbox>,
    delivered: Condvar,
    /// Wakes the listener when the channel has gone to another broker.
    latch: OwnedFd,
}

#[derive(Debug, Default)]
struct Inbox {
    custody: Custody,
    has_rung: bool,
    is_receiving: bool,
    takes_any_file: bool,
    file: Option<OwnedFd>,
    failure: Option<(u32, String)>,
}

/// Two brokers have a channel during a move, and at most one may write to it or read its socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Custody {
    #[default]
    Ours,
    Undecided,
    Theirs,
}

pub(crate) fn announce(shared: &Layout) {
    fence(SeqCst);
    if shared.waiters.load(Relaxed) != 0 {
        shared.news.fetch_add(1, SeqCst);
        let _ = futex::wake(&shared.news, futex::Flags::empty(), i32::MAX as u32);
    }
}

impl Board {
    pub(crate) fn new(socket: Channel, memory: &OwnedFd) -> io::Result<Self> {
        if SharedMemory::size_of(memory)? != layout::CHANNEL_BYTES as u64 {
            return Err(ErrorKind::InvalidData.into());
        }
        Ok(Self {
            socket,
            shared: Mapped::new(SharedMemory::adopt(memory)?)?,
            file: memory.try_clone()?,
            is_over: AtomicBool::new(false),
            is_summoned: AtomicBool::new(false),
            inbox: Mutex::default(),
            delivered: Condvar::new(),
            latch: eventfd(0, EventfdFlags::CLOEXEC)?,
        })
    }

    pub fn socket(&self) -> &Channel {
        &self.socket
    }

    /// Of the channel's memory.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn staging(&self) -> *mut u8 {
        self.shared.staging()
    }

    /// Follow it with [`Board::announce`].
    pub fn set_finished(&self, stream: usize, count: u64) {
        self.shared.finished[stream].store(count, Release);
    }

    pub fn released(&self, stream: usize) -> u64 {
        self.shared.released[stream].load(SeqCst)
    }

    pub fn set_printed(&self, has_text: bool) {
        self.shared.printed.store(has_text.into(), Release);
    }

    /// Wakes the process's sleepers, if it has any.
    pub fn announce(&self) {
        announce(&self.shared);
    }

    /// Hands over text before a failure, as far as the socket has room.
    pub fn leave_printed(&self, text: &[u8]) {
        if self.is_ours() {
            let mut packets = text.chunks(LONGEST_MESSAGE);
            let _ = packets.try_for_each(|it| self.socket.send_packet(it, None));
        }
    }

    /// Only the first failure is shown, and only once the channel is ours.
    pub fn fail(&self, code: u32, line: &str) {
        let mut inbox = self.inbox();
        if inbox.failure.is_none() {
            let line = &line[..line.floor_char_boundary(8 * (LINE_WORDS - 1))];
            inbox.failure = Some((code, line.into()));
            self.show_failure(&inbox);
        }
    }

    fn show_failure(&self, inbox: &Inbox) {
        if let (Custody::Ours, Some((code, line))) = (inbox.custody, &inbox.failure) {
            layout::store(&self.shared.failure_line, 0, line.as_bytes());
            self.shared.failure.store(*code, Release);
            self.announce();
        }
    }

    /// Whether the process has hung up or been dismissed.
    pub fn is_over(&self) -> bool {
        self.is_over.load(SeqCst)
    }

    /// For a channel of the broker's own, whose files need not be sealed memory.
    pub fn take_any_file(&self) {
        self.inbox().takes_any_file = true;
    }

    /// Reads the socket until the channel is over. It needs a thread of its own, since closing a
    /// descriptor that the process has sent can block for as long as the process likes.
    pub fn listen(&self) {
        let mut unwanted = None;
        while unwanted.is_none() && self.await_packet() {
            let packet = self.socket.receive_packet(&mut [0], Duration::ZERO);
            let mut inbox = self.inbox();
            inbox.is_receiving = false;
            self.delivered.notify_all();
            match packet {
                Ok((_, None)) => inbox.has_rung = true,
                Ok((_, Some(file))) => {
                    let is_fit = inbox.takes_any_file || SharedMemory::size_of(&file).is_ok();
                    let place = if is_fit && inbox.file.is_none() {
                        &mut inbox.file
                    } else {
                        &mut unwanted
                    };
                    *place = Some(file);
                }
                Err(error) if error.kind() == ErrorKind::TimedOut => {}
                Err(_) => break,
            }
        }
        if unwanted.is_some() {
            self.fail(BROKEN.0, BROKEN.1);
        }
        self.dismiss();
    }

    /// False once the channel is another broker's.
    fn await_packet(&self) -> bool {
        let mut files =
            [PollFd::new(&self.socket, PollFlags::IN), PollFd::new(&self.latch, PollFlags::IN)];
        let _ = poll(&mut files, None);
        let inbox = self.delivered.wait_while(self.inbox(), |it| it.custody == Custody::Undecided);
        let mut inbox = inbox.unwrap_or_else(PoisonError::into_inner);
        inbox.is_receiving = inbox.custody == Custody::Ours;
        inbox.is_receiving
    }

    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The file that the process has passed, once [`Board::listen`] has it.
    pub(crate) fn take_file(&self) -> Option<OwnedFd> {
        self.inbox().file.take()
    }

    pub(crate) fn await_ring(&self) {
        let rung = self.delivered.wait_while(self.inbox(), |it| !it.has_rung);
        rung.unwrap_or_else(PoisonError::into_inner).has_rung = false;
    }

    /// Ends the reader's rest, and makes the channel over.
    pub fn dismiss(&self) {
        self.is_over.store(true, SeqCst);
        self.wake();
    }

    /// Ends the reader's rest, and keeps it from resting until it has taken the summons.
    pub fn summon(&self) {
        self.is_summoned.store(true, SeqCst);
        self.wake();
    }

    pub fn take_summons(&self) -> bool {
        self.is_summoned() && self.is_summoned.swap(false, SeqCst)
    }

    pub(crate) fn is_summoned(&self) -> bool {
        self.is_summoned.load(SeqCst)
    }

    fn wake(&self) {
        self.inbox().has_rung = true;
        self.delivered.notify_all();
        self.nudge();
    }

    /// Ends a nap or a doze of the reader's.
    pub fn nudge(&self) {
        let inbox = self.inbox();
        if inbox.custody == Custody::Ours {
            // A sleeper would sleep on, and its process would take it to be awake.
            for rest in [NAPPING, DOZING] {
                let _ = self.shared.asleep.compare_exchange(rest, AWAKE, SeqCst, SeqCst);
            }
            drop(inbox);
            let _ = futex::wake(&self.shared.asleep, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    /// Tells the process that all that it had is gone.
    pub fn hang_up(&self) {
        if self.is_ours() {
            let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
        }
    }

    /// Waits until the process has closed its end, and frees the channel's pages, whoever paid for them.
    pub fn empty_once_closed(&self) {
        if self.is_ours() {
            self.hang_up();
            let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
            while poll(&mut socket, None) == Err(Errno::INTR) {}
            SharedMemory::empty(&self.file);
        }
    }

    pub fn is_ours(&self) -> bool {
        self.inbox().custody == Custody::Ours
    }

    /// Leaves the channel alone until [`Board::claim`] or [`Board::let_go`], and tells whether the
    /// listener has stopped.
    pub fn suspend(&self) -> bool {
        let mut inbox = self.inbox();
        inbox.custody = Custody::Undecided;
        let waited = self.delivered.wait_timeout_while(inbox, RECEIVING, |it| it.is_receiving);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_receiving
    }

    /// `file` is one that the process has passed, for a call that is yet to be read.
    pub fn claim(&self, file: Option<OwnedFd>) {
        let mut inbox = self.inbox();
        inbox.custody = Custody::Ours;
        inbox.file = inbox.file.take().or(file);
        self.show_failure(&inbox);
        self.delivered.notify_all();
    }

    /// The channel is another broker's, for good.
    pub fn let_go(&self) {
        self.inbox().custody = Custody::Theirs;
        self.delivered.notify_all();
        let _ = rustix::io::write(&self.latch, &1u64.to_ne_bytes());
    }
}
