//! `cargo xtask bench`: the benchmarks, from a release build.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::artefacts::{self, LIBRARIES, Profile};
use crate::{cluster, corpus, shell, tools};

const PROGRAMS: [&str; 3] = ["gpushare", "gpushare-workload", "gpushare-bench"];
const SIMULATE: &str = "--simulate";

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// What the shim costs, beside the same calls without it.
    Shim,
    /// What it costs to scrape a node's metrics, with 400 tenants.
    Scrape,
    /// Whether shares of time hold, on this machine's GPU or else on the simulated one.
    Shares,
    /// What a sandbox's calls and copies cost, and how sandboxes share a simulated GPU.
    Sandbox,
    /// How well a virtual GPU uses several simulated ones, and what moves, loans and the CPU cost.
    Devices,
    /// How well pods are packed, beside first-fit and best-fit, and how fast.
    Placement,
    /// The control plane with 1,000 nodes, on a fresh local cluster. Needs root.
    Cluster,
    /// What the fence adds to library kernels, beside Guardian's method, and how fast it is.
    Fence,
    /// How soon 40 shared pods run on one node of the local cluster, beside 40 plain pods. Needs root.
    Burst,
    /// How soon an edit to a share reaches a running process, on a fresh local cluster. Needs root.
    Resize,
}

#[derive(Args)]
pub struct Options {
    /// Run only this part.
    part: Option<Part>,
    /// For that part; `-- --help` lists them.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let simulate = !Path::new("/dev/nvidiactl").exists()
        && !options.arguments.iter().any(|word| word == SIMULATE);
    for part in options.part.as_ref().map_or(Part::value_variants(), std::slice::from_ref) {
        let mut bench = match part {
            Part::Shim => of_shim(["shim"])?,
            Part::Scrape => of_shim(["scrape"])?,
            Part::Sandbox => of_shim(["sandbox"])?,
            Part::Devices => of_shim(["devices"])?,
            Part::Shares => of_shim(["shares"].into_iter().chain(simulate.then_some(SIMULATE)))?,
            Part::Placement => {
                let folder = artefacts::build(Profile::Release, &["gpushare-bench"])?;
                let mut bench = Command::new(folder.join("gpushare-bench"));
                bench.arg("placement");
                bench
            }
            Part::Cluster | Part::Burst | Part::Resize => {
                let program = match part {
                    Part::Burst => "gpushare-burst",
                    Part::Resize => "gpushare-resize",
                    _ => "gpushare-scale",
                };
                match cluster::check_host() {
                    Ok(()) => on_cluster(program, &options.arguments)?,
                    Err(why) if options.part.is_none() => {
                        eprintln!("Skipping {program}: {why:#}\n")
                    }
                    Err(why) => return Err(why),
                }
                continue;
            }
            Part::Fence => corpus::task("bench", tools::FOR_SAMPLE)?,
        };
        shell::run(bench.args(&options.arguments))?;
        eprintln!();
    }
    Ok(())
}

fn of_shim(arguments: impl IntoIterator<Item = &'static str>) -> Result<Command> {
    let folder = artefacts::build(Profile::Release, &[&LIBRARIES[..], &PROGRAMS].concat())?;
    let mut bench = Command::new(folder.join("gpushare-bench"));
    bench.args(arguments);
    Ok(bench)
}

/// Runs a program on a fresh local cluster, which is ended afterwards.
fn on_cluster(program: &str, arguments: &[String]) -> Result<()> {
    tools::install(tools::FOR_CLUSTER)?;
    // The same packages for every part, so that none rebuilds what another has built.
    let benchmarks = ["gpushare-workload", "gpushare-scale", "gpushare-e2e"];
    let packages = [&artefacts::PROGRAMS[..], &LIBRARIES, &benchmarks].concat();
    let built = artefacts::build(Profile::Release, &packages)?;
    if arguments.iter().any(|word| word == "--help" || word == "-h") {
        return shell::run(Command::new(built.join(program)).args(arguments));
    }
    cluster::ending_after(|| {
        cluster::down()?;
        cluster::up(&built, true)?;
        let ran = shell::run(cluster::on_network().arg(built.join(program)).args(arguments));
        ran.inspect_err(|_| eprintln!("The cluster's own logs are in .cluster/log"))
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::Task;

    #[test]
    fn what_follows_the_part_is_passed_on() {
        for words in [&["--seconds", "3", "busy"][..], &["busy", "--json"], &[]] {
            let line = [&["xtask", "bench", "shares"], words].concat();
            let Ok(Task::Bench(options)) = Task::try_parse_from(line) else { panic!("{words:?}") };
            assert_eq!(options.arguments, words);
        }
    }
}
