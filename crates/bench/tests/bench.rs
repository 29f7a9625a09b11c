use std::process::Command;

use gpushare_testkit::{LIBRARIES, built, output};
use serde_json::Value;

fn bench(arguments: &str) -> Command {
    built(&[&LIBRARIES[..], &["gpushare", "gpushare-workload"]].concat());
    let mut bench = Command::new(env!("CARGO_BIN_EXE_gpushare-bench"));
    bench.args(arguments.split(' '));
    bench
}

#[test]
fn the_shims_cost_is_measured_through_the_shim() {
    let table = output(&mut bench("shim --rounds 1"));
    // Time is too noisy for a test, but a loaded library always takes memory.
    let memory = table.lines().find(|line| line.contains("resident memory")).unwrap();
    let figures =
        Vec::from_iter(memory.split_whitespace().filter_map(|word| word.parse::<f64>().ok()));
    assert!(figures[1] > figures[0], "{table}");
    assert_eq!(table.lines().filter(|line| line.starts_with("launch")).count(), 4, "{table}");
}

#[test]
fn the_credits_baseline_holds_a_tenant_to_its_tokens() {
    let line = output(&mut bench("shares limit --simulate --seconds 0.4 --json"));
    let line: Value = serde_json::from_str(&line).unwrap();
    assert_eq!(line["simulated"], true);
    let figure = &line["figures"][0];
    assert_eq!(figure["target"]["due"], 10.0);
    // Only an upper bound, since a busy host can take any amount away.
    assert!(figure["credits_per_launch"].as_f64().unwrap() < 15.0, "{figure}");
}

#[test]
fn a_sandboxs_calls_and_copies_are_timed_through_a_broker() {
    // It fails unless the broker's driver gives back the bytes that it was sent.
    let table = output(&mut bench("sandbox calls --rounds 1 --mib 5"));
    assert_eq!(table.lines().filter(|line| line.contains("% of memcpy")).count(), 4, "{table}");
}

#[test]
fn a_crowd_of_sandboxes_and_a_loader_are_counted() {
    let table = output(&mut bench("sandbox crowd loader --seconds 0.5 --tenants 3"));
    assert!(table.contains("3 busy tenants") && table.contains("loads meanwhile"), "{table}");
}

#[test]
fn policies_are_compared_in_simulated_time_and_the_planner_is_timed() {
    let arguments = "devices policies planning --workload squares --topology pcie --history 1000";
    let table = output(&mut bench(arguments));
    assert!(table.starts_with("In simulated device time"), "{table}");
    assert_eq!(table.lines().filter(|line| line.starts_with("Squares")).count(), 5, "{table}");
}

#[test]
fn moves_a_loan_and_a_spread_are_timed_by_tenants_that_check_their_results() {
    let table = output(&mut bench("devices moves loan spread --rounds 1 --mib 5"));
    for row in ["peer to peer", "through the host", "undelayed", "--gpus 4"] {
        assert!(table.contains(row), "{table}");
    }
}

#[test]
fn the_cpu_device_is_timed_on_kernels_that_agree_with_rust() {
    let table = output(&mut bench("devices cpu"));
    assert_eq!(table.matches("against the modelled H100").count(), 3, "{table}");
}

#[test]
fn pack_keeps_more_gpus_idle_than_the_baselines_and_starves_fewer_pods() {
    let table = output(&mut bench("placement packing --nodes 8 --pods 3000 --traces 1"));
    let figure = |workload, strategy, column: usize| -> f64 {
        let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let row = rows.find(|row| row.starts_with(&[workload, strategy])).unwrap();
        row[2 + 2 * column].parse().unwrap()
    };
    let (idle, starved) = (2, 3);
    for baseline in ["first-fit", "best-fit"] {
        for workload in ["inference", "time-bound", "any-size"] {
            assert!(figure(workload, "Pack", idle) > figure(workload, baseline, idle), "{table}");
        }
        let starved_by = |strategy| figure("notebooks", strategy, starved);
        assert!(10.0 * starved_by("Pack") < starved_by(baseline), "{table}");
    }
}

#[test]
fn the_speed_of_placement_is_measured_on_pods_that_fit() {
    let report = output(&mut bench("placement speed --nodes 20 --pods 100"));
    assert!(report.starts_with("100 of 100 pods placed on 20 nodes"), "{report}");
    assert!(report.contains("victims among 1000 pods"), "{report}");
}

#[test]
fn scrapes_are_timed_with_every_tenant_in_them() {
    let report = output(&mut bench("scrape --tenants-per-gpu 1 --seconds 0.5"));
    assert!(report.starts_with("8 busy tenants") && report.contains("a limit of 10: "), "{report}");
}

#[test]
fn bad_input_is_told_its_mend_before_anything_runs() {
    for (arguments, mend) in [
        ("shares --seconds 0", "from 0.1 to 60"),
        ("placement --nodes 0", "0 is not in 1..=100000"),
        ("devices --topology ring", "possible values: switch"),
        ("devices --gpus 9", "9 is not in 1..=8"),
        ("shares lonely", "possible values: busy"),
        ("shares limit --plot shares.svg", "name that row too"),
        ("shares --plot /no/such/folder/shares.svg", "give --plot a file in a folder that exists"),
    ] {
        let done = bench(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&done.stderr);
        assert!(!done.status.success() && said.contains(mend), "{arguments}: {said}");
    }
}
