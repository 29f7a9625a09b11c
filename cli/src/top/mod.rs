//! `gpushare top`.

mod screen;
mod view;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use crate::live::{self, Place, Row, Sample, Target, WINDOW};
use crate::output::{self, Format};
use crate::terminal::{self, say};

/// Listing pods is what costs the API server most.
const RELIST_EVERY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print once, in this format. Piped output is a plain table
    #[arg(short, long, value_name = "FORMAT", ignore_case = true)]
    output: Option<Format>,
    /// Every namespace's pods
    #[arg(short = 'A', long, conflicts_with = "machine")]
    all_namespaces: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct List<'a> {
    items: &'a [Row],
}

struct Sampler {
    target: Target,
    everywhere: bool,
    pods: Option<(Instant, Vec<Pod>)>,
}

impl Sampler {
    fn take(&mut self) -> Result<Sample> {
        match &self.target {
            Target::Local(local) => {
                Ok(Sample { reports: local.require_reports()?, gaps: Vec::new() })
            }
            Target::Cluster(cluster) => {
                let known = self.pods.take().filter(|(at, _)| at.elapsed() < RELIST_EVERY);
                let list = || anyhow::Ok((Instant::now(), cluster.placed_pods(self.everywhere)?));
                let (_, pods) = self.pods.insert(known.map_or_else(list, Ok)?);
                cluster.sample(pods)
            }
        }
    }

    fn scope(&self) -> String {
        match &self.target {
            Target::Local(_) => "on this machine".into(),
            Target::Cluster(_) if self.everywhere => "in the cluster".into(),
            Target::Cluster(cluster) => format!("in namespace {}", cluster.namespace),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let everywhere = arguments.all_namespaces;
    let mut sampler =
        Sampler { target: arguments.place.target(everywhere)?, everywhere, pods: None };
    let first = sampler.take()?;
    if arguments.output.is_none() && terminal::is_capable() && io::stdin().is_terminal() {
        return screen::show(sampler, first);
    }
    if first.reports.iter().any(|report| !report.tenants.is_empty()) {
        thread::sleep(WINDOW);
    }
    let now = sampler.take()?;
    let rows = live::rows(&first.reports, &now.reports);
    output::print(arguments.output, &List { items: &rows }, |wide| table(&rows, everywhere, wide))?;
    if rows.iter().any(|row| row.simulated) {
        say("these figures are from simulated GPUs");
    }
    now.gaps.iter().for_each(|gap| say(gap));
    anyhow::ensure!(now.gaps.is_empty(), "some tenants are missing; run `kubectl gpushare doctor`");
    if rows.is_empty() {
        say(&format!("no tenants {}", sampler.scope()));
    }
    Ok(())
}

pub fn table(rows: &[Row], with_namespace: bool, wide: bool) -> String {
    type Column = (&'static str, fn(&Row) -> String);
    let namespace: &[Column] = &[("NAMESPACE", |it| it.namespace.clone())];
    let usual: &[Column] = &[
        ("NAME", |it| it.pod.clone()),
        ("GPU", |it| it.gpu_index.map_or("cpu".into(), |index| index.to_string())),
        ("MEMORY", |it| it.memory_used_bytes.to_string()),
        ("QUOTA", |it| it.memory_limit_bytes.to_string()),
        ("TIME", |it| format!("{:.0}%", it.gpu_percent)),
        ("REQUEST", |it| format!("{}%", it.request_percent)),
        ("LIMIT", |it| format!("{}%", it.limit_percent)),
        ("STATUS", |it| it.status.clone()),
    ];
    let further: &[Column] = &[
        ("PEAK", |it| it.memory_peak_bytes.to_string()),
        ("THROTTLED", |it| format!("{:.0}%", it.held_by_limit_percent)),
        ("CONTENDED", |it| format!("{:.0}%", it.held_by_contention_percent)),
        ("GPU-SECONDS", |it| format!("{:.1}", it.gpu_seconds)),
        ("SHARE", |it| if it.share.is_empty() { "<none>".into() } else { it.share.clone() }),
        ("NODE", |it| it.node.clone()),
        ("ISOLATION", |it| format!("{:?}", it.isolation)),
        ("MODEL", |it| it.model.clone()),
    ];
    let groups = [(with_namespace, namespace), (true, usual), (wide, further)];
    let columns = groups.into_iter().filter(|&(shown, _)| shown).flat_map(|(_, it)| it);
    let heading = columns.clone().map(|&(name, _)| name.into()).collect();
    let cells = rows.iter().map(|row| columns.clone().map(|(_, cell)| cell(row)).collect());
    if rows.is_empty() {
        String::new()
    } else {
        output::table(&Vec::from_iter([heading].into_iter().chain(cells)))
    }
}
