//! Puts the daemon's counts, the tenants' pages and the audit's last sample into one report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpushare_budget::Usage;
use gpushare_protocol::PageFile;
use gpushare_units::{Bytes, GpuUuid, MultiGpu, Sandbox};
use gpushare_usage::{
    self as usage, Broker, Granted, Launches, Memory, Problem, Report, Spread, Tenant, Time, Use,
};

use crate::accounts::Stay;
use crate::count::{Count, Source};
use crate::process::Life;
use crate::survey::{self, Reading, Survey};
use crate::{Breach, Condition, Gpu, Node};

/// An older sample, as when NVML hangs, is left out rather than shown as the present.
const FRESH_FOR: Duration = Duration::from_secs(30);
const MOST_TESTS_FOR_LIFE: usize = 64;

#[derive(Default)]
pub struct Audited {
    pub at: Option<Instant>,
    pub survey: Survey,
    pub verdicts: BTreeMap<String, Verdict>,
}

pub struct Verdict {
    pub breach: Option<Breach>,
    pub enforced: bool,
}

pub fn assemble(
    node: &Node,
    now: Duration,
    counts: &[Count],
    stays: &[Option<Stay>],
    audited: &Audited,
) -> Report {
    let nothing = Audited::default();
    let is_fresh = audited.at.is_some_and(|at| at.elapsed() < FRESH_FOR);
    let audited = if is_fresh { audited } else { &nothing };
    let device = |(it, condition): (&Gpu, _)| {
        gpu(it, condition, node.broker_of(it.uuid), counts, &audited.survey)
    };
    let cpu = device((node.cpu(), Condition::default()));
    let introduced =
        counts.iter().zip(stays).filter_map(|(count, stay)| Some((count, stay.as_ref()?)));
    Report {
        driver_version: node.devices().driver_version().into(),
        seconds: now.as_secs_f64(),
        gpus: node.gpus().iter().zip(node.conditions()).map(device).collect(),
        cpu: (cpu.allocatable > Bytes::ZERO || cpu.granted.tenants > 0).then_some(cpu),
        tenants: introduced.map(|(count, stay)| tenant(count, stay, audited)).collect(),
        ..Report::default()
    }
}

fn gpu(
    gpu: &Gpu,
    condition: Condition,
    broker: Option<Broker>,
    counts: &[Count],
    survey: &Survey,
) -> usage::Gpu {
    let mut granted = Granted::default();
    let grants = counts.iter().filter(|it| it.holds_room_on(gpu.uuid)).map(|it| &it.grant);
    grants.clone().for_each(|grant| granted.add(grant.memory, grant.compute.request()));
    if gpu.uuid != GpuUuid::CPU && grants.clone().any(|grant| grant.sandbox.is_some()) {
        granted.memory = granted.memory.saturating_add(Sandbox::BROKER_MEMORY);
    }
    let reading = survey.0.get(&gpu.uuid);
    usage::Gpu {
        uuid: gpu.uuid,
        index: gpu.index,
        model: gpu.model.clone(),
        allocatable: gpu.allocatable,
        granted,
        slots: None,
        used: reading.and_then(|reading| reading.used),
        unattributed: reading.and_then(unattributed),
        fault: condition.fault.map(|fault| problem(fault.reason(), fault)),
        broker,
    }
}

/// Unknown while a tenant's process has no figure. The broker holds its memory for tenants.
fn unattributed(reading: &Reading) -> Option<Bytes> {
    let tenants = reading.processes.iter().filter(|seen| seen.tenant.is_some() || seen.is_broker);
    let is_known = tenants.clone().all(|seen| seen.memory.is_some());
    reading.used.filter(|_| is_known).map(|used| used.saturating_sub(survey::memory(tenants)))
}

fn tenant(count: &Count, stay: &Stay, audited: &Audited) -> Tenant {
    let (grant, verdict) = (&count.grant, audited.verdicts.get(&count.name));
    let crate::Launches { fenced, unfenced, violations } = count.launches;
    let on = |(position, (&gpu, usage))| Use {
        gpu,
        memory: match &count.source {
            Source::Page(page) => memory(count, page, position, gpu, &audited.survey),
            Source::Broker(brokered) => brokered.memory[position],
        },
        time: time(usage),
    };
    let sandbox =
        grant.sandbox.zip(count.brokered()).map(|(Sandbox { kernel_timeout, .. }, it)| {
            usage::Sandbox { kernel_timeout, timeouts: it.timeouts, restarts: it.restarts }
        });
    let loan = |&(gpu, usage, memory): &_| Use { gpu, memory, time: time(&usage) };
    let spread =
        grant.multi_gpu().zip(count.brokered()).map(|(MultiGpu { policy, elastic }, it)| {
            let (loans, borrowed_seconds) =
                (it.loans.iter().map(loan).collect(), it.borrowed.as_secs_f64());
            Spread { policy, elastic, loans, borrowed_seconds }
        });
    Tenant {
        id: count.name.clone(),
        owner: stay.owner.clone(),
        since_seconds: stay.since.as_secs_f64(),
        quota: grant.memory,
        compute: grant.compute,
        enforced: verdict.map(|verdict| verdict.enforced),
        breach: verdict.and_then(|it| it.breach).map(|breach| problem(breach.reason(), breach)),
        launches: (!grant.bounds.is_none()).then_some(Launches { fenced, unfenced, violations }),
        sandbox,
        spread,
        moving_to: count.brokered().and_then(|it| it.moving_to),
        gpus: grant.gpus.iter().zip(&count.usage).enumerate().map(on).collect(),
    }
}

fn memory(
    count: &Count,
    page: &PageFile,
    position: usize,
    gpu: GpuUuid,
    survey: &Survey,
) -> Memory {
    let history = page.history(position).unwrap_or_default();
    let mut used = page.charged(position, MOST_TESTS_FOR_LIFE).unwrap_or_default();
    if let Some(reading) = survey.0.get(&gpu) {
        // The shims' count is of this moment, but the driver's covers what went around them.
        let living = reading.of(&count.name).filter(|seen| seen.life != Life::Ending);
        let driver_shows = survey::memory(living.clone());
        if driver_shows > count.grant.memory || living.clone().any(|seen| !seen.joined) {
            used = used.max(driver_shows);
        }
    }
    Memory {
        used,
        peak: used.max(Bytes(history.peak)),
        refused_by_quota: history.refused_by_quota,
        refused_by_gpu: history.refused_by_gpu,
        last_refused: Bytes(history.last_refused),
    }
}

fn time(usage: &Usage) -> Time {
    Time {
        gpu_seconds: usage.gpu_time.as_secs_f64(),
        held_by_limit_seconds: usage.held_by_limit.as_secs_f64(),
        held_by_contention_seconds: usage.held_by_contention.as_secs_f64(),
        shortfall_seconds: usage.shortfall.as_secs_f64(),
        missed_waits: usage.missed_waits,
    }
}

fn problem(reason: &str, message: impl ToString) -> Problem {
    Problem { reason: reason.into(), message: message.to_string() }
}
