//! Keeps the status of every GpuShare and GpuNode equal to what the ledger says.

mod node;
mod share;
#[cfg(test)]
mod tests;

use anyhow::Context;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Leader, UNHURRIED};
use crate::ledger::Ledger;
use crate::writer::WriteError;

/// A condition's reason and message: `Ok` if it is true.
type Finding = Result<(&'static str, String), (&'static str, String)>;

/// A status that differs from the stored one.
struct Write {
    path: String,
    name: String,
    object: Value,
}

pub async fn run(leader: &Leader) {
    let apply = async |Write { path, name, object }| {
        let written = leader.writer.merge_status(&path, &name, &object).await;
        let written = written.or_else(WriteError::unless_gone);
        written.with_context(|| format!("writing the status of {path}/{name}"))
    };
    leader.reconcile("status", UNHURRIED, |ledger| writes(ledger, Timestamp::now()), apply).await;
}

fn writes(ledger: &Ledger, now: Timestamp) -> Vec<Write> {
    let kinds = share::kinds_of_node(ledger);
    let shares = ledger.shares().filter_map(|(share, tenants)| {
        let status = share::status(share, &tenants, &kinds, ledger, now);
        Write::of(&share.object, &share.object.status, status)
    });
    let nodes = ledger
        .gpu_nodes()
        .filter_map(|node| Write::of(node, &node.status, node::status(node, ledger, now)));
    shares.chain(nodes).collect()
}

impl Write {
    fn of<K, S>(object: &K, stored: &Option<S>, status: S) -> Option<Self>
    where
        K: Resource<DynamicType = ()>,
        S: PartialEq + Serialize,
    {
        (stored.as_ref() != Some(&status)).then(|| Self {
            path: K::url_path(&(), object.meta().namespace.as_deref()),
            name: object.name_any(),
            object: json!({ "status": status }),
        })
    }
}

fn conditions<'a>(
    findings: impl IntoIterator<Item = (&'a str, Finding)>,
    stored: &[Condition],
    generation: i64,
    now: Timestamp,
) -> Vec<Condition> {
    let condition = |(kind, finding): (&str, Finding)| {
        let status = if finding.is_ok() { "True" } else { "False" };
        let (Ok((reason, message)) | Err((reason, message))) = finding;
        let unchanged = stored.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: Some(generation),
            last_transition_time: unchanged
                .map_or(Time(now), |old| old.last_transition_time.clone()),
        }
    };
    findings.into_iter().map(condition).collect()
}
