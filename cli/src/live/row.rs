//! One tenant on one GPU, with its rates between two reports.

use std::collections::HashMap;

use gpushare_units::{Bytes, GpuUuid, Isolation};
use gpushare_usage::{Broker, Gpu, Problem, Report, Tenant, Time, Use};
use serde::Serialize;

use crate::device::Device;

/// From this many percent of the time, waiting is worth a mention.
const NOTABLE: f64 = 5.0;

/// As `-o json` prints it, so fields are only ever added.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub pod: String,
    pub share: String,
    pub node: String,
    /// None on the CPU.
    pub gpu_index: Option<u32>,
    pub gpu_uuid: GpuUuid,
    pub model: String,
    pub simulated: bool,
    pub isolation: Isolation,
    /// The GPU is lent to it, and not granted.
    pub borrowed: bool,
    pub memory_used_bytes: Bytes,
    pub memory_peak_bytes: Bytes,
    pub memory_limit_bytes: Bytes,
    pub request_percent: u8,
    pub limit_percent: u8,
    pub gpu_percent: f64,
    pub held_by_limit_percent: f64,
    pub held_by_contention_percent: f64,
    pub shortfall_percent: f64,
    pub gpu_seconds: f64,
    pub status: String,
    #[serde(skip)]
    pub gpu: Gpu,
    #[serde(skip)]
    pub hub: Option<Broker>,
    #[serde(skip)]
    pub tenant: Tenant,
    #[serde(skip)]
    pub totals: Use,
    /// Over how long the totals were made.
    #[serde(skip)]
    pub age_seconds: f64,
}

/// By node, GPU, namespace and name.
pub fn rows(earlier: &[Report], now: &[Report]) -> Vec<Row> {
    let tenants =
        earlier.iter().flat_map(|report| report.tenants.iter().map(move |it| (it, report)));
    let before =
        HashMap::<_, _>::from_iter(tenants.map(|(it, report)| (&it.id, (it, report.seconds))));
    let mut rows = Vec::new();
    for report in now {
        for tenant in &report.tenants {
            // A daemon that has restarted counts anew, and so does another tenant of this name.
            let before = before.get(&tenant.id).copied().filter(|&(it, seconds)| {
                it.since_seconds == tenant.since_seconds && seconds < report.seconds
            });
            // A position's totals go on across a move, whereas a loan's are of one GPU.
            let own = tenant
                .gpus
                .iter()
                .enumerate()
                .map(|(at, now)| (now, before.and_then(|it| it.0.gpus.get(at))));
            let loans = tenant.loans().iter().map(|now| {
                (now, before.and_then(|it| it.0.loans().iter().find(|then| then.gpu == now.gpu)))
            });
            for (totals, then) in own.chain(loans) {
                let nothing = Use { memory: Default::default(), time: Time::default(), ..*totals };
                let start = before.map(|(_, seconds)| (then.unwrap_or(&nothing), seconds));
                rows.extend(
                    report.gpu(totals.gpu).map(|gpu| Row::new(report, gpu, tenant, totals, start)),
                );
            }
        }
    }
    rows.sort_by_cached_key(|it| {
        (it.node.clone(), it.gpu_index.unwrap_or(u32::MAX), it.namespace.clone(), it.pod.clone())
    });
    rows
}

impl Row {
    fn new(
        report: &Report,
        gpu: &Gpu,
        tenant: &Tenant,
        totals: &Use,
        start: Option<(&Use, f64)>,
    ) -> Self {
        let (before, since) =
            start.map_or((Time::default(), tenant.since_seconds), |(it, at)| (it.time, at));
        let percent = |of: fn(&Time) -> f64| {
            let part = (of(&totals.time) - of(&before)) / (report.seconds - since).max(1e-3);
            (part.clamp(0.0, 1.0) * 1000.0).round() / 10.0
        };
        let borrowed = tenant.gpus.iter().all(|own| own.gpu != gpu.uuid);
        let mut row = Self {
            namespace: tenant.owner.namespace.clone(),
            pod: tenant.owner.pod.clone(),
            share: tenant.owner.share.clone(),
            node: report.node.clone(),
            gpu_index: (gpu.uuid != GpuUuid::CPU).then_some(gpu.index),
            gpu_uuid: gpu.uuid,
            model: gpu.model.clone(),
            simulated: report.simulated,
            isolation: tenant.sandbox.map_or(Isolation::Process, |_| Isolation::Sandbox),
            borrowed,
            memory_used_bytes: totals.memory.used,
            memory_peak_bytes: totals.memory.peak,
            memory_limit_bytes: tenant.quota,
            request_percent: if borrowed { 0 } else { tenant.compute.request().get() },
            limit_percent: tenant.compute.limit().get(),
            gpu_percent: percent(|time| time.gpu_seconds),
            held_by_limit_percent: percent(|time| time.held_by_limit_seconds),
            held_by_contention_percent: percent(|time| time.held_by_contention_seconds),
            shortfall_percent: percent(|time| time.shortfall_seconds),
            gpu_seconds: totals.time.gpu_seconds,
            status: String::new(),
            gpu: gpu.clone(),
            hub: report.hub.clone(),
            tenant: tenant.clone(),
            totals: *totals,
            age_seconds: report.seconds - tenant.since_seconds,
        };
        let refusals =
            |it: &Use| it.memory.refused_by_quota.saturating_add(it.memory.refused_by_gpu);
        let was_refused = refusals(totals) > start.map_or(0, |(it, _)| refusals(it));
        row.status = row.describe(was_refused).into();
        row
    }

    /// A tenant at its limit also waits for its neighbours, but would gain nothing by their leaving.
    pub fn is_throttled(&self) -> bool {
        let is_at_limit = self.gpu_percent >= 0.9 * f64::from(self.limit_percent);
        self.held_by_limit_percent >= NOTABLE
            && (is_at_limit || self.held_by_limit_percent >= self.held_by_contention_percent)
    }

    pub fn is_contended(&self) -> bool {
        self.held_by_contention_percent >= NOTABLE && !self.is_throttled()
    }

    /// Why a sandbox is not served.
    pub fn broker_problem(&self) -> Option<&Problem> {
        let hub = self.tenant.spread.as_ref().and(self.hub.as_ref());
        let brokers = self.tenant.sandbox.and(self.gpu.broker.as_ref()).into_iter().chain(hub);
        brokers.filter_map(|broker| broker.problem.as_ref()).next()
    }

    pub fn device(&self) -> String {
        Device::named(self.gpu.uuid, self.gpu.index)
    }

    fn describe(&self, was_refused: bool) -> &str {
        match (&self.tenant.breach, &self.gpu.fault) {
            (Some(breach), _) => &breach.reason,
            (_, Some(fault)) if fault.reason != gpushare_api::names::fault::OTHER_PLUGIN => {
                "GpuFault"
            }
            _ if self.broker_problem().is_some() => "BrokerDown",
            _ if self.borrowed => "Borrowed",
            _ if self.tenant.moving_to.is_some() => "Moving",
            _ if was_refused => "OutOfMemory",
            _ if self.is_throttled() => "Throttled",
            _ if self.is_contended() => "Contended",
            _ if self.gpu_percent > 0.0 => "Running",
            _ => "Idle",
        }
    }
}

#[cfg(test)]
pub mod tests {
    use gpushare_usage::{Granted, Owner, Spread};

    use super::*;

    /// One tenant, which began at 10 s, and has had and waited this many seconds.
    pub fn report(seconds: f64, compute: &str, [used, limit, others]: [f64; 3]) -> Report {
        let gpu = Gpu {
            uuid: GpuUuid([1; 16]),
            index: 0,
            model: "NVIDIA H100 80GB HBM3".into(),
            allocatable: Bytes::gib(80),
            granted: Granted { memory: Bytes::gib(30), percent: 60, tenants: 3 },
            slots: None,
            used: None,
            unattributed: None,
            fault: None,
            broker: None,
        };
        let time = Time {
            gpu_seconds: used,
            held_by_limit_seconds: limit,
            held_by_contention_seconds: others,
            ..Time::default()
        };
        let tenant = Tenant {
            id: "uid".into(),
            owner: Owner { namespace: "team".into(), pod: "chat-0".into(), share: "chat".into() },
            since_seconds: 10.0,
            quota: Bytes::gib(4),
            compute: compute.parse().unwrap(),
            gpus: vec![Use { gpu: gpu.uuid, memory: Default::default(), time }],
            ..Tenant::default()
        };
        Report {
            node: "node1".into(),
            seconds,
            gpus: vec![gpu],
            tenants: vec![tenant],
            ..Report::default()
        }
    }

    /// With a second GPU on loan, where it has had this many seconds and waited 50.
    pub fn borrowing(mut report: Report, gpu_seconds: f64) -> Report {
        let gpu = GpuUuid([2; 16]);
        report.gpus.push(Gpu { uuid: gpu, index: 1, ..report.gpus[0].clone() });
        let time = Time { gpu_seconds, held_by_contention_seconds: 50.0, ..Time::default() };
        let loans = vec![Use { gpu, memory: Default::default(), time }];
        report.tenants[0].spread = Some(Spread { elastic: true, loans, ..Spread::default() });
        report
    }

    #[test]
    fn a_loan_has_a_row_with_no_request_whose_rate_is_of_the_window() {
        let (earlier, now) = (report(18.0, "30", [0.0; 3]), report(20.0, "30", [0.0; 3]));
        let loan = |earlier| rows(&[earlier], &[borrowing(now.clone(), 1.5)]).remove(1);
        let new = loan(earlier.clone());
        assert_eq!((&*new.status, new.request_percent, new.gpu_percent), ("Borrowed", 0, 75.0));
        assert_eq!(loan(borrowing(earlier, 1.0)).gpu_percent, 25.0);
    }

    #[test]
    fn rates_are_of_the_window_or_else_of_the_whole_life() {
        let rate = |earlier: &[Report]| {
            rows(earlier, &[report(20.0, "0", [6.0, 0.0, 0.0])])[0].gpu_percent
        };
        assert_eq!(rate(&[report(18.0, "0", [5.5, 0.0, 0.0])]), 25.0);
        assert_eq!(rate(&[]), 60.0);
        assert_eq!(rate(&[report(900.0, "0", [800.0, 0.0, 0.0])]), 60.0, "after a restart");
    }

    #[test]
    fn the_status_names_what_holds_a_tenant_back_most() {
        let status = |compute, time| rows(&[], &[report(110.0, compute, time)]).remove(0).status;
        assert_eq!(status("0:25", [25.0, 20.0, 55.0]), "Throttled");
        assert_eq!(status("0:25", [10.0, 6.0, 84.0]), "Contended");
        assert_eq!(status("0", [60.0, 0.0, 1.0]), "Running");
        assert_eq!(status("0", [0.0; 3]), "Idle");
    }
}
