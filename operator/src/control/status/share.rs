//! What a GpuShare's status should say.

use std::collections::BTreeMap;

use gpushare_api::pod::Request;
use gpushare_api::{GpuNode, GpuShareStatus, names};
use gpushare_placement::{Gpu, Mix, Refusal, Shortage, place};
use k8s_openapi::jiff::Timestamp;

use super::{Finding, conditions};
use crate::ledger::{Ledger, Progress, Share, Stage, Tenant, demand, empty_gpus};

/// The GPUs of one empty node of each kind. A cluster has few kinds, however many nodes.
pub fn kinds_of_node(ledger: &Ledger) -> Vec<Vec<Gpu>> {
    fn kind(node: &GpuNode) -> Vec<impl Ord> {
        let gpus = node.spec.gpus.iter();
        gpus.map(|gpu| {
            (&gpu.model, gpu.allocatable_bytes, gpu.fault.is_some(), gpu.sandboxes, gpu.moves)
        })
        .collect()
    }
    let nodes = ledger.gpu_nodes().filter(|node| !node.spec.gpus.is_empty());
    BTreeMap::from_iter(nodes.map(|node| (kind(node), node)))
        .into_values()
        .map(empty_gpus)
        .collect()
}

pub fn status(
    share: &Share,
    tenants: &[&Tenant],
    kinds: &[Vec<Gpu>],
    ledger: &Ledger,
    now: Timestamp,
) -> GpuShareStatus {
    let count = |is: fn(&Stage) -> bool| tenants.iter().filter(|t| is(&t.stage)).count();
    let outdated = Vec::from_iter(tenants.iter().map(|tenant| needs_restart(tenant, share)));
    let progress = Vec::from_iter(tenants.iter().map(|tenant| ledger.progress(tenant)));
    let updated = outdated.iter().zip(&progress).filter(|&it| it == (&false, &Progress::Done));
    let findings = [
        ("Ready", placeable(share, kinds)),
        ("UpToDate", up_to_date(count(|it| *it == Stage::Ungranted), &outdated)),
        ("Resized", resized(&progress)),
    ];
    let generation = share.object.metadata.generation.unwrap_or_default();
    let stored = share.object.status.as_ref().map_or(&[][..], |status| &status.conditions);
    GpuShareStatus {
        observed_generation: generation,
        pods: tenants.len() as i64,
        updated_pods: updated.count() as i64,
        granted_pods: count(|stage| matches!(stage, Stage::Bound { .. })) as i64,
        waiting_pods: count(|stage| matches!(stage, Stage::Waiting { .. })) as i64,
        bounds: share.request.as_ref().ok().map(|request| format!("{:?}", request.bounds)),
        conditions: conditions(findings, stored, generation, now),
    }
}

/// A pod that was charged more than the share now asks can still have all of it.
fn needs_restart(tenant: &Tenant, share: &Share) -> bool {
    let (Some(admitted), Ok(present)) = (&tenant.request, &share.request) else { return true };
    let (has, needs) = (admitted.ceiling(), present.ceiling());
    tenant.stage == Stage::Ungranted
        || has.memory < needs.memory
        || has.request_percent < needs.request_percent
        || Request { ceiling: present.ceiling, ..admitted.resized(present) } != *present
}

fn up_to_date(ungranted: usize, outdated: &[bool]) -> Finding {
    match (ungranted, outdated.iter().filter(|&&outdated| outdated).count()) {
        (0, 0) => Ok(("AllPodsUpdated", "no pod needs a restart".into())),
        (0, old) => {
            let cause = "were charged for less than the present spec, or have its other fields' \
                         earlier values";
            Err(("RestartNeeded", format!("{old} pod(s) {cause}; recreate them")))
        }
        _ => {
            let cause = "have a node but no GPU, since gpushare did not place them";
            Err(("NotGranted", format!("{ungranted} pod(s) {cause}; recreate them")))
        }
    }
}

fn resized(progress: &[Progress]) -> Finding {
    let worst = progress.iter().copied().max().unwrap_or(Progress::Done);
    let Some(reason) = worst.reason() else {
        return Ok(("NoneWaiting", "no resize is waiting".into()));
    };
    let state = match worst {
        Progress::Done | Progress::UnderWay => "are being resized",
        Progress::Shrinking => {
            "have the lower quota, and keep their room until their node sees their use within it; \
             free memory in them, or recreate them"
        }
        Progress::NoRoom => {
            "wait for room on their GPUs to grow; wait, or recreate them to be placed anew"
        }
    };
    Err((reason, format!("{} pod(s) {state}", progress.iter().filter(|&&it| it == worst).count())))
}

/// Whether some node could take one of the share's pods, were it empty.
fn placeable(share: &Share, kinds: &[Vec<Gpu>]) -> Finding {
    let demand = demand(share.request.as_ref().map_err(|e| ("InvalidSpec", e.to_string()))?);
    let mut refusals: Vec<Refusal> = Vec::new();
    for gpus in kinds {
        match place(&demand, gpus, &Mix::default()) {
            Ok(_) => return Ok(("Fits", "a node's GPUs are large enough".into())),
            Err(refusal) => refusals.push(refusal),
        }
    }
    let Some(nearest) = refusals.into_iter().max_by_key(|refusal| refusal.shortage) else {
        let label = names::ENABLED_LABEL;
        return Err(("NoGpuNodes", format!("no node shares its GPUs; label one {label}=true")));
    };
    let reason = match nearest.shortage {
        Shortage::Gpus => "TooManyGpus",
        Shortage::Model => "NoSuchModel",
        Shortage::Faulty => "GpusFaulty",
        Shortage::Broker => "NoBroker",
        _ => "TooLarge",
    };
    Err((reason, nearest.to_string()))
}
