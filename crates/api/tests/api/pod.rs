use gpushare_api::GpuShareSpec;
use gpushare_api::moving::{Cause, Move};
use gpushare_api::names::{COMPUTE_RESOURCE, GRANT_ANNOTATION, MEMORY_RESOURCE, SLOTS_RESOURCE};
use gpushare_api::pod::{self, Granted, Hold, PodError, Request, Resources};
use gpushare_units::{Bounds, Bytes, GpuUuid, Grant};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

const UUID: &str = "GPU-01010101-0101-0101-0101-010101010101";

fn grant(gpus: u8, memory: Bytes, compute: &str) -> Grant {
    let gpus = (1..=gpus).map(|n| GpuUuid([n; 16])).collect();
    Grant { gpus, memory, compute: compute.parse().unwrap(), bounds: Bounds::None, sandbox: None }
}

fn annotated(name: &str, value: &str) -> Pod {
    serde_json::from_value(json!({"metadata": {"annotations": {name: value}}})).unwrap()
}

fn limited(limits: Value) -> Pod {
    let containers = json!([{"name": "proxy"}, {"name": "app", "resources": {"limits": limits}}]);
    serde_json::from_value(json!({"spec": {"containers": containers}})).unwrap()
}

#[test]
fn the_stored_formats_never_change() {
    let grant = grant(1, Bytes::gib(1), "30:60");
    let sizes = r#""memory":1073741824,"compute":{"requestPercent":30,"limitPercent":60}"#;

    let (name, value) = pod::grant_annotation(&grant);
    assert_eq!(value, format!(r#"{{"version":1,"gpus":["{UUID}"],{sizes}}}"#));
    assert_eq!(pod::grant(&annotated(&name, &value)), Ok(Some(grant.clone())));

    let (name, value) = pod::request_annotation(&Request::from(&grant));
    assert_eq!(value, format!(r#"{{"version":1,"gpus":1,{sizes}}}"#));
    assert_eq!(pod::request(&annotated(&name, &value)), Ok(Some(Request::from(&grant))));
}

#[test]
fn resizes_ceilings_and_holds_keep_their_stored_forms() {
    let sizes = r#""memory":1048576,"compute":{"requestPercent":0,"limitPercent":100}"#;
    let grant = grant(1, Bytes::mib(1), "0");

    let hold = Hold { node: "a".into(), gpus: grant.gpus.clone() };
    let (name, value) = pod::hold_annotation(&hold);
    assert_eq!(value, format!(r#"{{"version":1,"node":"a","gpus":["{UUID}"]}}"#));
    assert_eq!(pod::hold(&annotated(&name, &value)), Ok(Some(hold)));

    let granted =
        Granted { grant, revision: 2, shrinking_from: Some(Bytes(1 << 21)), moving: None };
    let (name, value) = pod::granted_annotation(&granted);
    let resize = r#""revision":2,"shrinkingFrom":2097152"#;
    assert_eq!(value, format!(r#"{{"version":1,"gpus":["{UUID}"],{sizes},{resize}}}"#));
    assert_eq!(pod::granted(&annotated(&name, &value)), Ok(Some(granted)));

    let placement = json!({"policy": "Spread", "models": ["a100-80gb"]});
    let spec = json!({"memory": "1Mi", "resizeCeiling": {"memory": "2Mi"}, "placement": placement});
    let request = serde_json::from_value::<GpuShareSpec>(spec).unwrap().request().unwrap();
    let (name, value) = pod::request_annotation(&request);
    let rest = r#""ceiling":{"memory":2097152,"requestPercent":0},"policy":"Spread","models":["80GB A100"]"#;
    assert_eq!(value, format!(r#"{{"version":1,"gpus":1,{sizes},{rest}}}"#));
    assert_eq!(pod::request(&annotated(&name, &value)), Ok(Some(request)));
}

#[test]
fn bounds_are_stored_in_a_version_that_a_reader_without_them_refuses() {
    let grant = Grant { bounds: Bounds::Check, ..grant(1, Bytes(5), "0") };
    let rest = r#""memory":5,"compute":{"requestPercent":0,"limitPercent":100},"bounds":"Check""#;

    let (name, value) = pod::request_annotation(&Request::from(&grant));
    assert_eq!(value, format!(r#"{{"version":2,"gpus":1,{rest}}}"#));
    let request = pod::request(&annotated(&name, &value)).unwrap().unwrap();

    let (name, value) = pod::grant_annotation(&request.granted_on(grant.gpus.clone()));
    assert_eq!(value, format!(r#"{{"version":2,"gpus":["{UUID}"],{rest}}}"#));
    assert_eq!(pod::grant(&annotated(&name, &value)), Ok(Some(grant)));
}

#[test]
fn a_sandbox_is_stored_in_a_version_of_its_own_and_with_the_ceiling_that_it_paid_for() {
    let spec =
        json!({"memory": "32Mi", "resizeCeiling": {"memory": "1Gi"}, "isolation": "Sandbox"});
    let request = serde_json::from_value::<GpuShareSpec>(spec).unwrap().request().unwrap();
    let rest = r#""memory":33554432,"compute":{"requestPercent":0,"limitPercent":100},"bounds":"Check","sandbox":{"kernelTimeout":"10s""#;

    let (name, value) = pod::request_annotation(&request);
    let ceiling = r#""ceiling":{"memory":1073741824,"requestPercent":0}"#;
    assert_eq!(value, format!(r#"{{"version":3,"gpus":1,{rest}}},{ceiling}}}"#));
    assert_eq!(pod::request(&annotated(&name, &value)), Ok(Some(request.clone())));

    let grant = request.granted_on(vec![UUID.parse().unwrap()]);
    let (name, value) = pod::granted_annotation(&grant.clone().into());
    assert_eq!(
        value,
        format!(r#"{{"version":3,"gpus":["{UUID}"],{rest},"ceiling":1073741824}}}}"#)
    );
    assert_eq!(value, pod::grant_annotation(&grant).1);
    assert_eq!(pod::grant(&annotated(&name, &value)), Ok(Some(grant.clone())));

    assert_eq!(request.resources().cover(&grant), Ok(()));
    let (charged, needed) = (32 << 20, 1 << 30);
    assert_eq!(
        Request { ceiling: None, ..request }.resources().cover(&grant),
        Err(PodError::BeyondResources { name: MEMORY_RESOURCE, charged, needed })
    );
}

#[test]
fn a_virtual_gpu_a_move_and_the_cpu_are_stored_in_a_version_that_earlier_readers_refuse() {
    let request = |sandbox| {
        let spec = json!({"memory": "1Gi", "isolation": "Sandbox", "sandbox": sandbox});
        serde_json::from_value::<GpuShareSpec>(spec).unwrap().request().unwrap()
    };
    let wide = request(json!({"multiGpu": true, "elastic": true}));
    let (name, value) = pod::request_annotation(&wide);
    assert!(value.starts_with(r#"{"version":4,"#), "{value}");
    assert!(value.ends_with(r#""multiGpu":{"policy":"Balanced","elastic":true}}}"#), "{value}");
    assert_eq!(pod::request(&annotated(&name, &value)), Ok(Some(wide.clone())));

    let (gpu, plain) = (UUID.parse().unwrap(), request(json!({"multiGpu": false})));
    let moving = Some(Move { from: gpu, to: GpuUuid::CPU, cause: Cause::Cordon });
    let moving = Granted { moving, ..plain.granted_on(vec![gpu]).into() };
    let end = format!(r#""moving":{{"from":"{UUID}","to":"cpu","cause":"Cordon"}}}}"#);
    assert!(pod::granted_annotation(&moving).1.ends_with(&end));
    for (granted, version) in [
        (wide.granted_on(vec![gpu]).into(), 4),
        (moving, 4),
        (plain.granted_on(vec![GpuUuid::CPU]).into(), 4),
        (plain.granted_on(vec![gpu]).into(), 3),
    ] {
        let (name, value) = pod::granted_annotation(&granted);
        assert!(value.starts_with(&format!(r#"{{"version":{version},"#)), "{value}");
        assert_eq!(pod::granted(&annotated(&name, &value)), Ok(Some(granted)));
    }
}

#[test]
fn a_grant_that_cannot_be_obeyed_says_why() {
    let on = |gpus: &[&str]| {
        let compute = json!({"requestPercent": 0, "limitPercent": 100});
        json!({"version": 1, "gpus": gpus, "memory": 1, "compute": compute}).to_string()
    };
    for (value, message) in [
        (r#"{"version":5,"gpus":"new"}"#.into(), "has version 5, and this gpushare reads up to 4"),
        ("{}".into(), "is unreadable (missing field `version`"),
        (on(&[]), "it must name at least one GPU"),
        (on(&[UUID, UUID]), "each only once"),
    ] {
        let error = pod::grant(&annotated(GRANT_ANNOTATION, &value)).unwrap_err().to_string();
        assert!(error.contains(message), "{value}: {error}");
    }
}

#[test]
fn a_pod_is_charged_size_times_count() {
    for memory in [Bytes::gib(10), Bytes(1_000_000_001)] {
        let charged = Request::from(&grant(3, memory, "20")).resources();
        assert_eq!(
            charged,
            Resources { slots: 3, memory: Bytes(memory.0 * 3), compute_percent: 60 }
        );
        assert_eq!(pod::resources(&limited(json!(charged.quantities()))), Ok(charged));
    }
}

#[test]
fn the_api_servers_spellings_are_read() {
    let pod =
        limited(json!({SLOTS_RESOURCE: "10", MEMORY_RESOURCE: "10G", COMPUTE_RESOURCE: "1k"}));
    let expected = Resources { slots: 10, memory: Bytes(10_000_000_000), compute_percent: 1000 };
    assert_eq!(pod::resources(&pod), Ok(expected));
    assert_eq!(
        pod::resources(&limited(json!({SLOTS_RESOURCE: "1", MEMORY_RESOURCE: "99999Pi"}))),
        Err(PodError::Resource { name: MEMORY_RESOURCE, value: "99999Pi".into() })
    );
}

#[test]
fn resources_cover_no_grant_beyond_them() {
    let charged = Request::from(&grant(2, Bytes(100), "20")).resources();
    assert_eq!(charged.cover(&grant(2, Bytes(100), "20")), Ok(()));
    for (grant, name, charged_for, needed) in [
        (grant(3, Bytes(1), "0"), SLOTS_RESOURCE, 2, 3),
        (grant(2, Bytes(101), "20"), MEMORY_RESOURCE, 200, 202),
        (grant(2, Bytes(100), "21"), COMPUTE_RESOURCE, 40, 42),
    ] {
        let error = PodError::BeyondResources { name, charged: charged_for, needed };
        assert_eq!(charged.cover(&grant), Err(error));
    }
}
