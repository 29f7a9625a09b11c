//! Budgets for tenants that share one context.
//!
//! Kernels that fill the device run one after another, and nothing tells how much of an overlap each
//! had. So tenants run side by side only while none has been promised more than another. Otherwise
//! they take the [`Scheduler`]'s turns. This keeps each process's side of those, as a shim does.

use std::collections::BTreeMap;
use std::time::Duration;

use gpushare_units::{Compute, GpuTime};

use crate::{Order, ProcessId, Scheduler, TURN, TenantId, Time, Usage};

/// A turn lasts at least until a process that is woken for it has had time to ask.
const NOTICE: Duration = Duration::from_micros(500);

/// A tenant that has had work this lately is likely to have more.
const LATELY: Duration = Duration::from_millis(100);

/// What one process has of work that is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    /// Some is on the device.
    pub running: bool,
    /// More is ready.
    pub waiting: bool,
}

/// One GPU's sandboxes. A process that waits should ask for leave about every millisecond.
#[derive(Debug)]
pub struct Overlap {
    scheduler: Scheduler,
    /// Those that the scheduler knows of.
    processes: BTreeMap<ProcessId, Process>,
    admitted: Vec<ProcessId>,
    /// When each last asked for leave, or reported.
    heard_from: BTreeMap<TenantId, Time>,
}

#[derive(Debug)]
struct Process {
    tenant: TenantId,
    demand: Demand,
    /// When it last began or ceased to run, or else got its turn.
    since: Time,
    right: Right,
}

#[derive(Clone, Copy, Debug)]
enum Right {
    Awaited,
    Open,
    Turn { until: Time, depth: GpuTime, linger: Duration, busy: GpuTime },
}

impl Default for Overlap {
    fn default() -> Self {
        let (processes, admitted, heard_from) = Default::default();
        Self { scheduler: Scheduler::in_one_context(), processes, admitted, heard_from }
    }
}

impl Overlap {
    pub fn set_tenant(&mut self, now: Time, tenant: TenantId, compute: Compute) {
        self.end_turns(now);
        self.scheduler.set_tenant(now, tenant, compute);
    }

    /// Returns its last totals.
    pub fn remove_tenant(&mut self, now: Time, tenant: TenantId) -> Usage {
        let usage = self.usage(now, tenant);
        self.processes.retain(|_, process| process.tenant != tenant);
        self.heard_from.remove(&tenant);
        self.scheduler.remove_tenant(now, tenant);
        usage
    }

    pub fn usage(&mut self, now: Time, tenant: TenantId) -> Usage {
        self.end_turns(now);
        self.scheduler.usage(now, tenant).unwrap_or_default()
    }

    /// Holds until the process's next report. It must have had leave for what it runs.
    pub fn report(&mut self, now: Time, process: ProcessId, demand: Demand) {
        self.end_turns(now);
        if let Some(process) = self.processes.get_mut(&process) {
            process.set_demand(now, demand);
            self.heard_from.insert(process.tenant, now);
        }
        self.end_turns(now);
        self.decide(now);
    }

    /// About how much the process may have on the device, and one launch however long. If it gets
    /// leave it counts as running, and otherwise as waiting, until its next report.
    pub fn leave(&mut self, now: Time, tenant: TenantId, process: ProcessId) -> Option<GpuTime> {
        self.end_turns(now);
        let own = self.processes.entry(process).or_insert_with(|| {
            self.scheduler.want(now, tenant, process);
            Process { tenant, demand: Demand::default(), since: now, right: Right::Awaited }
        });
        own.demand.waiting = true;
        self.heard_from.insert(tenant, now);
        self.end_turns(now);
        self.decide(now);
        self.admitted.retain(|&other| other != process);

        // Together they queue about a turn, so that turns or a pause can begin soon.
        let open_depth = TURN / self.processes.len().min(20) as u32;
        let own = self.processes.get_mut(&process)?;
        let depth = match own.right {
            Right::Open => open_depth,
            Right::Turn { until, depth, .. } if now < until => depth.min(until - now),
            Right::Turn { .. } | Right::Awaited => return None,
        };
        own.set_demand(now, Demand { running: true, waiting: true });
        Some(depth)
    }

    /// Whether any other tenant has work, or has lately had some.
    pub fn has_rival(&mut self, now: Time, tenant: TenantId) -> bool {
        self.end_turns(now);
        self.processes.values().any(|process| process.tenant != tenant)
            || self.heard_from.iter().any(|(&other, &at)| other != tenant && now < at + LATELY)
    }

    /// The processes that would now get leave, and should be woken.
    pub fn take_admitted(&mut self) -> impl Iterator<Item = ProcessId> {
        self.admitted.drain(..)
    }

    /// It comes before anything else moves the scheduler's clock, so that each ends at its own time.
    fn end_turns(&mut self, now: Time) {
        self.processes.retain(|&id, process| {
            let Some((at, busy)) = process.ending().filter(|&(at, _)| at <= now) else {
                return true;
            };
            self.scheduler.done(at, id, busy);
            if process.demand.waiting {
                self.scheduler.want(at, process.tenant, id);
                process.right = Right::Awaited;
            }
            process.demand.waiting
        });
    }

    fn decide(&mut self, now: Time) {
        self.scheduler.decide(now, |id, order| {
            let Some(process) = self.processes.get_mut(&id) else { return };
            let turn =
                |until, depth, linger| Right::Turn { until, depth, linger, busy: GpuTime::ZERO };
            match (order, &mut process.right) {
                (Order::Close, Right::Turn { until, linger, .. }) => {
                    return (*until, *linger) = (now.min(*until), Duration::ZERO);
                }
                (Order::Close, right) => *right = turn(now, GpuTime::ZERO, Duration::ZERO),
                (Order::Open, right) => *right = Right::Open,
                (Order::Turn { budget, depth, linger }, right) => {
                    *right = turn(now + budget.max(NOTICE), depth, linger)
                }
            }
            process.since = now;
            self.admitted.extend((order != Order::Close).then_some(id));
        });
    }
}

impl Process {
    fn set_demand(&mut self, now: Time, demand: Demand) {
        if self.demand.running != demand.running {
            if let (Right::Turn { busy, .. }, true) = (&mut self.right, self.demand.running) {
                *busy += now.saturating_sub(self.since);
            }
            self.since = now;
        }
        self.demand = demand;
    }

    /// When it is through with the device unless it runs again, and for how long it has run.
    fn ending(&self) -> Option<(Time, GpuTime)> {
        let Demand { running: false, waiting } = self.demand else { return None };
        match self.right {
            Right::Awaited | Right::Open => (!waiting).then_some((self.since, GpuTime::ZERO)),
            Right::Turn { until, linger, busy, .. } => {
                // A turn that is spent lingers too, so that its process is among those who ask next.
                let end = if waiting { until } else { self.since + linger };
                Some((end.max(self.since), busy))
            }
        }
    }
}
