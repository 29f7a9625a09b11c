//! What the node has to tell of its pods: shrinks and moves that are done, and the audit's findings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpushare_api::{PodReport, Problem};
use gpushare_node::{Audit, Breach, Terms};
use gpushare_units::Grant;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::gpu_node::Publisher;
use crate::moves::{self, Moves};
use crate::pods::{LivePod, LivePods, Pods, tenant_among};
use crate::shrinks::{self, Shrinks};
use crate::tenants::Tenants;

pub async fn keep(mut live: LivePods, tenants: Arc<Tenants>, publisher: &Publisher) -> Result<()> {
    let mut findings = Findings::default();
    loop {
        let pods = live.borrow_and_update().clone().unwrap_or_default();
        let (tenants, seen) = (Arc::clone(&tenants), pods.clone());
        let again_in;
        (again_in, findings) =
            spawn_blocking(move || (findings.renew(&seen, &tenants), findings)).await?;

        publisher.report(pods.keys().filter_map(|uid| findings.report(uid)).collect());
        timeout(again_in, live.changed()).await.unwrap_or(Ok(()))?;
    }
}

#[derive(Default)]
struct Findings {
    shrinks: Shrinks,
    moves: Moves,
    audit: Audit,
    audited: Option<Instant>,
    breaches: BTreeMap<String, Breach>,
}

impl Findings {
    /// Returns how soon to come back, if no pod changes first.
    fn renew(&mut self, pods: &Pods, tenants: &Tenants) -> Duration {
        let is_moving = self.moves.look(pods, tenants);
        let is_shrinking = self.shrinks.look(pods, tenants);
        if self.audited.is_none_or(|at| at.elapsed() >= Audit::PERIOD) {
            self.audited = Some(Instant::now());
            self.audit(pods, tenants);
        }
        let since_audit = self.audited.map_or(Duration::ZERO, |at| at.elapsed());
        match (pods.is_empty(), is_shrinking) {
            (true, _) => Audit::IDLE_PERIOD,
            _ if is_moving => moves::PERIOD,
            (false, true) => shrinks::PERIOD,
            (false, false) => Audit::PERIOD.saturating_sub(since_audit),
        }
    }

    fn audit(&mut self, pods: &Pods, tenants: &Tenants) {
        let node = tenants.node();
        let terms =
            pods.iter().filter_map(|(uid, pod)| Some((uid.clone(), terms(pod, node.grant(uid))?)));
        let found = self.audit.sample(node, &terms.collect(), tenant_among(pods));
        for (uid, pod) in pods {
            match (self.breaches.get(uid), found.get(uid)) {
                (Some(_), None) => info!(%pod, uid, "keeps to its grant again"),
                (before, Some(now)) if before != Some(now) => {
                    warn!(%pod, uid, "{}: {now}", now.reason())
                }
                _ => {}
            }
        }
        self.breaches = found;
    }

    fn report(&self, uid: &str) -> Option<PodReport> {
        let problem =
            |found: &Breach| Problem { reason: found.reason().into(), message: found.to_string() };
        let breach = self.breaches.get(uid).map(problem);
        let lasted = self.breaches.get(uid).map(|found| self.audit.lasted(uid, found));
        let shrunk_at_revision = self.shrinks.done_at_revision(uid);
        let moved = self.moves.report(uid);
        (breach.is_some() || shrunk_at_revision.is_some() || moved.is_some()).then(|| PodReport {
            uid: uid.into(),
            shrunk_at_revision,
            moved,
            breach,
            breach_seconds: lasted.map_or(0, |lasted| coarse(lasted.as_secs())),
        })
    }
}

/// Rounds an age down, to steps that widen, since each new value is a write to the API server.
fn coarse(seconds: u64) -> u64 {
    let next = |&age: &u64| match age {
        0..60 => Some(age + 10),
        60..300 => Some(age + 30),
        _ => age.checked_add(age / 4),
    };
    std::iter::successors(Some(0), next).take_while(|&age| age <= seconds).last().unwrap_or(0)
}

/// The more generous of the pod's grant and the one in force. A pod whose grant cannot be read is
/// not judged, since that grant may be larger than any that we know.
fn terms(pod: &LivePod, in_force: Option<Grant>) -> Option<Terms> {
    let granted = pod.granted.as_ref().ok()?;
    let in_force = in_force.unwrap_or_else(|| granted.grant.clone());
    Some(Terms {
        memory: granted.held_memory().max(in_force.memory),
        limit: granted.grant.compute.limit().max(in_force.compute.limit()),
        gpus: in_force.gpus,
    })
}

#[cfg(test)]
mod tests {
    use gpushare_api::pod::Granted;
    use gpushare_units::Bytes;

    use super::*;

    #[test]
    fn an_age_is_never_overstated_and_seldom_changes() {
        assert_eq!([9, 10, 59, 119, 120, 374, 375].map(coarse), [0, 10, 50, 90, 120, 300, 375]);
        let mut day = Vec::from_iter((0..86_400).map(coarse));
        assert!(day.is_sorted() && (0..).zip(&day).all(|(age, &told)| told <= age));
        day.dedup();
        assert_eq!(day.len(), 40);
    }

    #[test]
    fn a_pod_is_judged_by_the_most_that_it_may_be_holding() {
        let grant = |gib| {
            let (gpus, compute, bounds, sandbox) = Default::default();
            Grant { gpus, memory: Bytes::gib(gib), compute, bounds, sandbox }
        };
        let judged_by = |granted, in_force| {
            let (namespace, name, share) = Default::default();
            terms(&LivePod { namespace, name, share, granted, last_grace: None }, in_force)
                .map(|it| it.memory.0 >> 30)
        };
        let shrinking = Granted { shrinking_from: Some(Bytes::gib(8)), ..grant(2).into() };
        assert_eq!(judged_by(Ok(shrinking), Some(grant(2))), Some(8));
        assert_eq!(judged_by(Ok(grant(2).into()), Some(grant(4))), Some(4));
        assert_eq!(judged_by(Ok(grant(2).into()), None), Some(2));
        assert_eq!(judged_by(Err("of a later version".into()), Some(grant(4))), None);
    }
}
