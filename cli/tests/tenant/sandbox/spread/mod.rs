//! One virtual GPU over several: programs cannot tell, and their kernels spread.

mod elastic;
mod faults;
mod overlap;
mod random;

use std::fmt::Display;
use std::fs;

use gpushare_testkit::output;
use serde_json::Value;

use super::*;
use crate::machine::gpushare;

pub const TWO_GPUS: &str = "--multi-gpu --gpus 2 --device-policy round-robin";
/// For a tenth of a second.
const NAPS: &str = "{ .reg .pred more; mov.u32 %word1, 100; NAP: nanosleep.u32 1000000;
    sub.u32 %word1, %word1, 1; setp.ne.u32 more, %word1, 0; @more bra NAP; }";

/// The index of each of a sandbox's GPUs, and whether that is borrowed.
fn gpus_of(machine: &Machine, name: &str) -> Vec<(u64, bool)> {
    let top = output(gpushare("top", machine.state_dir()).args(["-o", "json"]));
    let top: Value = serde_json::from_str(&top).unwrap();
    let own = top["items"].as_array().unwrap().iter().filter(|row| row["pod"] == name);
    own.map(|row| (row["gpuIndex"].as_u64().unwrap(), row["borrowed"] == true)).collect()
}

fn move_between(machine: &Machine, name: &str, from: &str, to: &str) -> Result<(), String> {
    let mut command = gpushare("move", machine.state_dir());
    let done = command.args([name, "--from", from, "--to", to]).output().unwrap();
    done.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&done.stderr).into())
}

/// The time of the machine's only sandbox, on each of its GPUs.
struct Clocks<'a>(&'a Machine, Vec<f64>);

impl<'a> Clocks<'a> {
    fn start(machine: &'a Machine) -> Self {
        Self(machine, machine.scrape().all("tenant_gpu_seconds_total", &[]))
    }

    /// Whether each GPU has had about as much work as one kernel that [`NAPS`].
    fn have_all_run(&self) -> bool {
        let now = Self::start(self.0).1;
        !now.is_empty() && now.iter().zip(&self.1).all(|(now, before)| now - before > 0.09)
    }
}

/// Returns once the simulator will obey it.
fn order_failure(machine: &Machine, gpu: impl Display, order: &str) -> PathBuf {
    let path = machine.state_dir().join(format!("simulated/simgpu{gpu}.fail"));
    fs::write(&path, order).unwrap();
    std::thread::sleep(Duration::from_millis(2));
    path
}

/// Its folder in `/proc`.
fn hub_of(machine: &Machine) -> PathBuf {
    let is_hub = |folder: &PathBuf| {
        let line = fs::read_to_string(folder.join("cmdline")).unwrap_or_default();
        line.contains("\0GPU-ffffffff-") && line.contains(machine.state_dir().to_str().unwrap())
    };
    fs::read_dir("/proc").unwrap().flatten().map(|it| it.path()).find(is_hub).unwrap()
}
