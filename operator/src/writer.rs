//! A leader's writes to the API server: none after its term, and none that lands long after.

use std::sync::Arc;
use std::time::Duration;

use axum::http;
use gpushare_api::Lenient;
use gpushare_api::names::GRANT_ANNOTATION;
use gpushare_api::pod::{self, Granted};
use gpushare_units::Grant;
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{Request, Status};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Client, Resource};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::warn;

use crate::lease::{Term, WRITE_LIMIT};
use crate::ledger::PodRef;

const NAME: &str = "gpushare-operator";
/// More would only queue in the API server, where their time limit runs.
const CONCURRENT_WRITES: usize = 64;
/// For the answer to a write that the API server has given up on.
const ANSWER_TIME: Duration = Duration::from_secs(2);
const LONGEST_NOTE: usize = 1024;

#[derive(Clone)]
pub struct Writer {
    client: Client,
    term: Term,
    permits: Arc<Semaphore>,
    reminders: Recorder,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("not sent: {0}")]
    NotSent(String),
    /// After a timeout or a server's error, the write may still have been made.
    #[error("{0}")]
    InDoubt(String),
}

pub type Written = Result<(), WriteError>;

/// How a pod is asked to go.
#[derive(Clone, Copy, Default)]
pub struct Departure {
    pub dry_run: bool,
    /// In place of the pod's own.
    pub grace_seconds: Option<i64>,
}

/// Sets or removes an annotation of a pod's, if it still reads exactly `from`.
pub struct Edit<'a> {
    pub name: &'static str,
    pub from: Option<&'a str>,
    pub to: Option<String>,
}

impl<'a> Edit<'a> {
    pub fn regrant(from: &'a str, to: &Granted) -> Self {
        Self { name: GRANT_ANNOTATION, from: Some(from), to: Some(pod::granted_annotation(to).1) }
    }
}

impl WriteError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether the same write would be refused again. A JSON patch whose test fails is also answered
    /// 422, but names no cause.
    pub fn is_denial(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        match status.code {
            422 => status.details.as_ref().is_some_and(|details| !details.causes.is_empty()),
            code => matches!(code, 400 | 403 | 413),
        }
    }

    /// An object that has gone needs nothing more written to it.
    pub fn unless_gone(self) -> Written {
        if self.code() == Some(404) { Ok(()) } else { Err(self) }
    }
}

impl Writer {
    pub fn new(client: Client, term: Term) -> Self {
        let reminders = Recorder::new(client.clone(), Reporter::from(NAME));
        Self { client, term, permits: Semaphore::new(CONCURRENT_WRITES).into(), reminders }
    }

    pub fn is_current(&self) -> bool {
        self.term.is_current()
    }

    /// Whether this very pod is there and has no node, if the API server will say.
    pub async fn is_unbound(&self, pod: &PodRef) -> Option<bool> {
        let pods = Api::<Lenient<Pod>>::namespaced(self.client.clone(), &pod.namespace);
        let found = timeout(WRITE_LIMIT, pods.get_opt(&pod.name)).await.ok()?.ok()?;
        let same = found.filter(|found| found.0.metadata.uid.as_ref() == Some(&pod.uid));
        Some(same.and_then(|same| same.0.spec).is_some_and(|spec| spec.node_name.is_none()))
    }

    /// The API server copies a Binding's annotations to the pod in the write that sets its node.
    pub async fn bind(&self, pod: &PodRef, node: &str, grant: &Grant) -> Written {
        let (key, value) = pod::grant_annotation(grant);
        let binding = json!({
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": {key: value}},
            "target": {"kind": "Node", "name": node},
        });
        self.post(pod, "binding", &binding).await
    }

    /// Makes all of the edits, or none.
    pub async fn edit(&self, pod: &PodRef, edits: Vec<Edit<'_>>) -> Written {
        let mut steps = vec![json!({"op": "test", "path": "/metadata/uid", "value": pod.uid})];
        for Edit { name, from, to } in edits {
            let path = format!("/metadata/annotations/{}", name.replace('/', "~1"));
            steps.extend(from.map(|from| json!({"op": "test", "path": path, "value": from})));
            steps.push(match to {
                Some(to) => json!({"op": "add", "path": path, "value": to}),
                None => json!({"op": "remove", "path": path}),
            });
        }
        let steps = serde_json::from_value(steps.into()).expect("these are steps of a JSON patch");
        self.patch_pod(pod, Patch::Json(steps)).await
    }

    /// Merges annotations and a status into the pod.
    pub async fn annotate(&self, pod: &PodRef, annotations: Value, status: Value) -> Written {
        let metadata = json!({"uid": pod.uid, "annotations": annotations});
        self.patch_pod(pod, Patch::Strategic(json!({"metadata": metadata, "status": status}))).await
    }

    /// Through the Eviction API, which honours disruption budgets.
    pub async fn evict(&self, pod: &PodRef, how: Departure) -> Written {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": delete_options(pod, how),
        });
        self.post(pod, "eviction", &eviction).await
    }

    pub async fn delete(&self, pod: &PodRef, how: Departure) -> Written {
        let request = pods(pod).delete(&pod.name, &Default::default());
        self.send(request.map(|it| it.map(|_| delete_options(pod, how).to_string().into()))).await
    }

    pub async fn merge<K: Resource<DynamicType = ()>>(&self, name: &str, patch: &Value) -> Written {
        let objects = Request::new(K::url_path(&(), None));
        self.send(objects.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    /// `path` is the collection's. A merge replaces lists whole, and so whatever a tenant added to one.
    pub async fn merge_status(&self, path: &str, name: &str, object: &Value) -> Written {
        let (params, patch) = (PatchParams::default(), Patch::Merge(object));
        self.send(Request::new(path).patch_subresource("status", name, &params, &patch)).await
    }

    /// A new Event. A recorder that is kept would count it as the last of its reason, and drop its note.
    pub async fn tell(&self, pod: &PodRef, kind: EventType, reason: &str, note: String) {
        let events = Recorder::new(self.client.clone(), Reporter::from(NAME));
        Self::record(&events, pod, kind, reason, note).await;
    }

    /// A warning that always reads the same, and whose repeats are only counted.
    pub async fn remind(&self, pod: &PodRef, reason: &str, note: &'static str) {
        Self::record(&self.reminders, pod, EventType::Warning, reason, note.into()).await;
    }

    /// An Event is a courtesy, so one that fails is only logged.
    async fn record(
        events: &Recorder,
        pod: &PodRef,
        kind: EventType,
        reason: &str,
        mut note: String,
    ) {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let (reason, action) = (reason.into(), reason.into());
        let event = Event { type_: kind, reason, note: Some(note), action, secondary: None };
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace.clone()),
            name: Some(pod.name.clone()),
            uid: Some(pod.uid.clone()),
            ..Default::default()
        };
        match timeout(WRITE_LIMIT, events.publish(&event, &about)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => warn!(%pod, "recording the event {}: {error}", event.reason),
            Err(_) => warn!(%pod, "recording the event {}: no answer", event.reason),
        }
    }

    /// Through the status subresource, which spares us the right to edit pods' specs.
    async fn patch_pod(&self, pod: &PodRef, patch: Patch<Value>) -> Written {
        self.send(pods(pod).patch_subresource("status", &pod.name, &Default::default(), &patch))
            .await
    }

    async fn post(&self, pod: &PodRef, subresource: &str, body: &Value) -> Written {
        let (params, body) = (PostParams::default(), body.to_string().into());
        self.send(pods(pod).create_subresource(subresource, &pod.name, &params, body)).await
    }

    async fn send(
        &self,
        built: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Written {
        let not_sent = |cause: &dyn ToString| WriteError::NotSent(cause.to_string());
        let mut request = built.map_err(|error| not_sent(&error))?;
        // kube's builders end every path with a query, if only an empty one.
        let limited = format!("{}&timeout={}s", request.uri(), WRITE_LIMIT.as_secs());
        *request.uri_mut() = limited.parse().map_err(|error| not_sent(&error))?;
        let _permit = self.permits.acquire().await;
        if !self.term.is_current() {
            return Err(not_sent(&"this replica is no longer the leader"));
        }
        match timeout(WRITE_LIMIT + ANSWER_TIME, self.client.request_text(request)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) if (400..500).contains(&status.code) => {
                Err(WriteError::Refused(status))
            }
            Ok(Err(error)) => Err(WriteError::InDoubt(error.to_string())),
            Err(_) => Err(WriteError::InDoubt("the API server did not answer".into())),
        }
    }
}

fn pods(pod: &PodRef) -> Request {
    Request::new(Pod::url_path(&(), Some(&pod.namespace)))
}

fn delete_options(pod: &PodRef, Departure { dry_run, grace_seconds }: Departure) -> Value {
    json!({
        "preconditions": {"uid": pod.uid},
        "dryRun": dry_run.then_some(["All"]),
        "gracePeriodSeconds": grace_seconds,
    })
}
