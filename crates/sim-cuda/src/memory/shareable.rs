//! Memory that other processes can import.
//!
//! All of a process's lies in one sparse file, so that it needs no descriptor for each piece. An
//! export is a new opening of that file, which stands at the piece's label and holds a lock on it.
//! The kernel keeps such a lock while any process has the descriptor, or a mapping made from it.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gpushare_cuda_abi::driver::*;

use super::{Charge, Pages};
use crate::errors::{Result, explained, valid};

/// A host page before each piece. It holds `MAGIC`, the GPU's UUID and the piece's size.
const LABEL_BYTES: u64 = 4096;
const MAGIC: [u8; 16] = *b"gpushare-simmem1";
/// Places in the file are not used again.
const FILE_BYTES: u64 = 1 << 60;
const SWEEP_EVERY: Duration = Duration::from_millis(10);

static FILE: LazyLock<std::io::Result<File>> = LazyLock::new(|| {
    // SAFETY: the name is a C string, and nothing else owns the new descriptor.
    let file = match unsafe {
        libc::syscall(libc::SYS_memfd_create, c"simgpu".as_ptr(), libc::MFD_CLOEXEC)
    } {
        ..0 => return Err(std::io::Error::last_os_error()),
        // SAFETY: as above.
        descriptor => unsafe { File::from_raw_fd(descriptor as i32) },
    };
    file.set_len(FILE_BYTES).map(|()| file)
});
static NEXT_LABEL: AtomicU64 = AtomicU64::new(0);
static LENT: Mutex<Lent> = Mutex::new(Lent { memory: Vec::new(), has_sweeper: false });

/// What this process has released, and others still have.
struct Lent {
    memory: Vec<(Arc<Pages>, Option<Charge>)>,
    has_sweeper: bool,
}

/// A part of this process's file. The host has it back when it is dropped.
pub struct Piece {
    file: &'static File,
    label: u64,
    size: u64,
}

/// What an export says of itself.
pub struct Import {
    pub gpu: [u8; 16],
    pub size: u64,
    pub offset: u64,
}

fn failed(error: impl std::fmt::Display) -> CUresult {
    explained(CUDA_ERROR_OPERATING_SYSTEM, format_args!("cannot share memory: {error}"))
}

impl Piece {
    pub fn new(size: u64) -> Result<Self> {
        let label = NEXT_LABEL.fetch_add(LABEL_BYTES + size, Relaxed);
        Ok(Self { file: FILE.as_ref().map_err(failed)?, label, size })
    }

    /// A descriptor and an offset to map.
    pub fn place(&self) -> (i32, u64) {
        (self.file.as_raw_fd(), self.label + LABEL_BYTES)
    }

    pub fn export(&self, gpu: [u8; 16]) -> Result<OwnedFd> {
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let mut export = File::options().read(true).write(true).open(path).map_err(failed)?;
        let label = [MAGIC, gpu, u128::from(self.size).to_le_bytes()];
        export.write_all_at(label.as_flattened(), self.label).map_err(failed)?;
        export.seek(SeekFrom::Start(self.label)).map_err(failed)?;
        self.lock(&export, libc::F_OFD_SETLK, libc::F_RDLCK).map_err(failed)?;
        Ok(export.into())
    }

    fn is_exported(&self) -> bool {
        let found = self.lock(self.file, libc::F_OFD_GETLK, libc::F_WRLCK);
        found.is_ok_and(|kind| kind != libc::F_UNLCK)
    }

    fn lock(&self, file: &File, command: i32, kind: i32) -> std::io::Result<i32> {
        let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
        let mut lock =
            libc::flock { l_type, l_whence, l_start: self.label as i64, l_len: 1, l_pid: 0 };
        // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
            0 => Ok(lock.l_type.into()),
            _ => Err(std::io::Error::last_os_error()),
        }
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let (start, length) = (self.label as i64, (LABEL_BYTES + self.size) as i64);
        // SAFETY: it touches no memory of ours, since the piece is no longer mapped.
        unsafe { libc::fallocate(self.file.as_raw_fd(), mode, start, length) };
    }
}

impl Import {
    pub fn read(export: BorrowedFd<'_>) -> Result<Self> {
        let mut label = [[0; 16]; 3];
        let read = export.try_clone_to_owned().map(File::from).and_then(|mut file| {
            let at = file.stream_position()?;
            file.read_exact_at(label.as_flattened_mut(), at).map(|()| at)
        });
        let (at, [magic, gpu, size]) = (read.map_err(|_| CUDA_ERROR_INVALID_VALUE)?, label);
        valid(magic == MAGIC)?;
        Ok(Self { gpu, size: u128::from_le_bytes(size) as u64, offset: at + LABEL_BYTES })
    }
}

/// Frees memory that this process has done with, as soon as no other has it.
pub fn release(pages: Arc<Pages>, charge: Option<Charge>) {
    if !is_exported(&pages) {
        return pages.release();
    }
    let mut lent = lent();
    lent.memory.push((pages, charge));
    let sweeper = || {
        while sweep_once(true) {
            std::thread::sleep(SWEEP_EVERY);
        }
    };
    lent.has_sweeper = lent.has_sweeper
        || std::thread::Builder::new().name("sim-lent".into()).spawn(sweeper).is_ok();
}

/// Frees what other processes have let go of.
pub fn sweep() {
    sweep_once(false);
}

/// Tells whether any is left.
fn sweep_once(as_sweeper: bool) -> bool {
    let mut lent = lent();
    let returned = lent.memory.extract_if(.., |(pages, _)| !is_exported(pages));
    returned.for_each(|(pages, _charge)| pages.release());
    lent.has_sweeper &= !(as_sweeper && lent.memory.is_empty());
    !lent.memory.is_empty()
}

fn is_exported(pages: &Pages) -> bool {
    pages.piece().is_some_and(Piece::is_exported)
}

fn lent() -> MutexGuard<'static, Lent> {
    LENT.lock().unwrap_or_else(PoisonError::into_inner)
}
