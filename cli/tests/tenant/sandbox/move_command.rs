//! `gpushare move`, and the flags of `run` and `node` that choose devices.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use gpushare_testkit::output;
use serde_json::Value;

use super::*;
use crate::gate::Worker;
use crate::machine::gpushare;
use crate::probe::PROGRAM;

fn moving(state_dir: &Path, words: &str) -> Command {
    let mut command = gpushare("move", state_dir);
    command.args(words.split_whitespace());
    command
}

/// The rows of `top`.
fn rows(state_dir: &Path) -> Vec<Value> {
    let list = output(gpushare("top", state_dir).args(["-o", "json"]));
    serde_json::from_value(serde_json::from_str::<Value>(&list).unwrap()["items"].take()).unwrap()
}

/// Starts CUDA, and returns the address of a word that holds [`SECRET`].
fn hide_secret(probe: &mut Probe) -> u64 {
    probe.context();
    let address = ok!(probe, "cuMemAlloc_v2 [] 4096");
    ok!(probe, "cuMemsetD32_v2 {address} {SECRET} 1");
    ok!(probe, "cuCtxSynchronize");
    address
}

#[test]
fn a_move_is_told_of_shown_and_counted() {
    let machine = Machine::new(2);
    let mut tenant = sandbox(&machine, "--name a --device 1");
    let (secret, state) = (hide_secret(&mut tenant.first), machine.state_dir());
    assert_eq!(output(&mut moving(state, "a --to 1")).trim(), "a is on GPU 1 already");

    let said = output(&mut moving(state, "a --to cpu"));
    assert!(said.starts_with("moved a from GPU 1 to the CPU: "), "{said}");
    assert!(said.contains(" through the host's memory, with a pause of "), "{said}");
    let [row] = &rows(state)[..] else { panic!("not one row") };
    assert!(row["gpuUuid"] == "cpu" && row["gpuIndex"].is_null(), "{row}");
    assert!(output(gpushare("explain", state).arg("a")).contains("OnCpu"));
    assert_eq!(machine.scrape().one("cpu_memory_granted_bytes", &[]), (64 * MI) as f64);

    let said = output(&mut moving(state, "a --from cpu --to 0"));
    assert!(said.starts_with("moved a from the CPU to GPU 0: "), "{said}");
    assert_eq!(tenant.first.word_at(secret), SECRET);
    let moves = |outcome| machine.scrape().one("node_moves_total", &[("outcome", outcome)]);
    assert_eq!(["Arrived", "Failed"].map(moves), [2.0, 0.0]);
}

#[test]
fn a_move_that_cannot_be_made_is_told_why() {
    let machine = Machine::new(3);
    let _tenants = [
        sandbox(&machine, "--name a --device 0"),
        sandbox(&machine, "--name wide --multi-gpu --gpus 2"),
    ];
    let state = machine.state_dir();
    for (words, status, cause) in [
        ("a", 2, "--to"),
        ("a --to gpu1", 2, "one GPU's index"),
        ("b --to 1", 1, "no tenant b; there are a, wide"),
        ("a --to 3", 1, "no GPU 3; its devices are 0, 1, 2, cpu"),
        ("a --from 1 --to 2", 1, "cannot move a to GPU 2: sandbox a is not on GPU-"),
        ("wide --to 0", 1, "name the one to leave with --from"),
        ("wide --from 1 --to 2", 1, "among its GPUs already"),
    ] {
        let done = moving(state, words).output().unwrap();
        let said = String::from_utf8_lossy(&done.stderr);
        assert!(done.status.code() == Some(status) && said.contains(cause), "{words}: {done:?}");
        assert!(done.stdout.is_empty(), "{words}: {done:?}");
    }
}

#[test]
fn a_daemon_that_is_killed_during_a_move_leaves_the_sandbox_whole_and_in_one_place() {
    let mut machine = Machine::new(2);
    let mut tenant = sandbox(&machine, "--name a");
    let (secret, state) = (hide_secret(&mut tenant.first), machine.state_dir().to_owned());
    let is_moving =
        || fs::read_to_string(state.join("tenants/a/grant.json")).unwrap().contains("moving");
    let mut here = 0;
    for delay in [0, 10, 40, 160] {
        let mut command = moving(&state, &format!("a --to {}", 1 - here));
        let mut command = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the move began", || is_moving() || command.try_wait().unwrap().is_some());
        std::thread::sleep(Duration::from_millis(delay));
        machine.kill_daemon();
        command.wait().unwrap();
        assert_eq!(tenant.first.word_at(secret), SECRET);

        machine.start_daemon();
        eventually("the move is settled", || !is_moving());
        let granted = machine.scrape().all("gpu_tenants", &[]);
        assert_eq!(granted.iter().sum::<f64>(), 1.0);
        here = granted.iter().position(|&tenants| tenants == 1.0).unwrap();
        assert_eq!(tenant.first.word_at(secret), SECRET);
        tenant.cuda().computes();
        let mut outsider = machine.outsider();
        eventually("the other GPU is empty", || outsider.nvml_used(1 - here as u32) == 0);
    }
}

#[test]
fn a_busy_elastic_sandbox_borrows_a_gpu_and_gives_it_to_a_newcomer() {
    let machine = Machine::new(2);
    let mut tenant = sandbox(&machine, "--name a --device 0 --multi-gpu --elastic");
    let (secret, mut worker) = (hide_secret(&mut tenant.first), Worker::of(&tenant));
    let borrowed = || machine.scrape().one("tenant_borrowed_gpus", &[]);
    (0..200).for_each(|_| worker.launch(0, 100));
    eventually("a GPU is lent", || borrowed() == 1.0);
    let rows = rows(machine.state_dir());
    assert!(rows[1]["gpuIndex"] == 1 && rows[1]["status"] == "Borrowed", "{rows:?}");

    let mut newcomer = machine.tenant("--memory 79Gi --device 1");
    newcomer.first.context();
    assert_eq!(borrowed(), 0.0);
    ok!(newcomer.first, "cuMemAlloc_v2 [] {}", 78 * crate::GI);
    assert_eq!(tenant.first.word_at(secret), SECRET);
}

#[test]
fn a_sandbox_under_a_private_daemon_moves_too() {
    let state = tempfile::tempdir().unwrap();
    let mut run = gpushare("run", state.path());
    run.args("--simulate h100:2 --isolation sandbox --memory 64Mi --name a --".split(' '));
    let mut probe = Probe::start(run.arg(&*PROGRAM));
    let secret = hide_secret(&mut probe);
    assert!(
        output(&mut moving(state.path(), "a --to 1")).starts_with("moved a from GPU 0 to GPU 1")
    );
    assert_eq!(probe.word_at(secret), SECRET);
    assert!(probe.finish().success());
}

#[test]
fn a_sandbox_runs_on_the_cpu_of_a_machine_whose_driver_does_not_load() {
    // The first driver on the search path is the one used, whatever this machine has.
    let (driver, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        fs::write(driver.path().join(name), "").unwrap();
    }
    let run = |flags: &str| {
        let mut run = gpushare("run", state.path());
        run.env("LD_LIBRARY_PATH", driver.path()).args(["--isolation=sandbox", "--memory=64Mi"]);
        run.args(flags.split_whitespace()).arg("--").arg(&*PROGRAM);
        run
    };
    let computes = |mut run| {
        let mut probe = Probe::start(&mut run);
        probe.context();
        probe.computes();
        assert!(probe.finish().success());
    };
    let refusal = |mut run: Command| String::from_utf8(run.output().unwrap().stderr).unwrap();
    assert!(refusal(run("")).contains("driver does not answer"));
    computes(run("--device cpu"));

    let mut node = gpushare("node", state.path());
    let mut node = node
        .args(["--cpu-only", "--cpu-memory=64Mi"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the daemon listens", || state.path().join("control").exists());
    let outcome = std::panic::catch_unwind(|| {
        assert!(refusal(run("")).contains("no GPU; add --isolation sandbox --device cpu"));
        computes(run("--device cpu"));
    });
    node.kill().unwrap();
    node.wait().unwrap();
    outcome.unwrap();
}
