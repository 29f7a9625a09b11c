//! A more important pod takes the room of the least important, on one GPU.

use gpushare_e2e::manifest::{pod, share};
use gpushare_e2e::{Namespace, eventually, kubectl};
use serde_json::{Value, json};

use super::gpus::{GpuNode, await_event, gpu_of};

pub fn priority_class(value: u32) -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": format!("gpushare-e2e-{value}"), "labels": {"gpushare-e2e": ""}},
        "value": value,
    })
}

#[test]
fn the_lowest_pod_that_no_budget_protects_is_evicted_and_its_room_is_kept_for_the_preemptor() {
    let (namespace, node) = (Namespace::exclusive("preempt"), GpuNode::with_several_gpus());
    let ranked = |name: &str, priority: u32| {
        // It outlasts SIGTERM, so that the test can look at the hold.
        let mut pod = node.pin(pod(name, "half", "trap exit USR1; sleep inf & wait"));
        pod["spec"]["priorityClassName"] = priority_class(priority)["metadata"]["name"].take();
        pod["spec"]["terminationGracePeriodSeconds"] = json!(600);
        pod
    };
    let half = json!({"memory": format!("{}Gi", node.gibibytes() / 2)});
    let budget = json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "keep"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "protected"}}},
    });
    let mut residents = vec![("protected".to_owned(), 1), ("victim".into(), 2)];
    residents.extend((2..node.gpus.len() * 2).map(|number| (format!("safe-{number}"), 3)));
    let mut objects = Vec::from([1, 2, 3, 4].map(priority_class));
    objects.extend([share("half", half), budget]);
    objects.extend(residents.iter().map(|(name, priority)| ranked(name, *priority)));
    namespace.apply(&objects);
    residents.iter().for_each(|(name, _)| drop(namespace.pod(name).running()));
    let room = gpu_of(&namespace.pod("victim"));
    namespace.apply(&[ranked("bystander", 1)]);
    namespace.pod("bystander").unschedulable();

    namespace.apply(&[ranked("preemptor", 4)]);
    await_event(&namespace, "victim", "Preempted");
    let (preemptor, victim) = (namespace.pod("preemptor"), namespace.pod("victim"));
    let waiting = preemptor.get();
    assert_eq!(waiting["status"]["nominatedNodeName"], node.name);
    let hold = waiting["metadata"]["annotations"]["gpushare.dev/hold"].as_str().unwrap_or_default();
    assert!(hold.contains(&room), "{waiting}");
    let reason = victim.get()["status"]["conditions"].to_string();
    assert!(reason.contains("EvictionByEvictionAPI"), "{reason}");

    victim.exec("kill -USR1 1");
    assert_eq!(gpu_of(&preemptor), room);
    eventually("the hold to be erased", || {
        let annotations = preemptor.get()["metadata"]["annotations"].take();
        if annotations["gpushare.dev/hold"].is_null() {
            Ok(())
        } else {
            Err(annotations.to_string())
        }
    });
    namespace.pod("bystander").unschedulable();
    for (name, _) in residents.iter().filter(|(name, _)| name != "victim") {
        assert!(namespace.pod(name).get()["metadata"]["deletionTimestamp"].is_null(), "{name}");
    }
    kubectl(&["delete", "priorityclasses", "--selector=gpushare-e2e"], "").success();
}
