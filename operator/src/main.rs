//! The control plane: admits pods that name a GpuShare, places, resizes and moves them, and reports status.
//!
//! Every replica serves the webhook, and the one whose scheduler holds the lease does the rest. It
//! talks to the API server, the kube-scheduler in its own pod and the plugins' metrics port.
#![forbid(unsafe_code)]

mod admission;
mod control;
mod extender;
#[cfg(test)]
mod fixtures;
mod lease;
mod ledger;
mod metrics;
mod tls;
mod usage;
mod watch;
mod writer;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use clap::Parser;
use futures::FutureExt;
use kube::{Api, Client};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::Sender;
use tokio::time::{sleep, timeout};
use tracing::info;
use tracing_subscriber::EnvFilter;

use crate::control::{Leader, Policy};
use crate::extender::Leadership;
use crate::lease::{LEASE, SchedulerLease, Term, WRITE_LIMIT};
use crate::ledger::Ledger;
use crate::writer::Writer;

/// The kubelet's port number, which firewalls between a managed API server and nodes leave open.
const WEBHOOK_PORT: u16 = 10250;
const EXTENDER_PORT: u16 = 10251;
const HTTP_PORT: u16 = 9411;
/// How long the Service may go on sending reviews to a pod that is being deleted.
const ENDPOINTS_LAG: Duration = Duration::from_secs(5);
const LAST_REVIEWS: Duration = Duration::from_secs(3);

/// gpushare's admission webhook, scheduler extender and controllers. Installed by the Helm chart.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The name of the pod that this runs in
    #[arg(long)]
    pod_name: String,
    /// Only read the webhook's certificate, which something else issues and has trusted
    #[arg(long)]
    external_certificate: bool,
    /// Never move sandboxes to make room for a waiting pod
    #[arg(long)]
    no_defragment: bool,
    #[command(flatten)]
    policy: Policy,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let args = Args::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).init();
    // A panic in one task could leave the ledger half changed for the others.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));

    let mut config = kube::Config::infer().await.context("finding the API server")?;
    // A hidden retry would turn a Binding that may have landed into a plain refusal.
    config.default_retry = false;
    let client = Client::try_from(config)?;

    let mut terminate = signal(SignalKind::terminate())?;
    let leadership = Sender::new(None);
    // Nothing of the leader's needs draining: a write that is cut short lands whole or not at all.
    let until_told_to_stop = async {
        tokio::select! {
            result = place_pods(&client, &args, &leadership) => return result,
            _ = terminate.recv() => leadership.send_replace(None),
        };
        info!("stopping");
        sleep(ENDPOINTS_LAG).await;
        Ok(())
    };
    serve_webhook(&client, args.external_certificate, leadership.subscribe(), until_told_to_stop)
        .await
}

/// Serves until `work` has ended, and returns its result.
async fn serve_webhook(
    client: &Client,
    external_certificate: bool,
    leadership: Leadership,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (served, reached) = (Arc::new(tls::Served::default()), Arc::new(AtomicBool::new(false)));
    let listener = tls::Listener::new(listen(WEBHOOK_PORT).await?, served.clone());
    let (stop, stopped) = futures::channel::oneshot::channel::<()>();
    // On the webhook's port, as the API server can reach no other through some firewalls.
    let routes = admission::routes(client.clone()).merge(usage::routes(client));
    let webhook = axum::serve(listener, routes);
    let webhook = tokio::spawn(webhook.with_graceful_shutdown(stopped.map(drop)).into_future());
    let plain = probes(&served, &reached).merge(metrics::routes(leadership, served.clone()));
    tokio::spawn(axum::serve(listen(HTTP_PORT).await?, plain).into_future());
    let certificate = async {
        let announce = async {
            admission::wait_until_reachable(client).await;
            reached.store(true, Ordering::Relaxed);
            info!("the API server reaches the webhook");
        };
        tokio::join!(announce, tls::maintain(client.clone(), external_certificate, &served)).1
    };
    tokio::select! {
        result = work => result?,
        never = certificate => match never {},
    }
    drop(stop);
    _ = timeout(LAST_REVIEWS, webhook).await;
    Ok(())
}

fn probes(served: &Arc<tls::Served>, reached: &Arc<AtomicBool>) -> Router {
    let (served, reached) = (served.clone(), reached.clone());
    let readiness = async move || match served.is_set() && reached.load(Ordering::Relaxed) {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    };
    Router::new().route("/livez", get(StatusCode::OK)).route("/readyz", get(readiness))
}

async fn listen(port: u16) -> Result<TcpListener> {
    let addresses: [SocketAddr; 2] =
        [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("opening port {port}"))
}

/// Leads whenever this pod's scheduler holds the lease. Returns only an error.
async fn place_pods(
    client: &Client,
    args: &Args,
    leadership: &Sender<Option<Leader>>,
) -> Result<()> {
    // Loopback, so that only the scheduler beside us can bind.
    let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, EXTENDER_PORT))
        .await
        .context("opening the extender's port")?;
    tokio::spawn(axum::serve(socket, extender::routes(leadership.subscribe())).into_future());
    let lease = SchedulerLease::default();
    let terms = async {
        loop {
            info!("waiting for this pod's scheduler to hold its lease");
            let term = lease.next_term().await;
            tokio::select! {
                () = term.clone().ended() => leadership.send_replace(None),
                () = lead(client, term, args, leadership) => break,
            };
        }
    };
    let renewals = watch::named(Api::default_namespaced(client.clone()), LEASE);
    tokio::select! {
        () = terms => {}
        () = lease.follow(renewals, &args.pod_name) => {}
    }
    bail!("a watch ended")
}

async fn lead(client: &Client, term: Term, args: &Args, leadership: &Sender<Option<Leader>>) {
    // Listed only after this, the ledger starts with every write of the leader before.
    sleep(WRITE_LIMIT).await;
    let ledger = Sender::new(Ledger::new(!args.no_defragment));
    let leader = Leader { ledger, writer: Writer::new(client.clone(), term) };
    let work = async {
        _ = leader.ledger.subscribe().wait_for(Ledger::is_complete).await;
        info!("placing pods");
        leadership.send_replace(Some(leader.clone()));
        leader.run(client, &args.policy).await;
    };
    tokio::select! {
        () = work => {}
        () = watch::feed(client, &leader.ledger) => {}
    }
}
