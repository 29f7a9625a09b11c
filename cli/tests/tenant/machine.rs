//! A state directory with its daemon, and tenants on it.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use gpushare_node::{Devices, Node};
use gpushare_testkit::metrics::Scrape;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::probe::{PROGRAM, Probe, eventually, ok};

const CPU_ONLY: &str = "--cpu-only";

pub struct Machine {
    daemon: Option<Child>,
    metrics: Option<SocketAddr>,
    /// The flag that gives the daemon its devices.
    devices: String,
    state: TempDir,
}

pub struct Tenant {
    /// The command of its `gpushare run`.
    pub first: Probe,
    pub directory: PathBuf,
}

pub fn gpushare(subcommand: &str, state_dir: &Path) -> Command {
    gpushare_testkit::built(&gpushare_testkit::LIBRARIES);
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpushare"));
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command.arg(subcommand).arg("--state-dir").arg(state_dir);
    command
}

impl Machine {
    pub fn new(gpus: u32) -> Self {
        Self::simulating(&format!("h100:{gpus}"))
    }

    pub fn simulating(spec: &str) -> Self {
        Self::with(format!("--simulate={spec}"))
    }

    /// It has no driver, and its sandboxes run on the CPU.
    pub fn without_gpus() -> Self {
        Self::with(CPU_ONLY.into())
    }

    fn with(devices: String) -> Self {
        let state = tempfile::tempdir().unwrap();
        let mut machine = Self { daemon: None, metrics: None, devices, state };
        machine.start_daemon();
        machine
    }

    pub fn state_dir(&self) -> &Path {
        self.state.path()
    }

    pub fn start_daemon(&mut self) {
        let mut node = gpushare("node", self.state_dir());
        let log = fs::File::create(self.state_dir().join("log")).unwrap();
        node.args(["--metrics=127.0.0.1:0", &self.devices]);
        node.stdout(Stdio::piped()).stderr(log);
        let daemon = self.daemon.insert(node.spawn().unwrap());
        let mut lines = BufReader::new(daemon.stdout.as_mut().unwrap()).lines();
        let address = |line: String| {
            line.split('/').nth(2).filter(|_| line.starts_with("metrics"))?.parse().ok()
        };
        self.metrics = lines.find_map(|line| address(line.unwrap()));
        assert!(lines.any(|line| line.unwrap().contains("ready")), "the daemon did not start");
    }

    pub fn scrape(&self) -> Scrape {
        Scrape::of(self.metrics.unwrap())
    }

    /// Waits for the daemon to log a line with `text`, and returns what follows that.
    pub fn logged(&self, text: &str) -> String {
        let mut rest = None;
        eventually(&format!("the daemon to log {text:?}"), || {
            let log = fs::read_to_string(self.state_dir().join("log")).unwrap();
            rest = log
                .split_inclusive('\n')
                .find_map(|line| Some(line.strip_suffix('\n')?.split_once(text)?.1.to_owned()));
            rest.is_some()
        });
        rest.unwrap()
    }

    pub fn kill_daemon(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            daemon.kill().unwrap();
            daemon.wait().unwrap();
        }
    }

    /// Puts a daemon in this process in place of `gpushare node`, to do what only the plugin asks for.
    pub fn take_over(&mut self) -> Node {
        self.kill_daemon();
        let nvml = self.state_dir().join("simulated/libnvidia-ml.so.1");
        let node = Node::start(self.state_dir(), Devices::open(&nvml).unwrap()).unwrap();
        node.keep_clear(&[]);
        node
    }

    /// Does `work` while the daemon is stopped.
    pub fn stalled(&self, work: impl FnOnce()) {
        let daemon = Pid::from_child(self.daemon.as_ref().unwrap());
        stop(daemon);
        work();
        kill_process(daemon, Signal::CONT).unwrap();
    }

    /// `gpushare run` with these flags, up to its command.
    pub fn run(&self, flags: &str) -> Command {
        let mut run = gpushare("run", self.state_dir());
        run.args((self.devices == CPU_ONLY).then_some("--device=cpu"));
        run.args(flags.split_whitespace()).arg("--");
        run
    }

    pub fn tenant(&self, flags: &str) -> Tenant {
        let first = Probe::start(self.run(flags).arg(&*PROGRAM));
        let mut tenant = Tenant { first, directory: PathBuf::new() };
        let command = tenant.command();
        let (_, path) = command.get_envs().find(|&(name, _)| name == "LD_LIBRARY_PATH").unwrap();
        let shims = std::env::split_paths(path.unwrap()).next().unwrap();
        tenant.directory = shims.parent().unwrap().into();
        tenant
    }

    pub fn tenant_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state_dir().join("tenants")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    /// A process outside every tenant, with the driver's own NVML.
    pub fn outsider(&self) -> Probe {
        let mut probe = Probe::start(Command::new(&*PROGRAM).env_clear());
        ok!(probe, "open {}/simulated/libnvidia-ml.so.1", self.state_dir().display());
        probe
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.kill_daemon();
    }
}

impl Tenant {
    /// The probe, with the environment that `gpushare run` gave its command.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&*PROGRAM);
        command.env_clear();
        for entry in fs::read(self.first.proc("environ")).unwrap().split(|&byte| byte == 0) {
            if let Some(at) = entry.iter().position(|&byte| byte == b'=') {
                command.env(OsStr::from_bytes(&entry[..at]), OsStr::from_bytes(&entry[at + 1..]));
            }
        }
        command
    }

    pub fn process(&self) -> Probe {
        Probe::start(&mut self.command())
    }

    /// A further process, with a context.
    pub fn cuda(&self) -> Probe {
        let mut probe = self.process();
        probe.context();
        probe
    }
}

/// Returns once our child has stopped.
pub fn stop(child: Pid) {
    kill_process(child, Signal::STOP).unwrap();
    waitid(WaitId::Pid(child), WaitIdOptions::STOPPED).unwrap();
}
