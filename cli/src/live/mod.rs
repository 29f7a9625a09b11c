//! Where `top`, `explain`, `doctor` and `move` look: at this machine's daemons, or at a cluster.

mod cluster;
mod local;
mod row;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

pub use self::cluster::{Cluster, Sample, WEBHOOK, describe, has_code};
pub use self::local::Local;
#[cfg(test)]
pub use self::row::tests::{borrowing, report};
pub use self::row::{Row, rows};
use crate::host;

/// Between the two reports from which rates are worked out.
pub const WINDOW: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Where to look")]
#[command(group = clap::ArgGroup::new("machine").multiple(true))]
pub struct Place {
    /// The namespace [default: the context's]
    #[arg(short, long, group = "cluster")]
    namespace: Option<String>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME", conflicts_with = "machine")]
    context: Option<String>,
    /// The kubeconfig [default: $KUBECONFIG, or else ~/.kube/config]
    #[arg(long, value_name = "FILE", conflicts_with = "machine")]
    kubeconfig: Option<PathBuf>,
    /// Act as this user
    #[arg(long = "as", value_name = "USER", conflicts_with = "machine")]
    user: Option<String>,
    /// This machine, and no cluster. That is the default while it runs a daemon, or has no kubeconfig
    #[arg(long, group = "machine", conflicts_with = "cluster")]
    local: bool,
    /// The daemon in this directory of this machine
    #[arg(long, value_name = "DIR", group = "machine", conflicts_with = "cluster")]
    state_dir: Option<PathBuf>,
}

pub enum Target {
    Local(Local),
    Cluster(Box<Cluster>),
}

/// Of a pod, or of a command.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let name = ["po/", "pod/", "pods/", "deploy/", "deployment/", "job/"]
        .iter()
        .find_map(|kind| text.strip_prefix(kind))
        .unwrap_or(text);
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    is_plain.then(|| name.into()).ok_or("write one pod's name; its namespace goes in -n")
}

pub fn is_kubectl_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_name().is_some_and(|name| name == "kubectl-gpushare")
}

impl Place {
    pub fn target(&self, wants_cluster: bool) -> Result<Target> {
        let local = Local(self.state_dir.clone().unwrap_or_else(host::default_state_dir));
        let flags = [&self.namespace, &self.context, &self.user].map(Option::is_some);
        let is_named = wants_cluster || flags.contains(&true) || self.kubeconfig.is_some();
        let is_implied =
            || is_kubectl_plugin() || (cluster::is_configured() && !local.is_running());
        Ok(match self.local || self.state_dir.is_some() || !(is_named || is_implied()) {
            true => Target::Local(local),
            false => Target::Cluster(Box::new(Cluster::connect(self)?)),
        })
    }
}
