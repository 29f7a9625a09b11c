use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use gpushare_testkit::metrics::{self, Scrape};
use gpushare_units::{Bytes, GpuUuid};
use gpushare_usage::{
    Account, Gpu, Granted, Launches, Owner, Problem, Report, Spread, Tenant, Use,
};

use crate::endpoint::MOST_OF_ONE_PEER;
use crate::series::text;

const AWKWARD: &str = "a\"b\\c\n} 1\ngpushare_forged 1";

/// It has a series in every metric.
fn report() -> Report {
    let problem = |reason: &str| Some(Problem { reason: reason.into(), message: String::new() });
    let gpu = Gpu {
        uuid: GpuUuid([1; 16]),
        index: 0,
        model: AWKWARD.into(),
        allocatable: Bytes::gib(80),
        granted: Granted { memory: Bytes::gib(30), percent: 25, tenants: 2 },
        slots: Some(3),
        used: Some(Bytes(7)),
        unattributed: Some(Bytes(2)),
        fault: problem("Xid"),
        broker: Some(Default::default()),
    };
    let tenant = Tenant {
        owner: Owner { namespace: "team".into(), pod: "chat-0".into(), share: AWKWARD.into() },
        enforced: Some(true),
        breach: problem("OverQuota"),
        launches: Some(Launches::default()),
        sandbox: Some(Default::default()),
        spread: Some(Spread { elastic: true, ..Spread::default() }),
        gpus: vec![Use { gpu: gpu.uuid, memory: Default::default(), time: Default::default() }],
        ..Tenant::default()
    };
    let accounts = vec![Account { used_seconds: 5.0, ..Account::default() }];
    let (cpu, hub) = (Some(Gpu { uuid: GpuUuid::CPU, ..gpu.clone() }), Some(Default::default()));
    Report { gpus: vec![gpu], cpu, hub, tenants: vec![tenant], accounts, ..Report::default() }
}

fn serve(report: Result<Option<Report>, String>) -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    crate::serve(listener, move || report.clone()).unwrap();
    address
}

#[test]
fn the_reference_lists_every_metric_and_no_other() {
    metrics::assert_documented(&text(&report()).unwrap(), "Nodes");
}

#[test]
fn a_tenant_on_the_cpu_has_its_series_and_the_cpu_is_in_no_sum_over_gpus() {
    let mut report = report();
    report.tenants[0].gpus[0].gpu = GpuUuid::CPU;
    let (scrape, cpu) = (Scrape(text(&report).unwrap()), [("gpu_uuid", "cpu")]);
    assert_eq!(scrape.all("tenant_memory_limit_bytes", &cpu).len(), 1);
    assert_eq!(scrape.all("gpu_memory_allocatable_bytes", &[]).len(), 1);
    assert_eq!(scrape.one("cpu_memory_granted_bytes", &[]), Bytes::gib(30).0 as f64);
}

#[test]
fn names_stay_text() {
    let text = text(&report()).unwrap();
    assert!(text.contains(r#"share="a\"b\\c\n} 1\ngpushare_forged 1""#), "{text}");
    assert!(!text.lines().any(|line| line.starts_with("gpushare_forged")));
}

#[test]
fn of_two_pods_of_one_name_only_the_newer_has_series() {
    let mut report = report();
    report
        .tenants
        .insert(0, Tenant { quota: Bytes(9), since_seconds: 1.0, ..report.tenants[0].clone() });
    assert_eq!(Scrape(text(&report).unwrap()).all("tenant_memory_limit_bytes", &[]), [9.0]);
}

#[test]
fn no_share_fits_a_gpu_with_a_fault_or_with_no_slot_or_memory_left() {
    let largest = |change: fn(&mut Gpu)| {
        let mut report = report();
        report.gpus[0].fault = None;
        change(&mut report.gpus[0]);
        let scrape = Scrape(text(&report).unwrap());
        ["memory_bytes", "compute_ratio"]
            .map(|it| scrape.one(&format!("gpu_largest_share_{it}"), &[]))
    };
    assert_eq!(largest(|_| ()), [Bytes::gib(50).0 as f64, 0.75]);
    assert_eq!(largest(|gpu| gpu.fault = report().gpus.remove(0).fault), [0.0; 2]);
    assert_eq!(largest(|gpu| gpu.granted.tenants = 3), [0.0; 2]);
    assert_eq!(largest(|gpu| gpu.granted.memory = Bytes::gib(81)), [0.0; 2]);
}

#[test]
fn only_a_scraper_is_shown_a_first_zero_and_silent_clients_keep_nobody_out() {
    let address = serve(Ok(Some(report())));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let from_another_address = async || {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::new(127, 0, 0, 2), 0).into())?;
        socket.connect(address).await
    };
    let _silent =
        Vec::from_iter((0..600).map(|_| runtime.block_on(from_another_address()).unwrap()));
    let used = |header| {
        let (_, text) = metrics::get(address, "/metrics", header);
        Scrape(text).one("namespace_gpu_used_seconds_total", &[])
    };
    let scraper = "X-Prometheus-Scrape-Timeout-Seconds: 10\r\n";
    assert_eq!([used(""), used(scraper), used(scraper)], [5.0, 0.0, 5.0]);
    assert!((0..2 * MOST_OF_ONE_PEER).all(|_| used("") == 5.0));
}

#[test]
fn a_node_with_no_driver_has_no_series_and_a_stuck_one_fails_its_scrape() {
    let (driverless, stuck) = (serve(Ok(None)), serve(Err("stuck".into())));
    assert_eq!(metrics::get(driverless, "/metrics", ""), (200, String::new()));
    assert_eq!(metrics::get(driverless, "/usage", "").0, 503);
    assert_eq!(metrics::get(stuck, "/metrics", ""), (503, "stuck\n".into()));
    assert_eq!(metrics::get(stuck, "/", "").0, 404);
}

mod cluster {
    /// It needs no cluster, but that tier has Prometheus.
    #[test]
    fn promtool_finds_nothing_to_say() {
        gpushare_testkit::metrics::assert_clean(&super::text(&super::report()).unwrap());
    }
}
