//! What the node offers: its GPUs to the operator, and their slots to the kubelet.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gpushare_api::names::fault;
use gpushare_api::{GpuNode, GpuNodeSpec, Problem};
use gpushare_node::{Condition, Fault, Node};
use gpushare_units::GpuUuid;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use crate::broker::Service;
use crate::gpu_node::Publisher;
use crate::kubelet::{self, Slots};
use crate::other_plugin::{self, OtherPlugin};
use crate::pods::LivePods;

/// The kubelet tells nobody when it has written its checkpoint.
const HELD_SLOTS_POLL: Duration = Duration::from_secs(5);
/// While a cordoned GPU is being given back.
const LOAN_POLL: Duration = Duration::from_millis(250);

/// Publishes `sound` with the GPUs' faults and links, and whether they take sandboxes. Until it is
/// known whether there is another plugin, the last plugin's word stands.
pub async fn keep_gpus(
    sound: GpuNodeSpec,
    mut conditions: watch::Receiver<Vec<Condition>>,
    mut other: watch::Receiver<OtherPlugin>,
    mut service: watch::Receiver<Option<Service>>,
    mut recalled: watch::Receiver<Vec<GpuUuid>>,
    publisher: &Publisher,
) -> Result<()> {
    loop {
        let (now, rival) =
            (conditions.borrow_and_update().clone(), other.borrow_and_update().clone());
        if rival != OtherPlugin::Unknown {
            let (mut spec, service) = (sound.clone(), *service.borrow());
            for (gpu, Condition { fault, links }) in spec.gpus.iter_mut().zip(now) {
                (gpu.fault, gpu.links) = (problem(fault, &rival), links);
                gpu.sandboxes = service.map(|it| it.sandboxes);
                gpu.moves = service.is_none_or(|it| it.moves);
                gpu.recalled = recalled.borrow().contains(&gpu.uuid);
            }
            publisher.publish(spec);
        }
        tokio::select! {
            changed = conditions.changed() => changed?,
            changed = other.changed() => changed?,
            changed = service.changed() => changed?,
            changed = recalled.changed() => changed?,
        }
    }
}

/// Keeps elastic sandboxes off the GPUs that are cordoned, or are another plugin's. Tells which of
/// the cordoned ones they have left.
pub async fn keep_clear(
    node: &Node,
    mut stored: watch::Receiver<Option<GpuNode>>,
    mut other: watch::Receiver<OtherPlugin>,
    recalled: &watch::Sender<Vec<GpuUuid>>,
) -> Result<()> {
    // Until the cordon is known, the node lends nothing.
    stored.changed().await?;
    loop {
        let gpu_node = stored.borrow_and_update().clone();
        let cordon = gpu_node.as_ref().map(GpuNode::cordon).unwrap_or_default();
        // A GPU is not lent while the GpuNode still says that it is not, for a new cordon to read.
        let said = gpu_node.iter().flat_map(|it| &it.spec.gpus).filter(|gpu| gpu.recalled);
        node.keep_clear(&match *other.borrow_and_update() {
            OtherPlugin::Advertises(_) => Vec::from_iter(node.gpus().iter().map(|gpu| gpu.uuid)),
            _ => said.map(|gpu| gpu.uuid).chain(cordon.gpus.iter().copied()).collect(),
        });
        let (lent, clear): (Vec<_>, _) =
            cordon.gpus.into_iter().partition(|&gpu| node.may_be_on_loan(gpu));
        recalled.send_if_modified(|before| std::mem::replace(before, clear) != *before);
        tokio::select! {
            () = sleep(LOAN_POLL), if !lent.is_empty() => {}
            changed = stored.changed() => changed?,
            changed = other.changed() => changed?,
        }
    }
}

/// A GPU's own fault comes first, since its running pods must hear of that.
fn problem(own: Option<Fault>, other: &OtherPlugin) -> Option<Problem> {
    let (reason, message) = match (own, other) {
        (Some(own), _) => (own.reason(), own.to_string()),
        (None, OtherPlugin::Advertises(resource)) => {
            (fault::OTHER_PLUGIN, other_plugin::advice(resource))
        }
        (None, _) => return None,
    };
    Some(Problem { reason: reason.into(), message })
}

/// Decides which slots the kubelet may use.
pub struct SlotOffer<'a> {
    pub kubelet_dir: &'a Path,
    pub other: watch::Receiver<OtherPlugin>,
    pub pods: LivePods,
}

impl SlotOffer<'_> {
    /// Slots that pods hold are never withdrawn: a kubelet that restarts would fail any such pod with a
    /// container that is not running, such as an init container that has finished.
    pub async fn now(&mut self) -> Slots {
        if !matches!(*self.other.borrow_and_update(), OtherPlugin::Advertises(_)) {
            return Slots::All;
        }
        let pods = self.pods.borrow_and_update().clone();
        let may_live = |uid: &str| pods.as_ref().is_none_or(|pods| pods.contains_key(uid));
        kubelet::held_slots(self.kubelet_dir, may_live).await.map_or_else(
            |error| {
                warn!("withdrawing no slots: {error:#}");
                Slots::All
            },
            Slots::Only,
        )
    }

    pub async fn keep(mut self, offered: watch::Sender<Slots>) -> Result<()> {
        loop {
            let slots = self.now().await;
            let withdrawn = slots != Slots::All;
            offered.send_if_modified(|before| std::mem::replace(before, slots) != *before);
            tokio::select! {
                changed = self.other.changed() => changed?,
                changed = self.pods.changed(), if withdrawn => changed?,
                () = sleep(HELD_SLOTS_POLL), if withdrawn => {}
            }
        }
    }
}
