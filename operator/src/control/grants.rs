//! Rewrites running pods' grants, for resizes and moves.

use std::time::Instant;

use anyhow::{Context, Result};
use gpushare_api::moving::Step;
use gpushare_api::names::{MOVE_ANNOTATION, MOVE_STATUS_ANNOTATION};
use kube::runtime::events::EventType;
use tracing::info;

use super::{Leader, PROMPT};
use crate::ledger::{Ledger, MoveWork, Resize};
use crate::metrics;
use crate::writer::Edit;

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

async fn advance(leader: &Leader, work: MoveWork) -> Result<()> {
    let MoveWork { pod, ask, rewrite, cause, news } = work;
    let mut edits =
        vec![Edit { name: MOVE_STATUS_ANNOTATION, from: None, to: Some(news.to_string()) }];
    edits.extend(ask.as_deref().map(|ask| Edit {
        name: MOVE_ANNOTATION,
        from: Some(ask),
        to: None,
    }));
    edits.extend(rewrite.as_ref().map(|it| Edit::regrant(&it.from, &it.to)));
    match leader.writer.edit(&pod, edits).await {
        Ok(()) => {}
        // The ask has been answered, and the watch has yet to show it.
        Err(error) if rewrite.is_none() && error.code() == Some(OUTDATED) => return Ok(()),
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
