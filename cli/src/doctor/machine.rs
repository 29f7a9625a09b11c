//! The checks of a machine without Kubernetes.

use std::path::Path;

use gpushare_node::layout::{LIBCUDA, LIBNVML};
use gpushare_node::{Devices, UnknownExports};
use gpushare_units::Bytes;
use gpushare_usage::{Broker, Report};

use super::nodes::old_driver;
use crate::device::Device;
use crate::finding::{Finding, Level};
use crate::live::Local;
use crate::terminal::{counted, shown};
use crate::{BUNDLE, host};

/// More than a desktop or the driver's own bookkeeping takes.
const NOTABLE_MEMORY: Bytes = Bytes::gib(1);

pub fn examine(local: &Local) -> Vec<Finding> {
    let reports = local.reports();
    let is_simulated = reports.iter().flatten().any(|report| report.simulated);
    let mut findings = match host::driver() {
        Ok(folder) => driver(&folder),
        Err(_) if is_simulated => {
            vec![Level::Warning.of("Driver", "there is none, and the daemon's GPUs are SIMULATED")]
        }
        Err(_) if reports.iter().flatten().any(|report| report.gpus.is_empty()) => {
            vec![Level::Warning.of("Driver", "there is none, and sandboxes run only on the CPU")]
        }
        Err(error) => {
            let cause = error.to_string();
            let finding =
                Level::Failure.of("Driver", cause.split(". Install").next().unwrap_or_default());
            vec![finding.mend("install it, or simulate a GPU with `gpushare node --simulate h100`")]
        }
    };
    let state_dir = shown(&local.0);
    match reports {
        Err(error) => findings.push(Level::Failure.with_mend("Daemon", &format!("{error:#}"))),
        Ok(reports) => {
            let tenants =
                counted(reports.iter().map(|report| report.tenants.len()).sum(), "tenant");
            let (message, mend) = match (local.has_shared_daemon(), reports.len()) {
                (true, 1) => (format!("it serves {tenants} in {state_dir}"), None),
                (true, _) => (
                    "commands that are older than it have private ones, unknown to it".into(),
                    Some("start them again"),
                ),
                (false, _) => (
                    format!(
                        "none runs in {state_dir}, so each `gpushare run` knows of no other \
                             ({tenants} now)"
                    ),
                    Some("to share a GPU among commands, start `gpushare node` first"),
                ),
            };
            findings.push(match mend {
                Some(mend) => Level::Warning.of("Daemon", message).mend(mend),
                None => Level::Ok.of("Daemon", message),
            });
            findings.extend(reports.iter().flat_map(troubles));
        }
    }
    findings
}

fn driver(folder: &Path) -> Vec<Finding> {
    let works = match Devices::open(&folder.join(LIBNVML)) {
        Ok(devices) => {
            let (version, gpus) = (devices.driver_version(), counted(devices.gpus().len(), "GPU"));
            let sound =
                || Level::Ok.of("Driver", format!("{version} in {}, with {gpus}", shown(folder)));
            old_driver(version).map_or_else(sound, |old| Level::Failure.with_mend("Driver", &old))
        }
        Err(error) => Level::Failure
            .of("Driver", error.to_string())
            .mend("get nvidia-smi to work; after an upgrade of the driver, that takes a restart"),
    };
    let exports = match UnknownExports::of(&folder.join(LIBCUDA), BUNDLE) {
        Ok(None) => Level::Ok.of("Exports", "gpushare knows every call of the driver"),
        Ok(Some(unknown)) => Level::Warning.with_mend("Exports", &unknown.to_string()),
        Err(error) => Level::Failure.with_mend("Exports", &error.to_string()),
    };
    vec![works, exports]
}

fn broker(device: &str, Broker { up, problem, restarts }: &Broker) -> Finding {
    match (problem, restarts) {
        (Some(problem), _) => Level::Failure.with_mend("Broker", &problem.message),
        (None, 1..) => Level::Warning
            .of("Broker", format!("it has restarted {restarts} time(s) under the sandboxes of {device}"))
            .mend("the daemon's log names the likely cause, and broker.log in the state directory has the rest"),
        (None, 0) if *up => Level::Ok.of("Broker", format!("it serves the sandboxes of {device}")),
        (None, 0) => Level::Unknown.of("Broker", format!("it is starting on {device}")),
    }
}

fn troubles(report: &Report) -> Vec<Finding> {
    let mut found = Vec::new();
    for gpu in report.devices() {
        let fault = gpu.fault.iter().map(|fault| format!("GPU {}: {}", gpu.index, fault.message));
        found.extend(fault.map(|text| Level::Failure.with_mend("Health", &text)));
        found.extend(gpu.broker.as_ref().map(|it| broker(&Device::named(gpu.uuid, gpu.index), it)));
        found.extend(gpu.unattributed.filter(|&bytes| bytes >= NOTABLE_MEMORY).map(|bytes| {
            let message = format!("{bytes} of GPU {} is held outside its daemon", gpu.index);
            let mend = "quotas may not fit beside it, so find the process with nvidia-smi, and \
                        end it or start it under `gpushare node` and `run`";
            Level::Warning.of("Memory", message).mend(mend)
        }));
    }
    found.extend(report.hub.as_ref().map(|it| broker("virtual GPUs", it)));
    for tenant in &report.tenants {
        let breach =
            tenant.breach.iter().map(|breach| format!("{}: {}", tenant.id, breach.message));
        found.extend(breach.map(|text| Level::Failure.with_mend("Tenant", &text)));
    }
    found
}
