//! What holds a running tenant back, from its node's figures. No I/O.

use gpushare_api::names::fault;
use gpushare_usage::{Sandbox, Spread};

use super::knobs::Knobs;
use crate::finding::{Finding, Level};
use crate::live::Row;
use crate::terminal::counted;

/// Below this part of its life, waiting that has ended is not worth a mention.
const NOTABLE_PART: f64 = 0.05;

/// Each subject once, for the first of the tenant's GPUs that shows it.
pub fn findings(rows: &[Row], knobs: &Knobs) -> Vec<Finding> {
    let mut all = Vec::from_iter(on_cpu(rows).into_iter().chain(spread(rows)));
    // A borrower is meant to wait.
    let own = Vec::from_iter(rows.iter().filter(|row| !row.borrowed).cloned());
    let rows = &own[..];
    for row in rows {
        let found =
            [health(row), memory(row, knobs), time(row, knobs), bounds(row), sandbox(row, knobs)];
        for mut finding in found.into_iter().flatten() {
            if rows.len() > 1 {
                finding.message = format!("on {}, {}", row.device(), finding.message);
            }
            if all.iter().all(|known| known.subject != finding.subject) {
                all.push(finding);
            }
        }
    }
    let is_held =
        |row: &Row| row.is_throttled() || row.is_contended() || row.broker_problem().is_some();
    if !rows.iter().any(|row| is_held(row) || row.gpu_index.is_none()) {
        all.push(unhindered(rows));
    }
    all
}

fn on_cpu(rows: &[Row]) -> Option<Finding> {
    rows.iter().any(|row| row.gpu_index.is_none()).then(|| {
        Level::Warning
            .of("OnCpu", "its kernels run on the CPU, which is far slower than a GPU")
            .mend("`gpushare move` can put it on a GPU that has room")
    })
}

fn spread(rows: &[Row]) -> Option<Finding> {
    let tenant = &rows.first()?.tenant;
    let Spread { policy, elastic, loans, borrowed_seconds } = tenant.spread.as_ref()?;
    let own = counted(tenant.gpus.len(), "GPU");
    let mut message = format!(
        "it sees one GPU, whose kernels the policy {policy:?} spreads over {own} of its own"
    );
    if *elastic {
        message +=
            &format!(" and {} borrowed. Loans have given it {borrowed_seconds:.0} s", loans.len());
    }
    Some(Level::Ok.of("VirtualGpu", message))
}

fn health(row: &Row) -> Vec<Finding> {
    let fault = row.gpu.fault.as_ref().filter(|it| it.reason != fault::OTHER_PLUGIN);
    let problems = row.tenant.breach.iter().chain(fault).chain(row.broker_problem());
    problems.map(|it| Level::Failure.with_mend(&it.reason, &it.message)).collect()
}

fn memory(row: &Row, knobs: &Knobs) -> Vec<Finding> {
    let (memory, quota, mut found) = (row.totals.memory, row.memory_limit_bytes, Vec::new());
    if memory.refused_by_quota > 0 {
        let needed = memory.peak.saturating_add(memory.last_refused);
        let included =
            if row.tenant.sandbox.is_some() { "in whole chunks" } else { "contexts included" };
        let message = format!(
            "{} allocation(s) were refused, the last for {}. It holds {} of its quota of {quota}, \
             {included}, and has held {}",
            memory.refused_by_quota, memory.last_refused, memory.used, memory.peak
        );
        found.push(match needed > quota {
            true => knobs.raise_memory(
                Level::Failure.of("OutOfMemory", message),
                needed,
                Some(row.gpu.allocatable),
            ),
            false => Level::Ok.of("OutOfMemory", message + ". That would fit now"),
        });
    }
    if memory.refused_by_gpu > 0 {
        let stranger = row.gpu.unattributed.map(|it| format!("; {it} is in use by no tenant"));
        let message = format!(
            "{} allocation(s) within its quota failed because the GPU was full{}",
            memory.refused_by_gpu,
            stranger.unwrap_or_default()
        );
        let mend = "a larger quota will not help; have an admin look on the node, with nvidia-smi, \
                    for a process outside gpushare or over its quota";
        found.push(Level::Failure.of("GpuFull", message).mend(mend));
    }
    found
}

fn time(row: &Row, knobs: &Knobs) -> Vec<Finding> {
    let Row { request_percent: request, limit_percent: limit, gpu_percent: got, .. } = *row;
    let mut found = Vec::new();
    if row.is_throttled() {
        let message = format!(
            "it gets {got:.0}% of the GPU's time against its limit of {limit}%, and its work waits \
             {:.0}% of the time",
            row.held_by_limit_percent + row.held_by_contention_percent
        );
        found.push(knobs.raise_limit(
            Level::Warning.of("Throttled", message),
            request,
            (2 * limit).min(100),
        ));
    } else if row.is_contended() {
        found.push(contended(row, knobs));
    }
    if row.shortfall_percent >= 1.0 {
        let message = format!(
            "it gets {:.0} points less than its request of {request}%",
            row.shortfall_percent
        );
        let mend = "a neighbour's kernels run too long to be cut short, or the node's \
                    CPUs are overloaded; tell an admin";
        found.push(Level::Failure.of("Shortfall", message).mend(mend));
    }
    if let Some(goal) = row.tenant.compute.max_wait.filter(|_| row.totals.time.missed_waits > 0) {
        let message = format!(
            "it has waited longer than its maxWait of {goal} {} time(s)",
            row.totals.time.missed_waits
        );
        let mend = "raise its request or priority, or keep it from neighbours whose \
                    kernels are longer than that";
        found.push(Level::Warning.of("MissedWaits", message).mend(mend));
    }
    found
}

fn contended(row: &Row, knobs: &Knobs) -> Finding {
    let Row { request_percent: request, limit_percent: limit, gpu_percent: got, .. } = *row;
    let message = format!(
        "it gets {got:.0}% of the GPU's time with a request of {request}%, and waits {:.0}% of the time \
         for the GPU's {} other tenant(s)",
        row.held_by_contention_percent,
        row.gpu.granted.tenants.saturating_sub(1)
    );
    let finding = Level::Warning.of("Contended", message);
    let unreserved = 100u32.saturating_sub(row.gpu.granted.percent) as u8;
    match (request + unreserved).min(limit) {
        most if most > request && f64::from(most) > got + 1.0 => {
            knobs.raise_request(finding, most, limit)
        }
        _ => finding.mend(
            "this GPU has no more time to reserve; start it anew with a higher request, \
             to get another GPU",
        ),
    }
}

fn bounds(row: &Row) -> Vec<Finding> {
    let launches = row.tenant.launches.unwrap_or_default();
    let violations = (launches.violations > 0).then(|| {
        let others =
            if row.tenant.sandbox.is_some() { ", trapped or failed an assertion" } else { "" };
        let message = format!(
            "its kernels reached outside its memory{others} {} time(s)",
            launches.violations
        );
        Level::Failure
            .of("BoundsViolation", message)
            .mend("its log names the kernel and the address")
    });
    let unfenced = (launches.unfenced > 0).then(|| {
        let message = format!(
            "{} launch(es) ran without bounds checks, and {} with",
            launches.unfenced, launches.fenced
        );
        Level::Warning
            .of("Unfenced", message)
            .mend("`gpushare inspect` on its binary says which kernels, and why")
    });
    violations.into_iter().chain(unfenced).collect()
}

fn sandbox(row: &Row, knobs: &Knobs) -> Vec<Finding> {
    let Some(Sandbox { kernel_timeout, timeouts, restarts }) = row.tenant.sandbox else {
        return Vec::new();
    };
    let timeouts = (timeouts > 0).then(|| {
        let message =
            format!("{timeouts} kernel(s) were stopped after running for {kernel_timeout}");
        knobs.raise_timeout(Level::Failure.of("KernelTimeout", message))
    });
    let restarts = (restarts > 0).then(|| {
        let message = format!(
            "its GPU's broker has restarted {restarts} time(s), which failed any process that was using CUDA"
        );
        let mend = "start those again; the node daemon's log names the likely cause, which may be a neighbour";
        Level::Warning.of("BrokerRestarted", message).mend(mend)
    });
    timeouts.into_iter().chain(restarts).collect()
}

fn unhindered(rows: &[Row]) -> Finding {
    let most = |of: fn(&Row) -> f64| rows.iter().map(of).fold(0.0, f64::max);
    let got = most(|row| row.gpu_percent);
    let mut message = format!("its work hardly waits for the GPU, of whose time it uses {got:.0}%");
    if got < 80.0 {
        message += ". If it is slow, look at what else it waits for: its CPU, input or network";
    }
    let by_limit = most(|row| row.totals.time.held_by_limit_seconds);
    let by_others = most(|row| row.totals.time.held_by_contention_seconds);
    if by_limit + by_others >= (NOTABLE_PART * most(|row| row.age_seconds)).max(1.0) {
        message += &format!(
            ". Earlier it waited {by_limit:.0} s for its limit, and {by_others:.0} s for others"
        );
    }
    Level::Ok.of("NotThrottled", message)
}

#[cfg(test)]
mod tests {
    use gpushare_units::Bytes;
    use gpushare_usage::{Broker, Problem, Report};

    use super::*;
    use crate::explain::knobs::tests::knobs;
    use crate::live::{borrowing, report, rows};

    fn explained(report: Report) -> Vec<Finding> {
        let knobs = knobs(serde_json::json!({"memory": "4Gi", "compute": {"limitPercent": 25}}));
        findings(&rows(&[], &[report]), &knobs)
    }

    #[test]
    fn a_refused_allocation_is_told_a_quota_that_fits_and_whether_it_needs_a_new_pod() {
        let refused = |peak, asked| {
            let mut report = report(110.0, "0", [0.0; 3]);
            let memory = &mut report.tenants[0].gpus[0].memory;
            (memory.refused_by_quota, memory.peak, memory.last_refused) =
                (1, Bytes::mib(peak), Bytes::gib(asked));
            explained(report).remove(0)
        };
        let live = refused(3500, 2);
        assert!(live.command.unwrap().ends_with(r#"-p '{"spec":{"memory":"6Gi"}}'"#));
        assert!(live.mend.unwrap().contains("reaches the share's running pods"));
        assert!(refused(3500, 3).mend.unwrap().contains("recreate the pod"));
        assert_eq!(refused(1000, 3).level, Level::Ok, "its quota has grown since");
    }

    #[test]
    fn only_a_sandbox_is_told_of_the_broker_and_of_its_timeouts() {
        let explained = |sandbox| {
            let mut report = report(110.0, "0", [0.0; 3]);
            let (reason, message) = ("BrokerSilent".into(), "it hangs; restart it".into());
            let problem = Some(Problem { reason, message });
            report.gpus[0].broker = Some(Broker { up: false, problem, restarts: 1 });
            report.tenants[0].sandbox = sandbox;
            explained(report)
        };
        let subjects =
            |found: &[Finding]| Vec::from_iter(found.iter().map(|it| it.subject.clone()));
        assert_eq!(subjects(&explained(None)), ["NotThrottled"]);
        let found = explained(Some(Sandbox { timeouts: 2, restarts: 1, ..Sandbox::default() }));
        assert_eq!(subjects(&found), ["BrokerSilent", "KernelTimeout", "BrokerRestarted"]);
        assert!(found[1].message.ends_with("running for 10s"), "{found:?}");
        assert!(
            found[1].mend.as_ref().unwrap().contains("sandbox.kernelTimeout in the share chat")
        );
    }

    #[test]
    fn a_borrower_is_told_of_its_loans_and_not_that_it_waits_there() {
        let found = explained(borrowing(report(110.0, "0", [10.0, 0.0, 0.0]), 10.0));
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| &*it.subject)),
            ["VirtualGpu", "NotThrottled"]
        );
        assert!(found[0].message.contains("1 GPU of its own and 1 borrowed"), "{found:?}");
    }

    #[test]
    fn waiting_is_blamed_on_the_limit_or_on_neighbours_and_only_room_that_exists_is_advised() {
        let advice = |compute, time, granted| {
            let mut report = report(110.0, compute, time);
            report.gpus[0].granted.percent = granted;
            let [finding] = &explained(report)[..] else { panic!("not one finding") };
            let patch = finding.command.as_ref().and_then(|it| it.rsplit('{').next());
            format!("{} {}", finding.subject, patch.unwrap_or_default())
        };
        assert_eq!(advice("0:25", [25.0, 75.0, 0.0], 0), r#"Throttled "limitPercent":50}}}'"#);
        assert_eq!(advice("10", [30.0, 0.0, 70.0], 60), r#"Contended "requestPercent":50}}}'"#);
        assert_eq!(advice("10", [10.0, 0.0, 90.0], 100), "Contended ");
        assert_eq!(advice("10", [10.0, 0.0, 1.0], 100), "NotThrottled ");
    }
}
