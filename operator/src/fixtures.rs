//! Objects for the unit tests.

use axum::http::StatusCode;
use axum::{Json, Router};
use gpushare_api::names::SHARE_LABEL;
use gpushare_api::pod::{self, Request};
use gpushare_api::{GpuDevice, GpuNode, GpuNodeSpec, GpuShare, GpuShareSpec, Problem, Sandboxes};
use gpushare_units::{Bytes, GpuUuid, Grant};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::runtime::watcher::Event;
use kube::{Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::ledger::{Applicant, Ledger};

/// Never all zeros, which is the CPU.
pub fn uuid(number: u8) -> GpuUuid {
    GpuUuid([number + 1; 16])
}

pub fn request(gib: u64) -> Request {
    GpuShareSpec::of(&format!("{gib}Gi")).request().unwrap()
}

/// A node with an 80Gi GPU for each of `numbers`.
pub fn node(name: &str, numbers: &[u8]) -> GpuNode {
    let device = |&number: &u8| GpuDevice {
        uuid: uuid(number),
        index: number.into(),
        model: "NVIDIA H100".into(),
        total_bytes: Bytes::gib(81),
        allocatable_bytes: Bytes::gib(80),
        slots: 48,
        links: vec![],
        fault: None,
        sandboxes: Some(Sandboxes::Apart),
        moves: true,
        recalled: false,
    };
    let gpus = numbers.iter().map(device).collect();
    GpuNode::new(
        name,
        GpuNodeSpec {
            driver_version: "580.1".into(),
            simulated: true,
            gpus,
            cpu_bytes: None,
            pods: vec![],
            warnings: None,
        },
    )
}

pub fn ledger(nodes: &[(&str, &[u8])]) -> Ledger {
    let mut ledger = Ledger::default();
    nodes.iter().for_each(|(name, gpus)| ledger.observe_gpu_node(Event::Apply(node(name, gpus))));
    ledger.wake();
    ledger
}

/// An admitted pod of the share `team/chat`, whose name is also its UID.
pub fn waiting(name: &str, gib: u64) -> Pod {
    let (key, value) = pod::request_annotation(&request(gib));
    let metadata = json!({
        "name": name,
        "uid": name,
        "namespace": "team",
        "labels": {SHARE_LABEL: "chat"},
        "annotations": {key: value},
    });
    serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": []}})).unwrap()
}

pub fn with_grant(mut pod: Pod, node: &str, grant: &Grant) -> Pod {
    pod.annotations_mut().extend([pod::grant_annotation(grant)]);
    pod.spec.as_mut().unwrap().node_name = Some(node.into());
    pod
}

pub fn bound(name: &str, gib: u64, node: &str, gpu: u8) -> Pod {
    with_grant(waiting(name, gib), node, &request(gib).granted_on(vec![uuid(gpu)]))
}

pub fn with_status(pod: Pod, status: Value) -> Pod {
    Pod { status: serde_json::from_value(status).unwrap(), ..pod }
}

pub fn with_priority(mut pod: Pod, priority: i32) -> Pod {
    pod.spec.as_mut().unwrap().priority = Some(priority);
    pod
}

pub fn terminating(mut pod: Pod) -> Pod {
    pod.metadata.deletion_timestamp = Some(Time(Default::default()));
    pod
}

/// The share `team/chat`.
pub fn share(spec: Value) -> GpuShare {
    let metadata = json!({"name": "chat", "namespace": "team", "uid": "s", "generation": 3});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// A pod that was admitted under `spec`, and is bound to `gpu` of node `a` if one is given.
pub fn admitted(name: &str, spec: Value, gpu: Option<u8>) -> Pod {
    let (mut pod, request) = (waiting(name, 1), share(spec).spec.request().unwrap());
    pod.annotations_mut().extend([pod::request_annotation(&request)]);
    match gpu {
        Some(gpu) => with_grant(pod, "a", &request.granted_on(vec![uuid(gpu)])),
        None => pod,
    }
}

/// Of another share than `team/chat`, so that edits to that leave it alone.
pub fn stranger(mut pod: Pod) -> Pod {
    pod.labels_mut().insert(SHARE_LABEL.into(), "other".into());
    pod
}

pub fn labelled<K: DeserializeOwned>(name: &str, labels: &Value) -> K {
    serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}})).unwrap()
}

pub fn problem(reason: &str) -> Option<Problem> {
    Some(Problem { reason: reason.into(), message: "as arranged".into() })
}

/// The largest pod of `priority` that node `a` would take, in GiB.
pub fn room_at(ledger: &Ledger, priority: i32) -> u64 {
    let fits = |&gib: &u64| {
        ledger
            .fit(&Applicant { uid: "", priority, request: request(gib), is_barred: false }, "a")
            .is_ok()
    };
    (1..=80).rev().find(fits).unwrap_or(0)
}

pub fn room(ledger: &Ledger) -> u64 {
    room_at(ledger, 0)
}

/// A client of an API server that answers every request with `code`.
pub async fn answering(code: u16) -> Client {
    serving(code, json!({"kind": "Status", "code": code, "message": "as arranged"})).await
}

pub async fn serving(code: u16, body: Value) -> Client {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let server = Router::new().fallback((StatusCode::from_u16(code).unwrap(), Json(body)));
    tokio::spawn(axum::serve(socket, server).into_future());
    let mut config = kube::Config::new(url.parse().unwrap());
    config.default_retry = false;
    config.try_into().unwrap()
}
