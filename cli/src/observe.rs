//! What a standalone daemon does so that it can be looked at: it audits, and gives out reports.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use gpushare_node::{Audit, Breach, Terms, ancestors_of};

use crate::control::{self, USAGE};
use crate::standalone::Standalone;

const PATIENCE: Duration = Duration::from_secs(2);
/// Between reports, so that no reader can keep the daemon counting.
const PAUSE: Duration = Duration::from_millis(20);

/// Its threads do not keep the daemon alive.
pub fn start(door: &Arc<Standalone>, state_dir: &Path) -> Result<()> {
    let listener = control::listen(state_dir, USAGE)
        .with_context(|| format!("cannot listen in {}", state_dir.display()))?;
    let (reported, audited) = (Arc::downgrade(door), Arc::downgrade(door));
    thread::Builder::new().name("usage".into()).spawn(move || {
        for stream in listener.incoming() {
            let Some(report) = reported.upgrade().map(|door| door.report()) else { return };
            if let Ok(stream) =
                stream.and_then(|it| it.set_write_timeout(Some(PATIENCE)).map(|()| it))
            {
                let _ = control::send(&stream, &report.map_err(|error| error.to_string()));
            }
            thread::sleep(PAUSE);
        }
    })?;
    thread::Builder::new().name("audit".into()).spawn(move || {
        let (mut audit, mut known) = (Audit::default(), BTreeMap::new());
        while let Some(found) = audited.upgrade().map(|door| sample(&mut audit, &door)) {
            for (name, breach) in found.iter().filter(|&(name, it)| known.get(name) != Some(it)) {
                tracing::warn!("tenant {name}: {breach}");
            }
            known = found;
            thread::sleep(Audit::PERIOD);
        }
    })?;
    Ok(())
}

/// A process is the tenant's of the nearest `gpushare run` that it descends from.
fn sample(audit: &mut Audit, door: &Standalone) -> BTreeMap<String, Breach> {
    door.follow_moves();
    let terms = BTreeMap::from_iter(door.node.tenants().into_iter().filter_map(|name| {
        let grant = door.node.grant(&name)?;
        Some((name, Terms { memory: grant.memory, limit: grant.compute.limit(), gpus: grant.gpus }))
    }));
    let runners = BTreeMap::from_iter(terms.keys().filter_map(|it| Some((door.runner(it)?, it))));
    let tenant_of =
        |pid, _: &str| ancestors_of(pid).find_map(|it| runners.get(&it).copied().cloned());
    audit.sample(&door.node, &terms, tenant_of)
}
