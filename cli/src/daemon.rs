//! `gpushare node`.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpushare_node::Node;
use gpushare_sim::Spec;
use gpushare_units::Bytes;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::control::{self, Answer, CONTROL, Request};
use crate::standalone::{Gpus, Standalone};
use crate::{host, moving, observe};

/// Time for a stored tenant's processes to find a restarted daemon.
const REJOIN_TIME: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Use simulated GPUs, not the machine's
    #[arg(long, value_name = "h100[:COUNT[:TOPOLOGY]]")]
    pub simulate: Option<Spec>,
    /// Where the daemon keeps its state [default: $XDG_RUNTIME_DIR/gpushare, or else /tmp/gpushare-UID]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct NodeArguments {
    #[command(flatten)]
    daemon: Arguments,
    /// Serve Prometheus at /metrics, with no authentication, such as 127.0.0.1:9410; :9410 is every address
    #[arg(long, value_name = "[ADDRESS]:PORT", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// Let sandboxes and other tenants share a GPU; requests then hold only within each kind
    #[arg(long)]
    mix_isolations: bool,
    /// Host memory for all the sandboxes that run on the CPU; 0 for none [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_budget, allow_hyphen_values = true)]
    cpu_memory: Option<Bytes>,
    /// Serve only sandboxes on the CPU, and need no driver
    #[arg(long, conflicts_with = "simulate")]
    cpu_only: bool,
}

fn parse_budget(text: &str) -> Result<Bytes, gpushare_units::QuantityError> {
    if text.trim() == "0" { Ok(Bytes::ZERO) } else { Bytes::parse_quota(text) }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let on =
        |name, address| Some(SocketAddr::from((address, text.strip_prefix(name)?.parse().ok()?)));
    let named = on(":", Ipv4Addr::UNSPECIFIED).or(on("localhost:", Ipv4Addr::LOCALHOST));
    named
        .or(text.parse().ok())
        .ok_or("write an address and a port, such as 127.0.0.1:9410 or :9410")
}

pub fn serve(arguments: &NodeArguments) -> Result<()> {
    let NodeArguments { daemon: arguments, metrics, mix_isolations, cpu_memory, cpu_only } =
        arguments;
    ensure!(
        !cpu_only || *cpu_memory != Some(Bytes::ZERO),
        "--cpu-only with --cpu-memory 0 leaves no device; give the CPU some memory"
    );
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let state_dir = host::state_dir(arguments.state_dir.as_deref())?;
    // Before anything there is touched: a second daemon must not change the first one's GPUs.
    if control::connect(&state_dir, CONTROL)?.is_some() {
        return Err(gpushare_node::Error::InUse(state_dir).into());
    }
    let bind = |at| TcpListener::bind(at).with_context(|| format!("cannot serve metrics on {at}"));
    let metrics = metrics.map(bind).transpose()?;
    let real = if *cpu_only { Gpus::None } else { Gpus::Real };
    let gpus = arguments.simulate.map_or(real, Gpus::Simulated);
    let mut door = Standalone::start(&state_dir, gpus, *cpu_memory)?;
    door.mixes = *mix_isolations;
    let door = Arc::new(door);
    door.node.watch_incidents(|incident| tracing::warn!("{incident}"))?;
    door.node.watch_health(Node::HEALTH_PERIOD, |_| ())?;
    door.prune();
    moving::desk::open(&door, &state_dir)?;
    observe::start(&door, &state_dir)?;
    let listener = control::listen(&state_dir, CONTROL)
        .with_context(|| format!("cannot listen in {}", state_dir.display()))?;
    for name in door.node.tenants() {
        let door = door.clone();
        thread::spawn(move || {
            thread::sleep(REJOIN_TIME);
            release_when_ended(&door, &name);
        });
    }
    for gpu in door.node.gpus() {
        println!("GPU {}: {}, {} to share, {}", gpu.index, gpu.model, gpu.allocatable, gpu.uuid);
    }
    if *cpu_only || cpu_memory.is_some() {
        println!("CPU: {} to share", door.node.cpu().allocatable);
    }
    if let Some(listener) = metrics {
        println!("metrics at http://{}/metrics", listener.local_addr()?);
        let door = door.clone();
        gpushare_metrics::serve(listener, move || {
            door.report().map(Some).map_err(|it| it.to_string())
        })?;
    }
    let kind = match gpus {
        Gpus::Simulated(_) => "simulated",
        Gpus::Real | Gpus::RealIfAny => "real",
        Gpus::None => "no",
    };
    println!("ready in {}, with {kind} GPUs", state_dir.display());
    thread::spawn(move || control::attend_each(&listener, move |stream| attend(&door, &stream)));
    signals.forever().next();
    Ok(())
}

fn attend(door: &Standalone, stream: &UnixStream) {
    let request = control::receive_request::<Request>(stream);
    let peer = rustix::net::sockopt::socket_peercred(stream).ok();
    let runner = peer.and_then(|peer| peer.pid.as_raw_pid().try_into().ok());
    let admitted = request.and_then(|request| Ok((door.admit(&request, runner)?, request)));
    let (admitted, request) = match admitted {
        Ok(admitted) => admitted,
        Err(error) => return drop(control::send(stream, &Answer::Err(format!("{error:#}")))),
    };
    tracing::info!(
        "tenant {} has {}, and up to {} of the time",
        request.name,
        request.memory,
        request.compute.limit()
    );
    // `run` takes the lease before it closes its side. It learns of the release when we close ours.
    if control::send(stream, &Answer::Ok(admitted)).is_ok() {
        control::await_close(stream);
    }
    release_when_ended(door, &request.name);
}

/// A tenant has ended when its `run` has, and no process that it left behind uses the GPU. A
/// sandbox does not wait for those: they lose the GPU.
fn release_when_ended(door: &Standalone, name: &str) {
    if let Ok(lease) = File::open(door.lease(name)) {
        while lease.lock().is_err_and(|error| error.kind() == std::io::ErrorKind::Interrupted) {}
    }
    while door.node.is_in_use(name) {
        thread::sleep(POLL);
    }
    match door.release(name) {
        Ok(()) => tracing::info!("tenant {name} has ended"),
        Err(error) => tracing::warn!("{error}"),
    }
    door.prune();
}
