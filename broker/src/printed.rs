//! Brings what kernels print back to their own process.
//!
//! The driver writes every tenant's `printf` to this process's standard output. Each format, which
//! no kernel can read or change, is given a mark of its process at either end. A mark ends in a
//! keyed hash, so no text of a tenant's can pass for one. Only what lies between two marks of the
//! same process is delivered. This relies on the driver writing one `printf` at a time, as it
//! empties the context's one buffer.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, Weak};
use std::{mem, ptr, thread};

use gpushare_fence_abi::FORMAT_ROOM;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread};
use sha2::{Digest, Sha256};

use crate::lock;

const MOST_TRAY_BYTES: usize = 1 << 20;
/// Above what one contained `printf` can make: 8 KiB of format, and 32 fields of 1,310 bytes.
const MOST_RECORD_BYTES: usize = 64 << 10;
/// Of text outside marks, in the worker's life.
const MOST_LOGGED_BYTES: usize = 16 << 10;
const PIPE_BYTES: i32 = 1 << 20;
const DROPPED: &[u8] =
    b"\ngpushare: some of what kernels printed was dropped; print under 1 MiB between synchronisations\n";

/// A mark is this byte, `OPEN` or `CLOSE`, and a tag. No tag holds it, so marks cannot overlap.
const LEAD: u8 = 0x1e;
const OPEN: u8 = b'<';
const CLOSE: u8 = b'>';
const MARK_BYTES: usize = FORMAT_ROOM / 2;
/// In hexadecimal: a tray's number, and then 96 bits of hash.
type Tag = [u8; MARK_BYTES - 2];
const NUMBER_DIGITS: usize = 10;

pub struct Printer(Arc<Tap>);

struct Tap {
    pipe: PipeReader,
    /// Held over each read of the pipe, which keeps the text in order.
    sorter: Mutex<Sorter>,
}

/// What one process's kernels have printed, and it has not yet taken.
pub struct Tray {
    tag: Tag,
    pile: Arc<Mutex<Pile>>,
}

#[derive(Default)]
struct Pile {
    text: VecDeque<u8>,
    /// Until it has been emptied.
    is_dropping: bool,
}

#[derive(Default)]
struct Sorter {
    key: [u8; 32],
    trays_made: u64,
    piles: HashMap<Tag, Weak<Mutex<Pile>>>,
    /// What may be the start of a mark.
    held: Vec<u8>,
    /// Whose record has begun, and its text so far.
    open: Option<(Tag, Vec<u8>)>,
    stray: Vec<u8>,
    stray_bytes: usize,
}

impl Printer {
    /// Takes over this process's standard output.
    pub fn start() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        // SAFETY: neither call touches memory, and no Rust value owns descriptor 1. A pipe that
        // stays small only makes the driver wait more often.
        let replaced = unsafe {
            libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_BYTES);
            libc::dup2(writer.as_raw_fd(), libc::STDOUT_FILENO)
        };
        if replaced < 0 { Err(io::Error::last_os_error()) } else { Self::reading(reader) }
    }

    fn reading(pipe: PipeReader) -> io::Result<Self> {
        let mut sorter = Sorter::default();
        File::open("/dev/urandom")?.read_exact(&mut sorter.key)?;
        let tap = Arc::new(Tap { pipe, sorter: Mutex::new(sorter) });
        let shared = tap.clone();
        thread::Builder::new().name("printed".into()).spawn(move || shared.keep_empty())?;
        Ok(Self(tap))
    }

    pub fn tray(&self) -> Tray {
        lock(&self.0.sorter).tray()
    }

    /// All that the driver has written is in its tray when this returns.
    pub fn collect(&self) {
        // SAFETY: null stands for every stream of C's, and each locks itself.
        unsafe { libc::fflush(ptr::null_mut()) };
        self.0.sort();
    }
}

impl Tap {
    fn keep_empty(&self) {
        loop {
            let mut watched = [PollFd::new(&self.pipe, PollFlags::IN)];
            match poll(&mut watched, None) {
                Ok(_) if !watched[0].revents().contains(PollFlags::IN) => return,
                Ok(_) => self.sort(),
                Err(Errno::INTR | Errno::NOMEM) => {}
                Err(error) => return tracing::error!("cannot read what kernels print: {error}"),
            }
        }
    }

    /// Reads only what is there now, so a flood cannot keep the caller.
    fn sort(&self) {
        let mut sorter = lock(&self.sorter);
        let mut bytes = vec![0; ioctl_fionread(&self.pipe).unwrap_or(0) as usize];
        if (&self.pipe).read_exact(&mut bytes).is_ok() {
            sorter.feed(&bytes);
        }
        let stray = mem::take(&mut sorter.stray);
        drop(sorter);
        if !stray.is_empty() {
            tracing::warn!("the driver printed: {}", stray.escape_ascii());
        }
    }
}

impl Sorter {
    fn tray(&mut self) -> Tray {
        self.trays_made += 1;
        let number = format!("{:0NUMBER_DIGITS$x}", self.trays_made);
        let tray = Tray { tag: self.tag(number.as_bytes()), pile: Arc::default() };
        self.piles.retain(|_, pile| pile.strong_count() > 0);
        self.piles.insert(tray.tag, Arc::downgrade(&tray.pile));
        tray
    }

    fn tag(&self, number: &[u8]) -> Tag {
        let hash =
            format!("{:x}", Sha256::new_with_prefix(self.key).chain_update(number).finalize());
        let digits = [number, hash.as_bytes()].concat();
        std::array::from_fn(|at| digits[at])
    }

    fn feed(&mut self, bytes: &[u8]) {
        let mut all = mem::take(&mut self.held);
        all.extend(bytes);
        let mut rest = &all[..];
        while !rest.is_empty() && (rest[0] != LEAD || rest.len() >= MARK_BYTES) {
            let taken = if let Some((side, tag)) = self.mark(rest) {
                self.turn(side, tag);
                MARK_BYTES
            } else {
                let length = 1 + rest[1..].iter().take_while(|&&byte| byte != LEAD).count();
                self.keep(&rest[..length]);
                length
            };
            rest = &rest[taken..];
        }
        self.held = rest.into();
    }

    /// The hash also tells the marks of a process that has gone, whose text must not be logged.
    fn mark(&self, bytes: &[u8]) -> Option<(u8, Tag)> {
        let [LEAD, side @ (OPEN | CLOSE), tag @ ..] = *bytes.first_chunk::<MARK_BYTES>()? else {
            return None;
        };
        let is_ours = tag.iter().all(u8::is_ascii_hexdigit)
            && (self.piles.contains_key(&tag) || tag == self.tag(&tag[..NUMBER_DIGITS]));
        is_ours.then_some((side, tag))
    }

    fn turn(&mut self, side: u8, tag: Tag) {
        let ended = mem::replace(&mut self.open, (side == OPEN).then(|| (tag, Vec::new())));
        if let Some((owner, text)) = ended
            && let Some(pile) = self.piles.get(&owner).and_then(Weak::upgrade)
        {
            // Without its own end, a record may hold anybody's text.
            let is_whole = (side, tag) == (CLOSE, owner) && text.len() < MOST_RECORD_BYTES;
            lock(&pile).add(is_whole.then_some(&text));
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let first = |room: usize| &bytes[..bytes.len().min(room)];
        if let Some((_, text)) = &mut self.open {
            text.extend(first(MOST_RECORD_BYTES - text.len()));
        } else {
            let logged = first(MOST_LOGGED_BYTES - self.stray_bytes);
            self.stray.extend(logged);
            self.stray_bytes += logged.len();
        }
    }
}

impl Pile {
    /// `None` is a record that was lost.
    fn add(&mut self, record: Option<&[u8]>) {
        match record {
            _ if self.is_dropping => {}
            Some(text) if self.text.len() + text.len() <= MOST_TRAY_BYTES => self.text.extend(text),
            _ => {
                self.text.extend(DROPPED);
                self.is_dropping = true;
            }
        }
    }
}

impl Tray {
    pub fn take(&self, most: usize) -> Vec<u8> {
        let mut pile = lock(&self.pile);
        if most >= pile.text.len() {
            return mem::take(&mut *pile).text.into();
        }
        pile.text.drain(..most).collect()
    }

    pub fn peek(&self) -> Vec<u8> {
        lock(&self.pile).text.clone().into()
    }

    /// What was printed on another device.
    pub fn put(&self, text: &[u8]) {
        lock(&self.pile).text.extend(text);
    }

    pub fn has_text(&self) -> bool {
        !lock(&self.pile).text.is_empty()
    }

    /// A format that prints to this tray. It is [`FORMAT_ROOM`] longer, and converts the same.
    pub fn marked(&self, format: &[u8]) -> Vec<u8> {
        [&[LEAD, OPEN], &self.tag[..], format, &[LEAD, CLOSE], &self.tag].concat()
    }
}

#[cfg(test)]
mod tests;
