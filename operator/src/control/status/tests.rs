use std::time::Duration;

use gpushare_api::GpuShareStatus;
use gpushare_units::Bytes;
use kube::runtime::watcher::Event::Apply;

use super::*;
use crate::fixtures::{admitted, bound, ledger, node, problem, room, share, stranger, waiting};

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn status(spec: Value, ledger: &mut Ledger) -> GpuShareStatus {
    ledger.observe_share(Apply(share(spec)));
    let (share, tenants) = ledger.shares().next().unwrap();
    share::status(share, &tenants, &share::kinds_of_node(ledger), ledger, START)
}

fn brief(condition: &Condition) -> String {
    format!("{} {}: {}", condition.status, condition.reason, condition.message)
}

#[test]
fn a_share_counts_its_own_pods() {
    let mut ledger = ledger(&[("a", &[0])]);
    let mut elsewhere = waiting("elsewhere", 10);
    elsewhere.metadata.namespace = Some("other".into());
    for pod in [bound("p", 10, "a", 0), bound("old", 5, "a", 0), waiting("q", 10), elsewhere] {
        ledger.observe_pod(Apply(pod));
    }
    let status = status(json!({"memory": "10Gi"}), &mut ledger);
    assert_eq!((status.observed_generation, status.granted_pods, status.waiting_pods), (3, 2, 1));
    assert_eq!((status.pods, status.updated_pods), (3, 2));
}

#[test]
fn a_share_says_what_an_edit_is_waiting_for() {
    let (fine, restart) = ("AllPodsUpdated", "RestartNeeded");
    for (edit, up_to_date, resized) in [
        (json!({"memory": "10Gi", "resizeCeiling": {"memory": "40Gi"}}), fine, "NoneWaiting"),
        (json!({"memory": "10Gi"}), fine, "NoneWaiting"),
        (json!({"memory": "20Gi"}), fine, "InProgress"),
        (json!({"memory": "30Gi"}), fine, "NoRoom"),
        (json!({"memory": "10Gi", "resizeCeiling": {"memory": "41Gi"}}), restart, "NoneWaiting"),
        (json!({"memory": "10Gi", "compute": {"requestPercent": 1}}), restart, "NoneWaiting"),
        (json!({"memory": "10Gi", "bounds": "Check"}), restart, "NoneWaiting"),
    ] {
        let mut ledger = ledger(&[("a", &[0])]);
        let spec = json!({"memory": "10Gi", "resizeCeiling": {"memory": "40Gi"}});
        ledger.observe_pod(Apply(admitted("p", spec, Some(0))));
        ledger.observe_pod(Apply(stranger(bound("neighbour", 60, "a", 0))));
        let status = status(edit.clone(), &mut ledger);
        let reasons = (&*status.conditions[1].reason, &*status.conditions[2].reason);
        assert_eq!(reasons, (up_to_date, resized), "{edit}");
        assert_eq!(status.updated_pods == 1, reasons == (fine, "NoneWaiting"), "{edit}");
    }
}

#[test]
fn a_share_tells_of_pods_that_got_a_node_without_a_grant_and_they_take_no_room() {
    let mut ledger = ledger(&[("a", &[0])]);
    let mut early = bound("early", 80, "a", 0);
    early.metadata.annotations = None;
    ledger.observe_pod(Apply(early));
    let status = status(json!({"memory": "80Gi"}), &mut ledger);
    assert_eq!((status.granted_pods, status.waiting_pods), (0, 0));
    let told = brief(&status.conditions[1]);
    assert!(told.starts_with("False NotGranted: 1 pod(s) have a node but no GPU"), "{told}");
    assert_eq!(room(&ledger), 80);
}

#[test]
fn a_share_is_ready_if_some_node_could_ever_take_it() {
    let mut full = ledger(&[("a", &[0]), ("b", &[1, 2])]);
    (1..=2).for_each(|gpu| full.observe_pod(Apply(bound(&format!("p{gpu}"), 80, "b", gpu))));
    for (spec, expected) in [
        (json!({"memory": "80Gi", "gpus": 2}), "True Fits"),
        (json!({"memory": "81Gi", "gpus": 2}), "False TooLarge: fewer than 2 GPUs are large"),
        (json!({"memory": "1Gi", "gpus": 3}), "False TooManyGpus: fewer than 3 GPUs"),
        (json!({"memory": "1Gi", "placement": {"models": ["H10"]}}), "False NoSuchModel"),
        (json!({"memory": "1m"}), "False InvalidSpec: spec.memory"),
    ] {
        let ready = brief(&status(spec, &mut full).conditions[0]);
        assert!(ready.starts_with(expected), "{ready}");
    }
    let empty = status(json!({"memory": "1Gi"}), &mut ledger(&[("a", &[])]));
    assert_eq!(empty.conditions[0].reason, "NoGpuNodes");
}

#[test]
fn a_node_reports_each_gpus_grants_and_any_that_it_cannot_honour() {
    let mut ledger = ledger(&[("a", &[0, 1])]);
    ledger.observe_pod(Apply(bound("p", 10, "a", 1)));
    ledger.observe_pod(Apply(bound("q", 30, "a", 1)));
    let status = node::status(&node("a", &[0, 1]), &ledger, START);
    let granted: Vec<_> = status.gpus.iter().map(|gpu| (gpu.granted_bytes, gpu.pods)).collect();
    assert_eq!(granted, [(Bytes::ZERO, 0), (Bytes::gib(40), 2)]);
    assert_eq!((status.gpu_count, status.pods, &*status.memory_summary), (2, 2, "40Gi/160Gi"));

    let mut shrunk = node("a", &[1]);
    shrunk.spec.gpus[0].allocatable_bytes = Bytes::gib(39);
    let mut sick = node("a", &[1]);
    sick.spec.gpus[0].fault = problem("Lost");
    let told = brief(&node::status(&sick, &ledger, START).conditions[1]);
    assert_eq!(told, "False GpuFaulty: GPU 1 takes no pods: as arranged");
    for (node, expected) in [
        (sick, "False NoUsableGpus"),
        (node("a", &[1]), "True GpusListed"),
        (node("a", &[]), "False NoGpus"),
        (node("a", &[0]), "False GpuMissing: pod team/p holds GPU-0202"),
        (shrunk, "False Overdrawn: GPU-0202"),
    ] {
        ledger.observe_gpu_node(Apply(node.clone()));
        let ready = brief(&node::status(&node, &ledger, START).conditions[0]);
        assert!(ready.starts_with(expected), "{ready}");
    }
}

#[test]
fn a_cordoned_node_names_the_pods_that_stay_and_a_word_that_is_no_gpu() {
    let mut ledger = ledger(&[("a", &[0, 1])]);
    ledger.observe_pod(Apply(bound("p", 10, "a", 1)));
    for (cordon, expected) in [
        (" ", None),
        ("0", Some("True NoPodsLeft: no pod is left on cordoned GPU 0")),
        (
            "0,1",
            Some("False PodsLeft: 1 pod(s) are left on cordoned GPU 0, GPU 1. Pod team/p: only a"),
        ),
        ("0,cpu", Some("False UnknownGpu: gpushare.dev/cordon has \"cpu\", which is no GPU")),
    ] {
        let mut node = node("a", &[0, 1]);
        node.annotations_mut().insert(gpushare_api::names::CORDON_ANNOTATION.into(), cordon.into());
        ledger.observe_gpu_node(Apply(node.clone()));
        let drained = node::status(&node, &ledger, START).conditions.get(2).map(brief);
        assert_eq!(drained.as_ref().map(|it| &it[..expected.unwrap().len()]), expected);
    }
}

#[test]
fn beside_an_elastic_sandbox_a_gpu_is_drained_only_on_the_nodes_word() {
    for (elastic, recalled, expected) in [
        (false, [false, false], "NoPodsLeft"),
        (true, [false, false], "LoansLeft"),
        (true, [true, false], "LoansLeft"),
        (true, [true, true], "NoPodsLeft"),
    ] {
        let (mut ledger, mut node) = (Ledger::default(), node("a", &[0, 1, 2]));
        node.annotations_mut().insert(gpushare_api::names::CORDON_ANNOTATION.into(), "0,1".into());
        [node.spec.gpus[0].recalled, node.spec.gpus[1].recalled] = recalled;
        ledger.observe_gpu_node(Apply(node.clone()));
        let sandbox = json!({"multiGpu": true, "elastic": elastic});
        let spec = json!({"memory": "1Gi", "isolation": "Sandbox", "sandbox": sandbox});
        ledger.observe_pod(Apply(admitted("s", spec, Some(2))));
        let drained = &node::status(&node, &ledger, START).conditions[2];
        assert_eq!(drained.reason, expected, "{elastic} {recalled:?}");
    }
}

#[test]
fn nothing_is_written_while_nothing_changes() {
    let (mut share, mut node) = (share(json!({"memory": "10Gi"})), node("a", &[0]));
    let mut ledger = ledger(&[("a", &[0])]);
    ledger.observe_share(Apply(share.clone()));
    let first = writes(&ledger, START);
    share.status = serde_json::from_value(first[0].object["status"].clone()).unwrap();
    node.status = serde_json::from_value(first[1].object["status"].clone()).unwrap();
    ledger.observe_share(Apply(share));
    ledger.observe_gpu_node(Apply(node));

    let later = START + Duration::from_secs(60);
    assert_eq!(writes(&ledger, later).len(), 0);
    ledger.observe_pod(Apply(waiting("p", 10)));
    assert_eq!(writes(&ledger, later).iter().map(|w| &*w.name).collect::<Vec<_>>(), ["chat"]);
}

#[test]
fn sandboxes_show_their_bounds_their_need_of_a_broker_and_its_memory() {
    let spec = json!({"memory": "10Gi", "isolation": "Sandbox"});
    let (mut ledger, mut node) = (Ledger::default(), node("a", &[0, 1]));
    node.spec.gpus.iter_mut().for_each(|gpu| gpu.sandboxes = None);
    ledger.observe_gpu_node(Apply(node.clone()));
    ledger.observe_pod(Apply(admitted("s", spec.clone(), Some(1))));

    let share = status(spec, &mut ledger);
    assert_eq!(
        (share.bounds.as_deref(), &*share.conditions[0].reason),
        (Some("Check"), "NoBroker")
    );
    let node = node::status(&node, &ledger, START);
    let figures = Vec::from_iter(node.gpus.iter().map(|gpu| (gpu.sandboxes, gpu.broker_bytes)));
    assert_eq!(figures, [(None, None), (Some(1), Some(Bytes::gib(2)))]);
    assert_eq!((node.gpus[1].granted_bytes, &*node.memory_summary), (Bytes::gib(10), "12Gi/160Gi"));
}
