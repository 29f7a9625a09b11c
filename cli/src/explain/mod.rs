//! `gpushare explain`.

mod knobs;
mod pod;
mod running;

use std::thread;

use anyhow::{Result, anyhow, bail, ensure};
use gpushare_api::{GpuShare, pod as record};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use serde::Serialize;

use self::knobs::Knobs;
use crate::finding::{Finding, Level};
use crate::live::{
    self, Cluster, Local, Place, Row, Target, WINDOW, describe, has_code, parse_name,
};
use crate::output::{self, Format};
use crate::terminal::{self, plain};
use crate::top;

const LOG_LINES: i64 = 200;
const LOG_BYTES: i64 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A pod, or the --name of a command of `gpushare run`
    #[arg(value_name = "POD", value_parser = parse_name)]
    name: String,
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Explanation {
    name: String,
    #[serde(skip)]
    heading: String,
    gpus: Vec<Row>,
    findings: Vec<Finding>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut explanation = match arguments.place.target(false)? {
        Target::Local(local) => of_command(&local, &arguments.name)?,
        Target::Cluster(cluster) => of_pod(&cluster, &arguments.name)?,
    };
    explanation.findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    let Explanation { heading, gpus, findings, .. } = &explanation;
    output::print(arguments.output, &explanation, |wide| {
        let simulated = if gpus.iter().any(|row| row.simulated) { " (SIMULATED)" } else { "" };
        let findings = findings.iter().map(|finding| finding.text(terminal::columns()));
        let parts = [format!("{}{simulated}\n", plain(heading)), top::table(gpus, false, wide)];
        Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty()).chain(findings)).join("\n")
    })
}

fn of_command(local: &Local, name: &str) -> Result<Explanation> {
    local.folders_of(name)?;
    let earlier = local.require_reports()?;
    thread::sleep(WINDOW);
    let mut gpus = live::rows(&earlier, &local.reports()?);
    gpus.retain(|row| row.pod == name);
    ensure!(!gpus.is_empty(), "tenant {name} has just ended");
    let findings = running::findings(&gpus, &Knobs::Flags);
    Ok(Explanation {
        name: name.into(),
        heading: format!("Tenant {name} runs on this machine"),
        gpus,
        findings,
    })
}

fn of_pod(cluster: &Cluster, name: &str) -> Result<Explanation> {
    let (client, namespace) = (&cluster.client, &cluster.namespace);
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let pod = match cluster.ask(pods.get(name)) {
        Err(error) if has_code(&error, 404) => {
            let refused = pod::refused_creation(&events(cluster, "reason=FailedCreate"), name);
            bail!("namespace {namespace} has no pod {name}; {}", plain(&refused))
        }
        pod => pod.map_err(|error| anyhow!(describe(&error)))?,
    };
    let shares = Api::<GpuShare>::namespaced(client.clone(), namespace);
    let share = record::share(&pod).and_then(|name| cluster.ask(shares.get(name)).ok());
    let events = events(cluster, &format!("involvedObject.uid={}", pod.uid().unwrap_or_default()));
    let knobs = Knobs::of(&pod, share.as_ref(), cluster.kubectl(namespace));
    let mut findings = pod::findings(&pod, share.as_ref(), &events, &knobs);

    let mut gpus = Vec::new();
    if pod::has_started(&pod) && !record::has_ended(&pod) {
        match rows_of(cluster, &pod) {
            Ok(rows) => gpus = rows,
            Err(error) => {
                findings.push(Level::Unknown.with_mend("NoFigures", &format!("{error:#}")))
            }
        }
    }
    if !gpus.is_empty() {
        // The node's word is newer than the pod's conditions.
        let mut live = running::findings(&gpus, &knobs);
        live.retain(|it| it.level != Level::Ok || pod::restarting(&pod).is_none());
        findings.retain(|old| live.iter().all(|new| new.subject != old.subject));
        findings.extend(live);
    } else if pod::has_started(&pod) {
        let container = record::charged_container(&pod).map(|it| it.name.clone());
        let tail = LogParams {
            container,
            tail_lines: Some(LOG_LINES),
            limit_bytes: Some(LOG_BYTES),
            ..Default::default()
        };
        findings.extend(
            cluster
                .ask(pods.logs(name, &tail))
                .ok()
                .and_then(|log| pod::out_of_memory(&log, &knobs)),
        );
    }
    // An Event names the kernel, which the node's figures do not.
    for incident in pod::incidents(&events) {
        match findings.iter_mut().find(|known| known.subject == incident.subject) {
            Some(known) => known.message += &format!(". The latest: {}", incident.message),
            None => findings.push(incident),
        }
    }
    Ok(Explanation { name: name.into(), heading: pod::heading(&pod), gpus, findings })
}

fn rows_of(cluster: &Cluster, pod: &Pod) -> Result<Vec<Row>> {
    let sample = || {
        let mut sample = cluster.sample(std::slice::from_ref(pod))?;
        sample.gaps.pop().map_or(Ok(sample.reports), |gap| Err(anyhow!(gap)))
    };
    let earlier = sample()?;
    thread::sleep(WINDOW);
    let rows = live::rows(&earlier, &sample()?);
    ensure!(
        !rows.is_empty(),
        "its node does not serve it; ask an admin to run `kubectl gpushare doctor`"
    );
    Ok(rows)
}

/// Oldest first. They only add detail, so a caller who may not read them gets none.
fn events(cluster: &Cluster, fields: &str) -> Vec<Event> {
    let events = Api::<Event>::namespaced(cluster.client.clone(), &cluster.namespace);
    let listed = cluster.ask(events.list(&ListParams::default().fields(fields)));
    let mut events = listed.map(|list| list.items).unwrap_or_default();
    events.sort_by_key(|it| it.last_timestamp.clone().or(it.creation_timestamp()));
    events
}
