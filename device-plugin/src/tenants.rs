//! A pod's life on this node: admitted to the daemon and given a spec before its container starts,
//! resized and moved as its grant changes, and released when it ends. The daemon and the CDI directory are the only state.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use gpushare_api::pod::Granted;
use gpushare_node::{Error, Libraries, Node};
use gpushare_units::{GpuUuid, Grant, Isolation};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::cdi::{self, Name, SpecDir};
use crate::injection::Injection;
use crate::kubelet::{Allocation, PreStart};
use crate::pods::{LivePod, LivePods, Pods};

/// The kubelet may hear of a pod before we do. It gives up on us after 30 s, and tries again.
const WATCH_LAG: Duration = Duration::from_secs(15);
/// A pod that is deleted with no grace leaves the API server at once, and the kubelet kills it 2 s
/// later. With [`WATCH_LAG`], this stays within the kubelet's patience.
const LAST_EXIT: Duration = Duration::from_secs(10);
const EXIT_POLL: Duration = Duration::from_millis(20);
/// How soon a change that failed is tried again, if no pod changes first.
const RETRY: Duration = Duration::from_secs(2);
/// In a pod's directory, so that it goes with the pod: the revision of the last move that was tried.
const MOVE_MARK: &str = "move";

/// What a plugin is to do about a move that it has not seen before.
pub enum Attempt {
    /// The pod has not started, and will do so on the target.
    Needless,
    First,
    /// The last plugin took it up, and may have told the operator that it failed.
    Earlier,
}

pub struct Tenants {
    node: Node,
    injection: Injection,
    specs: SpecDir,
    /// Those of this version.
    libraries: Option<Libraries>,
    pods: LivePods,
    watch_lag: Duration,
    last_exit: Duration,
    /// Held over each change, and before reading `pods`: a sweep that had an older view of them
    /// than an admission would take the new pod for an ended one, or undo a resize.
    unfinished: Mutex<Unfinished>,
}

/// By pod.
#[derive(Default)]
struct Unfinished {
    /// Ended pods whose processes are waited for, and until when.
    exiting: BTreeMap<String, Instant>,
    /// Why a change failed, so that it is logged once.
    failed: BTreeMap<String, String>,
}

impl Unfinished {
    fn awaits_an_exit(&self) -> bool {
        self.exiting.keys().any(|uid| !self.failed.contains_key(uid))
    }
}

impl Tenants {
    pub fn new(node: Node, injection: Injection, specs: SpecDir, pods: LivePods) -> Self {
        let (watch_lag, last_exit) = (WATCH_LAG, LAST_EXIT);
        Self {
            node,
            injection,
            specs,
            libraries: None,
            pods,
            watch_lag,
            last_exit,
            unfinished: Mutex::default(),
        }
    }

    /// Has the copies of other versions removed as the pods that use them end.
    pub fn pruning(self, libraries: Libraries) -> Self {
        Self { libraries: Some(libraries), ..self }
    }

    /// It does not return while a change or a turn is stuck.
    pub fn is_serving(&self) -> bool {
        drop(self.lock());
        self.node.is_serving()
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// A pod that has not started will do so with a grant no older than any that was read before.
    pub fn has_started(&self, uid: &str) -> bool {
        let _changing = self.lock();
        self.node.tenants().iter().any(|tenant| tenant == uid)
    }

    /// Notes on disk that the move which `revision` of the pod's grant orders is being tried.
    pub fn attempt_move(&self, uid: &str, revision: u64, to: GpuUuid) -> Result<Attempt> {
        let _changing = self.lock();
        let Some(held) = self.node.grant(uid) else {
            ensure!(
                !self.node.tenants().iter().any(|it| it == uid),
                "the daemon does not serve it"
            );
            return Ok(Attempt::Needless);
        };
        let mark = self.node.admit(uid, &held)?.join(MOVE_MARK);
        let tried = match fs::read_to_string(&mark) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => read.with_context(|| format!("cannot read {}", mark.display()))?.parse().ok(),
        };
        if tried >= Some(revision) || held.gpus.contains(&to) {
            return Ok(Attempt::Earlier);
        }
        cdi::replace(&mark, revision.to_string().as_bytes())?;
        Ok(Attempt::First)
    }

    /// Resizes and releases tenants as their pods change.
    pub async fn follow_pods(self: Arc<Self>) -> Result<()> {
        let mut pods = self.pods.clone();
        loop {
            let tenants = Arc::clone(&self);
            let sweep = move || {
                let (unfinished, _) = tenants.sweep();
                if let Some(Err(error)) =
                    tenants.libraries.as_ref().map(|it| it.prune(|| tenants.specs.mounted()))
                {
                    warn!("keeping the libraries of other versions: {error:#}");
                }
                let retry = (!unfinished.failed.is_empty()).then_some(RETRY);
                if unfinished.awaits_an_exit() { Some(EXIT_POLL) } else { retry }
            };
            let again_in = spawn_blocking(sweep).await?;
            timeout(again_in.unwrap_or(Duration::MAX), pods.changed()).await.unwrap_or(Ok(()))?;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Unfinished> {
        self.unfinished.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Brings the daemon in line with the pods, without waiting. Returns them, and the lock.
    fn sweep(&self) -> (MutexGuard<'_, Unfinished>, Pods) {
        let mut unfinished = self.lock();
        let Some(pods) = self.pods.borrow().clone() else { return (unfinished, Pods::new()) };
        self.node.reserve(&Vec::from_iter(pods.values().filter_map(LivePod::reservation)));
        pods.iter().for_each(|(uid, pod)| self.node.introduce(uid, || pod.owner()));
        let mut failed = self.release_ended(&pods, &mut unfinished.exiting);
        failed.extend(self.resize(&pods));
        for (uid, why) in
            failed.iter().filter(|&(uid, why)| unfinished.failed.get(uid) != Some(why))
        {
            warn!(uid, "{why}");
        }
        unfinished.failed = failed;
        (unfinished, pods)
    }

    /// Returns its failures.
    fn release_ended(
        &self,
        pods: &Pods,
        exiting: &mut BTreeMap<String, Instant>,
    ) -> BTreeMap<String, String> {
        let mut failed = BTreeMap::new();
        let mut known = BTreeSet::from_iter(self.node.tenants());
        match self.specs.pod_uids() {
            Ok(uids) => known.extend(uids),
            Err(error) => drop(failed.insert(String::new(), format!("{error:#}"))),
        }
        let (now, deadlines) = (Instant::now(), std::mem::take(exiting));
        for uid in known.into_iter().filter(|uid| !pods.contains_key(uid)) {
            // Its memory is free only once its processes have gone.
            let deadline = deadlines.get(&uid).copied().unwrap_or(now + self.last_exit);
            if self.node.is_in_use(&uid) && now < deadline {
                exiting.insert(uid, deadline);
                continue;
            }
            match self.release(&uid) {
                Ok(()) => info!(uid, "released an ended pod"),
                Err(error) => {
                    // The broker is freeing a sandbox's. If it hangs, it holds up no later pod.
                    let is_leaving = matches!(error.downcast_ref(), Some(Error::Leaving(_)));
                    if !is_leaving || now >= deadline {
                        failed.insert(
                            uid.clone(),
                            format!("cannot release an ended pod yet: {error:#}"),
                        );
                    }
                    exiting.extend(is_leaving.then_some((uid, deadline)));
                }
            }
        }
        failed
    }

    fn release(&self, uid: &str) -> Result<()> {
        let spec = self.specs.remove(uid);
        self.node.release(uid)?;
        spec
    }

    /// Returns its failures.
    fn resize(&self, pods: &Pods) -> BTreeMap<String, String> {
        let mut failed = BTreeMap::new();
        let mut changed = Vec::new();
        for (uid, pod) in pods {
            match (self.node.grant(uid), &pod.granted) {
                (Some(held), Ok(new)) => {
                    // While it moves, it is on either device.
                    let gpus = if new.moving.is_some() { &held.gpus } else { &new.grant.gpus };
                    let grant = Grant { gpus: gpus.clone(), ..new.grant.clone() };
                    changed.extend((grant != held).then(|| (growth(&held, &grant), uid, grant)));
                }
                (Some(_), Err(cause)) => {
                    failed.insert(uid.clone(), format!("pod {pod} keeps its grant: {cause}"));
                }
                _ => {}
            }
        }
        // Shrinks go first, since a growth may need their room.
        changed.sort_by_key(|&(growth, ..)| growth);
        for (_, uid, grant) in changed {
            let pod = &pods[uid];
            if let Err(error) = self.node.admit(uid, &grant) {
                failed.insert(uid.clone(), format!("pod {pod} keeps its grant for now: {error}"));
            } else {
                info!(%pod, uid, memory = %grant.memory, compute = ?grant.compute, "resized");
            }
        }
        failed
    }

    /// Ended pods go first: this one may have been placed into their room.
    fn start(&self, uid: &str, names: &[Name]) -> Result<()> {
        let deadline = Instant::now() + self.last_exit;
        loop {
            let (unfinished, pods) = self.sweep();
            if !unfinished.awaits_an_exit() || Instant::now() >= deadline {
                let pod = pods.get(uid).with_context(|| {
                    format!(
                        "the API server shows no live pod with a share and the UID {uid} on this \
                         node; if there is one, see the device plugin's log"
                    )
                })?;
                let granted = pod.granted.as_ref().map_err(|cause| anyhow!("{cause}"));
                let grant = granted.and_then(|granted| self.admit(uid, granted, names));
                let grant = grant.with_context(|| format!("pod {pod} gets no GPU"))?;
                self.node.introduce(uid, || pod.owner());
                info!(%pod, uid, memory = %grant.memory, gpus = ?grant.gpus, "admitted");
                return Ok(());
            }
            drop(unfinished);
            std::thread::sleep(EXIT_POLL);
        }
    }

    /// Returns the grant in force, which is an earlier one while a resize is refused.
    fn admit(&self, uid: &str, granted: &Granted, names: &[Name]) -> Result<Grant> {
        let Granted { grant, moving, .. } = granted;
        let gpus = moving.map_or_else(|| grant.gpus.clone(), |it| it.applied_to(&grant.gpus));
        let grant = self.node.grant(uid).unwrap_or_else(|| Grant { gpus, ..grant.clone() });
        let dir = self.node.admit(uid, &grant)?;
        let granted = self.node.gpus().iter().filter(|gpu| grant.gpus.contains(&gpu.uuid));
        let edits = match grant.isolation() {
            Isolation::Process => self.injection.prepare(&dir, granted.map(|gpu| gpu.minor))?,
            Isolation::Sandbox => self.injection.prepare_sandbox(&dir)?,
        };
        self.specs.write(uid, names, edits)?;
        Ok(grant)
    }
}

/// In how many of memory and reserved time a grant grows.
fn growth(from: &Grant, to: &Grant) -> u8 {
    u8::from(to.memory > from.memory) + u8::from(to.compute.request() > from.compute.request())
}

impl PreStart for Tenants {
    async fn prepare(self: Arc<Self>, Allocation { pod_uid, names }: Allocation) -> Result<()> {
        let mut pods = self.pods.clone();
        let seen = pods.wait_for(|pods| pods.as_ref().is_some_and(|p| p.contains_key(&pod_uid)));
        timeout(self.watch_lag, seen).await.ok();
        spawn_blocking(move || self.start(&pod_uid, &names)).await?
    }
}

#[cfg(test)]
mod tests;
