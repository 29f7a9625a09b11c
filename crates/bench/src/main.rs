//! Measures what the shim and a sandbox cost, whether shares of time hold, and how well pods and
//! kernels are placed. It starts `gpushare` and `gpushare-workload` from its own folder, and calls
//! whichever driver the loader gives it.

mod calls;
mod devices;
mod driver;
mod idle;
mod placement;
mod sandbox;
mod shares;
mod shim;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde::de::DeserializeOwned;

/// Measure what gpushare's shim and sandboxes cost, whether its shares of time hold, and how it packs.
#[derive(Parser)]
enum Task {
    /// Compare with and without the shim over a driver that does nothing, and print a table
    Shim {
        /// How often to repeat each measurement
        #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
        rounds: u16,
    },
    /// Run tenants under a daemon and beside two baselines, and count the work that they complete
    Shares(shares::Options),
    /// Time a sandbox's calls and copies, and count what sandboxes complete on a simulated GPU
    Sandbox(sandbox::Options),
    /// Weigh the policies of a virtual GPU over several, and time moves, loans and the CPU device
    Devices(devices::Options),
    /// Time scrapes of a daemon with many tenants, on simulated GPUs, and what they cost its turns
    Scrape(shares::scrape::Options),
    /// Pack seeded traces beside first-fit and best-fit, and time the choice of GPUs and victims
    Placement(placement::Options),
    /// Time launches and allocations on the driver that this process finds, as JSON
    Calls {
        /// Allocations to hold meanwhile
        #[arg(long, default_value_t = 0)]
        live: usize,
    },
    /// Under `gpushare run`: what the shim adds to a process that never uses CUDA, as JSON
    Idle,
    /// Time what a sandbox sends to its broker, on the driver that this process finds, as JSON
    Transport {
        /// The size of each copy
        #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=512))]
        mib: u16,
    },
    /// Load and unload a module from the first line of input until its end, and print how often
    Reload,
    /// In a sandbox: the programs that `devices` times
    #[command(subcommand)]
    Probe(devices::probes::Probe),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Shim { rounds } => shim::print(rounds.into())?,
        Task::Shares(options) => shares::run(&options)?,
        Task::Sandbox(options) => sandbox::run(&options)?,
        Task::Devices(options) => devices::run(&options)?,
        Task::Scrape(options) => shares::scrape::run(&options)?,
        Task::Placement(options) => placement::run(&options),
        Task::Calls { live } => println!("{}", serde_json::to_string(&calls::measure(live)?)?),
        Task::Idle => println!("{}", serde_json::to_string(&idle::measure()?)?),
        Task::Transport { mib } => {
            println!("{}", serde_json::to_string(&sandbox::probes::transport(mib)?)?)
        }
        Task::Probe(probe) => devices::probes::run(&probe)?,
        Task::Reload => sandbox::probes::reload()?,
    }
    Ok(())
}

fn json<T: DeserializeOwned>(command: &mut Command) -> Result<T> {
    let done = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    Ok(serde_json::from_slice(&done.stdout)?)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
