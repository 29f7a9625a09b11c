//! The kubelet's side of gpushare, one process on each GPU node.
//!
//! It advertises the GPUs as slots, obeys the grant on each pod that is about to start, and tells
//! the container runtime through CDI what to mount. Enforcement is `gpushare-node`'s, which runs in
//! this process. It writes only to the state, CDI and kubelet plugin directories, to its GpuNode, and
//! Events.
#![forbid(unsafe_code)]

mod broker;
mod cdi;
mod cgroup;
mod checkup;
mod driver;
mod gpu_node;
mod incidents;
mod injection;
mod kubelet;
mod liveness;
mod moves;
mod offer;
mod options;
mod other_plugin;
mod overstays;
mod pods;
mod readiness;
mod reports;
mod shrinks;
mod tenants;
mod usage;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use gpushare_node::{Devices, Libraries, Node};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::{error, info};
use tracing_subscriber::EnvFilter;

use crate::broker::Broker;
use crate::cdi::SpecDir;
use crate::checkup::Checkup;
use crate::driver::{Driver, Host};
use crate::gpu_node::Publisher;
use crate::injection::{Injection, Shims};
use crate::kubelet::PodSlots;
use crate::offer::SlotOffer;
use crate::options::{Command, Options};
use crate::other_plugin::OtherPlugin;
use crate::pods::LivePods;
use crate::readiness::Readiness;
use crate::tenants::Tenants;

/// The GPU Operator installs the driver minutes after the node joins.
const DRIVER_RETRY: Duration = Duration::from_secs(3);
/// How long the first registration waits to learn of another plugin, should the API server be away.
const FIRST_LOOK: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    let done = match Command::parse() {
        Command::Serve(options) => run(options),
        Command::Probe { alive: false } => readiness::probe(readiness::SOCKET),
        Command::Probe { alive: true } => readiness::probe(liveness::SOCKET),
    };
    done.map_or_else(
        |error| {
            eprintln!("gpushare-device-plugin: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(options: Options) -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let ansi = std::io::stdout().is_terminal();
    tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_ansi(ansi).init();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = runtime.block_on(serve(Arc::new(options)));
    // A call into a hung driver must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(2));
    done
}

async fn serve(options: Arc<Options>) -> Result<()> {
    let mut stop = std::pin::pin!(termination()?);
    let readiness = Readiness::serve(readiness::SOCKET, "looking for the GPUs")?;
    let started = Arc::new(OnceLock::new());
    liveness::serve(liveness::SOCKET, Arc::clone(&started))?;

    let client = kube::Client::try_default().await.context("cannot configure the API client")?;
    let publisher = Publisher::spawn(client.clone(), &options.node_name);
    let (note_runtime, runtime) = checkup::follow_runtime();
    let mut other =
        other_plugin::watch(client.clone(), &options.node_name, &options.state_dir, note_runtime);
    let pods = pods::watch(client.clone(), &options.node_name);
    usage::serve(Arc::clone(&options), Arc::clone(&started), pods.clone(), other.clone());

    let (driver, devices) = tokio::select! {
        found = wait_for_driver(&options, &readiness, &publisher) => found?,
        () = &mut stop => return Ok(()),
    };
    let version = devices.driver_version().to_owned();
    let checkup = Checkup::new(Host::at(&options.host_root), &driver.cuda, &options.state_dir);
    let start = {
        let (options, pods) = (Arc::clone(&options), pods.clone());
        move || start_daemon(&options, driver, devices, pods)
    };
    let (tenants, broker) = spawn_blocking(start).await??;
    let tenants = Arc::new(tenants);
    let node = started.get_or_init(|| Arc::clone(&tenants)).node();
    let inherited = node.tenants();
    let (health, conditions) = watch::channel(node.conditions());
    node.watch_health(Node::HEALTH_PERIOD, move |now| drop(health.send_replace(now.into())))?;

    let mut gpus = gpu_node::describe(
        node.gpus(),
        &version,
        options.simulate.is_some(),
        options.slots_per_gpu,
    );
    gpus.cpu_bytes = options.cpu_memory;
    let slots = gpus.gpus.iter().map(|gpu| gpu.slots).sum();
    timeout(FIRST_LOOK, other.wait_for(|other| *other != OtherPlugin::Unknown)).await.ok();
    let kubelet_dir = &options.kubelet_dir;
    let mut offer = SlotOffer { kubelet_dir, other: other.clone(), pods: pods.clone() };
    let (offered, healthy) = watch::channel(offer.now().await);
    let sandboxes = watch::Sender::new(broker.as_ref().and_then(Broker::offer));
    let recalled = watch::Sender::default();
    let keep_broker = async {
        match &broker {
            Some(broker) => broker.keep(kubelet_dir, &sandboxes).await,
            None => std::future::pending().await,
        }
    };

    let done = tokio::select! {
        done = kubelet::serve(kubelet_dir, slots, healthy, PodSlots(tenants.clone()), &readiness, stop) => done,
        failed = offer.keep(offered) => failed.context("cannot offer slots"),
        failed = keep_broker => failed.context("cannot offer the broker its GPUs"),
        failed = incidents::tell(client, &options.node_name, node, pods.clone()) => failed.context("cannot follow the sandboxes"),
        failed = offer::keep_clear(node, publisher.stored(), other.clone(), &recalled) => failed.context("cannot follow the cordon"),
        failed = offer::keep_gpus(gpus, conditions, other, sandboxes.subscribe(), recalled.subscribe(), &publisher) => failed.context("cannot watch the GPUs"),
        failed = tenants.clone().follow_pods() => failed.context("cannot follow the pods"),
        failed = overstays::end(pods.clone(), inherited) => failed.context("cannot end deleted pods"),
        failed = reports::keep(pods, tenants.clone(), &publisher) => failed.context("cannot audit the pods"),
        failed = checkup.keep(runtime, node, &publisher) => failed.context("cannot check the node"),
    };
    publisher.withdraw().await;
    info!("stopped; running pods keep their GPUs");
    done
}

fn start_daemon(
    options: &Options,
    driver: Driver,
    devices: Devices,
    pods: LivePods,
) -> Result<(Tenants, Option<Broker>)> {
    let libraries = Libraries::install(&options.state_dir, &[])?;
    let injection = Injection::new(driver, devices.driver_version(), &Shims::from(&libraries));
    let node =
        Node::start(&options.state_dir, devices.with_cpu(options.cpu_memory.unwrap_or_default()))?;
    let specs = SpecDir::open(&options.cdi_dir)?;
    let broker = match options.sandboxes() {
        Some(how) => {
            Some(Broker::prepare(&options.state_dir, &specs, injection.for_broker(), how)?)
        }
        None => specs.remove_broker().map(|()| None)?,
    };
    Ok((Tenants::new(node, injection, specs, pods).pruning(libraries), broker))
}

/// Advertises nothing until a driver works, and says why wherever an admin may look.
async fn wait_for_driver(
    options: &Arc<Options>,
    readiness: &Readiness,
    publisher: &Publisher,
) -> Result<(Driver, Devices)> {
    if let Some(spec) = &options.simulate {
        info!("the GPUs of this node are SIMULATED");
        return driver::simulate(&options.state_dir, spec);
    }
    loop {
        let (host, root) = (Host::at(&options.host_root), options.driver_root.clone());
        match spawn_blocking(move || driver::find(&host, root.as_deref(), driver::open)).await? {
            Ok(found) => return Ok(found),
            Err(missing) => {
                if readiness.not_ready(missing.to_string()) {
                    error!("{missing}");
                    publisher.publish(gpu_node::no_gpus());
                }
            }
        }
        tokio::time::sleep(DRIVER_RETRY).await;
    }
}

fn termination() -> Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
