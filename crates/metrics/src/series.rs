//! Every metric of a node. A test holds docs/metrics.md to these.

use std::collections::BTreeMap;

use gpushare_usage::{Account, Gpu, Report, Tenant, Use};
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

type Labels<'a> = Vec<(&'static str, &'a str)>;

pub fn text(report: &Report) -> prometheus::Result<String> {
    let uuids = Vec::from_iter(report.devices().map(|gpu| gpu.uuid.to_string()));
    let mut gpus = Vec::from_iter(report.devices().zip(&uuids).map(|(gpu, uuid)| {
        (vec![("node", &*report.node), ("gpu_uuid", uuid), ("model", &gpu.model)], gpu)
    }));
    // A pod that is ending may share its name with its successor, and Prometheus takes no duplicates.
    let mut oldest_first = Vec::from_iter(&report.tenants);
    oldest_first.sort_by(|a, b| a.since_seconds.total_cmp(&b.since_seconds));
    let named = oldest_first.into_iter().map(|it| ((&it.owner.namespace, &it.owner.pod), it));
    let tenants = Vec::from_iter(BTreeMap::from_iter(named).into_values());

    let mut families = Vec::new();
    of_uses(&mut families, &tenants, &gpus);
    of_tenants(&mut families, &tenants, &report.node);
    of_accounts(&mut families, report);
    gpus.truncate(report.gpus.len());
    of_gpus(&mut families, gpus);
    of_cpu(&mut families, report);
    of_node(&mut families, report);
    families.retain(|family| !family.get_metric().is_empty());
    TextEncoder::new().encode_to_string(&families)
}

fn of_uses(families: &mut Vec<MetricFamily>, tenants: &[&Tenant], gpus: &[(Labels, &Gpu)]) {
    let uses = tenants.iter().flat_map(|&tenant| tenant.gpus.iter().map(move |on| (tenant, on)));
    let subjects = uses.filter_map(|(tenant, on)| {
        let (of_gpu, _) = gpus.iter().find(|(_, gpu)| gpu.uuid == on.gpu)?;
        Some(([&owner(tenant)[..], of_gpu].concat(), (tenant, on)))
    });
    let mut each: Group<(&Tenant, &Use)> = Group::new(families, "tenant", subjects);
    each.value("memory_used_bytes", "Memory that the tenant holds.", |(_, on)| {
        on.memory.used.0 as f64
    });
    each.value("memory_peak_bytes", "The most that it has held.", |(_, on)| {
        on.memory.peak.0 as f64
    });
    each.value("memory_limit_bytes", "Its quota.", |(it, _)| it.quota.0 as f64);
    each.value(
        "compute_request_ratio",
        "The part of the GPU's time reserved for it.",
        |(it, _)| ratio(it.compute.request().get()),
    );
    each.value("compute_limit_ratio", "The most of the GPU's time that it may use.", |(it, _)| {
        ratio(it.compute.limit().get())
    });
    each.value("gpu_seconds_total", "Time that its work had the GPU.", |(_, on)| {
        on.time.gpu_seconds
    });
    each.by(
        "reason",
        "throttled_seconds_total",
        "Time with work to launch and none running.",
        |(_, on)| {
            [
                ("Limit", on.time.held_by_limit_seconds),
                ("Contention", on.time.held_by_contention_seconds),
            ]
        },
    );
    each.value(
        "shortfall_seconds_total",
        "Requested time that it needed and never got.",
        |(_, on)| on.time.shortfall_seconds,
    );
    each.value("missed_waits_total", "Waits longer than its maxWait.", |(_, on)| {
        on.time.missed_waits as f64
    });
    each.by(
        "reason",
        "allocation_failures_total",
        "Allocations that ran out of memory.",
        |(_, on)| {
            [
                ("Quota", on.memory.refused_by_quota as f64),
                ("GpuFull", on.memory.refused_by_gpu as f64),
            ]
        },
    );
    each.value("enforced", "0 while one of its processes runs without the shim.", |(it, _)| {
        it.enforced.map(f64::from)
    });
}

fn of_tenants(families: &mut Vec<MetricFamily>, tenants: &[&Tenant], node: &str) {
    let subjects = tenants.iter().map(|&it| ([&owner(it)[..], &[("node", node)]].concat(), it));
    let mut each = Group::new(families, "tenant", subjects);
    each.by("kind", "launches_total", "Kernels launched under bounds.", |it| {
        let launches = it.launches.into_iter();
        launches.flat_map(|it| [("Fenced", it.fenced as f64), ("Unfenced", it.unfenced as f64)])
    });
    each.value("bounds_violations_total", "Stray accesses that were reported.", |it| {
        it.launches.map(|launches| launches.violations as f64)
    });
    each.by("isolation", "isolation", "1, for the isolation that it has.", |it| {
        [(if it.sandbox.is_some() { "Sandbox" } else { "Process" }, 1.0)]
    });
    each.value("kernel_timeouts_total", "A sandbox's kernels that ran too long.", |it| {
        it.sandbox.map(|sandbox| sandbox.timeouts as f64)
    });
    each.value("borrowed_gpus", "GPUs that an elastic sandbox has borrowed.", |it| {
        it.spread.as_ref().filter(|it| it.elastic).map(|it| it.loans.len() as f64)
    });
    each.value("borrowed_seconds_total", "Time that its work had borrowed GPUs.", |it| {
        it.spread.as_ref().filter(|it| it.elastic).map(|it| it.borrowed_seconds)
    });
    each.by("reason", "breach", "1 while the audit finds a tenant in breach of its grant.", |it| {
        it.breach.as_ref().map(|breach| (&*breach.reason, 1.0))
    });
}

fn of_accounts(families: &mut Vec<MetricFamily>, report: &Report) {
    let subjects = report.accounts.iter().map(|it| {
        (vec![("namespace", &*it.namespace), ("node", &report.node), ("model", &it.model)], it)
    });
    let mut each: Group<&Account> = Group::new(families, "namespace", subjects);
    each.value(
        "gpu_reserved_seconds_total",
        "Its tenants' requests, times how long they were held.",
        |it| it.reserved_seconds,
    );
    each.value("gpu_used_seconds_total", "Time that their work had a GPU.", |it| it.used_seconds);
    each.value(
        "memory_reserved_byte_seconds_total",
        "Their quotas, times how long they were held.",
        |it| it.reserved_byte_seconds,
    );
}

fn of_gpus(families: &mut Vec<MetricFamily>, gpus: Vec<(Labels, &Gpu)>) {
    let mut each = Group::new(families, "gpu", gpus);
    each.value("memory_allocatable_bytes", "Memory that can be granted.", |it| {
        it.allocatable.0 as f64
    });
    each.value("memory_granted_bytes", "Its tenants' quotas, and the broker's part.", |it| {
        it.granted.memory.0 as f64
    });
    each.value("memory_used_bytes", "Memory in use, by the driver's count.", |it| {
        it.used.map(|used| used.0 as f64)
    });
    each.value("memory_unattributed_bytes", "Memory in use by no tenant.", |it| {
        it.unattributed.map(|used| used.0 as f64)
    });
    each.value("compute_granted_ratio", "The sum of its tenants' requests.", |it| {
        ratio(it.granted.percent)
    });
    each.value("tenants", "Tenants with a grant on it.", |it| f64::from(it.granted.tenants));
    each.value("healthy", "0 while it has a fault.", |it| f64::from(it.fault.is_none()));
    each.by("reason", "fault", "1 while it has this fault.", |it| {
        it.fault.as_ref().map(|fault| (&*fault.reason, 1.0))
    });
    each.value("broker_up", "0 while its sandboxes are not served.", |it| {
        it.broker.as_ref().map(|broker| f64::from(broker.up))
    });
    each.value("broker_restarts_total", "Times that its sandboxes lost their context.", |it| {
        it.broker.as_ref().map(|broker| broker.restarts as f64)
    });
    each.value("largest_share_memory_bytes", "The largest quota that still fits.", |it| {
        it.largest_share().0.0 as f64
    });
    each.value("largest_share_compute_ratio", "The largest request that still fits.", |it| {
        ratio(it.largest_share().1)
    });
}

/// Apart from the GPUs, so that sums over those stay true.
fn of_cpu(families: &mut Vec<MetricFamily>, report: &Report) {
    let subject = report.cpu.iter().map(|cpu| (vec![("node", &*report.node)], cpu));
    let mut each: Group<&Gpu> = Group::new(families, "cpu", subject);
    each.value("memory_allocatable_bytes", "Host memory for sandboxes on the CPU.", |it| {
        it.allocatable.0 as f64
    });
    each.value("memory_granted_bytes", "Their quotas.", |it| it.granted.memory.0 as f64);
    each.value("broker_up", "0 while they are not served.", |it| {
        it.broker.as_ref().map(|broker| f64::from(broker.up))
    });
}

fn of_node(families: &mut Vec<MetricFamily>, report: &Report) {
    let labels = vec![
        ("node", &*report.node),
        ("version", env!("CARGO_PKG_VERSION")),
        ("driver_version", &report.driver_version),
        ("simulated", if report.simulated { "true" } else { "false" }),
    ];
    Group::new(families, "node", [(labels, ())]).value(
        "info",
        "1 while the node has a driver.",
        |()| 1.0,
    );
    let mut each = Group::new(families, "node", [(vec![("node", &*report.node)], report)]);
    each.by("outcome", "moves_total", "Moves of sandboxes that have ended.", |it| {
        [("Arrived", it.moves.arrived as f64), ("Failed", it.moves.failed as f64)]
    });
    each.value("hub_up", "0 while its virtual GPUs are not served.", |it| {
        it.hub.as_ref().map(|hub| f64::from(hub.up))
    });
}

fn owner(tenant: &Tenant) -> [(&'static str, &str); 3] {
    let owner = &tenant.owner;
    [("namespace", &owner.namespace), ("pod", &owner.pod), ("share", &owner.share)]
}

fn ratio(percent: impl Into<f64>) -> f64 {
    percent.into() / 100.0
}

/// Things of one kind, each of which has a series in every metric that is added.
struct Group<'f, 'a, T> {
    families: &'f mut Vec<MetricFamily>,
    kind: &'static str,
    subjects: Vec<(Labels<'a>, T)>,
}

impl<'f, 'a, T: Copy> Group<'f, 'a, T> {
    fn new(
        families: &'f mut Vec<MetricFamily>,
        kind: &'static str,
        subjects: impl IntoIterator<Item = (Labels<'a>, T)>,
    ) -> Self {
        Self { families, kind, subjects: subjects.into_iter().collect() }
    }

    /// What is unknown has no series.
    fn value<V: Into<Option<f64>>>(&mut self, name: &str, help: &str, value: impl Fn(T) -> V) {
        self.add(name, help, |subject| value(subject).into().map(|value| (None, value)));
    }

    fn by<'v, V: IntoIterator<Item = (&'v str, f64)>>(
        &mut self,
        label: &'static str,
        name: &str,
        help: &str,
        values: impl Fn(T) -> V,
    ) {
        let labelled = |(text, value)| (Some((label, text)), value);
        self.add(name, help, |subject| values(subject).into_iter().map(labelled));
    }

    fn add<'v, V: IntoIterator<Item = (Option<(&'static str, &'v str)>, f64)>>(
        &mut self,
        name: &str,
        help: &str,
        values: impl Fn(T) -> V,
    ) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let mut family = MetricFamily::default();
        family.set_name(format!("gpushare_{}_{name}", self.kind));
        family.set_help(help.into());
        family.set_field_type(kind);
        for (labels, subject) in &self.subjects {
            for (own, value) in values(*subject) {
                let labels = labels.iter().copied().map(label).chain(own.map(label));
                family.mut_metric().push(sample(kind, labels.collect(), value));
            }
        }
        self.families.push(family);
    }
}

fn label((name, value): (&str, &str)) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}

fn sample(kind: MetricType, labels: Vec<LabelPair>, value: f64) -> Metric {
    let mut metric = Metric::from_label(labels);
    if kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}
