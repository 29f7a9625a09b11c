//! The webhook, the admission policies and ResourceQuota.

use gpushare_e2e::manifest::{deployment, gated_pod, pod, share};
use gpushare_e2e::{Namespace, eventually, kubectl};
use serde_json::{Value, json};

use super::containers::with_init_and_sidecar;

const IDLE: &str = "sleep inf";

fn small(name: &str) -> Value {
    share(name, json!({"memory": "1Gi"}))
}

pub fn quota(hard: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
}

fn pod_names(namespace: &Namespace) -> String {
    namespace.kubectl(&["get", "pods", "--output=jsonpath={.items[*].metadata.name}"]).success()
}

#[test]
fn a_share_and_its_pods_work_from_one_file() {
    let namespace = Namespace::new("one-file");
    namespace.apply(&[
        deployment("before", "s", 1, IDLE),
        small("s"),
        pod("bare", "s", IDLE),
        deployment("after", "s", 1, IDLE),
    ]);
    for app in ["before", "bare", "after"] {
        let pod = namespace.pods_of(app, 1)[0].running();
        assert!(pod["metadata"]["annotations"]["gpushare.dev/grant"].is_string(), "{pod}");
    }
}

#[test]
fn a_bare_pod_listed_before_its_share_is_told_so_and_works_on_the_next_apply() {
    let namespace = Namespace::new("bare-first");
    let file = [gated_pod("early", "s"), small("s")];
    let complaint = namespace.try_apply(&file).failure();
    assert!(complaint.contains("in one file, put it before any bare Pod"), "{complaint}");
    namespace.apply(&file);
    assert_eq!(pod_names(&namespace), "early");
}

#[test]
fn a_bad_pod_is_told_the_mend_and_is_not_created() {
    let namespace = Namespace::new("bad-pod");
    let relax = ["label", "--overwrite", "namespace", &namespace.name];
    kubectl(&[&relax[..], &["pod-security.kubernetes.io/enforce=privileged"]].concat(), "")
        .success();
    namespace.apply(&[small("s")]);
    let with = |labelled: bool, change: &dyn Fn(&mut Value)| {
        let mut pod = gated_pod("p", "s");
        if !labelled {
            pod["metadata"]["labels"] = json!({});
        }
        change(&mut pod);
        pod
    };
    let annotated = |key: &str| with(false, &|p| p["metadata"]["annotations"] = json!({key: "s"}));
    let slots = json!({"limits": {"gpushare.dev/slots": 1}});
    let init = json!([{"name": "init", "image": "any", "resources": slots}]);
    let mut pinned = pod("p", "s", IDLE);
    pinned["spec"]["nodeName"] = json!("any");
    for (pod, message) in [
        (
            pod("p", "typo", IDLE),
            "the label gpushare.dev/share=typo names no GpuShare in namespace",
        ),
        (pod("p", "", IDLE), "the label gpushare.dev/share is \"\"; set it to"),
        (pod("p", "team/s", IDLE), "the label gpushare.dev/share is \"team/s\"; set it to"),
        (
            with(false, &|p| p["metadata"]["labels"] = json!({"gpushare.dev/shares": "s"})),
            "gives a pod no GPU; write gpushare.dev/share",
        ),
        (pinned, "spec.nodeName would skip the choice of a GPU; remove it"),
        (
            with(true, &|p| {
                p["spec"]["containers"][0]["securityContext"] = json!({"privileged": true})
            }),
            "container main is privileged",
        ),
        (
            with(false, &|p| p["spec"]["containers"][0]["resources"] = slots.clone()),
            "add the label gpushare.dev/share",
        ),
        (
            with(false, &|p| p["spec"]["initContainers"] = init.clone()),
            "add the label gpushare.dev/share",
        ),
        (
            with(false, &|p| p["metadata"]["labels"] = json!({"gpushare.io/share": "s"})),
            "the label gpushare.io/share gives a pod no GPU",
        ),
        (
            with(true, &|p| {
                p["metadata"]["annotations"] = json!({"gpushare.dev/container": "main"})
            }),
            "gpushare.dev/container is not known; write gpushare.dev/containers",
        ),
        (
            with(true, &|p| {
                p["metadata"]["annotations"] = json!({"cdi.k8s.io/a": "nvidia.com/gpu=all"})
            }),
            "a cdi.k8s.io/ annotation asks for a GPU beside the share",
        ),
        (annotated("gpushare.dev/containers"), "alone gives a pod no GPU; add the label"),
        (annotated("gpushare.dev/share"), "is a label, not an annotation; move it"),
        (annotated("gpushare.dev/grant"), "gpushare.dev/grant is set by gpushare's scheduler"),
        (annotated("gpushare.dev/hold"), "gpushare.dev/hold is set by gpushare's scheduler"),
        (annotated("gpushare.dev/move"), "only a running pod can be asked to move"),
        (
            // kubectl apply stores a second copy.
            with(true, &|p| p["metadata"]["annotations"] = json!({"pad": "é".repeat(61 << 10)})),
            "annotations may come to 240 KiB",
        ),
    ] {
        let complaint = namespace.try_apply(&[pod]).failure();
        assert!(complaint.contains(message), "wanted {message:?}: {complaint}");
    }
    assert_eq!(pod_names(&namespace), "");
}

#[test]
fn resource_quota_counts_ceiling_times_count_once_for_all_containers() {
    let namespace = Namespace::new("quota");
    let amounts = |slots, memory, compute| {
        json!({
            "requests.gpushare.dev/slots": slots,
            "requests.gpushare.dev/memory": memory,
            "requests.gpushare.dev/compute": compute,
        })
    };
    let complaint = namespace.try_apply(&[quota(json!({"gpushare.dev/memory": "1Gi"}))]).failure();
    assert!(
        complaint.contains("bounds nothing; write requests.gpushare.dev/memory"),
        "{complaint}"
    );
    let pair = json!({
        "gpus": 2,
        "memory": "1Gi",
        "compute": {"requestPercent": 10},
        "resizeCeiling": {"memory": "10Gi", "requestPercent": 30},
    });
    namespace.apply(&[quota(amounts("8", "30Gi", "200")), share("pair", pair)]);
    let wait_for_usage = |expected: Value| {
        eventually(&format!("a usage of {expected}"), || {
            let used = namespace.get(&["quota", "q"])["status"]["used"].take();
            if used == expected { Ok(()) } else { Err(used.to_string()) }
        })
    };
    wait_for_usage(amounts("0", "0", "0"));
    namespace.apply(&[with_init_and_sidecar(gated_pod("first", "pair"), "true", IDLE)]);
    // The sidecar runs beside the application, so its slot is one more.
    wait_for_usage(amounts("3", "20Gi", "60"));
    let complaint = namespace.try_apply(&[gated_pod("second", "pair")]).failure();
    assert!(complaint.contains("requested: requests.gpushare.dev/memory=20Gi"), "{complaint}");
}
