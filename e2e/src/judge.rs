//! What must hold of shared pods at every moment, whatever fails. It reads the API's JSON itself,
//! and shares no code with the operator that it judges.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::Pods;

/// What `gpushare-workload` says when it finds no daemon at its start.
const NO_DAEMON_AT_START: &str = "cannot start the CUDA driver";
/// What containerd says of any container whose kubelet dies while starting it.
const START_CUT_SHORT: [&str; 2] = ["signal: killed", "context canceled"];

#[derive(Default)]
pub struct Judge {
    gpus: BTreeMap<String, Gpu>,
    tenants: BTreeMap<String, Tenant>,
    faults: BTreeSet<String>,
}

struct Gpu {
    node: String,
    /// Bytes, percent and slots.
    capacity: [u64; 3],
}

#[derive(Default)]
struct Tenant {
    asked: BTreeSet<u64>,
    gpus: BTreeSet<String>,
    granted: BTreeSet<u64>,
    /// The GPUs and sizes that its processes have reported.
    seen_gpus: BTreeSet<String>,
    seen_sizes: BTreeSet<u64>,
    /// Its count of restarts when it was first seen to run.
    first_run: Option<u64>,
    dismissed: bool,
}

/// A pod's annotation.
pub struct Grant {
    pub gpus: BTreeSet<String>,
    pub memory: u64,
    /// What the pod holds on each of its GPUs, as [`Gpu::capacity`] counts it.
    holds: [u64; 3],
}

impl Grant {
    pub fn of(pod: &Value) -> Option<Self> {
        let text = pod["metadata"]["annotations"]["gpushare.dev/grant"].as_str()?;
        let grant: Value = serde_json::from_str(text).ok()?;
        let memory = grant["memory"].as_u64()?;
        let held = memory.max(grant["shrinkingFrom"].as_u64().unwrap_or(0));
        let holds = [held, grant["compute"]["requestPercent"].as_u64()?, 1];
        Some(Self { gpus: serde_json::from_value(grant["gpus"].clone()).ok()?, memory, holds })
    }
}

impl Judge {
    /// For the GPUs of a list of GpuNodes.
    pub fn new(nodes: &Value) -> Self {
        let mut judge = Self::default();
        for node in array(&nodes["items"]) {
            for gpu in array(&node["spec"]["gpus"]) {
                let number = |name: &str| gpu[name].as_u64().expect("a GPU has a capacity");
                let capacity = [number("allocatableBytes"), 100, number("slots")];
                let node = text(&node["metadata"]["name"]).into();
                judge.gpus.insert(text(&gpu["uuid"]).into(), Gpu { node, capacity });
            }
        }
        judge
    }

    /// The pod's share is about to ask for this much memory.
    pub fn asks(&mut self, pod: &str, bytes: u64) {
        self.tenants.entry(pod.into()).or_default().asked.insert(bytes);
    }

    /// The pod is about to be killed or deleted.
    pub fn dismiss(&mut self, pod: &str) {
        self.tenants.entry(pod.into()).or_default().dismissed = true;
    }

    /// A process of the pod has printed this record of `gpushare-workload`.
    pub fn saw(&mut self, pod: &str, record: &Value) {
        let tenant = self.tenants.entry(pod.into()).or_default();
        tenant.seen_gpus.extend(record["uuid"].as_str().map(String::from));
        let sizes = ["cuda_total", "nvml_total"].map(|name| record[name].as_u64());
        tenant.seen_sizes.extend(sizes.into_iter().flatten());
    }

    pub fn observe(&mut self, pods: &Pods) {
        let mut held = BTreeMap::<String, Vec<_>>::new();
        for (name, pod) in pods {
            let tenant = self.tenants.entry(name.clone()).or_default();
            let grant = Grant::of(pod);
            let faults = [tenant.misplaced(pod, grant.as_ref(), &self.gpus), tenant.failed(pod)];
            self.faults.extend(faults.into_iter().flatten().map(|fault| format!("{name} {fault}")));
            if let Some(grant) = grant.filter(|_| !has_ended(pod)) {
                for gpu in grant.gpus {
                    held.entry(gpu).or_default().push((name, grant.holds));
                }
            }
        }
        for (uuid, gpu) in &self.gpus {
            let holders = held.remove(uuid).unwrap_or_default();
            for (index, unit) in ["bytes", "percent", "slots"].into_iter().enumerate() {
                let sum: u64 = holders.iter().map(|(_, holds)| holds[index]).sum();
                let most = gpu.capacity[index];
                if sum > most {
                    let fault = format!("{uuid} is over-granted, {sum} of {most} {unit}");
                    self.faults.insert(format!("{fault}: {holders:?}"));
                }
            }
        }
        for (name, tenant) in &self.tenants {
            if !tenant.gpus.is_empty() && !tenant.dismissed && !pods.contains_key(name) {
                self.faults.insert(format!("{name} was deleted"));
            }
        }
    }

    /// All that has gone wrong. Ask once the watch has caught up with what the processes saw.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::from_iter(self.faults.iter().cloned());
        for (name, Tenant { gpus, granted, seen_gpus, seen_sizes, .. }) in &self.tenants {
            for gpu in seen_gpus.difference(gpus) {
                faults.push(format!("{name} saw {gpu}, but was granted {gpus:?}"));
            }
            for size in seen_sizes.difference(granted) {
                faults.push(format!("{name} saw {size} bytes, but was granted {granted:?}"));
            }
        }
        faults
    }

    /// How many pods have told what they see, and how many have seen a resize.
    pub fn witnesses(&self) -> (usize, usize) {
        let count = |test: fn(&&Tenant) -> bool| self.tenants.values().filter(test).count();
        (count(|tenant| !tenant.seen_gpus.is_empty()), count(|tenant| tenant.seen_sizes.len() > 1))
    }
}

impl Tenant {
    fn misplaced(
        &mut self,
        pod: &Value,
        grant: Option<&Grant>,
        gpus: &BTreeMap<String, Gpu>,
    ) -> Option<String> {
        let node = text(&pod["spec"]["nodeName"]);
        let Some(grant) = grant else {
            return (!node.is_empty()).then(|| format!("is on {node} with no grant"));
        };
        self.granted.insert(grant.memory);
        let before = std::mem::replace(&mut self.gpus, grant.gpus.clone());
        if !grant.gpus.iter().all(|uuid| gpus.get(uuid).is_some_and(|gpu| gpu.node == node)) {
            Some(format!("holds {:?}, which its node {node:?} does not have", grant.gpus))
        } else if !before.is_empty() && before != grant.gpus {
            Some(format!("was moved from {before:?} to {:?}", grant.gpus))
        } else if !self.asked.contains(&grant.memory) {
            Some(format!("holds {} bytes, but asked for {:?}", grant.memory, self.asked))
        } else {
            None
        }
    }

    fn failed(&mut self, pod: &Value) -> Option<String> {
        let (status, container) = (&pod["status"], &pod["status"]["containerStatuses"][0]);
        let end = &container["state"]["terminated"];
        let restarts = container["restartCount"].as_u64().unwrap_or(0);
        self.first_run =
            self.first_run.or(container["state"]["running"].as_object().map(|_| restarts));
        // A kubelet also counts a container that its predecessor made and never started.
        let was_restarted = self.first_run.is_some_and(|first| restarts > first)
            || container["lastState"]["terminated"]["startedAt"].is_string();
        let says = |words| text(&end["message"]).contains(words);
        // The plugin or the kubelet was away when the pod arrived.
        let never_began = (self.first_run.is_none()
            && status["reason"] == "UnexpectedAdmissionError")
            || (end["reason"] == "StartError" && START_CUT_SHORT.into_iter().any(says))
            || says(NO_DAEMON_AT_START);
        if self.dismissed || never_began {
            None
        } else if was_restarted {
            Some("was restarted".into())
        } else if has_ended(pod) || end.is_object() {
            Some(format!("failed: {} {end}", status["message"]))
        } else {
            pod["metadata"]["deletionTimestamp"].is_string().then(|| "was deleted".into())
        }
    }
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn array(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests;
