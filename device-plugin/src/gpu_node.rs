//! This node's GpuNode: we own its spec, the operator its status, and administrators its cordon.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use gpushare_api::{GpuDevice, GpuNode, GpuNodeSpec, PodReport, Problem};
use gpushare_node::Gpu;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource};
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::warn;

const RETRY: Duration = Duration::from_secs(2);
/// How long a plugin that is stopping waits for the API server.
const LAST_WORD: Duration = Duration::from_secs(2);

/// With no faults and no links.
pub fn describe(gpus: &[Gpu], driver_version: &str, simulated: bool, slots: u32) -> GpuNodeSpec {
    let describe = |gpu: &Gpu| GpuDevice {
        uuid: gpu.uuid,
        index: gpu.index,
        model: gpu.model.clone(),
        total_bytes: gpu.total,
        allocatable_bytes: gpu.allocatable,
        slots,
        links: Vec::new(),
        fault: None,
        sandboxes: None,
        moves: true,
        recalled: false,
    };
    let gpus = gpus.iter().map(describe).collect();
    GpuNodeSpec { driver_version: driver_version.into(), simulated, gpus, ..no_gpus() }
}

pub fn no_gpus() -> GpuNodeSpec {
    GpuNodeSpec {
        driver_version: String::new(),
        simulated: false,
        gpus: Vec::new(),
        cpu_bytes: None,
        pods: Vec::new(),
        warnings: None,
    }
}

/// Keeps the GpuNode as last published, even if someone edits or deletes it.
pub struct Publisher {
    wanted: watch::Sender<Wanted>,
    /// What the API server is known to hold.
    stored: watch::Receiver<Option<GpuNode>>,
}

#[derive(Default)]
struct Wanted {
    gpus: Option<GpuNodeSpec>,
    pods: Vec<PodReport>,
    warnings: Option<Vec<Problem>>,
}

impl Wanted {
    /// The last plugin's warnings stand until this one has looked.
    fn spec(&self, stored: Option<&GpuNodeSpec>) -> Option<GpuNodeSpec> {
        let (pods, warnings) =
            (self.pods.clone(), self.warnings.clone().or_else(|| stored?.warnings.clone()));
        Some(GpuNodeSpec { pods, warnings, ..self.gpus.clone()? })
    }
}

impl Publisher {
    pub fn spawn(client: Client, node: &str) -> Self {
        let (wanted, (seen, stored)) = (watch::Sender::default(), watch::channel(None));
        tokio::spawn(keep(client, node.to_owned(), wanted.subscribe(), seen));
        Self { wanted, stored }
    }

    /// Sets all but the pods' reports and the warnings.
    pub fn publish(&self, spec: GpuNodeSpec) {
        self.wanted.send_modify(|wanted| wanted.gpus = Some(spec));
    }

    pub fn report(&self, pods: Vec<PodReport>) {
        self.wanted
            .send_if_modified(|wanted| std::mem::replace(&mut wanted.pods, pods) != wanted.pods);
    }

    pub fn warn(&self, warnings: Vec<Problem>) {
        self.wanted.send_modify(|wanted| wanted.warnings = Some(warnings));
    }

    /// Its first change comes when the API server has been heard, even if it holds none.
    pub fn stored(&self) -> watch::Receiver<Option<GpuNode>> {
        self.stored.clone()
    }

    /// No pod is to be evicted for a finding that nobody keeps up to date. And the next plugin may be
    /// too old to know that it must refuse sandboxes here.
    pub async fn withdraw(mut self) {
        self.wanted.send_modify(|wanted| {
            let gpus = wanted.gpus.iter_mut().flat_map(|spec| &mut spec.gpus);
            gpus.for_each(|gpu| gpu.sandboxes = None);
        });
        let mut pods = self.wanted.borrow().pods.clone();
        pods.retain(|pod| pod.shrunk_at_revision.is_some() || pod.moved.is_some());
        pods.iter_mut().for_each(|pod| (pod.breach, pod.breach_seconds) = (None, 0));
        self.report(pods);
        let is_clear = |GpuNode { spec, .. }: &GpuNode| {
            spec.pods.iter().all(|pod| pod.breach.is_none())
                && spec.gpus.iter().all(|gpu| gpu.sandboxes.is_none())
        };
        timeout(LAST_WORD, self.stored.wait_for(|node| node.as_ref().is_none_or(is_clear)))
            .await
            .ok();
    }
}

async fn keep(
    client: Client,
    node: String,
    mut wanted: watch::Receiver<Wanted>,
    stored: watch::Sender<Option<GpuNode>>,
) {
    let ours = Config::default().fields(&format!("metadata.name={node}"));
    let mut events = watcher(Api::<GpuNode>::all(client.clone()), ours).default_backoff().boxed();
    let (mut listed, mut is_known) = (None, false);
    let mut failed = false;
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(Event::Apply(seen)) => drop(stored.send_replace(Some(seen))),
                Ok(Event::Delete(_)) => drop(stored.send_replace(None)),
                Ok(Event::Init) => listed = None,
                Ok(Event::InitApply(seen)) => listed = Some(seen),
                Ok(Event::InitDone) => {
                    stored.send_replace(listed.take());
                    is_known = true;
                }
                Err(error) => warn!("cannot watch GpuNode {node}, and will try again: {error}"),
            },
            Ok(()) = wanted.changed() => {}
            () = tokio::time::sleep(RETRY), if failed => {}
        }
        let held = stored.borrow().as_ref().map(|node| node.spec.clone());
        let spec = wanted.borrow().spec(held.as_ref());
        let spec = spec.filter(|spec| is_known && held.as_ref() != Some(spec));
        failed = false;
        if let Some(spec) = spec
            && let Err(error) = write(&client, &node, spec).await
        {
            warn!("cannot publish GpuNode {node}, and will try again: {error:#}");
            failed = true;
        }
    }
}

async fn write(client: &Client, name: &str, spec: GpuNodeSpec) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    let node = nodes.get_metadata(name).await.context("cannot read the node")?;
    let mut gpu_node = GpuNode::new(name, spec);
    gpu_node.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
    let gpu_nodes = Api::<GpuNode>::all(client.clone());
    // Not server-side apply, which drops a list that becomes empty, and `gpus` is required.
    match gpu_nodes.patch(name, &PatchParams::default(), &Patch::Merge(replacing(&gpu_node)?)).await
    {
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            gpu_nodes.create(&PostParams::default(), &gpu_node).await?
        }
        patched => patched?,
    };
    Ok(())
}

/// A merge patch leaves alone what it does not name, and what is empty is not written.
fn replacing(gpu_node: &GpuNode) -> Result<serde_json::Value> {
    let mut patch = serde_json::to_value(gpu_node)?;
    for field in ["pods", "cpuBytes"] {
        patch["spec"][field] = patch["spec"][field].take();
    }
    Ok(patch)
}
