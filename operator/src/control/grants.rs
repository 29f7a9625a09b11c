//! Rewrites running pods' grants, for resizes and moves.

use std::time::Instant;

use anyhow::{Context, Result};
use gpushare_api::moving::{News, Step};
use gpushare_api::names::{MOVE_ANNOTATION, MOVE_STATUS_ANNOTATION};
use kube::runtime::events::EventType;
use tracing::info;

use super::{Leader, PROMPT};
use crate::ledger::{Ledger, MoveWork, Resize};
use crate::metrics;
use crate::writer::{Edit, WriteError, Written};

/// What the API server answers to a JSON patch whose test fails.
const OUTDATED: u16 = 422;

enum Work {
    Resize(Resize),
    Move(MoveWork),
}

/// One loop does both, or each would take the other's write in flight for a lost one.
pub async fn run(leader: &Leader) {
    let plan = |ledger: &mut Ledger| {
        let resizes = ledger.resizes().into_iter().map(Work::Resize);
        resizes.chain(ledger.moves(Instant::now()).into_iter().map(Work::Move)).collect()
    };
    let carry_out = async |work| match work {
        Work::Resize(it) => resize(leader, it).await,
        Work::Move(it) => advance(leader, it).await,
    };
    leader.reconcile("resize", PROMPT, plan, carry_out).await;
}

async fn resize(leader: &Leader, resize: Resize) -> Result<()> {
    let Resize { pod, from, to, changes_size } = &resize;
    if let Err(error) = leader.writer.edit(pod, vec![Edit::regrant(from, to)]).await {
        return error.unless_gone().with_context(|| format!("resizing pod {pod}"));
    }
    leader.ledger.send_modify(|ledger| ledger.resize_landed(&resize));
    if *changes_size {
        let (memory, compute) = (to.grant.memory, to.grant.compute);
        let note = format!(
            "now has {memory} of memory, and {} to {} of the time at priority {:?}",
            compute.request(),
            compute.limit(),
            compute.priority
        );
        info!(%pod, "{note}");
        leader.writer.tell(pod, EventType::Normal, "GpuResized", note).await;
    }
    Ok(())
}

async fn advance(leader: &Leader, mut work: MoveWork) -> Result<()> {
    let mut written = write(leader, &work, Some(&work.news)).await;
    if let Err(error) = &written
        && error.is_denial()
        && work.news.step == Step::Begun
    {
        leader.ledger.send_modify(|ledger| ledger.move_denied(&work.pod.uid, Instant::now()));
        let message = format!("the API server refuses to record the move in the pod: {error}");
        (work.rewrite, work.news) = (None, News { step: Step::Refused, message });
        written = write(leader, &work, Some(&work.news)).await;
    }
    // The rest only shortens the annotations, so it lands even where they are full.
    if written.as_ref().is_err_and(WriteError::is_denial) {
        written = write(leader, &work, None).await;
    }
    let MoveWork { pod, rewrite, cause, news, .. } = work;
    match written {
        Ok(()) => {}
        // The ask has been answered, and the watch has yet to show it.
        Err(error) if rewrite.is_none() && error.code() == Some(OUTDATED) && !error.is_denial() => {
            return Ok(());
        }
        Err(error) => return error.unless_gone().with_context(|| format!("moving pod {pod}")),
    }
    rewrite.iter().for_each(|it| leader.ledger.send_modify(|ledger| ledger.resize_landed(it)));
    if rewrite.is_some() || news.step == Step::Refused {
        metrics::note_move(cause, news.step);
    }
    info!(%pod, "{news}");
    let kind = match news.step {
        Step::Begun | Step::Done => EventType::Normal,
        Step::Failed | Step::Refused => EventType::Warning,
    };
    leader.writer.tell(&pod, kind, news.step.reason(), news.message).await;
    Ok(())
}

async fn write(leader: &Leader, work: &MoveWork, news: Option<&News>) -> Written {
    let status =
        news.map(|it| Edit { name: MOVE_STATUS_ANNOTATION, from: None, to: Some(it.to_string()) });
    let ask =
        work.ask.as_deref().map(|ask| Edit { name: MOVE_ANNOTATION, from: Some(ask), to: None });
    let grant = work.rewrite.as_ref().map(|it| Edit::regrant(&it.from, &it.to));
    leader.writer.edit(&work.pod, [status, ask, grant].into_iter().flatten().collect()).await
}

#[cfg(test)]
mod tests {
    use gpushare_api::names::CORDON_ANNOTATION;
    use k8s_openapi::jiff::Timestamp;
    use kube::ResourceExt;
    use kube::runtime::watcher::Event::Apply;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{admitted, node, serving};
    use crate::lease::Term;
    use crate::ledger::{self, Shared};
    use crate::writer::Writer;

    #[tokio::test]
    async fn a_move_that_the_pod_has_no_space_for_is_given_up_and_an_outdated_one_is_not() {
        let too_long = json!({"causes": [{"field": "metadata.annotations"}]});
        for (details, rewrites) in [(too_long, 0), (json!({}), 1)] {
            let (mut ledger, mut node) = (Ledger::default(), node("a", &[0, 1]));
            node.annotations_mut().insert(CORDON_ANNOTATION.into(), "0".into());
            ledger.observe_gpu_node(Apply(node));
            let spec = json!({"memory": "1Gi", "isolation": "Sandbox"});
            ledger.observe_pod(Apply(admitted("s", spec, Some(0))));
            let work = ledger.moves(Instant::now()).pop().unwrap();

            let status = json!({"kind": "Status", "code": OUTDATED, "details": details});
            let writer = Writer::new(serving(OUTDATED, status).await, Term::until(Timestamp::MAX));
            let leader = Leader { ledger: Shared::new(ledger), writer };
            advance(&leader, work).await.unwrap_err();
            let due = |it: &mut Ledger| (it.resizes().len(), it.moves(Instant::now()).len());
            assert_eq!(ledger::update(&leader.ledger, due), (rewrites, 0));
        }
    }
}
