//! What two workers say to each other during a move.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use gpushare_channel::{Board, sealed_file};
use gpushare_protocol::Channel;
use gpushare_units::GpuUuid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};
use serde::{Deserialize, Serialize};

use crate::lock;
use crate::process::{Files, Key, Portrait};

/// A longer note goes in a file.
const LONGEST_PACKET: usize = 16 << 10;
/// For an answer that takes no compiling, and no waiting for kernels.
pub const PROMPTLY: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Note {
    /// From the source, like the next four.
    Open {
        gpu: GpuUuid,
    },
    /// With the files that are new. If they have snapshots, memory is copied before the answer.
    Portraits {
        portraits: Vec<Portrait>,
        is_last: bool,
    },
    Fetched,
    Commit,
    /// A process that has connected to the source since, with its socket and its channel.
    Join,

    /// From the target, like the next four. It has done as the last note said.
    Ready {
        is_linked: bool,
    },
    /// With its file.
    Bounce,
    Fetch {
        at: u64,
        slot: usize,
    },
    /// It is still at work.
    Copying,
    /// The move has happened if, and only if, this could be sent.
    GoingOn,

    GiveUp(String),
}

pub struct Line {
    socket: Channel,
    /// A note is several packets.
    sending: Mutex<()>,
}

impl Line {
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket: socket.into(), sending: Mutex::default() }
    }

    pub fn send(&self, note: &Note) -> anyhow::Result<()> {
        self.send_with(note, &Files::new())
    }

    pub fn send_with(&self, note: &Note, files: &Files) -> anyhow::Result<()> {
        let bytes = serde_json::to_vec(&(note, Vec::from_iter(files.keys())))?;
        let _whole = lock(&self.sending);
        let sent = match bytes.len() <= LONGEST_PACKET {
            true => self.put(&bytes, None),
            false => self.put(&[0], Some(sealed_file(&bytes)?.as_fd())),
        };
        let put_file = |file: &OwnedFd| self.put(&[0], Some(file.as_fd()));
        sent.and_then(|()| files.values().try_for_each(put_file)).map_err(explain)
    }

    fn put(&self, bytes: &[u8], file: Option<BorrowedFd<'_>>) -> io::Result<()> {
        loop {
            match self.socket.send_packet(bytes, file) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                sent => return sent,
            }
            if self.wait_for(PollFlags::OUT, PROMPTLY) == Ok(0) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    fn wait_for(&self, event: PollFlags, patience: Duration) -> rustix::io::Result<usize> {
        poll(&mut [PollFd::new(&self.socket, event)], Timespec::try_from(patience).ok().as_ref())
    }

    /// A `GiveUp` is an error, with its cause.
    pub fn receive(&self, patience: Duration) -> anyhow::Result<(Note, Files)> {
        let mut bytes = vec![0; LONGEST_PACKET];
        let mut receive = || self.socket.receive_packet(&mut bytes, patience);
        // A peer that closes with a packet unread is reported as gone before its last words.
        let is_reset = |error: &io::Error| error.kind() == ErrorKind::ConnectionReset;
        let first =
            receive().or_else(|error| if is_reset(&error) { receive() } else { Err(error) });
        let (length, long) = first.map_err(explain)?;
        bytes.truncate(length);
        if let Some(mut file) = long.map(File::from) {
            bytes.clear();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
        }
        let (note, keys): (Note, Vec<Key>) = serde_json::from_slice(&bytes)?;
        let receive_file = |key| {
            let (_, file) = self.socket.receive_packet(&mut [0], PROMPTLY).map_err(explain)?;
            Ok((key, file.context("the broker has too many open files")?))
        };
        match note {
            Note::GiveUp(cause) => bail!(cause),
            note => Ok((note, keys.into_iter().map(receive_file).collect::<anyhow::Result<_>>()?)),
        }
    }

    /// Has the other end let a new process in.
    pub fn pass_on(&self, board: &Board) -> anyhow::Result<()> {
        let (socket, memory) = (board.socket().as_fd(), board.file());
        let files = [
            (Key::Socket(0), socket.try_clone_to_owned()?),
            (Key::Channel(0), memory.try_clone_to_owned()?),
        ];
        self.send_with(&Note::Join, &files.into())
    }

    pub fn is_open(&self) -> bool {
        self.wait_for(PollFlags::RDHUP, Duration::ZERO) == Ok(0)
    }

    /// The other end can send no more. What it has sent can still be received.
    pub fn close(&self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }

    pub fn give_up(&self, cause: &anyhow::Error) {
        let _ = self.send(&Note::GiveUp(format!("{cause:#}")));
        self.close();
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::TimedOut => anyhow!("the other device's broker does not answer"),
        ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            anyhow!("the other device's broker has ended, or given up")
        }
        _ => error.into(),
    }
}

pub fn out_of_turn() -> anyhow::Error {
    anyhow!("the other device's broker has spoken out of turn")
}
