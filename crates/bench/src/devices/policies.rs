//! Every policy beside placement by hand, in simulated device time.

use gpushare_sim::Topology;
use gpushare_units::DevicePolicy;

use super::by_hand;
use super::kernels::Kernels;
use super::machine::Node;
use super::planned::Run;
use super::program::Program;
use super::workloads::Workload;

/// As in GrCUDA's own benchmark, the first three runs are left out of the mean.
const WARM_UP: usize = 3;
const TIMED: usize = 7;
const OF_BY_HAND: f64 = 90.0;
const OF_BEST_OTHER: f64 = 97.0;

/// Speeds are percentages of that by hand.
#[derive(Debug)]
struct Row {
    by_hand_ms: f64,
    balanced: f64,
    /// Balanced's first run, in which no cost is known.
    first: f64,
    others: Vec<f64>,
}

impl Row {
    fn measure(program: &Program, node: Node) -> Self {
        let by_hand = by_hand::time(program, node) as f64;
        let speeds = |policy| {
            let mut run = Run::new(program, node, policy);
            let times: Vec<_> = (0..WARM_UP + TIMED).map(|_| run.round() as f64).collect();
            let mean = times[WARM_UP..].iter().sum::<f64>() / TIMED as f64;
            [mean, times[0]].map(|time| 100.0 * by_hand / time)
        };
        let [balanced, first] = speeds(DevicePolicy::Balanced);
        let others = others().map(|policy| speeds(policy)[0]).collect();
        Self { by_hand_ms: by_hand / 1e6, balanced, first, others }
    }

    fn is_met(&self) -> bool {
        self.balanced >= OF_BY_HAND
            && self.others.iter().all(|other| 100.0 * self.balanced / other >= OF_BEST_OTHER)
    }
}

fn others() -> impl Iterator<Item = DevicePolicy> {
    DevicePolicy::ALL.into_iter().filter(|&policy| policy != DevicePolicy::Balanced)
}

pub fn print(topologies: &[Topology], workloads: &[Workload], counts: &[u8]) {
    println!("In simulated device time. Each policy's speed is a percentage of that by hand.");
    println!("Balanced must reach {OF_BY_HAND}, and {OF_BEST_OTHER}% of the best of the others.");
    let mut kernels = Kernels::new();
    let programs: Vec<_> = workloads.iter().map(|it| (it, it.program(&mut kernels))).collect();
    for &topology in topologies {
        print!("\n{:<14}GPUs  by hand (ms)  Balanced  (first run)", topology.name());
        others().for_each(|policy| print!("  {policy:?}"));
        println!();
        for (workload, program) in &programs {
            for &gpus in counts {
                let row = Row::measure(program, Node { topology, gpus: gpus.into() });
                let Row { by_hand_ms, balanced, first, .. } = row;
                let name = format!("{workload:?}");
                print!("{name:<14}{gpus:>4}{by_hand_ms:>14.1}{balanced:>10.1}{first:>13.1}");
                for (policy, speed) in others().zip(&row.others) {
                    print!("{speed:>width$.1}", width = format!("  {policy:?}").len());
                }
                println!("  {}", if row.is_met() { "met" } else { "MISSED" });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn balanced_meets_its_targets_on_the_papers_machine() {
        let mut kernels = Kernels::new();
        for workload in Workload::value_variants() {
            let program = workload.program(&mut kernels);
            // The longest program is left to the benchmark at the sizes that it finds easy.
            let counts = if *workload == Workload::Gradient { &[8][..] } else { &[1, 2, 4, 8] };
            for &gpus in counts {
                let row = Row::measure(&program, Node { topology: Topology::Mesh, gpus });
                assert!(row.is_met(), "{workload:?} on {gpus}: {row:?}");
                let is_beaten = row.others.iter().chain([&row.balanced]).any(|&it| it > 100.0);
                assert!(!is_beaten, "{workload:?} on {gpus} is badly placed by hand: {row:?}");
            }
        }
    }
}
