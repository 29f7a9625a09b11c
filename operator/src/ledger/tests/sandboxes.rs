use gpushare_api::Sandboxes;
use serde_json::Value;

use super::*;

fn spec(memory: &str) -> Value {
    json!({"memory": memory, "isolation": "Sandbox", "resizeCeiling": {"memory": "80Gi"}})
}

fn sandbox(name: &str, gpu: Option<u8>) -> Pod {
    admitted(name, spec("10Gi"), gpu)
}

fn refusal(ledger: &mut Ledger, uid: &str) -> &'static str {
    Unfit::nearest([ledger.reserve(uid, "a").unwrap_err()].iter())
}

fn offer(ledger: &mut Ledger, sandboxes: Option<Sandboxes>) {
    let mut node = node("a", &[0]);
    node.spec.gpus[0].sandboxes = sandboxes;
    ledger.observe_gpu_node(Apply(node));
}

#[test]
fn a_sandbox_waits_for_a_broker_and_its_binding_keeps_other_pods_off_the_gpu() {
    let mut ledger = Ledger::default();
    offer(&mut ledger, None);
    sleep(&mut ledger, sandbox("s", None));
    assert_eq!(refusal(&mut ledger, "s"), "NoBroker");

    offer(&mut ledger, Some(Sandboxes::Apart));
    assert_eq!(woken(&mut ledger), ["s"]);
    ledger.reserve("s", "a").unwrap();
    assert_eq!(room(&ledger), 0);
    offer(&mut ledger, Some(Sandboxes::Mixed));
    assert_eq!(room(&ledger), 68);
}

#[test]
fn a_sandbox_is_woken_for_room_that_a_process_of_its_size_cannot_have() {
    let mut ledger = ledger(&[("a", &[0])]);
    ledger.observe_pod(Apply(sandbox("stays", Some(0))));
    ledger.observe_pod(Apply(sandbox("goes", Some(0))));
    sleep(&mut ledger, waiting("process", 10));
    sleep(&mut ledger, sandbox("sandbox", None));
    ledger.observe_pod(Delete(sandbox("goes", Some(0))));
    assert_eq!(woken(&mut ledger), ["sandbox"]);
    assert_eq!(refusal(&mut ledger, "process"), "OtherIsolation");
}

#[test]
fn a_sandbox_grows_up_to_the_brokers_memory_and_keeps_its_ceiling() {
    for (memory, grows) in [("78Gi", true), ("79Gi", false)] {
        let mut ledger = ledger(&[("a", &[0])]);
        ledger.observe_pod(Apply(sandbox("s", Some(0))));
        ledger.observe_share(Apply(share(spec(memory))));
        let grown = ledger.resizes().pop().map(|resize| resize.to.grant);
        let sizes = grown.map(|it| format!("{} of {}", it.memory, it.sandbox.unwrap().ceiling));
        assert_eq!(sizes, grows.then(|| format!("{memory} of 80Gi")));
    }
}

#[test]
fn a_sandbox_displaces_every_process_and_the_gpu_is_held_for_its_kind() {
    let mut ledger = ledger(&[("a", &[0])]);
    let residents = ["p", "q"].map(|name| bound(name, 1, "a", 0));
    residents.iter().for_each(|pod| ledger.observe_pod(Apply(pod.clone())));
    sleep(&mut ledger, with_priority(sandbox("s", None), 5));
    assert_eq!(ledger.make_room("s", &["a".into()], true).as_deref(), Some("a"));
    assert_eq!(ledger.hold_work(Instant::now())[0].victims.len(), 2);
    assert_eq!(room(&ledger), 0);

    residents.into_iter().for_each(|pod| ledger.observe_pod(Delete(pod)));
    assert_eq!(room(&ledger), 0);
    assert!(ledger.reserve("s", "a").unwrap().grant.sandbox.is_some());
}

#[test]
fn a_waiting_process_gets_no_gpu_while_its_namespace_demands_sandboxes() {
    let demand = |least| Apply(labelled("team", &json!({LEAST_ISOLATION_LABEL: least})));
    let mut ledger = ledger(&[("a", &[0])]);
    ledger.observe_pod(Apply(sandbox("low", Some(0))));
    ledger.observe_namespace(demand("sandbox"));
    sleep(&mut ledger, with_priority(waiting("p", 1), 5));
    assert_eq!(refusal(&mut ledger, "p"), "NotASandbox");
    assert_eq!(ledger.make_room("p", &["a".into()], true), None);

    ledger.observe_namespace(demand("Process"));
    assert_eq!(woken(&mut ledger), ["p"]);
    assert!(ledger.make_room("p", &["a".into()], true).is_some());
}

#[test]
fn a_virtual_gpu_waits_for_a_node_whose_broker_has_them_and_holds_up_no_plain_sandbox() {
    let (mut ledger, mut outdated) = (Ledger::default(), node("a", &[0]));
    outdated.spec.gpus[0].moves = false;
    let spec = json!({"memory": "10Gi", "isolation": "Sandbox", "sandbox": {"multiGpu": true}});
    sleep(&mut ledger, admitted("multi", spec, None));
    sleep(&mut ledger, sandbox("plain", None));
    ledger.observe_gpu_node(Apply(outdated));
    assert_eq!(woken(&mut ledger), ["plain"]);
    assert_eq!(refusal(&mut ledger, "multi"), "NoBroker");

    offer(&mut ledger, Some(Sandboxes::Apart));
    assert!(woken(&mut ledger).contains(&"multi".into()));
    ledger.reserve("multi", "a").unwrap();
}
