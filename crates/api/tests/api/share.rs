use gpushare_api::GpuShareSpec;
use gpushare_api::pod::Request;
use gpushare_units::{Bounds, Bytes, Compute, Policy};
use serde_json::{Value, json};

fn request(spec: Value) -> Result<Request, String> {
    serde_json::from_value::<GpuShareSpec>(spec).unwrap().request().map_err(|e| e.to_string())
}

#[test]
fn memory_alone_is_a_best_effort_share_of_one_gpu() {
    let expected = Request {
        gpus: 1,
        memory: Bytes::gib(4),
        compute: Compute::BEST_EFFORT,
        bounds: Bounds::None,
        sandbox: None,
        ceiling: None,
        policy: Policy::Pack,
        models: vec![],
    };
    for memory in [json!("4Gi"), json!(4u64 << 30), json!("4294967296")] {
        assert_eq!(request(json!({ "memory": memory })), Ok(expected.clone()));
    }
}

#[test]
fn priority_and_a_wait_goal_reach_the_request() {
    let spec = json!({"memory": "4Gi", "compute": {"priority": "High", "maxWait": "20ms"}});
    let expected = Compute::BEST_EFFORT.with_urgency("high".parse().unwrap(), "20ms".parse().ok());
    assert_eq!(request(spec).unwrap().compute, expected);
}

#[test]
fn bounds_reach_the_request() {
    let bounds = |text| request(json!({"memory": "4Gi", "bounds": text})).unwrap().bounds;
    assert_eq!(["None", "Check", "Mask"].map(bounds), [Bounds::None, Bounds::Check, Bounds::Mask]);
}

fn sandbox(field: &str, value: Value) -> Value {
    let mut spec = json!({"memory": "32Mi", "isolation": "Sandbox"});
    spec[field] = value;
    spec
}

#[test]
fn a_sandbox_is_checked_and_has_ten_seconds_unless_it_says_otherwise() {
    let terms = |field, value| {
        let request = request(sandbox(field, value)).unwrap();
        (request.bounds, request.sandbox.unwrap().kernel_timeout.get().as_millis())
    };
    assert_eq!(terms("sandbox", json!({})), (Bounds::Check, 10_000));
    assert_eq!(terms("sandbox", json!({"kernelTimeout": "500ms"})), (Bounds::Check, 500));
    assert_eq!(terms("bounds", json!("Mask")), (Bounds::Mask, 10_000));
}

#[test]
fn a_share_as_earlier_releases_stored_it_means_the_same() {
    let stored = json!({"memory": "4Gi", "gpus": 1, "isolation": "Process", "bounds": "None"});
    assert_eq!(request(stored), request(json!({"memory": "4Gi"})));
}

#[test]
fn a_sandbox_stays_one_and_large_enough_when_its_share_becomes_a_small_process() {
    let admitted = request(sandbox("memory", json!("1Gi"))).unwrap();
    let resized = admitted.resized(&request(json!({"memory": "1Mi"})).unwrap());
    assert_eq!((resized.memory, resized.sandbox), (Bytes::mib(32), admitted.sandbox));
}

#[test]
fn a_bad_spec_names_its_field() {
    for (spec, message) in [
        (json!({"memory": 4096}), "spec.memory: 4096 has no unit"),
        (json!({"memory": "1Gi", "gpus": 0}), "spec.gpus: 0 is out of range"),
        (json!({"memory": "1Gi", "bounds": "On"}), "spec.bounds: \"On\" is not a kind of bounds"),
        (json!({"memory": "1Gi", "isolation": "VM"}), "spec.isolation: \"VM\" is not a kind"),
        (json!({"memory": "1Gi", "sandbox": {}}), "spec.sandbox: it is only for isolation Sandbox"),
        (
            sandbox("gpus", json!(2)),
            "spec.gpus: a sandbox has one GPU; write 1, or set sandbox.multiGpu",
        ),
        (sandbox("sandbox", json!({"elastic": true})), "spec.sandbox.elastic: it is only for"),
        (
            sandbox("sandbox", json!({"devicePolicy": "LeastBusy"})),
            "spec.sandbox.devicePolicy: it is only for",
        ),
        (
            sandbox("sandbox", json!({"multiGpu": true, "devicePolicy": "Best"})),
            "spec.sandbox.devicePolicy: \"Best\" is not",
        ),
        (sandbox("bounds", json!("None")), "spec.bounds: a sandbox cannot have None"),
        (
            sandbox("memory", json!("31Mi")),
            "spec.memory: it is too little for a sandbox; write 32Mi",
        ),
        (
            sandbox("sandbox", json!({"kernelTimeout": "61s"})),
            "spec.sandbox.kernelTimeout: 61s is out",
        ),
        (json!({"memory": "2Gi", "resizeCeiling": {"memory": "1Gi"}}), "spec.resizeCeiling: it is"),
        (json!({"memory": "1Gi", "gpus": 17}), "spec.gpus: 17 is out of range"),
        (
            json!({"memory": "1Gi", "compute": {"requestPercent": 60, "limitPercent": 30}}),
            "spec.compute: the request (60%) is above the limit (30%)",
        ),
    ] {
        let error = request(spec).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}
