//! Sandboxes across devices. docs/sandbox-figures.md has the method.

mod by_hand;
mod kernels;
mod machine;
mod native;
mod overhead;
mod planned;
mod policies;
pub mod probes;
mod program;
mod rows;
mod workloads;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use gpushare_sim::Topology;
use workloads::Workload;

use crate::shares::table::{self, Section};

#[derive(Clone, Copy, ValueEnum)]
enum Row {
    /// Each device policy beside placement by hand, in simulated device time
    Policies,
    /// The planner's own time for each call
    Planning,
    /// A busy sandbox's pause as it moves between simulated GPUs
    Moves,
    /// How soon a borrower leaves a simulated GPU to its owner
    Loan,
    /// Kernels on the CPU device, beside Rust and the modelled H100
    Cpu,
    /// Independent kernels on 1, 2 and 4 simulated GPUs, beside what the model of `policies` predicts
    Spread,
}

#[derive(Args)]
pub struct Options {
    /// Run only these
    #[arg(value_name = "ROW")]
    rows: Vec<Row>,
    /// For policies and planning [default: all]
    #[arg(long = "workload", value_name = "NAME", value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// For policies [default: all]
    #[arg(long = "topology", value_name = "NAME", value_delimiter = ',', value_parser = topology())]
    topologies: Vec<Topology>,
    /// For policies
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,2,4,8")]
    #[arg(value_parser = value_parser!(u8).range(1..=8))]
    gpus: Vec<u8>,
    /// The calls after which planning is timed again
    #[arg(long, default_value_t = 2_000_000, value_parser = value_parser!(u32).range(1000..))]
    history: u32,
    /// How often to move, to claim the loan, and to time the spread
    #[arg(long, default_value_t = 9, value_parser = value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// The memory that is moved
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..=768))]
    mib: u16,
}

fn topology() -> impl TypedValueParser<Value = Topology> {
    let named = |name: String| Topology::ALL.into_iter().find(|it| it.name() == name);
    PossibleValuesParser::new(Topology::ALL.map(Topology::name))
        .map(move |name| named(name).expect("it is one of those"))
}

fn or_all<'a, T>(chosen: &'a [T], all: &'a [T]) -> &'a [T] {
    if chosen.is_empty() { all } else { chosen }
}

fn print(sections: &[Section]) {
    println!("{}", table::heading(["SANDBOX", "", ""]));
    sections.iter().for_each(|section| println!("{section}"));
}

pub fn run(options: &Options) -> Result<()> {
    let workloads = or_all(&options.workloads, Workload::value_variants());
    let topologies = or_all(&options.topologies, &Topology::ALL);
    for row in or_all(&options.rows, Row::value_variants()) {
        match row {
            Row::Policies => policies::print(topologies, workloads, &options.gpus),
            Row::Planning => overhead::print(workloads, options.history as usize),
            Row::Moves => print(&rows::moves(options.rounds, options.mib)?),
            Row::Loan => print(&[rows::loan(options.rounds)?]),
            Row::Cpu => print(&rows::cpu()?),
            Row::Spread => print(&[rows::spread(options.rounds)?]),
        }
        println!();
    }
    Ok(())
}
