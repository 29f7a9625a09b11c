//! Random programs give the bytes that running their calls one by one gives, wherever they are moved.

use gpushare_units::DevicePolicy;

use super::*;

pub static RANDOM: LazyLock<PathBuf> = LazyLock::new(|| compiled("sandbox/spread/random.c"));
pub const PTX: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tenant/sandbox/spread/random.ptx");
/// 0 is linked to 1, and 2 to 3.
const DEVICES: [&str; 5] = ["0", "1", "2", "3", "cpu"];

/// Calls that a device makes before a sandbox relies on it, each with the least number of them.
const EARLY_CALLS: [(&str, u64); 8] = [
    ("cuMemAddressReserve", 1),
    ("cuMemCreate", 2),
    ("cuMemMap", 200),
    ("cuMemSetAccess", 2),
    ("cuMemHostRegister*", 3),
    ("cuModuleLoadData", 1),
    ("cuModuleGetFunction", 6),
    ("cuMemcpy*", 1),
];

struct Trial {
    machine: Machine,
    program: Probe,
    state: u64,
    /// Where the sandbox is.
    places: Vec<String>,
    is_virtual: bool,
}

impl Trial {
    fn start(seed: u64, flags: &str) -> Self {
        let seed = seed + std::env::var("GPUSHARE_SEED").map_or(0, |it| it.parse().unwrap());
        println!("seed {seed}: {flags}");
        let machine = Machine::simulating("h100:4:pairs");
        let mut run =
            machine.run(&format!("--isolation sandbox --memory 64Mi --name random {flags}"));
        let program = Probe::start(run.arg(&*RANDOM).args([&seed.to_string(), PTX]));
        let places = Vec::from_iter(gpus_of(&machine, "random").iter().map(|it| it.0.to_string()));
        Self { machine, program, state: seed, places, is_virtual: flags.contains("--multi-gpu") }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.state >> 32) as usize % bound
    }

    /// It would have ended at an error or a wrong word.
    #[track_caller]
    fn is_right(&mut self) {
        assert_eq!(self.program.said(), [""; 0]);
        self.program.ask("");
    }

    fn vacant(&mut self, devices: &[&'static str]) -> &'static str {
        let vacant =
            Vec::from_iter(devices.iter().filter(|it| !self.places.contains(&it.to_string())));
        vacant[self.below(vacant.len())]
    }

    fn try_moving(&mut self, to: &str) -> Result<(), String> {
        let place = self.below(self.places.len());
        let outcome = move_between(&self.machine, "random", &self.places[place], to);
        println!("from {} to {to}: {outcome:?}", self.places[place]);
        outcome?;
        self.places[place] = to.into();
        Ok(())
    }

    /// Tells whether the failure came. A device that has just failed may be refused before that.
    fn try_failing(&mut self, to: &str) -> bool {
        let (mut calls, mut most) = EARLY_CALLS[self.below(EARLY_CALLS.len())];
        // With no other leg, each of its allocations is copied to this one.
        if self.is_virtual && self.places.len() == 1 && self.below(2) == 0 {
            (calls, most) = ("cuMemcpy*", 12);
        }
        let order = format!(
            "{} {calls} {}",
            1 + self.below(most as usize),
            ["2", "999", "kill"][self.below(3)]
        );
        println!("failing {order}");
        let ordered = order_failure(&self.machine, to, &order);
        let failed = ordered.with_extension("failed");
        let outcome = self.try_moving(to);
        let (_, has_come) = (fs::remove_file(ordered), fs::remove_file(failed).is_ok());
        assert!(has_come || outcome.is_err(), "the move never made that call");
        has_come
    }

    fn wander(&mut self, moves: usize) {
        self.is_right();
        for _ in 0..moves {
            let to = self.vacant(&DEVICES[..4]);
            eventually("a failure was injected", || self.try_failing(to));
            self.is_right();
            let to = self.vacant(&DEVICES);
            eventually("it moved", || self.try_moving(to).is_ok());
            self.is_right();
        }
    }

    /// Over a link, through the host, to the CPU and back.
    fn tour(&mut self) {
        for to in ["1", "2", "cpu", "0"] {
            self.try_moving(to).unwrap();
            self.is_right();
        }
    }
}

#[test]
fn a_plain_sandbox_is_right_through_moves_and_their_failures() {
    let mut trial = Trial::start(1, "--device 0");
    trial.tour();
    trial.wander(6);
}

#[test]
fn a_virtual_gpu_with_one_leg_is_right_through_moves_and_their_failures() {
    let mut trial = Trial::start(2, "--multi-gpu --device 0");
    trial.tour();
    trial.wander(6);
}

#[test]
fn every_policy_is_right_through_moves_and_their_failures() {
    for (seed, policy) in (10..).zip(DevicePolicy::ALL) {
        let gpus = 2 + seed % 2;
        Trial::start(seed, &format!("--multi-gpu --gpus {gpus} --device-policy {policy:?}"))
            .wander(2);
    }
}
