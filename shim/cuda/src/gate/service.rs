//! The gate's thread: it talks to the daemon, and watches the work in each turn.

use std::num::NonZeroU64;
use std::sync::TryLockError;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use gpushare_protocol::{Channel, Page, Reply, Request};
use gpushare_shim_core::{lock, without_cancellation};
use gpushare_units::GpuTime;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::turn::{Step, Terms};
use super::{Gate, State};
use crate::fork::Private;
use crate::process::Gpu;

/// A turn that the process gives itself while the daemon is away.
const OWN_TURN: Terms =
    Terms { budget: GpuTime::from_millis(10), depth: GpuTime::MAX, linger: Duration::ZERO };

impl Gate {
    pub fn run(&self, on_daemon_lost: impl Fn()) {
        // The default slack, 50 us, would be charged to the tenant with every batch.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1000));
        loop {
            let mut state = lock(&self.state);
            if state.stopped {
                return;
            }
            let was_connected = state.channel.is_some();
            let mut wake = self.obey(&mut state);
            let sleep = (0..self.doors.len())
                .filter_map(|gpu| self.serve(&mut state, gpu, &mut wake))
                .min();
            let channel = state.channel.as_ref().map(Private::shared);
            drop(state);
            if wake {
                self.opened.notify_all();
            }
            if was_connected && channel.is_none() {
                on_daemon_lost();
                continue;
            }
            let mut files = vec![PollFd::new(&self.bell, PollFlags::IN)];
            files.extend(channel.as_ref().map(|channel| PollFd::new(channel, PollFlags::IN)));
            let _ =
                poll(&mut files, sleep.and_then(|sleep| Timespec::try_from(sleep).ok()).as_ref());
            if !files[0].revents().is_empty() {
                let _ = rustix::io::read(&self.bell, &mut [0; 8]);
            }
        }
    }

    /// Takes the daemon's messages, and returns whether any came.
    fn obey(&self, state: &mut State) -> bool {
        let mut any = false;
        while let Some(channel) = &state.channel {
            let is_ours = |gpu| gpu < self.doors.len();
            match channel.try_receive() {
                Ok(None) => break,
                Ok(Some(Reply::Heard)) => {
                    state.turns.iter_mut().for_each(|turn| turn.daemon_heard())
                }
                Ok(Some(Reply::Turn { gpu, budget, depth, linger })) if is_ours(gpu) => {
                    state.turns[gpu].begin(Instant::now(), Terms { budget, depth, linger })
                }
                Ok(Some(Reply::Open { gpu })) if is_ours(gpu) => {
                    state.turns[gpu].open(Instant::now());
                    self.doors[gpu].open.store(true, Relaxed);
                }
                Ok(Some(Reply::Close { gpu })) if is_ours(gpu) => {
                    self.doors[gpu].open.store(false, Relaxed);
                    state.turns[gpu].close(Instant::now(), &self.doors[gpu].lane);
                }
                Ok(Some(_)) | Err(_) => state.channel = None,
            }
            any = true;
        }
        any
    }

    /// Moves one GPU's turn on, and returns when to come back.
    fn serve(&self, state: &mut State, gpu: Gpu, wake: &mut bool) -> Option<Duration> {
        let State { turns, streams, channel, page, .. } = state;
        let (turn, door) = (&mut turns[gpu], &self.doors[gpu]);
        loop {
            if channel.is_none() && turn.is_wanting() {
                if let Err(pause) = page.take_turn(gpu, 5 * OWN_TURN.budget) {
                    return Some(pause);
                }
                turn.begin(Instant::now(), OWN_TURN);
                *wake = true;
            }
            let activity = || streams.activity(&self.tracks, gpu, self.captures.load(SeqCst) > 0);
            let now = Instant::now();
            let count_once = |busy| page.count_once(gpu, busy, now);
            match (turn.step(now, gpu, &door.lane, activity, count_once), &*channel) {
                (Step::Overdue, _) => {
                    streams.mark_stuck(gpu, true);
                    *wake = true;
                }
                (Step::Sleep(sleep), _) => return sleep,
                (Step::Wake, _) => *wake = true,
                (Step::Send(request), Some(daemon)) if daemon.send(&request, None).is_ok() => {}
                (Step::Send(request), _) => {
                    *channel = None;
                    if let Request::Done { busy, .. } = request {
                        page.pace(gpu, busy);
                    }
                }
                (Step::DaemonHung, _) => *channel = None,
            }
        }
    }

    /// Sends the daemon what is not about turns. The wait is bounded, because exit may have been
    /// called from a signal handler that interrupted us.
    pub fn tell(&self, request: &Request) -> bool {
        for _ in 0..200 {
            let state = match self.state.try_lock() {
                Ok(state) => state,
                Err(TryLockError::Poisoned(state)) => state.into_inner(),
                Err(TryLockError::WouldBlock) => {
                    without_cancellation(|| std::thread::sleep(Duration::from_millis(1)));
                    continue;
                }
            };
            return state.channel.as_ref().is_some_and(|daemon| daemon.send(request, None).is_ok());
        }
        false
    }

    pub fn is_connected(&self) -> bool {
        lock(&self.state).channel.is_some()
    }

    pub fn reconnect(&self, channel: Private<Channel>, page: Private<Page>) {
        let mut state = lock(&self.state);
        (state.channel, state.page) = (Some(channel), page);
        for (turn, door) in state.turns.iter_mut().zip(&self.doors) {
            door.open.store(false, Relaxed);
            turn.start_over(Instant::now(), &door.lane);
        }
        self.ring();
    }

    /// Ends the gate's thread, unless that means waiting.
    pub fn try_stop(&self) -> bool {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(state)) => state.into_inner(),
            Err(TryLockError::WouldBlock) => return false,
        };
        state.stopped = true;
        // Or a process that ends between two reports would seem never to have run.
        for gpu in 0..state.turns.len() {
            let busy = state.turns[gpu].take_unreported();
            if let Some(daemon) = state.channel.as_ref().filter(|_| !busy.is_zero()) {
                let _ = daemon.send(&Request::Used { gpu, busy }, None);
            }
        }
        drop(state);
        self.opened.notify_all();
        true
    }
}
