//! One sandbox: what its processes share, and what is counted of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use gpushare_broker_api::{Count, Incident, IncidentKind};
use gpushare_budget::{TenantId, Time};
use gpushare_channel::limits::*;
use gpushare_cuda_abi::driver::CUDA_ERROR_OUT_OF_MEMORY;
use gpushare_fence_abi::Mode;
use gpushare_units::{Bounds, Bytes, Compute, Sandbox};

use crate::allowance::Allowance;
use crate::door::MOST_CONNECTIONS;
use crate::gpu::Gpu;
use crate::members::Members;
use crate::refusal::Refusal;
use crate::{lock, mode_of};

const VACATING: Duration = Duration::from_secs(5);
const BETWEEN_INCIDENTS: Duration = Duration::from_secs(1);

pub struct Tenant {
    pub gpu: &'static Gpu,
    pub id: TenantId,
    pub name: String,
    pub mode: Mode,
    pub sandbox: Sandbox,
    /// Its processes are the hub's.
    pub is_leg: bool,
    pub memory: Arc<Allowance>,
    pub connections: Arc<Allowance>,
    pub processes: Arc<Allowance>,
    pub modules: Arc<Allowance>,
    pub code_bytes: Arc<Allowance>,
    pub pinned_buffers: Arc<Allowance>,
    pub pinned_bytes: Arc<Allowance>,
    /// Held while one of its modules is compiled.
    pub compiling: Mutex<()>,
    pub launches: AtomicU64,
    pub members: Members,
    events: Mutex<Events>,
}

#[derive(Default)]
struct Events {
    count: Count,
    quiet_until: Time,
}

/// Who had no memory for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Quota,
    Gpu,
    /// There is memory, but no run of addresses that long.
    Addresses,
}

impl Tenant {
    pub fn new(
        gpu: &'static Gpu,
        name: &str,
        bounds: Bounds,
        sandbox: Sandbox,
        is_leg: bool,
    ) -> Arc<Self> {
        // The hub pins each process's staging, and a buffer to copy through.
        let (more_buffers, more_bytes) =
            if is_leg { (2 * MOST_PROCESSES, 1 << 30) } else { (0, 0) };
        Arc::new(Self {
            gpu,
            id: gpu.new_id(),
            name: name.into(),
            mode: mode_of(bounds),
            sandbox,
            is_leg,
            memory: Allowance::new(0),
            connections: Allowance::new(MOST_CONNECTIONS as u64),
            processes: Allowance::new(MOST_PROCESSES as u64),
            modules: Allowance::new(MOST_MODULES as u64),
            code_bytes: Allowance::new(MOST_CODE_BYTES),
            pinned_buffers: Allowance::new((MOST_PINNED_BUFFERS + more_buffers) as u64),
            pinned_bytes: Allowance::new(MOST_PINNED_BYTES + more_bytes),
            compiling: Mutex::default(),
            launches: AtomicU64::new(0),
            events: Mutex::default(),
            members: Members::default(),
        })
    }

    pub fn resize(&self, memory: Bytes, compute: Compute) {
        self.memory.set_limit(memory.0);
        self.gpu.overlap(|overlap, now| overlap.set_tenant(now, self.id, compute));
    }

    /// Waits briefly for its processes to have freed their memory.
    pub fn await_vacancy(&self) {
        self.await_at_most(0);
    }

    pub fn await_at_most(&self, processes: u64) {
        let began = Instant::now();
        while self.processes.used() > processes && began.elapsed() < VACATING {
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn note_peak(&self) {
        let peak = &mut lock(&self.events).count.peak;
        *peak = Bytes(self.memory.used()).max(*peak);
    }

    /// Counts a request that found no memory.
    pub fn refuse(&self, asked: u64, shortage: Shortage) -> Refusal {
        let (asked, count) = (Bytes(asked), &mut lock(&self.events).count);
        let (used, quota) = (Bytes(self.memory.used()), Bytes(self.memory.limit()));
        count.last_refused = asked;
        let line = match shortage {
            Shortage::Quota => {
                count.refused_by_quota += 1;
                format!("out of memory: asked {asked}, in use {used}, quota {quota}")
            }
            Shortage::Gpu => {
                count.refused_by_gpu += 1;
                format!("out of memory within the quota of {quota}: the GPU itself is full")
            }
            Shortage::Addresses => {
                count.refused_by_quota += 1;
                format!("out of memory: no gap between allocations fits {asked}; free some")
            }
        };
        Refusal::new(CUDA_ERROR_OUT_OF_MEMORY, line)
    }

    /// Counts a violation or a timeout, and tells the daemon unless it has just been told of one.
    pub fn report(&self, kind: IncidentKind, message: &str) {
        let (now, mut events) = (self.gpu.now(), lock(&self.events));
        match kind {
            IncidentKind::Timeout => events.count.timeouts += 1,
            _ => events.count.violations += 1,
        }
        if now >= events.quiet_until {
            events.quiet_until = now + BETWEEN_INCIDENTS;
            let sandbox = Some(self.name.clone());
            self.gpu.daemon.tell(Incident { kind, sandbox, message: message.into() });
        }
    }

    pub fn count(&self) -> Count {
        let usage = self.gpu.overlap(|overlap, now| overlap.usage(now, self.id));
        Count {
            name: self.name.clone(),
            run: self.gpu.run,
            processes: self.processes.used() as u32,
            quota: Bytes(self.memory.limit()),
            used: Bytes(self.memory.used()),
            gpu_time: usage.gpu_time,
            held_by_limit: usage.held_by_limit,
            held_by_contention: usage.held_by_contention,
            shortfall: usage.shortfall,
            launches: self.launches.load(Relaxed),
            ..lock(&self.events).count
        }
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        self.gpu.overlap(|overlap, now| overlap.remove_tenant(now, self.id));
    }
}
