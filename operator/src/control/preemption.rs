//! Records each hold on its pod, and evicts the pods that it displaces.

use std::time::Instant;

use anyhow::{Context, Result};
use gpushare_api::names::HOLD_ANNOTATION;
use gpushare_api::pod;
use kube::runtime::events::EventType;
use serde_json::json;
use tracing::info;

use super::{Leader, PROMPT};
use crate::ledger::{HoldWork, PodRef};
use crate::writer::{Departure, WriteError};

pub async fn run(leader: &Leader) {
    leader
        .reconcile(
            "preemption",
            PROMPT,
            |ledger| ledger.hold_work(Instant::now()),
            |it| carry_out(leader, it),
        )
        .await;
}

async fn carry_out(leader: &Leader, work: HoldWork) -> Result<()> {
    let HoldWork { pod, priority, hold, victims } = &work;
    // No pod should go for room that a webhook, or a budget that has just changed, will keep from being made.
    for victim in victims {
        if !evict(leader, pod, victim, true).await? {
            return Ok(());
        }
    }
    // Before any eviction, so that the next leader keeps the room too. The nomination makes
    // schedulers keep the pod's CPU and memory as well.
    let record = json!({ HOLD_ANNOTATION: hold.as_ref().map(|hold| pod::hold_annotation(hold).1) });
    let nomination = json!({"nominatedNodeName": hold.as_ref().map(|hold| &hold.node)});
    if let Err(error) = leader.writer.annotate(pod, record, nomination).await {
        return error.unless_gone().with_context(|| format!("recording the hold of pod {pod}"));
    }
    for victim in victims {
        if !evict(leader, pod, victim, false).await? {
            break;
        }
        info!(%pod, %victim, "preempted");
        // The name may be another team's business, and a whole UID would unlock its figures.
        let uid = &pod.uid;
        let note =
            format!("its GPU is needed by a pod of priority {priority}, whose UID starts {uid:.8}");
        leader.writer.tell(victim, EventType::Warning, "Preempted", note).await;
    }
    Ok(())
}

/// Whether the plan still stands.
async fn evict(leader: &Leader, pod: &PodRef, victim: &PodRef, dry_run: bool) -> Result<bool> {
    let grace_seconds = leader.ledger.borrow().grace_if_displaced(&pod.uid, victim);
    if grace_seconds.is_none() {
        return Ok(false);
    }
    let evicted = leader.writer.evict(victim, Departure { dry_run, grace_seconds }).await;
    match evicted.or_else(WriteError::unless_gone) {
        Ok(()) => Ok(true),
        Err(error @ WriteError::NotSent(_)) => Err(error.into()),
        Err(error) => {
            info!(%pod, %victim, "not preempted: {error}");
            leader.ledger.send_modify(|ledger| ledger.spare(&pod.uid, victim, Instant::now()));
            let note =
                "the eviction of a pod of lower priority was refused; looking for other room";
            leader.writer.remind(pod, "PreemptionRefused", note).await;
            Ok(false)
        }
    }
}
