//! The memory that all of a tenant's processes share. It is a size-sealed memfd, so no holder
//! can make another fault by truncating it. The daemon never maps it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gpushare_units::{Bytes, GpuTime, Grant};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::time::{ClockId, clock_gettime};

/// Processes of one tenant that can use CUDA at once.
pub const MOST_PROCESSES: usize = 1024;

#[repr(C)]
pub(crate) struct Layout {
    quota: AtomicU64,
    limit_percent: AtomicU64,
    /// One past the highest slot ever taken.
    pub slots: AtomicU64,
    /// Per GPU, while the daemon is away: the monotonic time before which nobody should launch.
    paused_until: [AtomicU64; Grant::MOST_GPUS],
    /// Likewise: the time until which one of the tenant's processes has the turn.
    taken_until: [AtomicU64; Grant::MOST_GPUS],
    /// Bytes per GPU and slot. There is no total that a killed process could leave wrong.
    pub used: [[AtomicU64; MOST_PROCESSES]; Grant::MOST_GPUS],
}

/// Follows the [`Layout`], in the pages of all but the first daemons. A shim does without it.
#[repr(C)]
pub(crate) struct Figures {
    pub history: [History<AtomicU64>; Grant::MOST_GPUS],
    /// Per GPU, without turns: the monotonic time up to which some process has counted it busy.
    counted_until: [AtomicU64; Grant::MOST_GPUS],
}

const WHOLE: usize = size_of::<Layout>() + size_of::<Figures>();

/// What has become of a tenant's allocations on one GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct History<Word = u64> {
    /// The most bytes that were charged at once.
    pub peak: Word,
    pub refused_by_quota: Word,
    pub refused_by_gpu: Word,
    /// The bytes of the latest refusal.
    pub last_refused: Word,
}

/// What stood in an allocation's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Quota,
    Gpu,
}

pub(crate) enum Lock {
    Own,
    /// Shared, so that one sweeper never takes another for the slot's owner.
    Sweep,
    None,
}

/// The daemon's hold on a tenant's page.
#[derive(Debug)]
pub struct PageFile(File);

impl PageFile {
    pub fn create(grant: &Grant) -> io::Result<Self> {
        let file = File::from(rustix::fs::memfd_create(
            "gpushare",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(WHOLE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let page = Self(file);
        page.publish(grant)?;
        Ok(page)
    }

    pub fn publish(&self, grant: &Grant) -> io::Result<()> {
        let limit = u64::from(grant.compute.limit().get());
        self.0.write_all_at(&grant.memory.0.to_ne_bytes(), offset_of!(Layout, quota) as u64)?;
        self.0.write_all_at(&limit.to_ne_bytes(), offset_of!(Layout, limit_percent) as u64)
    }

    /// What the tenant's living processes say that they hold on a GPU, or are about to.
    /// A tenant can make each test for life slow, so past `most_tests` all count as living.
    pub fn charged(&self, gpu: usize, most_tests: usize) -> io::Result<Bytes> {
        let mut slots = [[0; 8]; MOST_PROCESSES];
        let offset = offset_of!(Layout, used) + gpu * size_of_val(&slots);
        self.0.read_exact_at(slots.as_flattened_mut(), offset as u64)?;
        let has_owner = |slot| {
            lock(self.0.as_fd(), libc::F_OFD_GETLK, slot, libc::F_RDLCK) != Some(libc::F_UNLCK)
        };
        let held = slots.into_iter().map(u64::from_ne_bytes).enumerate();
        let held = held.filter(|&(_, bytes)| bytes > 0).enumerate();
        let living = held.filter(|&(tests, (slot, _))| tests >= most_tests || has_owner(slot));
        Ok(Bytes(living.fold(0, |sum, (_, (_, bytes))| sum.saturating_add(bytes))))
    }

    /// By the tenant's own word.
    pub fn history(&self, gpu: usize) -> io::Result<History> {
        let mut words = [[0; 8]; 4];
        let offset =
            size_of::<Layout>() + offset_of!(Figures, history) + gpu * size_of::<History>();
        self.0.read_exact_at(words.as_flattened_mut(), offset as u64)?;
        let [peak, refused_by_quota, refused_by_gpu, last_refused] = words.map(u64::from_ne_bytes);
        Ok(History { peak, refused_by_quota, refused_by_gpu, last_refused })
    }

    /// Opens the page anew. Locks belong to an opening, so each process needs its own.
    pub fn reopen(&self) -> io::Result<OwnedFd> {
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        Ok(File::options().read(true).write(true).open(path)?.into())
    }
}

/// A tenant process's mapping of the page.
#[derive(Debug)]
pub struct Page {
    layout: NonNull<Layout>,
    /// Of the mapping.
    length: usize,
    file: OwnedFd,
}

// SAFETY: the mapping holds only atomics, and lives as long as the Page.
unsafe impl Send for Page {}
// SAFETY: as above.
unsafe impl Sync for Page {}

impl Page {
    pub fn map(file: OwnedFd) -> io::Result<Self> {
        let file = crate::past_standard_streams(file)?;
        let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        let length = (rustix::fs::fstat(&file)?.st_size as usize).min(WHOLE);
        if !sealed || length < size_of::<Layout>() {
            return Err(ErrorKind::InvalidData.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, of a file that is long enough and cannot shrink.
        let address =
            unsafe { mm::mmap(ptr::null_mut(), length, access, MapFlags::SHARED, &file, 0)? };
        Ok(Self {
            layout: NonNull::new(address.cast()).ok_or(ErrorKind::InvalidData)?,
            length,
            file,
        })
    }

    /// A mapping keeps its file's locks alive, so a child that inherited one would keep its dead
    /// parent's memory charged.
    ///
    /// # Safety
    /// A forked child must neither use nor drop this value.
    pub unsafe fn keep_from_children(&self) -> io::Result<()> {
        // SAFETY: the range is our mapping; the caller answers for children.
        Ok(unsafe { mm::madvise(self.layout.as_ptr().cast(), self.length, Advice::LinuxDontFork) }?)
    }

    pub(crate) fn layout(&self) -> &Layout {
        // SAFETY: mapped until drop, page-aligned, and any bytes are valid atomics.
        unsafe { self.layout.as_ref() }
    }

    #[inline]
    pub(crate) fn figures(&self) -> Option<&Figures> {
        // SAFETY: as for the layout, whose size keeps the alignment; the mapping is long enough.
        (self.length == WHOLE).then(|| unsafe { self.layout.add(1).cast().as_ref() })
    }

    /// The part of the `busy` before `ended` that no other process of the tenant has counted.
    pub fn count_once(&self, gpu: usize, busy: GpuTime, ended: Instant) -> GpuTime {
        let Some(figures) = self.figures() else { return busy };
        // By the time of this call, each delay in making it would be cut from the next sample.
        let end = monotonic().saturating_sub(ended.elapsed().as_nanos() as u64);
        let counted_until = figures.counted_until[gpu].fetch_max(end, Relaxed);
        busy.min(GpuTime::from_nanos(end.saturating_sub(counted_until)))
    }

    /// Whether both are openings of one page.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let inode = |page: &Self| rustix::fs::fstat(&page.file).map(|file| file.st_ino);
        inode(self) == inode(other)
    }

    pub fn quota(&self) -> Bytes {
        Bytes(self.layout().quota.load(SeqCst))
    }

    /// Books GPU time against the limit, for when there is no daemon to do so.
    pub fn pace(&self, gpu: usize, busy: GpuTime) {
        let busy = busy.as_nanos() as u64;
        let span =
            busy.saturating_mul(100) / self.layout().limit_percent.load(Relaxed).clamp(1, 100);
        let start = monotonic().saturating_sub(busy);
        self.layout().paused_until[gpu]
            .update(SeqCst, SeqCst, |until| until.max(start).saturating_add(span));
        self.layout().taken_until[gpu].store(0, SeqCst);
    }

    /// Takes the tenant's one turn until [`Page::pace`], or for `longest` if that never comes. The
    /// error is how long to pause before asking again.
    pub fn take_turn(&self, gpu: usize, longest: Duration) -> Result<(), Duration> {
        let (layout, now) = (self.layout(), monotonic());
        let take = |until| (until <= now).then_some(now + longest.as_nanos() as u64);
        layout.taken_until[gpu].try_update(SeqCst, SeqCst, take).map_err(|_| longest / 10)?;
        match layout.paused_until[gpu].load(SeqCst).saturating_sub(now) {
            0 => Ok(()),
            pause => {
                layout.taken_until[gpu].store(0, SeqCst);
                Err(Duration::from_nanos(pause))
            }
        }
    }

    /// Takes or gives up the kernel's lock on a slot, without waiting. The kernel drops it when
    /// the process ends in any way, so a slot that can be locked has no living owner.
    pub(crate) fn set_lock(&self, slot: usize, wanted: Lock) -> bool {
        let kind = match wanted {
            Lock::Own => libc::F_WRLCK,
            Lock::Sweep => libc::F_RDLCK,
            Lock::None => libc::F_UNLCK,
        };
        lock(self.file.as_fd(), libc::F_OFD_SETLK, slot, kind).is_some()
    }
}

/// Sets or tests the lock on a slot. A test returns the kind of lock that is in the way.
fn lock(file: BorrowedFd<'_>, command: i32, slot: usize, kind: i32) -> Option<i32> {
    let mut range = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: slot as i64,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: both commands take a pointer to a flock, which outlives the call.
    (unsafe { libc::fcntl(file.as_raw_fd(), command, &mut range) } == 0)
        .then_some(range.l_type.into())
}

fn monotonic() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).map_or(0, |time| time.as_nanos() as u64)
}

impl AsFd for Page {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: our own mapping, and every reference into it borrowed from self.
        let _ = unsafe { mm::munmap(self.layout.as_ptr().cast(), self.length) };
    }
}
