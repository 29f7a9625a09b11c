//! One quota for many processes, with no lock to wait for.
//!
//! Each process writes only its own slot, and use is the sum of the slots. To grow, a process
//! raises its slot, sums, and steps back if the sum is over the quota: of two that race, the later
//! one always sees the other.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use gpushare_units::Bytes;

use crate::page::{Lock, MOST_PROCESSES, Page, Shortage};

#[derive(Debug)]
pub struct Ledger {
    seat: Seat,
    /// On the last daemon's page, where processes that have yet to find the new one still count.
    former: Option<Seat>,
}

/// This process's place on one page.
#[derive(Debug)]
struct Seat {
    page: Arc<Page>,
    slot: Option<usize>,
}

impl Ledger {
    /// Takes a slot, if the tenant has fewer than [`MOST_PROCESSES`] living processes.
    pub fn join(page: Arc<Page>) -> Option<Self> {
        Some(Self { seat: Seat::take(page)?, former: None })
    }

    /// A view that holds no memory and can take none.
    pub fn observe(page: Arc<Page>) -> Self {
        Self { seat: Seat { page, slot: None }, former: None }
    }

    /// Brings what this process holds to a new daemon's page, and counts on both from now on.
    pub fn move_to(&mut self, page: Arc<Page>) -> Option<()> {
        let seat = Seat::take(page)?;
        for gpu in 0..seat.page.layout().used.len() {
            seat.own(gpu)?.store(self.seat.own(gpu)?.load(SeqCst), SeqCst);
        }
        self.former = Some(std::mem::replace(&mut self.seat, seat));
        Some(())
    }

    pub fn quota(&self) -> Bytes {
        self.seat.page.quota()
    }

    /// What the whole tenant uses on a GPU, dead processes included until [`Ledger::sweep`].
    pub fn used(&self, gpu: usize) -> Bytes {
        Bytes(self.seats().map(|seat| seat.used(gpu)).fold(0, u64::max))
    }

    /// Records what this process holds, whatever the quota.
    pub fn set(&mut self, gpu: usize, held: u64) {
        self.seats().filter_map(|seat| seat.own(gpu)).for_each(|own| own.store(held, Release));
    }

    /// Adds to what this process holds, if the quota has room.
    pub fn try_add(&mut self, gpu: usize, bytes: u64) -> bool {
        let mut quota = self.quota();
        let Some(before) = self.seat.own(gpu).map(|own| own.load(SeqCst)) else { return false };
        // Looking first keeps a hopeless request from briefly crowding out a fair one.
        while self.used(gpu).saturating_add(Bytes(bytes)) <= quota {
            for own in self.seats().filter_map(|seat| seat.own(gpu)) {
                own.fetch_add(bytes, SeqCst);
            }
            // Read again: a daemon that lowers the quota then either sees this charge or stops it.
            quota = self.quota();
            if self.used(gpu) <= quota {
                return true;
            }
            self.set(gpu, before);
            std::thread::yield_now();
        }
        false
    }

    /// Call once memory that was charged is really held.
    #[inline]
    pub fn note_peak(&mut self, gpu: usize) {
        let Some(peak) = self.seat.page.figures().map(|it| &it.history[gpu].peak) else { return };
        if self.seat.used(gpu) > peak.load(Relaxed) {
            // What the dead left charged was never held beside this.
            self.seat.sweep();
            peak.fetch_max(self.seat.used(gpu), Relaxed);
        }
    }

    pub fn note_refusal(&self, gpu: usize, bytes: u64, shortage: Shortage) {
        let Some(history) = self.seat.page.figures().map(|it| &it.history[gpu]) else { return };
        history.last_refused.store(bytes, Relaxed);
        match shortage {
            Shortage::Quota => history.refused_by_quota.fetch_add(1, Relaxed),
            Shortage::Gpu => history.refused_by_gpu.fetch_add(1, Relaxed),
        };
    }

    /// Frees what ended processes left charged.
    pub fn sweep(&mut self) {
        self.seats().for_each(Seat::sweep);
    }

    fn seats(&self) -> impl Iterator<Item = &Seat> {
        iter::once(&self.seat).chain(&self.former)
    }
}

impl Seat {
    fn take(page: Arc<Page>) -> Option<Self> {
        let slot = (0..MOST_PROCESSES).find(|&slot| page.set_lock(slot, Lock::Own))?;
        clear(&page, slot);
        page.layout().slots.fetch_max(slot as u64 + 1, SeqCst);
        Some(Self { page, slot: Some(slot) })
    }

    fn used(&self, gpu: usize) -> u64 {
        let slots = &self.page.layout().used[gpu][..self.slots()];
        slots.iter().fold(0, |sum, slot| sum.saturating_add(slot.load(SeqCst)))
    }

    fn sweep(&self) {
        for slot in (0..self.slots()).filter(|&slot| Some(slot) != self.slot) {
            if self.page.set_lock(slot, Lock::Sweep) {
                clear(&self.page, slot);
                self.page.set_lock(slot, Lock::None);
            }
        }
    }

    fn own(&self, gpu: usize) -> Option<&AtomicU64> {
        self.slot.map(|slot| &self.page.layout().used[gpu][slot])
    }

    fn slots(&self) -> usize {
        (self.page.layout().slots.load(SeqCst) as usize).min(MOST_PROCESSES)
    }
}

fn clear(page: &Page, slot: usize) {
    for gpu in &page.layout().used {
        gpu[slot].store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::Duration;

    use gpushare_units::Grant;

    use super::*;
    use crate::PageFile;

    fn tenant(quota: u64) -> PageFile {
        PageFile::create(&Grant {
            gpus: vec![],
            memory: Bytes(quota),
            compute: "0:25".parse().unwrap(),
            bounds: Default::default(),
            sandbox: None,
        })
        .unwrap()
    }

    fn page(tenant: &PageFile) -> Arc<Page> {
        Arc::new(Page::map(tenant.reopen().unwrap()).unwrap())
    }

    #[test]
    fn one_quota_serves_all_processes_on_each_gpu() {
        let tenant = tenant(100);
        let [mut a, mut b] = [(); 2].map(|()| Ledger::join(page(&tenant)).unwrap());
        assert!(a.try_add(0, 60) && !b.try_add(0, 41) && b.try_add(0, 40) && b.try_add(1, 100));
        assert!(!a.try_add(0, u64::MAX));
        assert_eq!(a.used(0), Bytes(100));
    }

    #[test]
    fn a_sample_that_is_booked_late_counts_whole_and_for_one_process() {
        let (tenant, began) = (tenant(100), std::time::Instant::now());
        let ([a, b], sample) =
            ([(); 2].map(|()| page(&tenant)), std::time::Duration::from_millis(200));
        std::thread::sleep(2 * sample);
        let busy = gpushare_units::GpuTime::from_nanos(sample.as_nanos() as u64);
        let counts = [(&a, 1), (&a, 2), (&b, 2)]
            .map(|(page, nth)| page.count_once(0, busy, began + nth * sample) > busy / 2);
        assert_eq!(counts, [true, true, false]);
    }

    #[test]
    fn a_sweep_frees_the_dead_and_spares_the_living() {
        let tenant = tenant(100);
        let [mut a, mut b] = [(); 2].map(|()| Ledger::join(page(&tenant)).unwrap());
        assert!(a.try_add(0, 60) && b.try_add(0, 30));
        drop(a);
        let mut observer = Ledger::observe(page(&tenant));
        observer.sweep();
        b.sweep();
        assert_eq!(observer.used(0), Bytes(30));
    }

    #[test]
    fn the_daemon_reads_the_charges_of_the_living_only() {
        let tenant = tenant(100);
        let [mut a, mut b] = [(); 2].map(|()| Ledger::join(page(&tenant)).unwrap());
        assert!(a.try_add(1, 60) && b.try_add(1, 30) && b.try_add(0, 5));
        assert_eq!([0, 1].map(|gpu| tenant.charged(gpu, 9).unwrap()), [Bytes(5), Bytes(90)]);
        drop(a);
        assert_eq!([9, 0].map(|tests| tenant.charged(1, tests).unwrap()), [Bytes(30), Bytes(90)]);
    }

    #[test]
    fn the_peak_is_the_most_that_the_living_held_together() {
        let tenant = tenant(100);
        let [mut a, mut b] = [(); 2].map(|()| Ledger::join(page(&tenant)).unwrap());
        let grow = |ledger: &mut Ledger, bytes| {
            assert!(ledger.try_add(1, bytes));
            ledger.note_peak(1);
            tenant.history(1).unwrap().peak
        };
        assert_eq!([grow(&mut a, 30), grow(&mut b, 20)], [30, 50]);
        drop(a);
        assert_eq!([grow(&mut b, 25), grow(&mut b, 10)], [50, 55]);
        assert_eq!(tenant.history(0).unwrap().peak, 0);
    }

    #[test]
    fn a_sweeper_that_is_stopped_midway_does_not_keep_the_dead_charged() {
        let tenant = tenant(100);
        let [mut dead, mut living] = [(); 2].map(|()| Ledger::join(page(&tenant)).unwrap());
        assert!(dead.try_add(0, 60));
        drop(dead);
        let stopped = page(&tenant);
        assert!(stopped.set_lock(0, Lock::Sweep));
        living.sweep();
        assert_eq!(living.used(0), Bytes::ZERO);
    }

    #[test]
    fn a_process_that_has_moved_and_one_that_has_not_see_each_other() {
        let (old, new) = (tenant(100), tenant(100));
        let [mut moved, mut behind] = [(); 2].map(|()| Ledger::join(page(&old)).unwrap());
        assert!(moved.try_add(0, 10) && behind.try_add(0, 50));
        moved.move_to(page(&new)).unwrap();
        assert!(!moved.try_add(0, 41) && moved.try_add(0, 30) && !behind.try_add(0, 11));
        behind.move_to(page(&new)).unwrap();
        assert_eq!(Ledger::observe(page(&new)).used(0), Bytes(90));
    }

    #[test]
    fn racing_processes_never_hold_more_than_the_quota() {
        let tenant = tenant(100);
        let (held, granted) = (AtomicU64::new(0), AtomicU64::new(0));
        std::thread::scope(|scope| {
            for mut ledger in [(); 4].map(|()| Ledger::join(page(&tenant)).unwrap()) {
                let (held, granted) = (&held, &granted);
                scope.spawn(move || {
                    for _ in 0..50_000 {
                        if ledger.try_add(0, 60) {
                            assert_eq!(held.fetch_add(60, SeqCst), 0);
                            granted.fetch_add(1, SeqCst);
                            held.fetch_sub(60, SeqCst);
                            ledger.set(0, 0);
                        }
                    }
                });
            }
        });
        assert!(granted.into_inner() > 0);
    }

    #[test]
    fn the_shorter_page_of_an_earlier_daemon_still_holds_a_quota() {
        use std::os::unix::fs::FileExt;

        use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
        let file = File::from(memfd_create("old", MemfdFlags::ALLOW_SEALING).unwrap());
        file.set_len(131_352).and_then(|()| file.write_all_at(&100u64.to_ne_bytes(), 0)).unwrap();
        fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
        let page = Arc::new(Page::map(file.into()).unwrap());
        let mut ledger = Ledger::join(page.clone()).unwrap();
        assert!(ledger.try_add(0, 60) && !ledger.try_add(0, 41) && page.figures().is_none());
    }

    #[test]
    fn no_holder_can_resize_the_page() {
        let file = File::from(tenant(100).reopen().unwrap());
        assert_eq!(file.set_len(0).unwrap_err().raw_os_error(), Some(libc::EPERM));
    }

    #[test]
    fn pacing_adds_up_across_processes() {
        let tenant = tenant(100);
        let (a, b) = (page(&tenant), page(&tenant));
        a.pace(0, Duration::from_millis(1));
        b.pace(0, Duration::from_secs(10));
        a.pace(0, Duration::from_secs(10));
        // 20 s of work at 25% takes 80 s.
        let longest = Duration::from_secs(600);
        assert!((70..=80).contains(&a.take_turn(0, longest).unwrap_err().as_secs()));
        assert_eq!([a.take_turn(1, longest), b.take_turn(1, longest)], [Ok(()), Err(longest / 10)]);
    }
}
