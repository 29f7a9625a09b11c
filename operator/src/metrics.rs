//! The control plane's metrics. A test holds docs/metrics.md to these.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use gpushare_api::moving::{Cause, Step};
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};
use tokio::sync::Mutex;

use crate::extender::Leadership;
use crate::ledger::Ledger;
use crate::tls::Served;

const SECONDS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];
/// Any pod may ask for a scrape, which reads every pod under the ledger's lock.
const REUSED_FOR: Duration = Duration::from_secs(1);

static ROUNDS: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("reconcile", "One round of a controller.", &["controller"]));
static ADMISSIONS: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("admission", "One review by the webhook.", &["kind", "result"]));
static BINDS: LazyLock<HistogramVec> =
    LazyLock::new(|| histogram("bind", "Choosing a pod's GPUs, and binding it.", &["result"]));
static MOVES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options = Opts::new("gpushare_pod_moves_total", "Moves of pods' sandboxes, as they end.");
    IntCounterVec::new(options, &["cause", "result"]).expect("the names are valid")
});

pub fn note_round(controller: &'static str, took: Duration) {
    ROUNDS.with_label_values(&[controller]).observe(took.as_secs_f64());
}

pub fn note_admission(kind: &'static str, allowed: bool, took: Duration) {
    let result = if allowed { "Allowed" } else { "Refused" };
    ADMISSIONS.with_label_values(&[kind, result]).observe(took.as_secs_f64());
}

pub fn note_bind(bound: bool, took: Duration) {
    BINDS.with_label_values(&[if bound { "Bound" } else { "Failed" }]).observe(took.as_secs_f64());
}

pub fn note_move(cause: Cause, step: Step) {
    moves(cause, step).inspect(IntCounter::inc);
}

fn moves(cause: Cause, step: Step) -> Option<IntCounter> {
    let result = match step {
        Step::Begun => return None,
        Step::Done => "Moved",
        Step::Failed => "Failed",
        Step::Refused => "Refused",
    };
    Some(MOVES.with_label_values(&[&*format!("{cause:?}"), result]))
}

pub fn routes(leadership: Leadership, served: Arc<Served>) -> Router {
    // At zero from the start, or Prometheus would not count the first of each.
    for (admission, bind) in [("Allowed", "Bound"), ("Refused", "Failed")] {
        ADMISSIONS.with_label_values(&["Pod", admission]);
        BINDS.with_label_values(&[bind]);
    }
    for cause in [Cause::Asked, Cause::Cordon, Cause::Fragmentation] {
        _ = [Step::Done, Step::Failed].map(|step| moves(cause, step));
    }
    moves(Cause::Asked, Step::Refused);
    let latest = Arc::new(Mutex::new(None::<(Instant, Bytes)>));
    let scrape = async move || {
        let mut latest = latest.lock().await;
        let text = match latest.as_ref().filter(|(at, _)| at.elapsed() < REUSED_FOR) {
            Some((_, text)) => text.clone(),
            None => {
                let leader = leadership.borrow().clone();
                let text = text(leader.as_ref().map(|it| it.ledger.borrow()).as_deref(), &served);
                let text =
                    text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
                latest.insert((Instant::now(), text.into())).1.clone()
            }
        };
        Ok::<_, (StatusCode, String)>(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    };
    Router::new().route("/metrics", get(scrape))
}

/// Only the leader has a ledger. The gauges are made anew, so no series outlives its cause.
fn text(ledger: Option<&Ledger>, served: &Served) -> prometheus::Result<String> {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = IntGaugeVec::new(Opts::new(name, help).namespace("gpushare"), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let unlabelled: &[&str] = &[];
    let leads = gauge("operator_leader", "1 in the replica that places pods.", &[])?;
    leads.with_label_values(unlabelled).set(ledger.is_some().into());
    let help = "When the webhook's certificate expires.";
    let expiry = gauge("certificate_expiry_timestamp_seconds", help, &[])?;
    served.expiry().inspect(|&at| expiry.with_label_values(unlabelled).set(at));

    let pods = gauge("pending_pods", "Shared pods with no node.", &["namespace", "reason"])?;
    let resizes =
        gauge("pending_resizes", "Pods with an unfinished resize.", &["namespace", "reason"])?;
    if let Some(ledger) = ledger {
        for tenant in ledger.tenants() {
            let count = |gauge: &IntGaugeVec, reason: Option<&str>| {
                reason.inspect(|reason| {
                    gauge.with_label_values(&[&*tenant.pod.namespace, reason]).inc()
                });
            };
            count(&pods, ledger.why_pending(tenant));
            count(&resizes, ledger.progress(tenant).reason());
        }
    }
    for histogram in [&ROUNDS, &ADMISSIONS, &BINDS] {
        registry.register(Box::new(HistogramVec::clone(histogram)) as Box<dyn Collector>)?;
    }
    registry.register(Box::new(MOVES.clone()))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}

fn histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let options = HistogramOpts::new(format!("gpushare_{name}_duration_seconds"), help);
    HistogramVec::new(options.buckets(SECONDS.into()), labels).expect("the names are valid")
}

#[cfg(test)]
mod tests {
    use gpushare_testkit::metrics::{Scrape, assert_documented};
    use k8s_openapi::api::core::v1::PodSchedulingGate;
    use k8s_openapi::jiff::Timestamp;
    use kube::runtime::watcher::Event::{Apply, Delete};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{admitted, ledger, share, waiting, with_status};
    use crate::tls::Identity;

    const MIDNIGHT: i64 = 20_000 * 86_400;

    #[test]
    fn each_waiting_pod_and_resize_counts_under_its_reason_until_it_goes() {
        let mut ledger = ledger(&[("a", &[0])]);
        let (mut gated, refused) = (
            waiting("gated", 1),
            json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]),
        );
        gated.spec.as_mut().unwrap().scheduling_gates = Some(vec![PodSchedulingGate::default()]);
        let tainted = with_status(waiting("tainted", 1), json!({ "conditions": refused }));
        let resized = admitted("resized", json!({"memory": "4Gi"}), Some(0));
        for pod in [gated, tainted, resized, waiting("new", 1), waiting("large", 99)] {
            ledger.observe_pod(Apply(pod));
        }
        ledger.note_refusal("large", "TooLarge");
        ledger.observe_share(Apply(share(json!({"memory": "2Gi"}))));

        let (served, now) = (Served::default(), Timestamp::from_second(MIDNIGHT).unwrap());
        served.replace(
            Identity::load_or_issue(&mut Default::default(), &["a".into()], now).unwrap().0.key,
        );
        let scrape = |ledger: Option<&Ledger>| Scrape(text(ledger, &served).unwrap());
        note_round("status", Duration::ZERO);
        note_admission("Pod", true, Duration::ZERO);
        note_bind(true, Duration::ZERO);
        note_move(Cause::Cordon, Step::Done);
        let leader = scrape(Some(&ledger));
        assert_documented(&leader.0, "The operator");
        for reason in ["Gated", "OtherConstraints", "NotTried", "TooLarge"] {
            assert_eq!(leader.one("pending_pods", &[("reason", reason)]), 1.0);
        }
        assert_eq!(leader.one("pending_resizes", &[("reason", "InProgress")]), 1.0);
        let expiry = leader.one("certificate_expiry_timestamp_seconds", &[]);
        assert_eq!(expiry as i64, MIDNIGHT + 365 * 86_400);

        ledger.observe_pod(Delete(waiting("large", 99)));
        assert_eq!(scrape(Some(&ledger)).all("pending_pods", &[]).len(), 3);
        let standby = scrape(None);
        assert_eq!([&leader, &standby].map(|it| it.one("operator_leader", &[])), [1.0, 0.0]);
        assert!(standby.all("pending_pods", &[]).is_empty());
    }
}
