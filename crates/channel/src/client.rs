//! The process's end.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{compiler_fence, fence};
use std::time::{Duration, Instant};

use gpushare_protocol::Channel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::futex;

use crate::layout::{self, ASLEEP, AWAKE, CHANNEL_BYTES, DOZING, Mapped, NAPPING, RING_WORDS};
use crate::limits::LONGEST_MESSAGE;
use crate::{Answer, Device, Field, Greeting, Hello, Request, SharedMemory, VERSION};
use crate::{decode, encode};

/// Longer than a round trip, and shorter than what sleeping and waking would cost.
const SPIN: Duration = Duration::from_micros(30);
/// A broker that is killed wakes nobody, so sleepers look at its socket this often.
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// The process has failed, or the broker has ended. [`Client::failure`] tells which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gone;

/// Any thread may use it.
#[derive(Debug)]
pub struct Client {
    socket: Channel,
    shared: Mapped,
}

/// The right to send. Keep it under a lock.
#[derive(Debug, Default)]
pub struct Writer {
    written: u64,
    /// How far the broker had read at the last look.
    read: u64,
    calls: u64,
    scratch: Vec<u8>,
}

fn greet(
    socket: &Channel,
    hello: &Hello,
    file: Option<BorrowedFd<'_>>,
    patience: Duration,
) -> io::Result<Device> {
    // A broker that has turned us away may have closed already, and its reason is still there.
    let sent = socket.send_packet(&encode(hello), file);
    let mut bytes = vec![0; LONGEST_MESSAGE];
    let mut receive = || socket.receive_packet(&mut bytes, patience);
    let (length, _) = receive().or_else(|error| {
        if error.kind() == ErrorKind::TimedOut { Err(error) } else { receive() }
    })?;
    match decode(&bytes[..length]).ok_or(ErrorKind::InvalidData)? {
        Greeting::Welcome { device } => sent.map(|()| device),
        Greeting::Refused { line } => Err(io::Error::new(ErrorKind::PermissionDenied, line)),
    }
}

impl Client {
    /// A refusal is `PermissionDenied`, with the broker's line as its text.
    pub fn join(socket: Channel, patience: Duration) -> io::Result<(Self, Writer, Device)> {
        let (memory, file) = SharedMemory::create(CHANNEL_BYTES)?;
        let hello = Hello::Join { version: VERSION };
        let device = greet(&socket, &hello, Some(file.as_fd()), patience)?;
        Ok((Self { socket, shared: Mapped::new(memory)? }, Writer::default(), device))
    }

    /// Asks about the device and the share, and opens no channel.
    pub fn observe(socket: &Channel, patience: Duration) -> io::Result<Device> {
        greet(socket, &Hello::Observe { version: VERSION }, None, patience)
    }

    pub fn memory(&self) -> &SharedMemory {
        self.shared.memory()
    }

    /// The start of [`STAGING_BYTES`](crate::STAGING_BYTES) that the process deals out as it likes.
    pub fn staging(&self) -> *mut u8 {
        self.shared.staging()
    }

    /// Waits only while the ring is full. The request must fit in [`LONGEST_MESSAGE`].
    #[inline(always)]
    pub fn send(&self, writer: &mut Writer, request: &Request<'_>) -> Result<(), Gone> {
        writer.scratch.clear();
        request.put(&mut writer.scratch);
        let end = writer.written + layout::words_for(writer.scratch.len());
        if end - writer.read > RING_WORDS as u64 {
            self.wait_for_room(writer, end)?;
        }
        layout::store(&self.shared.ring, writer.written, &writer.scratch);
        writer.written = end;
        self.shared.claim_ahead_of(end);
        writer.calls += u64::from(matches!(request, Request::Call { .. }));
        // A fence would wait for the cache line that the broker polls. So this can cross with the
        // broker's going to rest, which looks again a moment later.
        self.shared.written.store(end, Release);
        compiler_fence(SeqCst);
        self.wake_broker(DOZING);
        Ok(())
    }

    #[cold]
    fn wait_for_room(&self, writer: &mut Writer, end: u64) -> Result<(), Gone> {
        self.wait_until(|| {
            writer.read = self.shared.read.load(Acquire);
            end - writer.read <= RING_WORDS as u64
        })
    }

    /// Goes before the call that needs it.
    pub fn pass(&self, file: BorrowedFd<'_>) -> Result<(), Gone> {
        self.socket.send_packet(&[1], Some(file)).map_err(|_| Gone)
    }

    /// The file that came with the last answer, to a call that gives one.
    pub fn take_file(&self) -> Result<OwnedFd, Gone> {
        self.socket.receive_packet(&mut [0], Duration::ZERO).ok().and_then(|it| it.1).ok_or(Gone)
    }

    /// Whether [`Client::answer`] would not wait.
    pub fn is_answered(&self, call: u64) -> bool {
        self.shared.answers.count.load(Acquire) >= call
    }

    /// Waits for the answer to the call that [`Writer::calls`] counted last. There is room for one
    /// answer, so no other call may be sent meanwhile; work may.
    pub fn answer(&self, call: u64) -> Result<Answer, Gone> {
        self.wait_until(|| self.is_answered(call))?;
        let mut bytes = Vec::with_capacity(64);
        layout::load(&self.shared.answers.last, 0, &mut bytes).ok_or(Gone)?;
        decode(&bytes).ok_or(Gone)
    }

    /// How much of a stream's work has finished. A failure shows before the work that caused it.
    #[inline]
    pub fn finished(&self, stream: u32) -> u64 {
        self.shared.finished[stream as usize].load(Acquire)
    }

    /// Lets a stream pass its hold, which is its piece of work of that number.
    pub fn release(&self, stream: u32, number: u64) {
        self.shared.released[stream as usize].store(number, SeqCst);
        self.wake_broker(NAPPING);
    }

    /// Whether kernels that have finished have printed text that is not yet taken.
    pub fn has_printed(&self) -> bool {
        self.shared.printed.load(Acquire) != 0
    }

    /// The `CUresult` with which the broker has failed this process. It does nothing more for it.
    #[inline]
    pub fn failure(&self) -> Option<u32> {
        Some(self.shared.failure.load(Acquire)).filter(|&code| code != 0)
    }

    /// The cause, once there is a failure.
    pub fn failure_line(&self) -> String {
        let mut bytes = Vec::new();
        layout::load(&self.shared.failure_line, 0, &mut bytes);
        String::from_utf8_lossy(&bytes).into()
    }

    /// What kernels had printed when the process failed. It can be taken once.
    pub fn last_printed(&self) -> Vec<u8> {
        let (mut text, mut packet) = (Vec::new(), vec![0; LONGEST_MESSAGE]);
        while let Ok((length, _)) = self.socket.receive_packet(&mut packet, Duration::ZERO) {
            text.extend_from_slice(&packet[..length]);
        }
        text
    }

    /// A system call. Whoever polls for progress should ask now and then.
    pub fn has_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Ends the channel, and waits until the broker has stopped its kernels and freed its memory.
    pub fn close(&self, patience: Duration) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        let patience = Timespec::try_from(patience).ok();
        while poll(&mut socket, patience.as_ref()) == Err(rustix::io::Errno::INTR) {}
        self.wake_waiters();
    }

    /// Spins briefly and then sleeps, until `is_met`, which is asked again at each of the broker's
    /// news and after [`Client::wake_waiters`].
    pub fn wait_until(&self, mut is_met: impl FnMut() -> bool) -> Result<(), Gone> {
        let mut outcome = || match (is_met(), self.failure()) {
            (_, Some(_)) => Some(Err(Gone)),
            (met, None) => met.then_some(Ok(())),
        };
        if let Some(outcome) = outcome() {
            return outcome;
        }
        fence(SeqCst);
        if self.shared.asleep.load(SeqCst) != AWAKE
            && self.shared.read.load(Relaxed) != self.shared.written.load(Relaxed)
        {
            self.wake_broker(NAPPING);
        }
        let mut began = None;
        while began.is_none_or(|began: Instant| began.elapsed() < SPIN) {
            for _ in 0..32 {
                if let Some(outcome) = outcome() {
                    return outcome;
                }
                std::hint::spin_loop();
            }
            began.get_or_insert_with(Instant::now);
        }
        self.shared.waiters.fetch_add(1, SeqCst);
        let outcome = loop {
            let news = self.shared.news.load(SeqCst);
            if let Some(outcome) = outcome() {
                break outcome;
            }
            let shared = futex::Flags::empty();
            let slept = futex::wait(&self.shared.news, shared, news, Some(&LOOK_AGAIN));
            if slept.is_err() && self.has_hung_up() {
                break outcome().unwrap_or(Err(Gone));
            }
        };
        self.shared.waiters.fetch_sub(1, Relaxed);
        outcome
    }

    /// For a condition that another of the process's own threads has met.
    pub fn wake_waiters(&self) {
        crate::board::announce(&self.shared);
    }

    #[inline]
    fn wake_broker(&self, lightest_rest: u32) {
        if self.shared.asleep.load(SeqCst) >= lightest_rest {
            self.ring();
        }
    }

    #[cold]
    fn ring(&self) {
        match self.shared.asleep.swap(AWAKE, SeqCst) {
            AWAKE => {}
            // A full socket will wake it anyway, and a closed one shows at the next wait.
            ASLEEP => _ = self.socket.send_packet(&[0], None),
            _ => _ = futex::wake(&self.shared.asleep, futex::Flags::empty(), 1),
        }
    }
}

impl Writer {
    pub fn calls(&self) -> u64 {
        self.calls
    }
}

/// A forked child should close it, or the broker would not hear of its parent's end.
impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
