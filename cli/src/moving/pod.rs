//! Asks the operator to move a pod's sandbox, and waits for its answer on the pod.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use gpushare_api::moving::{Ask, News, Step};
use gpushare_api::names::MOVE_ANNOTATION;
use gpushare_api::pod as record;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::Arguments;
use crate::live::{Cluster, describe, has_code};
use crate::terminal::{self, plain};

const POLL: Duration = Duration::from_millis(200);
/// A move waits for its turn, and for the sandbox's kernels, which may take a minute.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn run(cluster: &Cluster, Arguments { name, to, from, .. }: &Arguments) -> Result<()> {
    let namespace = &cluster.namespace;
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), namespace);
    let explained = |error| match has_code(&error, 404) {
        true => anyhow!("namespace {namespace} has no pod {name}; check -n"),
        false => anyhow!(describe(&error)),
    };
    let mut pod = cluster.ask(pods.get(name)).map_err(explained)?;
    ensure!(record::share(&pod).is_some(), "pod {name} names no share, so it has no GPU to leave");

    let (to, from, uid) = (to.to_string(), from.map(|from| from.to_string()), pod.uid());
    let ask = Ask { from: from.as_deref(), to: &to }.to_string();
    let patch =
        Patch::Merge(json!({"metadata": {"uid": uid, "annotations": {MOVE_ANNOTATION: ask}}}));
    pod = cluster.ask(pods.patch(name, &PatchParams::default(), &patch)).map_err(explained)?;

    let began = Instant::now();
    loop {
        ensure!(pod.uid() == uid && !record::has_ended(&pod), "pod {name} has ended");
        let asked = Ask::on(&pod);
        ensure!(
            asked.is_none_or(|it| *it == ask),
            "somebody has asked for another move of pod {name}"
        );
        // The operator takes the ask off in the write that answers it.
        match News::on(&pod).filter(|_| asked.is_none()) {
            Some(News { step: Step::Done, message }) => {
                return terminal::print(&format!("pod {name}: {}\n", plain(&message)));
            }
            Some(News { step: Step::Failed | Step::Refused, message }) => {
                bail!("pod {name} was not moved: {}", plain(&message))
            }
            _ if began.elapsed() < PATIENCE => sleep(POLL),
            _ => bail!(
                "the move of pod {name} has not ended in {PATIENCE:?}, and still may; run \
                 `kubectl gpushare doctor`, and follow it with `{} events --for pod/{name}`",
                cluster.kubectl(namespace)
            ),
        }
        pod = cluster.ask(pods.get(name)).map_err(explained)?;
    }
}
