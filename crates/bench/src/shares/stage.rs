//! A daemon and its GPUs, on which a set of tenants runs under gpushare or under a baseline.

use std::ffi::OsStr;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use super::credits;
use super::measure::{Batch, Record, Request};
use super::processes::Processes;
use super::tenant::Tenant;

/// Room for a context.
pub const QUOTA: u64 = 1 << 30;
pub const SANDBOX: &str = "--isolation=sandbox";
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Time for tenants to hear of the start, and to set their clocks on an idle device.
const NOTICE: Duration = Duration::from_millis(50);
const NOTICE_EACH: Duration = Duration::from_millis(3);
const CALIBRATION_SECONDS: f64 = 0.2;
/// Beyond this many devices' worth of work on one device, the tenants' count is not true.
const MOST_COUNTED: f64 = 1.03;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Gpushare,
    Sandbox,
    /// Straight on the driver.
    None,
    /// Straight on the driver, with a token for each launch.
    Credits,
}

#[derive(Deserialize)]
pub struct Gpu {
    pub name: String,
    pub cuda_free: u64,
}

pub struct Stage {
    pub daemon: Processes,
    pub metrics: SocketAddr,
    pub gpus: Vec<Gpu>,
    pub simulated: bool,
    /// Seconds of device time that starting a kernel takes, in a stream and in a graph. A kernel
    /// cannot count them itself, and they are a tenth of a short one.
    pub launch_gaps: [f64; 2],
    programs: PathBuf,
    state: TempDir,
}

/// Tenants that have been told when to start. They stay, idle, until this is dropped.
pub struct Running {
    start: Instant,
    seconds: f64,
    batch_gaps: Vec<f64>,
    processes: Processes,
    inputs: Vec<ChildStdin>,
}

#[derive(Deserialize)]
struct Reported {
    batches: Vec<[f64; 2]>,
    requests: Vec<[f64; 2]>,
}

impl Stage {
    /// Only a daemon, with these flags. It is enough for commands that count their own work.
    pub fn bare(flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self> {
        let (programs, state) = (env::current_exe()?.with_file_name(""), tempfile::tempdir()?);
        let mut node = Command::new(programs.join("gpushare"));
        node.args(["node", "--metrics=127.0.0.1:0", "--state-dir"]).arg(state.path());
        node.args(flags);
        let mut daemon = Processes::start([node])?;
        let hint = "cannot start the daemon; without a GPU, pass --simulate";
        let metrics = loop {
            let line = daemon.lines(PATIENCE).context(hint)?.remove(0);
            if let Some(url) = line.strip_prefix("metrics at http://") {
                break url.trim().trim_end_matches("/metrics").parse()?;
            }
        };
        while !daemon.lines(PATIENCE).context(hint)?[0].starts_with("ready") {}
        let (gpus, simulated) = (Vec::new(), state.path().join("simulated").exists());
        Ok(Self { daemon, metrics, gpus, simulated, launch_gaps: [0.0; 2], programs, state })
    }

    /// With this many simulated GPUs, or else with the machine's.
    pub fn new(simulate: Option<usize>) -> Result<Self> {
        let mut stage = Self::bare(simulate.map(|count| format!("--simulate=h100:{count}")))?;
        let info = stage.native().arg("info").output().context("cannot run gpushare-workload")?;
        ensure!(info.status.success(), "{}", String::from_utf8_lossy(&info.stderr));
        let gpus = serde_json::Deserializer::from_slice(&info.stdout).into_iter();
        stage.gpus = gpus.collect::<Result<_, _>>()?;
        let short = Tenant::busy(0, 20);
        stage.launch_gaps =
            [stage.launch_gap(short)?, stage.launch_gap(short.graphs_of(short.batch))?];
        Ok(stage)
    }

    /// Runs the tenants together on the first GPU.
    pub fn run(&self, tenants: &[Tenant], control: Control, seconds: f64) -> Result<Vec<Record>> {
        // Given one GPU each, they would be kept apart.
        let mut running = self.start(tenants, control, self.gpus.len(), seconds)?;
        let records = match control {
            Control::Credits => running.records_on_credits(tenants)?,
            Control::Gpushare | Control::Sandbox | Control::None => running.records()?,
        };
        let batches = || records.iter().flat_map(|record| &record.batches);
        let work: f64 = batches().map(|batch| batch.work).sum();
        let span = batches().map(|batch| batch.ended).fold(seconds, f64::max);
        ensure!(
            work <= span * MOST_COUNTED,
            "tenants counted {work:.3} s of work in {span:.3} s, so their count is not true here"
        );
        Ok(records)
    }

    pub fn start(
        &self,
        tenants: &[Tenant],
        control: Control,
        gpus_each: usize,
        seconds: f64,
    ) -> Result<Running> {
        let mut processes = Processes::start(tenants.iter().map(|tenant| {
            let under = |flag: String| {
                let mut run = self.under_gpushare(tenant.grant_flags().into_iter().chain([flag]));
                run.arg(self.programs.join("gpushare-workload"));
                run
            };
            let mut command = match control {
                Control::Gpushare => under(format!("--gpus={gpus_each}")),
                Control::Sandbox => under(SANDBOX.into()),
                Control::None | Control::Credits => self.native(),
            };
            command.args(["load", &format!("--seconds={seconds}")]).args(tenant.load_flags());
            command.args(self.simulated.then_some("--long-naps"));
            command.args((control == Control::Sandbox).then_some("--copied"));
            command.args((control == Control::Credits).then_some("--tokens"));
            command
        }))?;
        processes.lines(PATIENCE).context("a tenant did not start")?;
        let notice = NOTICE + NOTICE_EACH * tenants.len() as u32;
        let (unix_start, start) = (UNIX_EPOCH.elapsed()? + notice, Instant::now() + notice);
        let (inputs, line) = (processes.inputs(), format!("{}\n", unix_start.as_secs_f64()));
        inputs.iter().try_for_each(|mut input| input.write_all(line.as_bytes()))?;
        let gap =
            |tenant: &Tenant| self.launch_gaps[usize::from(tenant.graph)] * f64::from(tenant.batch);
        let batch_gaps = tenants.iter().map(gap).collect();
        Ok(Running { start, seconds, batch_gaps, processes, inputs })
    }

    fn launch_gap(&self, tenant: Tenant) -> Result<f64> {
        // A busy host may keep the tenant from its first, short chance.
        for seconds in [CALIBRATION_SECONDS, 10.0 * CALIBRATION_SECONDS] {
            if let Some(gap) = self.run(&[tenant], Control::None, seconds)?[0].least_gap() {
                return Ok(gap / f64::from(tenant.batch));
            }
        }
        anyhow::bail!("a lone tenant completed next to nothing; is the GPU or the host in use?")
    }

    fn native(&self) -> Command {
        let mut workload = Command::new(self.programs.join("gpushare-workload"));
        if self.simulated {
            workload.env("LD_LIBRARY_PATH", self.state.path().join("simulated"));
        }
        // So that the first GPU is the daemon's first.
        workload.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").env_remove("CUDA_VISIBLE_DEVICES");
        workload
    }

    /// The program and its arguments are to follow.
    pub fn under_gpushare(&self, flags: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut run = self.gpushare("run");
        run.args(flags).arg(format!("--memory={QUOTA}")).arg("--");
        run
    }

    /// On the driver in this folder, or else on the simulated one. The daemon then starts none.
    pub fn start_broker(&self, driver: Option<&Path>) -> Result<Processes> {
        let mut broker = self.gpushare("broker");
        broker.arg("--driver").arg(driver.unwrap_or(&self.state.path().join("simulated")));
        let (mut broker, began) = (Processes::start([broker])?, Instant::now());
        while !self.state.path().join("broker/socket").exists() {
            ensure!(
                began.elapsed() < PATIENCE,
                "the broker did not start: {}",
                broker.complaints()
            );
            thread::sleep(NOTICE_EACH);
        }
        Ok(broker)
    }

    pub fn gpushare(&self, task: &str) -> Command {
        let mut gpushare = Command::new(self.programs.join("gpushare"));
        gpushare.args([task, "--state-dir"]).arg(self.state.path());
        gpushare
    }
}

impl Running {
    /// What `gpushare run` calls each.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.processes.ids().map(|id| format!("run-{id}"))
    }

    pub fn sleep_until(&self, seconds: f64) {
        thread::sleep((self.start + Duration::from_secs_f64(seconds)) - Instant::now());
    }

    /// Waits for all to finish their work.
    pub fn records(&mut self) -> Result<Vec<Record>> {
        let lines = self.processes.lines(Duration::from_secs_f64(self.seconds) + PATIENCE);
        let record = |(line, gap): (&String, &f64)| {
            let Reported { batches, requests } = serde_json::from_str(line)?;
            let batch = |[ended, held]: [f64; 2]| Batch { ended, work: held + gap };
            let request = |[arrived, latency]: [f64; 2]| Request { arrived, latency };
            Ok(Record {
                batches: batches.into_iter().map(batch).collect(),
                requests: requests.into_iter().map(request).collect(),
            })
        };
        lines.context("a tenant did not finish")?.iter().zip(&self.batch_gaps).map(record).collect()
    }

    fn records_on_credits(&mut self, tenants: &[Tenant]) -> Result<Vec<Record>> {
        self.sleep_until(0.0);
        let end = self.start + Duration::from_secs_f64(self.seconds);
        if let Err(error) = credits::deal(tenants, &self.inputs, end) {
            // A tenant has failed. The others end with their input, and then it can be quoted.
            self.inputs.clear();
            return self.records().and(Err(error));
        }
        self.records()
    }
}
