//! This machine's daemons: the one of `gpushare node`, and the private ones of `gpushare run`.

use std::fs;
use std::io::{BufReader, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use gpushare_usage::Report;

use crate::control::{self, CONTROL, USAGE};
use crate::host::PRIVATE;
use crate::terminal::shown;

const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_REPORT: u64 = 16 << 20;

/// A state directory.
pub struct Local(pub PathBuf);

impl Local {
    pub fn is_running(&self) -> bool {
        !self.folders().iter().all(|it| matches!(control::connect(it, USAGE), Ok(None)))
    }

    pub fn has_shared_daemon(&self) -> bool {
        matches!(control::connect(&self.0, USAGE), Ok(Some(_)))
    }

    /// One for each daemon that runs.
    pub fn reports(&self) -> Result<Vec<Report>> {
        Ok(self.daemons()?.into_iter().map(|(_, report)| report).collect())
    }

    fn daemons(&self) -> Result<Vec<(PathBuf, Report)>> {
        let mut reports = Vec::new();
        for folder in self.folders() {
            match control::connect(&folder, USAGE)?.map(read) {
                // Its command may just have ended.
                Some(Err(_)) if folder != self.0 => {}
                Some(report) => {
                    let silent = || format!("the daemon in {} gives no report", shown(&folder));
                    reports.push((folder.clone(), report.with_context(silent)?));
                }
                None => ensure!(
                    control::connect(&folder, CONTROL)?.is_none(),
                    "the daemon in {} is of an earlier release; restart it",
                    shown(&folder)
                ),
            }
        }
        Ok(reports)
    }

    /// The reports, if there are any.
    pub fn require_reports(&self) -> Result<Vec<Report>> {
        let reports = self.reports()?;
        ensure!(!reports.is_empty(), self.absence());
        Ok(reports)
    }

    /// Those of the daemons that have this tenant, of which there is at least one.
    pub fn folders_of(&self, name: &str) -> Result<Vec<PathBuf>> {
        let daemons = self.daemons()?;
        ensure!(!daemons.is_empty(), self.absence());
        let tenants = daemons
            .iter()
            .flat_map(|(folder, it)| it.tenants.iter().map(move |it| (&*it.id, folder)));
        let names = Vec::from_iter(tenants.clone().map(|(id, _)| id));
        let running = if names.is_empty() {
            "none runs".into()
        } else {
            format!("there are {}", names.join(", "))
        };
        ensure!(
            names.contains(&name),
            "this machine has no tenant {name}; {running}. For a pod, pass -n"
        );
        Ok(tenants.filter(|&(id, _)| id == name).map(|(_, folder)| folder.clone()).collect())
    }

    fn absence(&self) -> String {
        format!(
            "no gpushare daemon runs in {}; start `gpushare node` or `gpushare run`, give its \
             --state-dir, or name a cluster with --kubeconfig",
            shown(&self.0)
        )
    }

    fn folders(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let private =
            entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(PRIVATE.as_bytes()));
        [self.0.clone()].into_iter().chain(private.map(|entry| entry.path())).collect()
    }
}

fn read(stream: UnixStream) -> Result<Report> {
    stream.set_read_timeout(Some(PATIENCE))?;
    let answer: Result<Report, String> =
        serde_json::from_reader(BufReader::new(stream.take(LARGEST_REPORT)))?;
    answer.map_err(|why| anyhow!(why))
}
