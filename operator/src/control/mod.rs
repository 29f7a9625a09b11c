//! The leader's loops. Each asks the ledger what the API server should show, and writes what differs.

mod audit;
mod brokers;
mod grants;
mod labels;
mod notices;
mod preemption;
mod status;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use gpushare_api::names::RETRY_ANNOTATION;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

pub use self::audit::Policy;
use crate::ledger::{self, Ledger, PodRef};
use crate::metrics;
use crate::writer::{WriteError, Writer};

const CONCURRENT_WRITES: usize = 16;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// What a replica has while it leads.
#[derive(Clone)]
pub struct Leader {
    pub ledger: ledger::Shared,
    pub writer: Writer,
}

struct Pace {
    /// Between rounds, so that a burst of changes causes few.
    pause: Duration,
    /// The most that a costly round adds to that.
    rest: Duration,
    /// After which there is a round even if nothing has changed.
    recheck: Duration,
}

/// For what a pod is waiting on.
const PROMPT: Pace = Pace {
    pause: Duration::from_millis(100),
    rest: Duration::ZERO,
    recheck: Duration::from_secs(5),
};
/// For what only reports, and takes a pass over every object.
const UNHURRIED: Pace = Pace {
    pause: Duration::from_millis(500),
    rest: Duration::from_secs(10),
    recheck: Duration::MAX,
};

impl Pace {
    /// So reports take a hundredth of a core and five writes a second, as far as `rest` allows.
    fn after(&self, planning: Duration, writes: usize) -> Duration {
        let writing =
            Duration::from_millis(200).saturating_mul(writes.try_into().unwrap_or(u32::MAX));
        self.pause.max((planning * 100).max(writing).min(self.rest))
    }
}

impl Leader {
    pub async fn run(&self, client: &kube::Client, policy: &Policy) {
        tokio::join!(
            self.reconcile("wake", PROMPT, Ledger::wake, |pod| self.wake(pod)),
            grants::run(self),
            preemption::run(self),
            audit::run(self, policy),
            brokers::run(self, client),
            notices::run(self),
            labels::run(self),
            status::run(self),
        );
    }

    async fn reconcile<W, F: Future<Output = Result<()>>>(
        &self,
        controller: &'static str,
        pace: Pace,
        mut plan: impl FnMut(&mut Ledger) -> Vec<W>,
        carry_out: impl Fn(W) -> F,
    ) {
        let mut changes = self.ledger.subscribe();
        loop {
            changes.mark_unchanged();
            let (mut work, start) = (Vec::new(), Instant::now());
            // A round that had work is followed by another, which finds whatever is left.
            self.ledger.send_if_modified(|ledger| {
                work = plan(ledger);
                !work.is_empty()
            });
            let pause = pace.after(start.elapsed(), work.len());
            let results = stream::iter(work).map(&carry_out).buffer_unordered(CONCURRENT_WRITES);
            let errors: Vec<_> = results.filter_map(async |result| result.err()).collect().await;
            metrics::note_round(controller, start.elapsed());
            match errors.first() {
                Some(first) => {
                    warn!(failures = errors.len(), "{first:#}; will try again");
                    sleep(pause.max(PAUSE_AFTER_ERROR)).await;
                }
                None => sleep(pause).await,
            }
            _ = timeout(pace.recheck, changes.changed()).await;
        }
    }

    /// The scheduler cannot see room on a GPU, but it does retry a pod whose annotations change.
    async fn wake(&self, pod: PodRef) -> Result<()> {
        debug!(%pod, "prompting the scheduler");
        let annotations = json!({ RETRY_ANNOTATION: Timestamp::now().to_string() });
        let written = self.writer.annotate(&pod, annotations, json!({})).await;
        let written = written.or_else(WriteError::unless_gone);
        if written.is_err() {
            self.ledger.send_modify(|ledger| ledger.wake_again(&pod.uid));
        }
        written.with_context(|| format!("prompting the scheduler to try pod {pod}"))
    }
}
