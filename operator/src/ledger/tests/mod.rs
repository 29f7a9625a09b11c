mod binds;
mod interleavings;
mod moves;
mod preemption;
mod repacking;
mod resize;
mod sandboxes;
mod sleepers;

use kube::runtime::watcher::Event::{Apply, Delete};
use serde_json::json;

use super::*;
use crate::fixtures::*;

fn woken(ledger: &mut Ledger) -> Vec<String> {
    BTreeSet::from_iter(ledger.wake().into_iter().map(|pod| pod.name)).into_iter().collect()
}

fn sleep(ledger: &mut Ledger, pod: Pod) {
    ledger.observe_pod(Apply(pod.clone()));
    ledger.put_to_sleep(&PodRef::of(&pod));
}
