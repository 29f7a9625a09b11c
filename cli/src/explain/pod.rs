//! What a pod's own objects say of it: why it has no node, has not started or has ended. No I/O.

use gpushare_api::names::{HOLD_ANNOTATION, PREFIX, SHARE_LABEL};
use gpushare_api::{GpuShare, pod as record};
use gpushare_units::Bytes;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Event, Pod, PodCondition};
use kube::ResourceExt;

use super::knobs::Knobs;
use crate::finding::{Finding, Level};

const DOCTOR: &str = "ask an admin to run `kubectl gpushare doctor`";

pub fn heading(pod: &Pod) -> String {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref()).unwrap_or("Pending");
    let node = node(pod).map(|node| format!(" on {node}")).unwrap_or_default();
    let share = record::share(pod).map(|share| format!(", with share {share}")).unwrap_or_default();
    format!(
        "Pod {}/{} is {phase}{node}{share}",
        pod.namespace().unwrap_or_default(),
        pod.name_any()
    )
}

/// Whether the container that has its GPUs has ever run.
pub fn has_started(pod: &Pod) -> bool {
    let has_run = |it: &ContainerStatus| it.container_id.is_some() || it.restart_count > 0;
    let charged = record::charged_container(pod).map(|container| &container.name);
    containers(pod).any(|it| Some(&it.name) == charged && has_run(it))
}

pub fn findings(
    pod: &Pod,
    share: Option<&GpuShare>,
    events: &[Event],
    knobs: &Knobs,
) -> Vec<Finding> {
    if record::share(pod).is_none() {
        let mend =
            format!("label its template {SHARE_LABEL}=NAME, after a GpuShare in its namespace");
        return vec![
            Level::Warning
                .of("NoShare", "it names no share, so gpushare gives it no GPU")
                .mend(mend),
        ];
    }
    let mut found = Vec::new();
    if record::has_ended(pod) {
        found.push(ended(pod));
    } else if node(pod).is_none() {
        found.push(pending(pod, share, knobs));
    } else if !matches!(record::grant(pod), Ok(Some(_))) {
        let message =
            "it has a node but no grant that can be read, as when it is older than gpushare";
        found.push(Level::Failure.of("NotGranted", message).mend("recreate it"));
    } else if !has_started(pod) {
        found.push(starting(pod, events));
    } else {
        found.extend(restarting(pod));
        found.extend(share.and_then(|share| outdated(pod, share)));
    }
    let troubles =
        conditions(pod).filter(|it| it.type_.starts_with(PREFIX) && it.status == "False");
    found.extend(troubles.map(|it| Level::Failure.with_mend(text(&it.reason), text(&it.message))));
    found
}

fn pending(pod: &Pod, share: Option<&GpuShare>, knobs: &Knobs) -> Finding {
    let gates = pod.spec.iter().flat_map(|spec| spec.scheduling_gates.iter().flatten());
    let gates = Vec::from_iter(gates.map(|gate| &*gate.name)).join(", ");
    let refusal = conditions(pod).find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let edit = knobs.edit();
    if !gates.is_empty() {
        let finding =
            Level::Warning.of("Gated", format!("it is held back by the scheduling gate {gates}"));
        finding
            .mend("whatever set the gate must lift it, as Kueue does once its queue has the quota")
    } else if pod.annotations().contains_key(HOLD_ANNOTATION) {
        Level::Warning
            .of("Preempting", "room is held for it while other pods move or end")
            .mend("wait")
    } else if let Some((reason, message)) = share.and_then(|share| unmet(share, "Ready")) {
        let (message, mend) = split_mend(message);
        let finding =
            Level::Failure.of(reason, format!("no node could take it even if empty: {message}"));
        finding.mend(mend).command(edit.filter(|_| reason == "TooLarge"))
    } else if let Some(refusal) = refusal {
        // What follows is about DRA and the stock preemption, which are not in use.
        let said = text(&refusal.message).split(". no new claims").next().unwrap_or_default();
        let said = said.split(". preemption:").next().unwrap_or_default().trim_end_matches('.');
        let finding = Level::Failure.of("Unschedulable", said);
        if said.contains("node(s) where ") {
            let mend = "as the brackets say. It is placed as soon as it fits, and follows edits \
                        to its share's memory and compute:";
            return finding.mend(mend).command(edit);
        }
        finding.mend(format!(
            "it is not for want of room on a GPU. Check its CPU, memory, selectors and \
             tolerations; for gpushare.dev/slots, {DOCTOR}"
        ))
    } else {
        Level::Warning
            .of("NotTried", "gpushare's scheduler has not tried it yet")
            .mend(format!("if this lasts, {DOCTOR}"))
    }
}

/// A refusal has its mend in brackets, and other messages after a semicolon.
fn split_mend(message: &str) -> (&str, &str) {
    let bracketed = message.strip_suffix(')').and_then(|it| it.rsplit_once(" ("));
    bracketed.or(message.split_once("; ")).unwrap_or((message, "change the share"))
}

fn starting(pod: &Pod, events: &[Event]) -> Finding {
    let is_warning = |event: &&Event| {
        text(&event.type_) == "Warning" && text(&event.reason) != "FailedScheduling"
    };
    let latest = events.iter().rfind(is_warning).map(|event| text(&event.message));
    let waiting =
        containers(pod).find_map(|it| it.state.as_ref()?.waiting.as_ref()?.message.as_deref());
    let ours = [waiting, latest].into_iter().find_map(|it| Some(it?.split_once("gpushare: ")?.1));
    match (ours, waiting.or(latest)) {
        (Some(ours), _) => Level::Failure.with_mend("CannotStart", ours),
        (_, Some(other)) => {
            Level::Warning.of("Starting", format!("it has its GPU, and the kubelet says: {other}"))
        }
        _ => Level::Ok.of("Starting", "it has its GPU, and its containers are starting"),
    }
}

/// For a container that has ended and waits to be started again.
pub fn restarting(pod: &Pod) -> Option<Finding> {
    containers(pod).filter(|it| it.restart_count > 0).find_map(|it| {
        let state = it.state.as_ref().filter(|state| state.running.is_none())?;
        let cause =
            failure(it, if state.terminated.is_some() { &it.state } else { &it.last_state })?;
        let finding = Level::Failure
            .of("Crashing", format!("{cause}, after {} restart(s)", it.restart_count));
        Some(finding.mend("see why with `kubectl logs --previous`"))
    })
}

fn failure(container: &ContainerStatus, state: &Option<ContainerState>) -> Option<String> {
    let end = state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
    let of_host = match text(&end.reason) {
        "OOMKilled" => ", killed for the host's memory and not the GPU's",
        _ => "",
    };
    Some(format!("container {} exited with status {}{of_host}", container.name, end.exit_code))
}

fn ended(pod: &Pod) -> Finding {
    let status = pod.status.clone().unwrap_or_default();
    let disruption =
        conditions(pod).find(|it| it.type_ == "DisruptionTarget" && it.status == "True");
    let failed = containers(pod).find_map(|it| failure(it, &it.state));
    let cause = disruption.and_then(|it| it.message.clone()).or(status.message).or(failed);
    match (status.reason.as_deref(), cause) {
        (Some("UnexpectedAdmissionError"), _) => {
            let message = "it reached its node while the device plugin was away, as after a reboot";
            Level::Failure.of("Ended", message).mend("recreate it, unless its controller has")
        }
        (_, Some(cause)) => Level::Warning.of("Ended", cause),
        (_, None) => Level::Ok.of("Ended", "it has finished, and holds no GPU"),
    }
}

/// The share's conditions are of all its pods, so they count only if this one's grant differs.
fn outdated(pod: &Pod, share: &GpuShare) -> Option<Finding> {
    let (granted, wanted) = (record::granted(pod).ok()??, share.spec.request().ok()?);
    let grant = &granted.grant;
    let is_resized = (grant.memory, grant.compute) == (wanted.memory, wanted.compute);
    if is_resized && granted.shrinking_from.is_none() {
        return None;
    }
    let ceiling = record::request(pod).ok()??.ceiling();
    let is_beyond =
        wanted.memory > ceiling.memory || wanted.compute.request() > ceiling.request_percent;
    let (reason, message) = unmet(share, if is_beyond { "UpToDate" } else { "Resized" })?;
    let has = format!("it has {} and a request of {}", grant.memory, grant.compute.request());
    Some(Level::Warning.with_mend(reason, &format!("{has}, and of its share's pods, {message}")))
}

/// The latest of each kind that the broker has reported. They outlast the pod's processes.
pub fn incidents(events: &[Event]) -> Vec<Finding> {
    let latest = |(reason, subject, level): (&str, &str, Level)| {
        let event = events.iter().rfind(|event| text(&event.reason) == reason)?;
        Some(level.with_mend(subject, text(&event.message)))
    };
    let kinds = [
        ("KernelViolation", "BoundsViolation", Level::Failure),
        ("KernelTimeout", "KernelTimeout", Level::Failure),
        ("BrokerRestarted", "BrokerRestarted", Level::Warning),
    ];
    kinds.into_iter().filter_map(latest).collect()
}

/// The shim's last line about memory, for a pod whose node no longer has its figures.
pub fn out_of_memory(log: &str, knobs: &Knobs) -> Option<Finding> {
    let line =
        log.lines().rev().find_map(|line| Some(line.split_once("gpushare: out of memory")?.1))?;
    let finding = Level::Failure.of("OutOfMemory", format!("its log says: out of memory{line}"));
    let amount =
        |after: &str| Bytes::parse_quota(line.split_once(after)?.1.split(',').next()?).ok();
    let Some((asked, quota)) = amount("asked ").zip(amount("quota ")) else { return Some(finding) };
    // The amounts were cut short in printing, so their sum may seem to fit.
    let needed =
        asked.saturating_add(amount("in use ").unwrap_or_default()).max(Bytes(quota.0 + 1));
    Some(knobs.raise_memory(finding, needed, None))
}

/// For a name that is no pod's, but may be that of a controller whose pods are refused.
pub fn refused_creation(events: &[Event], name: &str) -> String {
    let is_its = |event: &&Event| {
        let (kind, maker) = (text(&event.involved_object.kind), text(&event.involved_object.name));
        maker == name
            || (kind == "ReplicaSet" && maker.rsplit_once('-').is_some_and(|(of, _)| of == name))
    };
    let refusal = events.iter().rfind(is_its);
    refusal.map_or(
        "check -n, and name one of those that `kubectl get pods` lists".into(),
        |event| {
            let maker = &event.involved_object;
            format!("{} {} says: {}", text(&maker.kind), text(&maker.name), text(&event.message))
        },
    )
}

fn unmet<'a>(share: &'a GpuShare, condition: &str) -> Option<(&'a str, &'a str)> {
    let conditions = &share.status.as_ref()?.conditions;
    let unmet = conditions.iter().find(|it| it.type_ == condition && it.status == "False")?;
    Some((&unmet.reason, &unmet.message))
}

fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn conditions(pod: &Pod) -> impl Iterator<Item = &PodCondition> {
    pod.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten()
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::explain::knobs::tests::knobs;

    fn explained(spec: Value, status: Value) -> Finding {
        let metadata = json!({"name": "p", "namespace": "team", "labels": {SHARE_LABEL: "chat"}});
        let pod =
            from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        findings(&pod, None, &[], &knobs(Value::Null)).remove(0)
    }

    #[test]
    fn a_pod_that_waits_is_sent_to_its_share_only_when_that_is_the_cause() {
        let refused = |message: &str| {
            let conditions =
                json!([{"type": "PodScheduled", "status": "False", "message": message}]);
            explained(json!({"containers": []}), json!({ "conditions": conditions }))
        };
        let full =
            refused("0/2 nodes: 2 node(s) where no GPU has 9Gi. no new claims to deallocate.");
        assert_eq!(full.message, "0/2 nodes: 2 node(s) where no GPU has 9Gi");
        assert_eq!(full.command.unwrap(), "kubectl -n team edit gpushare chat");
        assert_eq!(refused("0/2 nodes: 2 Insufficient cpu.").command, None);
        let gated = json!({"containers": [], "schedulingGates": [{"name": "queue"}]});
        assert_eq!(explained(gated, json!({})).subject, "Gated");
        assert_eq!(explained(json!({"containers": []}), json!({})).subject, "NotTried");
    }

    #[test]
    fn the_hosts_memory_is_not_taken_for_the_gpus() {
        let state = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        let status =
            json!({"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]});
        assert!(
            explained(json!({"containers": []}), status).message.ends_with("and not the GPU's")
        );
    }

    #[test]
    fn a_container_is_crashing_only_while_it_waits_to_restart() {
        let found = |state| {
            let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
            let container =
                json!({"name": "main", "restartCount": 7, "state": state, "lastState": killed});
            restarting(&from_value(json!({"status": {"containerStatuses": [container]}})).unwrap())
        };
        assert!(found(json!({"waiting": {}})).unwrap().message.contains("host's memory"));
        assert_eq!(found(json!({"running": {}})), None);
    }

    #[test]
    fn only_the_latest_event_of_the_right_object_is_quoted() {
        let event = |name, message| {
            let object = json!({"kind": "ReplicaSet", "name": name});
            from_value(json!({"metadata": {}, "type": "Warning", "involvedObject": object, "message": message})).unwrap()
        };
        let events = [event("chat-5d9", "gpushare: no GPU"), event("chat-bot-5d9", "no image")];
        assert_eq!(starting(&Pod::default(), &events[..1]).message, "no GPU");
        assert!(starting(&Pod::default(), &events).message.ends_with("no image"));
        assert!(refused_creation(&events, "chat").ends_with("no GPU"));
    }

    #[test]
    fn the_last_refusal_in_a_log_gives_the_quota_to_ask_for() {
        let line = |asked| {
            format!("gpushare: out of memory on GPU 0: asked {asked}, in use 1.5Gi, quota 2Gi\r\n")
        };
        let finding = out_of_memory(&(line("9Gi") + &line("1Gi") + "bye"), &Knobs::Flags).unwrap();
        assert!(finding.mend.unwrap().ends_with("--memory 3Gi"));
        let at_the_brim = out_of_memory(&line("511Mi"), &Knobs::Flags).unwrap();
        assert!(at_the_brim.mend.unwrap().ends_with("--memory 3Gi"));
        assert_eq!(out_of_memory("out of memory", &Knobs::Flags), None);
    }
}
