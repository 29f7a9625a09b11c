//! The `gpushare` command: the same enforcement as in a cluster on one machine, and a view of either.

mod broker;
mod child;
mod control;
mod daemon;
mod device;
mod doctor;
mod explain;
mod finding;
mod host;
mod inspect;
mod live;
mod moving;
mod observe;
mod output;
mod ptx;
mod run;
mod standalone;
mod terminal;
mod top;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

/// Our own failure, told apart from the command's as `env` and `timeout` do.
const FAILURE: u8 = 125;

const BUNDLE: gpushare_node::Bundle = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

/// Safe, fractional GPU sharing.
#[derive(Parser)]
#[command(name = "gpushare", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each tenant's memory and GPU time, live
    #[command(after_help = "Examples:
  kubectl gpushare top -A           every shared pod of the cluster; q quits
  kubectl gpushare top -o wide      one table, for this namespace
  gpushare top -o json              this machine's tenants, if it runs any")]
    Top(top::Arguments),
    /// Say why a pod is pending, throttled or out of memory, and what to change
    #[command(after_help = "Examples:
  kubectl gpushare explain chat-0 -n team
  gpushare explain training         a command of `gpushare run --name training`")]
    Explain(explain::Arguments),
    /// Find what is wrong with a cluster or this machine, and say how to mend it
    #[command(after_help = "Examples:
  kubectl gpushare doctor --context production
  gpushare doctor --local           this machine's driver and daemon")]
    Doctor(doctor::Arguments),
    /// Share this machine's GPUs among the commands that `gpushare run` starts
    #[command(after_help = "Example:\n  gpushare node --metrics 127.0.0.1:9410")]
    Node(daemon::NodeArguments),
    /// Run a command with a memory quota and a share of a GPU's time
    #[command(
        after_help = "Example:\n  gpushare run --memory 4Gi --compute 0:25 -- python train.py"
    )]
    Run(run::Arguments),
    /// Move a running sandbox to another GPU of its machine, or to the CPU
    #[command(after_help = "Examples:
  gpushare move training --to 1     a command of `gpushare run --name training`
  kubectl gpushare move judge-0 -n team --to cpu")]
    Move(moving::Arguments),
    /// Say which of a program's kernels carry PTX and can be fenced, and whether it could run in a sandbox
    Inspect(inspect::Arguments),
    /// Fence the kernels in a file of PTX, or prove that they are fenced
    #[command(subcommand)]
    Ptx(ptx::Command),
    /// Run sandboxes' kernels; `gpushare node` and the chart start it for you
    Broker(gpushare_broker::Options),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  source <(gpushare completions bash)")]
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let name = if live::is_kubectl_plugin() { "kubectl gpushare" } else { "gpushare" };
    let matches = Cli::command().bin_name(name).get_matches_from(arguments());
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    let (level, failure) = match command {
        Command::Node(_) | Command::Broker(_) => (Some(tracing::Level::INFO), FAILURE),
        // The client's log would say again what our error says.
        Command::Top(_) | Command::Explain(_) | Command::Doctor(_) | Command::Move(_) => (None, 1),
        _ => (Some(tracing::Level::WARN), FAILURE),
    };
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    let succeeded = |()| ExitCode::SUCCESS;
    let outcome = match command {
        Command::Top(arguments) => top::run(&arguments).map(succeeded),
        Command::Explain(arguments) => explain::run(&arguments).map(succeeded),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Node(arguments) => daemon::serve(&arguments).map(succeeded),
        Command::Run(arguments) => run::run(&arguments),
        Command::Move(arguments) => moving::run(&arguments).map(succeeded),
        Command::Broker(options) => gpushare_broker::run(options).map(succeeded),
        Command::Inspect(arguments) => inspect::run(&arguments).map(succeeded),
        Command::Ptx(command) => ptx::run(&command),
        Command::Completions { shell } => completions(shell).map(succeeded),
    };
    outcome.unwrap_or_else(|error| {
        terminal::say(&format!("{error:#}"));
        ExitCode::from(failure)
    })
}

/// As with kubectl, `-n team top` means `top -n team`.
fn arguments() -> Vec<OsString> {
    const WITH_VALUE: [&str; 5] = ["-n", "--namespace", "--context", "--kubeconfig", "--as"];
    let mut words = Vec::from_iter(std::env::args_os());
    let mut position = 1;
    while let Some(word) = words.get(position).and_then(|word| word.to_str()) {
        if !word.starts_with('-') {
            if ["top", "explain", "doctor", "move"].contains(&word) {
                words[1..=position].rotate_right(1);
            }
            break;
        }
        position += 1 + usize::from(WITH_VALUE.contains(&word));
    }
    words
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gpushare", &mut script);
    terminal::print(&String::from_utf8(script)?)
}
