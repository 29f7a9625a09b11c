//! What `gpushare run` and `gpushare node` say to bad input, and what they pass on.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use gpushare_testkit::output;
use rustix::process::{Pid, Signal, kill_process};

use crate::machine::{Machine, gpushare};
use crate::probe::{PROGRAM, Probe, eventually};

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let done = command.output().unwrap();
    let said = String::from_utf8_lossy(&done.stderr);
    assert!(matches!(done.status.code(), Some(2 | 125)), "{command:?}: {}", done.status);
    assert!(done.stdout.is_empty(), "{command:?} ran");
    assert!(words.iter().all(|word| said.contains(word)), "{command:?}: {said}");
}

/// `gpushare run` with a daemon of its own.
fn alone(state_dir: &Path, flags: &str) -> Command {
    let mut run = gpushare("run", state_dir);
    run.args(flags.split_whitespace()).arg("--");
    run
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[test]
fn a_bad_flag_is_named_with_its_mend_before_anything_is_made() {
    let root = tempfile::tempdir().unwrap();
    for (flags, words) in [
        ("--memory 4096", ["--memory", "write 4096Mi"]),
        ("--memory 500m", ["--memory", "write 500Mi"]),
        ("--memory 0", ["--memory", "such as 4Gi"]),
        ("--memory -1Gi", ["--memory", "such as 4Gi"]),
        ("--memory 4GB", ["--memory", "write 4Gi"]),
        ("--memory 4Gi --compute 60:30", ["--compute", "limit"]),
        ("--memory 4Gi --compute -5", ["--compute", "0 to 100"]),
        ("--memory 4Gi --priority urgent", ["--priority", "High, Normal or Low"]),
        ("--memory 4Gi --bounds on", ["--bounds", "None, Check or Mask"]),
        ("--memory 4Gi --max-wait 20", ["--max-wait", "such as 20ms"]),
        ("--memory 4Gi --max-wait 1ms", ["--max-wait", "from 2ms to 10s"]),
        ("--memory 4Gi --gpus 0", ["--gpus", "from 1 to 16"]),
        ("--memory 4Gi --gpus 0.5", ["--gpus", "--memory and --compute ask for a part"]),
        ("--memory 4Gi --isolation vm", ["--isolation", "Process or Sandbox"]),
        ("--memory 4Gi --isolation Sandbox --bounds none", ["fenced", "--bounds check or mask"]),
        ("--memory 4Gi --isolation sandbox --gpus 2", ["one GPU", "leave out --gpus"]),
        ("--memory 31Mi --isolation sandbox", ["at least 32Mi", "--memory"]),
        ("--memory 4Gi --kernel-timeout 1s", ["--kernel-timeout", "add --isolation sandbox"]),
        ("--memory 4Gi --kernel-timeout 2m", ["--kernel-timeout", "such as 10s"]),
        ("--memory 4Gi --kernel-timeout 61s", ["--kernel-timeout", "from 100ms to 60s"]),
        ("--memory 4Gi --multi-gpu", ["only a sandbox", "add --isolation sandbox"]),
        ("--memory 4Gi --isolation sandbox --elastic", ["--elastic", "add --multi-gpu"]),
        ("--memory 4Gi --device-policy least-busy", ["--device-policy", "add --multi-gpu"]),
        ("--memory 4Gi --device-policy fastest", ["--device-policy", "FastestSource"]),
        ("--memory 4Gi --device 0,1", ["--device", "one GPU's index"]),
        ("--memory 4Gi --device 0 --gpus 2", ["--device names one", "--gpus is 2"]),
        ("--memory 4Gi --device CPU", ["on the CPU", "add --isolation sandbox"]),
        ("--memory 4Gi --name ../other", ["--name", "letters, digits"]),
        ("--memory 4Gi --name=", ["--name", "letters, digits"]),
        ("--memory 4Gi --simulate a100", ["--simulate", "h100"]),
    ] {
        assert_refused(alone(&root.path().join("state"), flags).arg("echo"), &words);
    }
    assert_refused(
        alone(&root.path().join("a b"), "--memory 4Gi").arg("echo"),
        &["--state-dir", "without spaces"],
    );
    assert!(is_empty(root.path()));
}

#[test]
fn what_the_machine_cannot_give_is_refused_and_leaves_nothing() {
    let machine = Machine::new(2);
    let _tenant = machine.tenant("--memory 60Gi --compute 80 --gpus 2 --name big");
    for (flags, words) in [
        ("--memory 4Gi --gpus 3", ["--gpus is 3", "has 2"]),
        ("--memory 4Gi --device 2", ["no GPU 2", "are 0, 1, cpu"]),
        ("--memory 1Pi --isolation sandbox --device cpu", ["cpu has", "Lower --memory"]),
        ("--memory 20Gi", ["19.53Gi of memory left", "Lower --memory"]),
        ("--memory 4Gi --compute 21", ["20% of its time left", "--compute"]),
        ("--memory 4Gi --name big", ["big is running", "--name"]),
        ("--memory 4Gi --simulate h100:4", ["h100:2", "leave out --simulate"]),
    ] {
        assert_refused(machine.run(flags).arg("echo"), &words);
        assert_eq!(machine.tenant_names(), ["big"]);
    }
    let state = tempfile::tempdir().unwrap();
    let mut too_large = alone(state.path(), "--simulate h100 --memory 80Gi");
    assert_refused(too_large.arg("echo"), &["79.53Gi of memory left", "--memory"]);
    assert!(is_empty(state.path()));
}

#[test]
fn a_driver_that_does_not_load_is_never_replaced_by_the_simulator() {
    // The first driver on the search path is the one used, whatever this machine has.
    let (driver, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        fs::write(driver.path().join(name), "").unwrap();
    }
    let mut run = alone(state.path(), "--memory 4Gi");
    for command in [run.arg("echo"), &mut gpushare("node", state.path())] {
        let words = ["driver does not answer", "libnvidia-ml.so.1", "--simulate h100"];
        assert_refused(command.env("LD_LIBRARY_PATH", driver.path()), &words);
        assert!(is_empty(state.path()));
    }
}

#[test]
fn a_second_daemon_is_refused_and_changes_nothing() {
    let machine = Machine::new(2);
    let mut second = gpushare("node", machine.state_dir());
    assert_refused(
        second.args(["--simulate", "h100"]),
        &["another gpushare daemon", "--state-dir"],
    );
    machine.tenant("--memory 4Gi --gpus 2").cuda();
}

#[test]
fn streams_status_and_signals_pass_through_with_or_without_a_daemon() {
    let (machine, state) = (Machine::new(1), tempfile::tempdir().unwrap());
    for state_dir in [machine.state_dir(), state.path()] {
        let run = || alone(state_dir, "--simulate h100:1 --memory 4Gi");
        let shell = |script: &str| {
            let mut run = run();
            run.args(["sh", "-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
            run.stderr(Stdio::piped()).spawn().unwrap()
        };
        let mut echo = shell("cat; echo grumble >&2; exit 7");
        echo.stdin.take().unwrap().write_all(b"words").unwrap();
        let done = echo.wait_with_output().unwrap();
        assert_eq!((done.status.code(), &done.stdout[..]), (Some(7), &b"words"[..]));
        let said = String::from_utf8_lossy(&done.stderr);
        assert!(said.contains("simulated") && said.ends_with("\ngrumble\n"), "{said}");

        assert_eq!(shell("kill -KILL $$").wait().unwrap().signal(), Some(9));
        assert_eq!(run().arg("/no/such/program").output().unwrap().status.code(), Some(127));
        assert_eq!(run().arg("/").output().unwrap().status.code(), Some(126));

        for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::USR1] {
            let mut waiting = shell(&format!(
                "trap 'exit 42' {}; echo; while :; do sleep 0.01; done",
                signal.as_raw()
            ));
            BufReader::new(waiting.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
            kill_process(Pid::from_child(&waiting), signal).unwrap();
            assert_eq!(waiting.wait().unwrap().code(), Some(42), "{signal:?}");
        }
    }
    assert!(is_empty(state.path()) && machine.tenant_names().is_empty());
}

#[test]
fn the_command_inherits_the_callers_limits_and_ignored_signals() {
    let state = tempfile::tempdir().unwrap();
    let run = alone(state.path(), "--simulate h100 --memory 4Gi");
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -Sn 200; trap '' HUP; exec "$@""#, "sh"]);
    shell.arg(run.get_program()).args(run.get_args());
    assert_eq!(output(shell.args(["sh", "-c", "kill -HUP $$; ulimit -Sn"])), "200\n");
}

#[test]
fn room_is_free_for_the_next_run_as_soon_as_one_ends() {
    let machine = Machine::new(1);
    for _ in 0..10 {
        let mut run = machine.run("--memory 79Gi --compute 100 --name same");
        let mut probe = Probe::start(run.arg(&*PROGRAM));
        probe.context();
        assert!(probe.finish().success());
        assert_eq!(machine.tenant_names(), [""; 0]);
    }
}

#[test]
fn a_tenant_lasts_as_long_as_a_process_that_it_left_on_the_gpu() {
    let machine = Machine::new(1);
    let mut tenant = machine.tenant("--memory 4Gi --name lasting");
    let mut left_behind = tenant.cuda();
    assert!(tenant.first.finish().success());
    assert_eq!(machine.tenant_names(), ["lasting"]);
    left_behind.kill();
    eventually("the tenant ends", || machine.tenant_names().is_empty());
}
