//! What a GpuNode's status should say.

use gpushare_api::names::{CORDON_ANNOTATION, DRAINED_CONDITION};
use gpushare_api::{Cordon, GpuGrants, GpuNode, GpuNodeStatus};
use gpushare_placement::Gpu;
use gpushare_units::{Bytes, GpuUuid, Percent};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{Finding, conditions};
use crate::ledger::Ledger;

/// Of the pods that stay on a cordoned GPU.
const MOST_NAMED: usize = 5;

pub fn status(node: &GpuNode, ledger: &Ledger, now: Timestamp) -> GpuNodeStatus {
    let name = node.name_any();
    let gpus = ledger.granted_gpus(&name);
    let sum = |of: fn(&Gpu) -> Bytes| gpus.iter().map(of).fold(Bytes::ZERO, Bytes::saturating_add);
    let grants = |gpu: &Gpu| GpuGrants {
        uuid: gpu.uuid,
        granted_bytes: gpu.granted.memory,
        granted_percent: gpu.granted.percent.into(),
        pods: gpu.granted.pods.into(),
        sandboxes: Some(gpu.granted.sandboxes.into()).filter(|&count| count > 0),
        broker_bytes: Some(gpu.granted.broker_memory()).filter(|&bytes| bytes > Bytes::ZERO),
    };
    let findings = [("Ready", backed(&name, &gpus, ledger)), ("Healthy", healthy(node))];
    let findings =
        findings.into_iter().chain(drained(node, ledger).map(|it| (DRAINED_CONDITION, it)));
    let granted = ledger.residents(&name).filter_map(|tenant| tenant.granted());
    let on_cpu = granted.filter(|it| it.held_gpus().any(|device| device == GpuUuid::CPU));
    let generation = node.metadata.generation.unwrap_or_default();
    let stored = node.status.as_ref().map_or(&[][..], |status| &status.conditions);
    GpuNodeStatus {
        observed_generation: generation,
        gpu_count: gpus.len() as i64,
        pods: ledger.residents(&name).count() as i64,
        memory_summary: format!(
            "{}/{}",
            sum(|gpu| gpu.granted.held_memory()),
            sum(|gpu| gpu.allocatable)
        ),
        gpus: gpus.iter().map(grants).collect(),
        cpu_granted_bytes: on_cpu.map(|it| it.held_memory()).reduce(Bytes::saturating_add),
        conditions: conditions(findings, stored, generation, now),
    }
}

fn healthy(node: &GpuNode) -> Finding {
    let mut faults = node.spec.gpus.iter().filter_map(|gpu| Some((gpu.index, gpu.fault.as_ref()?)));
    let Some((index, first)) = faults.next() else {
        return Ok(("NoFaults", "no GPU has a fault".into()));
    };
    let others = match faults.count() {
        0 => String::new(),
        more => format!(" ({more} more in spec.gpus)"),
    };
    Err(("GpuFaulty", format!("GPU {index} takes no pods: {}{others}", first.message)))
}

fn drained(node: &GpuNode, ledger: &Ledger) -> Option<Finding> {
    let Cordon { gpus, unknown } = node.cordon();
    if let Some(word) = unknown.first() {
        let word = &word[..word.floor_char_boundary(64)];
        let mend = "write indexes or UUIDs from spec.gpus, parted by commas";
        return Some(Err((
            "UnknownGpu",
            format!("{CORDON_ANNOTATION} has {word:?}, which is no GPU of this node; {mend}"),
        )));
    } else if gpus.is_empty() {
        return None;
    }
    let on_loan = on_loan(node, &gpus, ledger);
    let (name, gpus) = (node.name_any(), gpus.into_iter().map(|gpu| node.spec.name_of(gpu)));
    let gpus = Vec::from_iter(gpus).join(", ");
    let mut left = Vec::from_iter(ledger.residents(&name).filter_map(|tenant| {
        let why = ledger.evacuation(tenant)?.err().unwrap_or("it is about to move".into());
        Some(format!("Pod {}: {why}.", tenant.pod))
    }));
    let count = left.len();
    left.sort();
    left.truncate(MOST_NAMED);
    Some(match (count, on_loan) {
        (0, Some(gpu)) => Err((
            "LoansLeft",
            format!(
                "an elastic sandbox may still have cordoned {gpu} on loan; if this lasts, run `kubectl gpushare doctor`"
            ),
        )),
        (0, None) => Ok(("NoPodsLeft", format!("no pod is left on cordoned {gpus}"))),
        _ => Err((
            "PodsLeft",
            format!("{count} pod(s) are left on cordoned {gpus}. {}", left.join(" ")),
        )),
    })
}

/// The first of the cordoned GPUs that may still hold a borrower's only copy of something.
fn on_loan(node: &GpuNode, cordoned: &[GpuUuid], ledger: &Ledger) -> Option<String> {
    let name = node.name_any();
    let mut sandboxes = ledger.residents(&name).filter_map(|it| it.granted()?.grant.sandbox);
    let may_borrow = sandboxes.any(|it| it.multi_gpu.is_some_and(|it| it.elastic));
    let mut gpus = node.spec.gpus.iter().filter(|gpu| may_borrow && cordoned.contains(&gpu.uuid));
    gpus.find(|gpu| !gpu.recalled).map(|gpu| node.spec.name_of(gpu.uuid))
}

/// Whether the node's GPUs can take pods, and honour every grant on it.
fn backed(node: &str, gpus: &[Gpu], ledger: &Ledger) -> Finding {
    if gpus.is_empty() {
        return Err(("NoGpus", "no GPU is listed; check the device plugin's log".into()));
    }
    if !gpus.iter().any(|gpu| gpu.usable) {
        return Err(("NoUsableGpus", "every GPU has a fault; see the condition Healthy".into()));
    }
    for tenant in ledger.residents(node) {
        let pod = &tenant.pod;
        let Some(granted) = tenant.granted() else {
            let mend = "delete that pod, or upgrade gpushare";
            return Err((
                "UnreadableGrant",
                format!("the grant of pod {pod} is unreadable; {mend}"),
            ));
        };
        let is_gone = |&&uuid: &&_| uuid != GpuUuid::CPU && gpus.iter().all(|gpu| gpu.uuid != uuid);
        if let Some(uuid) = granted.grant.gpus.iter().find(is_gone) {
            return Err((
                "GpuMissing",
                format!("pod {pod} holds {uuid}, which is gone; recreate it"),
            ));
        }
    }
    let overdrawn =
        gpus.iter().filter(|gpu| gpu.usable).find(|Gpu { granted, allocatable, .. }| {
            granted.held_memory() > *allocatable || granted.percent > Percent::ALL.get().into()
        });
    match overdrawn {
        Some(Gpu { uuid, .. }) => {
            Err(("Overdrawn", format!("{uuid} has less than is granted; delete one of its pods")))
        }
        None => Ok(("GpusListed", "every grant is backed by a GPU".into())),
    }
}
