//! Which addresses each window has. No two windows on a node share any, so that each can go to any
//! device's worker and keep its own. A lease is a lock on that range of an empty file: it can be
//! passed to another process, and ends with its last holder.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpushare_fence_abi::CHUNK;

/// A process tells device pointers from its own by their value.
const UNUSED_BY_LINUX: Range<u64> = 0x2000_0000_0000..0x5000_0000_0000;

pub struct Leases {
    path: PathBuf,
    /// Where the last search ended.
    next: AtomicU64,
}

pub struct Lease {
    pub start: u64,
    pub file: OwnedFd,
}

impl Leases {
    pub fn new(state_dir: &Path) -> Self {
        let path = state_dir.join(gpushare_broker_api::DIRECTORY).join("addresses");
        Self { path, next: UNUSED_BY_LINUX.start.into() }
    }

    pub fn take(&self, bytes: u64) -> io::Result<Lease> {
        let file = File::options().create(true).append(true).open(&self.path)?;
        for mut start in [self.next.load(Relaxed), UNUSED_BY_LINUX.start] {
            while bytes <= UNUSED_BY_LINUX.end.saturating_sub(start) {
                match lock(&file, libc::F_OFD_SETLK, start, bytes) {
                    Ok(_) => {
                        self.next.store((start + bytes).next_multiple_of(CHUNK), Relaxed);
                        return Ok(Lease { start, file: file.into() });
                    }
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                    Err(_) => {}
                }
                let holder = lock(&file, libc::F_OFD_GETLK, start, bytes)?;
                if holder.l_type != libc::F_UNLCK as i16 {
                    let end = (holder.l_start + holder.l_len) as u64;
                    start = end.max(start + 1).next_multiple_of(CHUNK);
                }
            }
        }
        Err(io::ErrorKind::OutOfMemory.into())
    }
}

fn lock(file: &File, command: i32, start: u64, bytes: u64) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: start as i64,
        l_len: bytes as i64,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
    let outcome = unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) };
    if outcome == 0 { Ok(lock) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_workers_never_share_addresses_and_a_lease_lasts_while_any_copy_of_it_does() {
        let state = tempfile::tempdir().unwrap();
        std::fs::create_dir(state.path().join("broker")).unwrap();
        let [one, other] = [(); 2].map(|()| Leases::new(state.path()));
        let (start, half) = (UNUSED_BY_LINUX.start, 24 << 40);
        let (first, second) = (one.take(half).unwrap(), other.take(half).unwrap());
        assert_eq!([first.start, second.start], [start, start + half]);
        let passed_on = first.file.try_clone().unwrap();
        drop(first);
        assert_eq!(other.take(CHUNK).err().unwrap().kind(), io::ErrorKind::OutOfMemory);
        drop(passed_on);
        assert_eq!(other.take(CHUNK).unwrap().start, start);
    }
}
