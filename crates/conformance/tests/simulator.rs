use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use gpushare_testkit::{built, output, workspace};

const PROGRAM: &str = env!("CARGO_BIN_EXE_gpushare-conformance");

/// Runs the program on simulated GPUs of its own, or on a driver with none.
fn run(gpus: Option<&str>, argument: &str) -> Output {
    run_with(gpus, argument, &[])
}

/// With these files beside the GPUs'.
fn run_with(gpus: Option<&str>, argument: &str, files: &[(&str, &str)]) -> Output {
    let libraries = built(&["gpushare-sim-cuda", "gpushare-sim-nvml"]);
    let driver = tempfile::tempdir().unwrap();
    for (built, name) in [("cuda", "libcuda.so.1"), ("nvml", "libnvidia-ml.so.1")] {
        symlink(libraries.join(format!("libgpushare_sim_{built}.so")), driver.path().join(name))
            .unwrap();
    }
    if let Some(gpus) = gpus {
        gpushare_sim::create(driver.path(), &gpus.parse().unwrap()).unwrap();
    }
    for (name, text) in files {
        std::fs::write(driver.path().join(name), text).unwrap();
    }
    let mut command = Command::new(PROGRAM);
    command.arg(argument).env("LD_LIBRARY_PATH", driver.path()).env_remove("CUDA_VISIBLE_DEVICES");
    command.output().unwrap()
}

fn names() -> Vec<String> {
    output(Command::new(PROGRAM).arg("--list")).lines().map(String::from).collect()
}

#[test]
fn the_simulator_passes_every_check() {
    let failures = names().into_iter().filter_map(|name| {
        let done = run(Some("h100:2"), &name);
        let passed =
            done.status.success() && done.stdout.starts_with(format!("pass {name}: ").as_bytes());
        (!passed).then(|| format!("{name}: {done:?}"))
    });
    assert_eq!(Vec::from_iter(failures).join("\n"), "");
}

#[test]
fn every_check_fails_without_a_gpu() {
    for name in names() {
        let done = run(None, &name);
        let said = String::from_utf8_lossy(&done.stdout);
        let causes = ["cuInit returned 100, not 0", "nvmlInit_v2 returned 9, not 0"];
        assert!(causes.iter().any(|cause| said == format!("FAIL {name}: {cause}\n")), "{said}");
        assert_eq!(done.status.code(), Some(1));
    }
}

#[test]
fn an_unknown_check_is_refused() {
    let done = run(None, "nothing");
    assert_eq!(done.stderr, b"there is no check named \"nothing\"; --list shows them\n");
    assert_eq!(done.status.code(), Some(2));
}

#[test]
fn the_manual_lists_exactly_the_checks() {
    let manual = std::fs::read_to_string(workspace().join("docs/simulator.md")).unwrap();
    let (_, table) = manual.split_once("| Check |").unwrap();
    let rows = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    assert_eq!(Vec::from_iter(rows), names());
}

#[test]
fn peers_follow_the_topology() {
    let said = |gpus, check| String::from_utf8(run(Some(gpus), check).stdout).unwrap();
    assert_eq!(
        said("h100:3:pairs", "imports-cross-links"),
        "pass imports-cross-links: GPU 1: copied 7; GPU 2: cuMemSetAccess returned 101, not 0\n"
    );
    assert_eq!(
        said("h100:2:pcie", "peer-access-follows-links"),
        "pass peer-access-follows-links: GPU 1: NVLink false, access false, counted 0\n"
    );
    assert!(said("h100:8:mesh", "nvlink-is-mutual").contains("linked to GPUs [1, 2, 3, 4];"));
}

/// A busy host can only make a copy seem slower than its link.
#[test]
fn a_copy_is_no_faster_than_its_link() {
    let said = String::from_utf8(run(Some("h100:4:mesh"), "links-are-faster").stdout).unwrap();
    let figures = said.split([' ', ';', '\n']).filter_map(|word| word.parse::<u32>().ok());
    let (figures, most) = (Vec::from_iter(figures), [24, 12, 24, 12, 48, 12]);
    assert_eq!(figures.len(), most.len(), "{said}");
    assert!(
        figures.iter().zip(most).all(|(&seen, most)| seen <= most && seen > most / 2),
        "{said}"
    );
}

#[test]
fn a_driver_call_fails_or_kills_when_told_to() {
    let with = |file, line| run_with(Some("h100:2"), "mappings-need-peer-copies", &[(file, line)]);
    let failed = with("simgpu1.fail", "1 cuMemMap 2").stdout;
    assert_eq!(failed, b"FAIL mappings-need-peer-copies: cuMemMap returned 2, not 0\n");
    assert!(with("simgpu1.fail", "2 cuMemMap 2").status.success());
    assert_eq!(with("simgpu0.fail", "5 * kill").status.signal(), Some(libc::SIGKILL));
}

#[test]
fn the_links_event_cuts_peer_access() {
    let done =
        run_with(Some("h100:2"), "peer-access-follows-links", &[("simgpu1.events", "links")]);
    assert!(done.stdout.ends_with(b"GPU 1: NVLink false, access false, counted 0\n"), "{done:?}");
}
