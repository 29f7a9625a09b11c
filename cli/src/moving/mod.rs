//! `gpushare move`.

pub mod desk;
mod pod;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use gpushare_node::Moved;

use self::desk::{Outcome, Request};
use crate::control::{self, MOVES};
use crate::device::Device;
use crate::live::{Local, Place, Target, parse_name};
use crate::terminal::{self, plain, shown};

#[derive(clap::Args)]
pub struct Arguments {
    /// A pod, or the --name of a command of `gpushare run`
    #[arg(value_parser = parse_name)]
    name: String,
    /// Another device of the same machine
    #[arg(long, value_name = "INDEX|UUID|cpu")]
    to: Device,
    /// The GPU to leave, for a virtual GPU over several
    #[arg(long, value_name = "INDEX|UUID")]
    from: Option<Device>,
    #[command(flatten)]
    place: Place,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments.place.target(false)? {
        Target::Local(local) => of_command(&local, arguments),
        Target::Cluster(cluster) => pod::run(&cluster, arguments),
    }
}

fn of_command(local: &Local, &Arguments { ref name, to, from, .. }: &Arguments) -> Result<()> {
    let [folder] = &local.folders_of(name)?[..] else {
        bail!("several commands with private daemons are named {name}; give each its own --name");
    };
    let daemon = control::connect(folder, MOVES)?.with_context(|| {
        format!("the daemon in {} is of an earlier release; restart it", shown(folder))
    })?;
    control::send(&daemon, &Request { name: name.clone(), to, from })
        .context("cannot ask the daemon")?;
    let Ok(answer) = control::receive_within::<desk::Answer>(&daemon, None) else {
        bail!(
            "the daemon has ended during the move, and sandbox {name} runs on unless its command has \
             ended too; the next daemon settles the move, and `gpushare top` shows where it is"
        );
    };
    terminal::print(&match answer.map_err(|why| anyhow!(plain(&why)))? {
        Outcome::Moved { from, to, moved } => describe(name, &from, &to, moved),
        Outcome::AlreadyOn(device) => format!("{name} is on {device} already\n"),
    })
}

/// One line. A leg of a virtual GPU moves with no figures.
fn describe(name: &str, from: &str, to: &str, moved: Option<Moved>) -> String {
    let Some(Moved { bytes, paused, copying, is_peer_to_peer }) = moved else {
        return format!("moved {name} from {from} to {to}\n");
    };
    let way = if is_peer_to_peer { "peer to peer" } else { "through the host's memory" };
    let [paused, copying] = [paused, copying].map(milliseconds);
    format!(
        "moved {name} from {from} to {to}: {bytes} {way}, with a pause of {paused}, of which copying took {copying}\n"
    )
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}
