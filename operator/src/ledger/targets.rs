//! Where a sandbox goes when it is asked to move or its GPU is cordoned, or why it cannot.

use gpushare_api::GpuNodeSpec;
use gpushare_api::moving::{Ask, Cause, Move};
use gpushare_placement::{Gpu, Movable};
use gpushare_units::GpuUuid;

use super::{Ledger, Tenant};

/// Of a word that is quoted back.
const LONGEST_WORD: usize = 64;

impl Ledger {
    /// Its `from` is its `to` if there is nothing to do.
    pub(super) fn asked_move(&self, tenant: &Tenant, ask: &str) -> Result<Move, String> {
        let (node, spec, sandbox) = self.mover(tenant)?;
        let find = |word: &str| {
            spec.find(word).ok_or_else(|| {
                let word = &word[..word.floor_char_boundary(LONGEST_WORD)];
                format!("node {node} has no GPU {word:?}; write an index or a UUID from its GpuNode, or cpu")
            })
        };
        let own = Vec::from_iter(sandbox.gpus.iter().map(|&gpu| spec.name_of(gpu))).join(" and ");
        let Ask { from, to } = Ask::read(ask);
        let (from, to) = (from.map(find).transpose()?, find(to)?);
        let from = match (from, sandbox.gpus) {
            (Some(from), gpus) if gpus.contains(&from) => from,
            (Some(from), _) => {
                return Err(format!("it is on {own}, and not on {}", spec.name_of(from)));
            }
            (None, &[only]) => only,
            (None, _) => {
                return Err(format!(
                    "it is on {own}; say which it is to leave, with --from or as FROM:TO"
                ));
            }
        };
        let asked = Move { from, to, cause: Cause::Asked };
        if from != to {
            self.check_target(tenant, asked, &self.tally_all(node, |_| true))?;
        }
        Ok(asked)
    }

    /// For a pod on a cordoned GPU: the move that would take it off, or why there is none.
    pub fn evacuation(&self, tenant: &Tenant) -> Option<Result<Move, String>> {
        let gpus = &self.books.get(tenant.node()?)?.gpus;
        let held = Vec::from_iter(tenant.granted()?.held_gpus());
        let from = gpus.iter().find(|gpu| gpu.cordoned && held.contains(&gpu.uuid))?.uuid;
        Some(self.mover(tenant).and_then(|(_, spec, sandbox)| {
            if !self.may_move(tenant, true) {
                return Err(
                    "its last move failed, and it will be tried again (see its Events)".into()
                );
            } else if !self.is_at_rest(tenant) {
                return Err("it is moving".into());
            }
            match sandbox.relocate(from, gpus, &self.mix) {
                Ok(to) => Ok(Move { from, to, cause: Cause::Cordon }),
                Err(Some((gpu, why))) => {
                    Err(format!("no other GPU takes it ({} {why})", spec.name_of(gpu)))
                }
                Err(None) => Err("the node has no other GPU".into()),
            }
        }))
    }

    /// `devices` are the node's GPUs, and its CPU if that takes sandboxes.
    pub(super) fn check_target(
        &self,
        tenant: &Tenant,
        moving: Move,
        devices: &[Gpu],
    ) -> Result<(), String> {
        let (node, spec, mut sandbox) = self.mover(tenant)?;
        let name = spec.name_of(moving.to);
        if moving.to == GpuUuid::CPU {
            sandbox.models = &[];
        }
        let target = devices.iter().find(|device| device.uuid == moving.to).ok_or_else(|| {
            format!("{name} of node {node} takes no sandboxes; set the chart's sandbox.cpuMemory")
        })?;
        sandbox.check(moving.from, target, devices).map_err(|why| format!("{name} {why}"))
    }

    /// The pod's node and sandbox, if it is of a kind that can be moved there.
    pub(super) fn mover<'a>(
        &'a self,
        tenant: &'a Tenant,
    ) -> Result<(&'a str, &'a GpuNodeSpec, Movable<'a>), String> {
        let (Some(node), Some(granted), Some(request)) =
            (tenant.node(), tenant.granted(), &tenant.request)
        else {
            return Err("it holds no GPU".into());
        };
        if granted.grant.sandbox.is_none() {
            return Err("only a sandbox can move, and its isolation is Process; recreate it to place it anew".into());
        } else if tenant.terminating {
            return Err("it is ending".into());
        } else if let Some(pod) = self.books.get(node).and_then(|book| book.unreadable.as_ref()) {
            return Err(format!(
                "its node has a pod whose grant is unreadable, with a UID that starts {:.8}",
                pod.uid
            ));
        }
        let spec =
            self.gpu_node(node).map(|it| &it.spec).filter(|it| it.gpus.iter().any(|gpu| gpu.moves));
        let spec = spec.ok_or_else(|| {
            format!("node {node} does not move sandboxes; upgrade the CRDs, the chart, and then its broker")
        })?;
        let sandbox = Movable {
            gpus: &granted.grant.gpus,
            memory: granted.held_memory(),
            compute: granted.grant.compute.request(),
            policy: request.policy,
            models: &request.models,
        };
        Ok((node, spec, sandbox))
    }
}
