//! kube-scheduler's extender protocol: filter, prioritize and bind.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use gpushare_api::pod;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::admission::LARGEST_BODY;
use crate::control::Leader;
use crate::ledger::{self, Ledger, PodRef, Reservation, Tenant, Unfit};
use crate::metrics;
use crate::writer::WriteError;

/// The protocol's highest score.
const BEST_SCORE: u8 = 10;
/// How many of the best nodes the scheduler scores, for a pod with no preferences of its own. It
/// still has a choice, for taints and images, and is spared scoring a whole cluster.
const SHORTLIST: usize = 16;
/// How far our watch of pods may trail the scheduler's.
const WATCH_LAG: Duration = Duration::from_secs(5);
/// The same while the scheduler stands still, as it does during a filter.
const SHORT_WATCH_LAG: Duration = Duration::from_millis(500);
/// Well past the time that the API server gives a write.
const DOUBT_LASTS: Duration = Duration::from_secs(10);
/// The scheduler asks as soon as it has the lease, and waits 30 s for an answer.
const TAKEOVER: Duration = Duration::from_secs(25);

/// Empty while this replica does not lead.
pub type Leadership = watch::Receiver<Option<Leader>>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Candidates {
    pod: Pod,
    node_names: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Filtered {
    node_names: Vec<String>,
    failed_and_unresolvable_nodes: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Score {
    host: String,
    score: u8,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Choice {
    pod_name: String,
    pod_namespace: String,
    #[serde(rename = "PodUID")]
    pod_uid: String,
    node: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Bound {
    error: String,
}

impl FromRequestParts<Leadership> for Leader {
    type Rejection = StatusCode;

    async fn from_request_parts(
        _: &mut Parts,
        leadership: &Leadership,
    ) -> Result<Self, StatusCode> {
        let mut leadership = leadership.clone();
        let leader = timeout(TAKEOVER, leadership.wait_for(Option::is_some)).await;
        leader.ok().and_then(|it| it.ok()?.clone()).ok_or(StatusCode::SERVICE_UNAVAILABLE)
    }
}

pub fn routes(leadership: Leadership) -> Router {
    let on_filter =
        async |leader: Leader, Json(candidates)| Json(filter(&leader.ledger, candidates).await);
    let on_prioritize = async |leader: Leader, Json(candidates)| {
        Json(prioritize(&leader.ledger.borrow(), candidates))
    };
    let on_bind = async |leader: Leader, Json(choice): Json<Choice>| {
        let pod =
            PodRef { namespace: choice.pod_namespace, name: choice.pod_name, uid: choice.pod_uid };
        let start = Instant::now();
        let error = bind(&leader, &pod, &choice.node).await.err();
        metrics::note_bind(error.is_none(), start.elapsed());
        let error = error.map(|error| for_events(&format!("{error:#}")));
        let error = error.inspect(|error| warn!(%pod, node = choice.node, "not bound: {error}"));
        Json(Bound { error: error.unwrap_or_default() })
    };
    Router::new()
        .route("/filter", post(on_filter))
        .route("/prioritize", post(on_prioritize))
        .route("/bind", post(on_bind))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(leadership)
}

async fn filter(ledger: &ledger::Shared, candidates: Candidates) -> Filtered {
    let tenant = Tenant::of(&candidates.pod).filter(|tenant| tenant.request.is_some());
    let Some(tenant) = tenant else {
        let why = match pod::request(&candidates.pod) {
            Err(error) => error.to_string(),
            Ok(_) => "the pod was created before gpushare was installed (recreate it)".into(),
        };
        return refusals(candidates.node_names, |_| why.clone());
    };
    let node_names = fitting(&ledger.borrow(), &tenant, &candidates);
    if !node_names.is_empty() && !ledger.borrow().has_hold(&tenant.pod.uid) {
        return Filtered { node_names, ..Default::default() };
    }
    is_watched(ledger, &tenant.pod, SHORT_WATCH_LAG).await;
    ledger::update(ledger, |ledger| {
        // Again, and under the same lock as the refusal, so no room is freed unnoticed in between.
        let node_names = fitting(ledger, &tenant, &candidates);
        if node_names.is_empty() {
            refuse(ledger, &tenant, candidates.node_names)
        } else {
            ledger.call_off_displacements(&tenant.pod.uid);
            Filtered { node_names, ..Default::default() }
        }
    })
}

fn fitting(ledger: &Ledger, tenant: &Tenant, candidates: &Candidates) -> Vec<String> {
    let Some(pod) = ledger.applicant(tenant) else { return Vec::new() };
    let nodes = candidates.node_names.iter();
    let mut fits =
        Vec::from_iter(nodes.filter_map(|it| Some((ledger.fit(&pod, it).ok()?.cost, it))));
    if fits.len() > SHORTLIST && !has_preferences(&candidates.pod) {
        fits.select_nth_unstable(SHORTLIST);
        fits.truncate(SHORTLIST);
    }
    fits.into_iter().map(|(_, node)| node.clone()).collect()
}

fn has_preferences(pod: &Pod) -> bool {
    let Some(spec) = &pod.spec else { return false };
    let affinities = spec.affinity.as_ref().is_some_and(|affinity| {
        let nodes = affinity.node_affinity.as_ref();
        nodes.is_some_and(|it| it.preferred_during_scheduling_ignored_during_execution.is_some())
            || affinity.pod_affinity.is_some()
            || affinity.pod_anti_affinity.is_some()
    });
    affinities || spec.topology_spread_constraints.is_some()
}

fn refuse(ledger: &mut Ledger, tenant: &Tenant, nodes: Vec<String>) -> Filtered {
    // The scheduler offers a nominated node alone first, and then all of them.
    let only_nominated = tenant.hold.as_ref().is_some_and(|hold| nodes == [hold.node.as_str()]);
    let held = ledger.make_room(&tenant.pod.uid, &nodes, !only_nominated);
    ledger.put_to_sleep(&tenant.pod);
    let pod = ledger.applicant(tenant);
    let unfit = |node: &String| {
        let unfit = pod.as_ref().and_then(|pod| ledger.fit(pod, node).err());
        (node.clone(), unfit.unwrap_or(Unfit::NotWaiting))
    };
    let unfit = BTreeMap::from_iter(nodes.iter().map(unfit));
    ledger.note_refusal(&tenant.pod.uid, Unfit::nearest(unfit.values()));
    refusals(nodes, |node| match held.as_deref() == Some(node) {
        true if ledger.is_repacking(&tenant.pod.uid) => {
            "room is held for it while sandboxes move (wait)".into()
        }
        true => "room is held for it while other pods end (wait)".into(),
        false => unfit[node].to_string(),
    })
}

/// The scheduler puts the number of such nodes in front of each reason.
fn refusals(nodes: Vec<String>, why: impl Fn(&str) -> String) -> Filtered {
    let reasons =
        nodes.into_iter().map(|node| (for_events(&format!("node(s) where {}", why(&node))), node));
    let failed_and_unresolvable_nodes = reasons.map(|(reason, node)| (node, reason)).collect();
    Filtered { node_names: Vec::new(), failed_and_unresolvable_nodes }
}

fn prioritize(ledger: &Ledger, Candidates { pod, node_names }: Candidates) -> Vec<Score> {
    let tenant = Tenant::of(&pod);
    let Some(pod) = tenant.as_ref().and_then(|tenant| ledger.applicant(tenant)) else {
        return Vec::new();
    };
    let cost = |node: String| ledger.fit(&pod, &node).ok().map(|fit| (node, fit.cost));
    let (hosts, costs): (Vec<_>, Vec<_>) = node_names.into_iter().filter_map(cost).unzip();
    let scores = gpushare_placement::scores(&costs, BEST_SCORE);
    hosts.into_iter().zip(scores).map(|(host, score)| Score { host, score }).collect()
}

async fn bind(leader: &Leader, pod: &PodRef, node: &str) -> Result<()> {
    if !is_watched(&leader.ledger, pod, WATCH_LAG).await {
        bail!(Unfit::NotWaiting);
    }
    let reservation = ledger::update(&leader.ledger, |ledger| ledger.reserve(&pod.uid, node))
        .with_context(|| format!("{node} no longer has room"))?;
    let grant = &reservation.grant;
    let result = leader.writer.bind(pod, node, grant).await;
    match result {
        Ok(()) => info!(%pod, node, gpus = ?grant.gpus, memory = %grant.memory, "bound"),
        Err(WriteError::InDoubt(_)) => {
            tokio::spawn(settle(leader.clone(), pod.clone(), reservation, DOUBT_LASTS));
        }
        Err(_) => leader.ledger.send_modify(|ledger| ledger.unreserve(&reservation)),
    }
    result.context("creating the Binding")
}

/// Gives back the room of a Binding whose answer was lost, if the pod still has no node long after.
/// Asks the API server, since the watch may trail it. A pod that is bound is the watch's to show.
async fn settle(leader: Leader, pod: PodRef, reservation: Reservation, patience: Duration) {
    // A server that has stood still may take up the Binding when it answers our first look.
    let mut looks = 0;
    while looks < 2 && leader.writer.is_current() {
        sleep(patience).await;
        match leader.writer.is_unbound(&pod).await {
            Some(true) => looks += 1,
            Some(false) => return,
            None => looks = 0,
        }
    }
    leader.ledger.send_modify(|ledger| ledger.unreserve(&reservation));
}

async fn is_watched(ledger: &ledger::Shared, pod: &PodRef, patience: Duration) -> bool {
    let mut changes = ledger.subscribe();
    timeout(patience, changes.wait_for(|ledger| ledger.tenant(&pod.uid).is_some())).await.is_ok()
}

/// The scheduler uses our text as a format string, so `30% of` would reach a pod's events garbled.
fn for_events(text: &str) -> String {
    text.replace('%', " percent")
}

#[cfg(test)]
mod tests;
