//! Turns a pod that names a share into one that is scheduled and charged as such.

use gpushare_api::names::{
    GRANT_ANNOTATION, HOLD_ANNOTATION, MOVE_ANNOTATION, MOVE_STATUS_ANNOTATION, RETRY_ANNOTATION,
};
use gpushare_api::pod::{self, Request};
use k8s_openapi::api::core::v1::Pod;

use super::refusal::Refusal;
use super::{affinity, containers, job, rivals};

const SCHEDULER: &str = "gpushare";
const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Returns warnings for the pod's author. A second call changes nothing, which matters because
/// the API server calls again after other webhooks.
pub fn fit_out(pod: &mut Pod, share: &Request) -> Result<Vec<String>, Refusal> {
    let request = job::within_queued(pod, share)?;
    let chosen = containers::choose(pod)?;

    let annotations = pod.metadata.annotations.get_or_insert_default();
    // A copy of another pod has these.
    for name in [
        GRANT_ANNOTATION,
        HOLD_ANNOTATION,
        RETRY_ANNOTATION,
        MOVE_ANNOTATION,
        MOVE_STATUS_ANNOTATION,
    ] {
        annotations.remove(name);
    }
    annotations.extend([pod::request_annotation(&request)]);

    let spec = pod.spec.get_or_insert_default();
    if request.sandbox.is_some() {
        rivals::check_sandbox(spec)?;
    }
    containers::charge(spec, &chosen, &request);
    containers::all_mut(spec).for_each(|container| rivals::hide_other_gpus(&mut container.env));
    affinity::require_one_of(&request.models, spec)?;

    let other = spec.scheduler_name.replace(SCHEDULER.into());
    let other = other.filter(|other| ![SCHEDULER, DEFAULT_SCHEDULER].contains(&other.as_str()));
    let warning =
        |other| format!("schedulerName {other} was replaced: only {SCHEDULER} places shares");
    Ok(Vec::from_iter(other.map(warning)))
}

/// Keeps NVIDIA's runtime from giving GPUs to the containers that `kubectl debug` has just added.
pub fn fit_out_ephemeral(pod: &mut Pod, before: &Pod) -> Result<(), Refusal> {
    let earlier = before.spec.as_ref().and_then(|spec| spec.ephemeral_containers.as_deref());
    let is_earlier = |name: &str| earlier.unwrap_or_default().iter().any(|c| c.name == name);
    let is_sandbox = pod::request(before).is_ok_and(|it| it.is_some_and(|it| it.sandbox.is_some()));
    let all = pod.spec.iter_mut().flat_map(|spec| &mut spec.ephemeral_containers).flatten();
    // The earlier ones cannot be changed.
    for container in all.filter(|container| !is_earlier(&container.name)) {
        let mounts = container.volume_mounts.as_deref().unwrap_or_default();
        rivals::check_mounts(&container.name, mounts)?;
        if is_sandbox {
            rivals::check_beside_sandbox(&container.name, &container.security_context)?;
        }
        rivals::hide_other_gpus(&mut container.env);
    }
    Ok(())
}
