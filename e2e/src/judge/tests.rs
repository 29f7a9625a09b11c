use serde_json::json;

use super::*;

fn grant(pod: &mut Value, gpu: &str, memory: u64, percent: u64, shrinking_from: Option<u64>) {
    let compute = json!({"requestPercent": percent});
    let grant = json!({"gpus": [gpu], "memory": memory, "compute": compute, "shrinkingFrom": shrinking_from});
    pod["metadata"]["annotations"] = json!({"gpushare.dev/grant": grant.to_string()});
}

/// `a` and `b` run, and fill GPU-0 to the last byte, percent and slot. `c` waits.
fn after(change: impl FnOnce(&mut Judge, [&mut Value; 3])) -> Vec<String> {
    let gpu = |uuid| json!({"uuid": uuid, "allocatableBytes": 80, "slots": 2});
    let node = |name, gpus| json!({"metadata": {"name": name}, "spec": {"gpus": gpus}});
    let nodes = [node("n0", vec![gpu("GPU-0"), gpu("GPU-1")]), node("n1", vec![gpu("GPU-2")])];
    let mut judge = Judge::new(&json!({"items": nodes}));
    for (pod, bytes) in [("a", 50), ("a", 51), ("a", 20), ("b", 30), ("b", 31), ("c", 0)] {
        judge.asks(pod, bytes);
    }
    let container = json!({"restartCount": 0, "state": {"running": {}}});
    let status = json!({"phase": "Running", "containerStatuses": [container]});
    let mut a = json!({"spec": {"nodeName": "n0"}, "status": status});
    let (mut b, mut c) = (a.clone(), json!({"spec": {}}));
    grant(&mut a, "GPU-0", 50, 60, None);
    grant(&mut b, "GPU-0", 30, 40, None);
    let show = |judge: &mut Judge, pods: [&Value; 3]| {
        let named = ["a", "b", "c"].into_iter().zip(pods).filter(|(_, pod)| !pod.is_null());
        judge.observe(&named.map(|(name, pod)| (name.into(), pod.clone())).collect());
    };
    show(&mut judge, [&a, &b, &c]);
    change(&mut judge, [&mut a, &mut b, &mut c]);
    show(&mut judge, [&a, &b, &c]);
    judge.faults()
}

#[track_caller]
fn assert_only(fault: &str, change: impl FnOnce(&mut Judge, [&mut Value; 3])) {
    let faults = after(change);
    assert!(matches!(&faults[..], [only] if only.contains(fault)), "{faults:?}");
}

fn info(uuid: &str, size: u64) -> Value {
    json!({"uuid": uuid, "cuda_total": size, "nvml_total": size})
}

fn end(pod: &mut Value, message: &str) {
    pod["status"]["phase"] = json!("Failed");
    pod["status"]["containerStatuses"] = json!([{"state": {"terminated": {"message": message}}}]);
}

#[test]
fn one_byte_percent_or_slot_too_many_is_found() {
    assert_only("81 of 80 bytes", |_, [a, ..]| grant(a, "GPU-0", 51, 60, None));
    assert_only("101 of 100 percent", |_, [a, ..]| grant(a, "GPU-0", 50, 61, None));
    assert_only("3 of 2 slots", |_, [.., c]| {
        c["spec"]["nodeName"] = json!("n0");
        grant(c, "GPU-0", 0, 0, None);
    });
    assert_only("81 of 80 bytes", |_, [a, b, _]| {
        grant(a, "GPU-0", 20, 60, Some(50));
        grant(b, "GPU-0", 31, 40, None);
    });
}

#[test]
fn a_grant_or_a_view_that_is_not_the_pods_own_is_found() {
    assert_only("a holds 30 bytes", |_, [a, ..]| grant(a, "GPU-0", 30, 60, None));
    assert_only("a was moved", |_, [a, ..]| grant(a, "GPU-1", 50, 60, None));
    assert_only("does not have", |_, [a, ..]| grant(a, "GPU-2", 50, 60, None));
    assert_only("c is on n0 with no grant", |_, [.., c]| c["spec"]["nodeName"] = json!("n0"));
    assert_only("a saw 30 bytes", |judge, _| judge.saw("a", &info("GPU-0", 30)));
    assert_only("a saw GPU-1", |judge, _| judge.saw("a", &info("GPU-1", 50)));
}

#[test]
fn a_running_tenant_that_ends_restarts_or_goes_is_found() {
    assert_only("wrong result", |_, [a, ..]| end(a, "wrong result"));
    assert_only("a failed", |_, [a, ..]| {
        a["status"] = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"});
    });
    assert_only("a was restarted", |_, [a, ..]| {
        a["status"]["containerStatuses"][0]["restartCount"] = json!(1);
    });
    assert_only("a was deleted", |_, [a, ..]| a["metadata"]["deletionTimestamp"] = json!("now"));
    assert_only("a was deleted", |_, [a, ..]| *a = Value::Null);
}

#[test]
fn a_container_that_was_made_twice_has_restarted_only_if_the_first_one_ran() {
    let ran = json!({"terminated": {"startedAt": "earlier"}});
    for (last, expected) in [(json!({"waiting": {}}), 0), (ran, 1)] {
        let container = json!({"restartCount": 1, "state": {"running": {}}, "lastState": last});
        let faults = after(|_, [.., c]| c["status"] = json!({"containerStatuses": [container]}));
        assert_eq!(faults.len(), expected, "{faults:?}");
    }
}

#[test]
fn a_dismissed_pod_or_one_that_never_began_may_fail_and_its_room_is_free() {
    let faults = after(|judge, [a, b, c]| {
        judge.saw("a", &info("GPU-0", 50));
        judge.dismiss("a");
        end(a, "killed");
        grant(b, "GPU-0", 31, 100, None);
        c["status"] = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"});
    });
    assert_eq!(faults, [""; 0]);
}
