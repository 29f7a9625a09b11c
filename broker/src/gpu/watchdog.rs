//! Ends the worker when its context is lost or hung, which is the only way to have a new one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use gpushare_broker_api::{Incident, IncidentKind};
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;

use super::{Gpu, exit};
use crate::{driver, lock};

/// How long an aborted kernel has to end.
pub const GRACE: Duration = Duration::from_secs(3);
/// How long after a fault the processes have to say what they were running.
const INQUEST: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_millis(500);
/// A call to the driver may wait this much longer than the longest kernel.
const CALL_PATIENCE: Duration = Duration::from_secs(60);
const RESTING: u64 = 0;

#[derive(Default)]
pub struct Watchdog {
    watched: Mutex<Vec<Watched>>,
    suspects: Mutex<Vec<Suspect>>,
    thread: OnceLock<Thread>,
    is_parked: AtomicBool,
    /// Held by the thread that is ending the worker.
    last_word: Mutex<()>,
}

struct Watched {
    beats: Weak<AtomicU64>,
    tenant: String,
    seen: u64,
    /// Counted in ticks, so that time in which the whole worker was stopped does not count.
    silent_for: Duration,
}

/// Shows that a process's thread is not stuck in the driver, where it could stop no kernel.
pub struct Pulse {
    beats: Arc<AtomicU64>,
    count: u64,
    watchdog: &'static Watchdog,
}

#[derive(Clone, Debug)]
pub struct Suspect {
    pub tenant: String,
    pub kernel: String,
    pub has_finished_before: bool,
}

impl Watchdog {
    pub fn pulse(&'static self, tenant: &str) -> Pulse {
        let beats = Arc::new(AtomicU64::new(RESTING));
        lock(&self.watched).push(Watched {
            beats: Arc::downgrade(&beats),
            tenant: tenant.into(),
            seen: RESTING,
            silent_for: Duration::ZERO,
        });
        Pulse { beats, count: RESTING, watchdog: self }
    }

    /// Tells whether any thread is at work, and whose has been silent for too long.
    fn tick(&self, patience: Duration) -> (bool, Option<String>) {
        let mut watched = lock(&self.watched);
        watched.retain_mut(|it| {
            let Some(beats) = it.beats.upgrade().map(|beats| beats.load(SeqCst)) else {
                return false;
            };
            let is_silent = beats != RESTING && beats == it.seen;
            it.silent_for = if is_silent { it.silent_for + TICK } else { Duration::ZERO };
            it.seen = beats;
            true
        });
        let stuck = watched.iter().find(|it| it.silent_for > patience);
        (watched.iter().any(|it| it.seen != RESTING), stuck.map(|it| it.tenant.clone()))
    }
}

impl Pulse {
    pub fn beat(&mut self) {
        self.count += 1;
        if self.beats.load(Relaxed) != RESTING {
            return self.beats.store(self.count, Relaxed);
        }
        self.beats.store(self.count, SeqCst);
        if self.watchdog.is_parked.swap(false, SeqCst) {
            self.watchdog.thread.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Until the next beat.
    pub fn rest(&self) {
        self.beats.store(RESTING, Relaxed);
    }
}

pub fn watch(gpu: &Gpu) {
    let watchdog = &gpu.watchdog;
    watchdog.thread.get_or_init(thread::current);
    loop {
        watchdog.is_parked.store(true, SeqCst);
        match watchdog.tick(gpu.longest_wait()) {
            (_, Some(tenant)) => {
                gpu.restart(&format!("a call to the driver for {tenant} never returned"), None)
            }
            (true, None) => thread::sleep(TICK),
            (false, None) => thread::park(),
        }
    }
}

impl Gpu {
    /// The longest that anything but a kernel may take.
    pub fn longest_wait(&self) -> Duration {
        let tenants = self.tenants();
        let timeouts = tenants.iter().map(|tenant| tenant.sandbox.kernel_timeout.get());
        timeouts.max().unwrap_or_default() + CALL_PATIENCE
    }

    /// Every busy process meets a fault at once, so each names the kernels that it had running.
    pub fn restart_after_fault(&self, fault: driver::Error, running: Vec<Suspect>) -> ! {
        lock(&self.watchdog.suspects).extend(running);
        thread::sleep(INQUEST);
        let suspects = lock(&self.watchdog.suspects).clone();
        let likeliest = suspects.into_iter().min_by_key(|it| it.has_finished_before);
        self.restart(&format!("the context faulted with CUDA error {}", fault.code), likeliest)
    }

    /// Tenants are not told of each other.
    pub fn restart(&self, cause: &str, offender: Option<Suspect>) -> ! {
        let _only_one = lock(&self.watchdog.last_word);
        let message = match &offender {
            Some(Suspect { kernel, .. }) => format!("{cause}, probably in kernel {kernel}"),
            None => cause.into(),
        };
        let sandbox = offender.map(|offender| offender.tenant);
        for tenant in self.tenants() {
            let why = match &sandbox {
                Some(name) if *name == tenant.name => &message,
                Some(_) => "a kernel hung or faulted, probably another sandbox's",
                None => "the driver hung or faulted",
            };
            let line = format!(
                "this GPU's broker is restarting because {why}; device memory is lost, so reset the \
                 context or run again"
            );
            tenant.members.end(CUDA_ERROR_UNKNOWN, &line);
        }
        self.daemon.tell(Incident { kind: IncidentKind::Restart, sandbox, message });
        exit(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_thread_that_is_at_work_and_silent_is_stuck() {
        let watchdog = Box::leak(Box::<Watchdog>::default());
        let [mut beating, mut resting, mut stuck] = ["a", "b", "c"].map(|it| watchdog.pulse(it));
        assert_eq!(watchdog.tick(TICK), (false, None));
        resting.beat();
        resting.rest();
        stuck.beat();
        let mut tick = || {
            beating.beat();
            watchdog.tick(TICK).1
        };
        assert_eq!([tick(), tick(), tick()], [None, None, Some("c".into())]);
        drop(stuck);
        assert_eq!(tick(), None);
    }
}
