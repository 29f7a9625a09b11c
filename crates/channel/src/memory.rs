//! Memory that a sandboxed process makes, pays for, and lends to the broker.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const TMPFS: fs::FsWord = 0x0102_1994;
const PAGE: usize = 4096;

/// A mapping. It can change at any moment, so there is never a reference to its bytes.
#[derive(Debug)]
pub struct SharedMemory {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it only hands out raw pointers, and the mapping lives as long as it does.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

fn new_file() -> io::Result<OwnedFd> {
    let file = fs::memfd_create("gpushare", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    gpushare_protocol::past_standard_streams(file)
}

/// A file of these bytes, to pass to the broker.
pub fn sealed_file(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut file = File::from(new_file()?);
    file.write_all(bytes)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(file.into())
}

impl SharedMemory {
    /// Zeroes, rounded up to whole pages, and the file to pass to the broker.
    pub fn create(bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let bytes = bytes.checked_next_multiple_of(PAGE).ok_or(ErrorKind::OutOfMemory)?;
        let file = new_file()?;
        while let Err(error) = fs::fallocate(&file, FallocateFlags::empty(), 0, bytes as u64) {
            if error != Errno::INTR {
                return Err(error.into());
            }
        }
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        Ok((Self::map(&file, bytes)?, file))
    }

    /// The size of a file from a tenant, if using it can neither fault nor block: it must be
    /// ordinary memory, and sealed at that size.
    pub fn size_of(file: &impl AsFd) -> io::Result<u64> {
        // Seals first: asking any other kind of file anything could call the tenant's own server.
        let sealed = fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK | SealFlags::GROW);
        if !sealed || fs::fstatfs(file)?.f_type != TMPFS {
            return Err(ErrorKind::InvalidData.into());
        }
        Ok(fs::fstat(file)?.st_size as u64)
    }

    /// Maps a tenant's file, if the tenant has paid for all of its pages.
    pub fn adopt(file: &OwnedFd) -> io::Result<Self> {
        let bytes = Self::size_of(file)?;
        // A seal against writes would stop `empty`. One that is there already fails the mapping.
        match fs::fcntl_add_seals(file, SealFlags::SEAL) {
            // Another worker may have just sealed it.
            Err(_) if fs::fcntl_get_seals(file)?.contains(SealFlags::SEAL) => {}
            sealed => sealed?,
        }
        let memory = Self::map(file, bytes as usize)?;
        // Pages beyond its end would be counted too.
        fs::ftruncate(file, bytes)?;
        (Self::is_whole(file) && memory.bytes.is_multiple_of(PAGE))
            .then_some(memory)
            .ok_or(ErrorKind::InvalidData.into())
    }

    /// Whether a file of sealed memory has all of its pages.
    pub fn is_whole(file: &impl AsFd) -> bool {
        fs::fstat(file).is_ok_and(|file| file.st_blocks * 512 >= file.st_size)
    }

    /// Frees the pages of a file that was adopted. It reads as zeroes afterwards.
    pub fn empty(file: &OwnedFd) {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fs::fallocate(file, hole, 0, Self::size_of(file).unwrap_or(0));
    }

    fn map(file: &OwnedFd, bytes: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, of a file that is long enough and cannot shrink.
        let start = unsafe { mm::mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0)? };
        let memory =
            Self { start: NonNull::new(start.cast()).ok_or(ErrorKind::InvalidData)?, bytes };
        Ok(memory)
    }

    /// # Safety
    /// A forked child must neither use nor drop this value.
    pub unsafe fn keep_from_children(&self) -> io::Result<()> {
        // SAFETY: the range is our mapping; the caller answers for children.
        Ok(unsafe { mm::madvise(self.start().cast(), self.bytes, Advice::LinuxDontFork) }?)
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and every reference into it borrowed from self.
        let _ = unsafe { mm::munmap(self.start().cast(), self.bytes) };
    }
}
