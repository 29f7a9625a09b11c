//! A real Kubernetes cluster of two nodes, inside namespaces of its own. The scripts in
//! xtask/cluster make the machines; this module puts gpushare on them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use gpushare_testkit::workspace;

use crate::artefacts::{self, LIBRARIES, PROGRAMS, Profile};
use crate::images::{self, Image};
use crate::{chart, shell, tools};

const NODES: [&str; 2] = ["node1", "node2"];
const GPUS_OF_A_NODE: &str = "h100:2";
const NAMESPACE: &str = "gpushare-system";

#[derive(Subcommand)]
pub enum Task {
    /// Start the cluster and install the chart. If it is up, bring its images and chart up to date.
    Up {
        /// Load the images, but do not install the chart.
        #[arg(long)]
        no_chart: bool,
    },
    /// Run a command on the cluster's network, with KUBECONFIG set and kubectl and helm on PATH.
    Exec {
        /// Run it on this machine instead, among its files and processes.
        #[arg(long, value_parser = [NODES[0], NODES[1], "control-plane"])]
        on: Option<String>,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// End the cluster. Its logs stay in .cluster/log.
    Down,
}

pub fn run(task: Task) -> Result<()> {
    match task {
        Task::Up { no_chart } => {
            check_host()?;
            tools::install(tools::FOR_CLUSTER)?;
            let packages = [&PROGRAMS[..], &LIBRARIES, &["gpushare-workload"]].concat();
            let built = match std::env::var_os("GPUSHARE_PREBUILT") {
                Some(_) => Profile::Dev.folder()?,
                None => artefacts::build(Profile::Dev, &packages)?,
            };
            up(&built, !no_chart)?;
            println!("The cluster is up. Try: cargo xtask cluster exec -- kubectl get gpunodes");
            Ok(())
        }
        Task::Exec { on, command } => {
            let mut entered = on.map_or_else(on_network, |machine| on_machine(&machine));
            Err(shell::without_cargo_variables(&mut entered).args(command).exec().into())
        }
        Task::Down => down(),
    }
}

/// Says why the cluster cannot run on this machine, if it cannot.
pub fn check_host() -> Result<()> {
    ensure!(
        fs::metadata("/proc/self")?.uid() == 0,
        "the test cluster needs root, to make namespaces and cgroups"
    );
    // Only cgroup v2 has this file.
    let switch = "/sys/fs/cgroup/cgroup.subtree_control";
    if let Ok(enabled) = fs::read_to_string(switch) {
        let needed = ["cpu", "cpuset", "memory", "pids"];
        ensure!(
            needed.iter().all(|name| enabled.split_whitespace().any(|enabled| enabled == *name)),
            "the test cluster needs more cgroup controllers; run `echo +{} >{switch}`",
            needed.join(" +")
        );
    }
    ensure!(
        Path::new("/proc/sys/net/bridge").exists(),
        "the test cluster needs the kernel's bridge filter; run `modprobe br_netfilter`"
    );
    for (program, package) in
        [("ip", "iproute2"), ("openssl", "openssl"), ("nsenter", "util-linux")]
    {
        let folders = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];
        let found = folders.iter().any(|folder| Path::new(folder).join(program).exists());
        ensure!(found, "the test cluster needs `{program}`; install {package}");
    }
    shell::output(Command::new("unshare").args(["--net", "--mount", "--pid", "--fork", "true"]))
        .context("the test cluster needs to make namespaces; a container must be privileged")?;
    Ok(())
}

/// Brings the cluster up to date with the programs and libraries in `built`.
pub fn up(built: &Path, with_chart: bool) -> Result<()> {
    // Two at once would rewrite each other's images. The cluster's own folder may be emptied.
    let one_at_a_time = File::create(tools::root().join("cluster.lock"))?;
    one_at_a_time.lock()?;
    let product = start_with_images(built)?;
    if with_chart { install_chart(&product).inspect_err(|_| describe()) } else { Ok(()) }
}

pub fn down() -> Result<()> {
    shell::run(&mut script("stop.sh"))
}

/// Runs `work`, then ends the cluster, even if this process is interrupted or killed meanwhile.
pub fn ending_after<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut stop = script("stop.sh");
    let mut stop = stop.arg("--when-input-ends").stdin(Stdio::piped()).process_group(0).spawn()?;
    let result = work();
    // Waiting closes the pipe.
    ensure!(stop.wait()?.success(), "cannot end the cluster");
    result
}

fn is_up() -> bool {
    shell::output(on_network().arg("true")).is_ok()
}

/// A command whose arguments are run on the cluster's network.
pub fn on_network() -> Command {
    on_machine("network")
}

/// Prints what a reader of a failed run will want to know.
pub fn describe() {
    let kubectl = |arguments: &[&str]| on_network().arg("kubectl").args(arguments).status().ok();
    kubectl(&["get", "pods", "--all-namespaces", "--output=wide"]);
    kubectl(&["events", "--namespace", NAMESPACE, "--types=Warning"]);
    let ours = "--selector=app.kubernetes.io/name=gpushare";
    kubectl(&["logs", "--namespace", NAMESPACE, ours, "--all-containers", "--prefix", "--tail=30"]);
    eprintln!("The cluster's own logs are in {}", state().join("log").display());
}

/// Returns gpushare's image.
fn start_with_images(built: &Path) -> Result<Image> {
    if !is_up() {
        eprintln!("Starting the cluster");
        start()?;
    }
    eprintln!("Loading images");
    let out = state().join("images");
    let product = images::product(built, &out)?;
    let others = [images::pause(&out)?, images::scheduler(&out)?, images::tenant(built, &out)?];
    let next = images::next_release(&product, built, &out)?;
    for image in others.iter().chain([&product, &next]) {
        for node in NODES {
            let import = ["ctr", "--namespace=k8s.io", "images", "import", "-"];
            shell::output(on_machine(node).args(import).stdin(File::open(&image.archive)?))?;
        }
    }
    Ok(product)
}

fn start() -> Result<()> {
    down()?;
    shell::empty_folder(&state())?;
    let Err(error) = shell::run(&mut script("start.sh")) else {
        return Ok(());
    };
    down()?;
    Err(error.context(format!("the cluster did not start; see {}", state().join("log").display())))
}

fn install_chart(product: &Image) -> Result<()> {
    eprintln!("Installing the chart");
    let values = [
        format!("image.repository={}", product.repository),
        format!("image.tag={}", product.tag),
        format!("scheduler.image.repository={}/kube-scheduler", images::REGISTRY),
        format!("simulate={GPUS_OF_A_NODE}"),
        "audit.gracePeriod=5s".into(),
        "sandbox.cpuMemory=2Gi".into(),
    ];
    let mut helm = on_network();
    helm.args(["helm", "upgrade", "--install", "gpushare"]).arg(workspace().join(chart::FOLDER));
    helm.args(["--namespace", NAMESPACE, "--create-namespace", "--wait", "--timeout=3m"]);
    shell::output(helm.arg("--set-string").arg(values.join(",")))?;

    // Helm installs CRDs but never upgrades them. Under any name but Helm's, this would make a later
    // install fail on a conflict.
    let apply =
        ["kubectl", "apply", "--server-side", "--force-conflicts", "--field-manager=helm", "-f"];
    shell::output(on_network().args(apply).arg(workspace().join("crds")))?;

    // A kubelet reports new devices some seconds after it learns of them.
    let slots = r"--for=jsonpath={.status.allocatable.gpushare\.dev/slots}";
    let wait = ["kubectl", "wait", "nodes", "--all", slots, "--timeout=1m"];
    shell::output(on_network().args(wait)).map(drop)
}

fn on_machine(name: &str) -> Command {
    let mut command = script("enter.sh");
    command.arg(name);
    command
}

fn script(name: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.arg(workspace().join("xtask/cluster").join(name));
    bash.env("CLUSTER_STATE", state()).env("CLUSTER_TOOLS", tools::root());
    bash
}

fn state() -> PathBuf {
    workspace().join(".cluster")
}
