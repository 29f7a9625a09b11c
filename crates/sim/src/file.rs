//! The device file: its layout, and the record locks that say who is alive.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};

use gpushare_units::GpuUuid;

use crate::Topology;
use crate::cell::Cell;

/// Ends in the layout's version.
const MAGIC: [u8; 16] = *b"gpushare-simgpu1";
const LAYOUT_BYTES: u64 = size_of::<Layout>() as u64;

/// One more byte follows it in a file whose topology is not the default.
#[repr(C)]
pub struct Layout {
    magic: [AtomicU8; 16],
    uuid: [AtomicU8; 16],
    pub holdings: Cell,
    pub timeline: Cell,
}

/// Stays open and mapped until the process ends: closing any descriptor of a file drops all of the
/// process's record locks on it, those of the other simulated library too.
#[derive(Clone, Copy)]
pub struct DeviceFile {
    file: &'static File,
    pub layout: &'static Layout,
}

impl DeviceFile {
    /// Makes a device with a new UUID, unless `path` exists. It appears whole or not at all.
    pub fn create(path: &Path) -> io::Result<()> {
        if path.exists() {
            return Ok(());
        }
        let mut uuid = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut uuid)?;
        let draft = path.with_file_name(format!(".{}", GpuUuid(uuid)));
        let made = File::create_new(&draft).and_then(|mut file| {
            file.write_all(&[MAGIC, uuid].concat())?;
            file.set_len(LAYOUT_BYTES)?;
            file.set_permissions(Permissions::from_mode(0o666))?;
            drop(file);
            std::fs::hard_link(&draft, path)
        });
        let removed = std::fs::remove_file(&draft);
        match made {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => removed,
        }
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).open(path)?;
        let mut magic = [0; 16];
        let whole = (LAYOUT_BYTES..=LAYOUT_BYTES + 1).contains(&file.metadata()?.len());
        if !whole || file.read_exact(&mut magic).is_err() || magic != MAGIC {
            let why = "not a simulated GPU of this version; delete it to have a new one made";
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        let (size, access) = (size_of::<Layout>(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let address = unsafe {
            libc::mmap(std::ptr::null_mut(), size, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        if address == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the mapping is aligned, large enough and never unmapped, and a `Layout` is all
        // atomic integers, so other processes may write anything to it.
        let layout = unsafe { &*address.cast::<Layout>() };
        Ok(Self { file: Box::leak(Box::new(file)), layout })
    }

    pub fn uuid(&self) -> GpuUuid {
        GpuUuid(self.layout.uuid.each_ref().map(|byte| byte.load(Ordering::Relaxed)))
    }

    pub fn topology(&self) -> Topology {
        let mut place = [0];
        let read = self.file.read_exact_at(&mut place, LAYOUT_BYTES).ok();
        read.and_then(|()| Topology::ALL.get(usize::from(place[0])).copied()).unwrap_or_default()
    }

    pub fn set_topology(&self, topology: Topology) -> io::Result<()> {
        match topology {
            _ if topology == self.topology() => Ok(()),
            Topology::Switch => self.file.set_len(LAYOUT_BYTES),
            _ => self.file.write_all_at(&[topology as u8], LAYOUT_BYTES),
        }
    }

    /// Takes `seat` until the process ends, however it ends. A forked child does not inherit it.
    pub fn try_take(&self, seat: usize) -> bool {
        // A process never conflicts with its own locks, so look before taking.
        self.occupant(seat).is_none() && self.lock(libc::F_SETLK, seat).is_some()
    }

    /// The PID at `seat` as the caller's namespace numbers it, or 0 if it is outside.
    pub fn occupant(&self, seat: usize) -> Option<u32> {
        // Unlike `F_GETLK`, this reports the caller's own locks too.
        let found = self.lock(libc::F_OFD_GETLK, seat)?;
        (found.l_type != libc::F_UNLCK as i16).then_some(found.l_pid.max(0) as u32)
    }

    fn lock(&self, command: i32, seat: usize) -> Option<libc::flock> {
        let mut lock = libc::flock {
            l_type: libc::F_WRLCK as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: seat as i64,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`, which outlives the call.
        (unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut lock) } == 0).then_some(lock)
    }
}
