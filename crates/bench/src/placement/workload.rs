//! Made-up mixes of pod sizes.

use fastrand::Rng;
use gpushare_placement::Demand;
use gpushare_units::{Bytes, Policy};

/// About what an 80 GB card can grant.
pub const CARD: Bytes = Bytes::mib(81_000);

pub struct Workload {
    pub name: &'static str,
    pub draw: fn(&mut Rng) -> Demand<'static>,
}

pub const WORKLOADS: [Workload; 7] = [
    Workload { name: "inference", draw: inference },
    Workload { name: "fractions", draw: fractions },
    Workload { name: "lopsided", draw: lopsided },
    Workload { name: "time-bound", draw: time_bound },
    Workload { name: "any-size", draw: any_size },
    Workload { name: "notebooks", draw: notebooks },
    Workload { name: "training", draw: training },
];

/// Models of a few sizes, whose time follows their memory only loosely.
pub fn inference(rng: &mut Rng) -> Demand<'static> {
    let gib = weighted(rng, &[(4, 3), (4, 6), (5, 10), (4, 18), (2, 30), (1, 44)]);
    pod(1, gib * 1024, weighted(rng, &[(3, 5), (4, 10), (3, 20), (2, 30), (1, 50)]))
}

/// The same part of a card's memory as of its time.
fn fractions(rng: &mut Rng) -> Demand<'static> {
    let parts = [(2, 10), (2, 20), (3, 25), (2, 30), (2, 40), (3, 50), (1, 60), (1, 70), (2, 100)];
    part(1, weighted(rng, &parts))
}

/// Some need mostly memory, and the others mostly time.
fn lopsided(rng: &mut Rng) -> Demand<'static> {
    let sizes = [(1, (48, 10)), (2, (24, 10)), (2, (4, 30)), (1, (8, 60))];
    let (gib, percent) = weighted(rng, &sizes);
    pod(1, gib * 1024, percent)
}

/// Small models that work hard.
fn time_bound(rng: &mut Rng) -> Demand<'static> {
    let gib = weighted(rng, &[(2, 2), (2, 6), (2, 12), (1, 24)]);
    pod(1, gib * 1024, weighted(rng, &[(2, 10), (2, 25), (2, 40), (2, 50), (1, 75)]))
}

/// No two alike.
fn any_size(rng: &mut Rng) -> Demand<'static> {
    pod(1, rng.u64(1024..=48 * 1024), rng.i64(1..=60))
}

/// Small best-effort pods among services and whole cards.
fn notebooks(rng: &mut Rng) -> Demand<'static> {
    match rng.u32(..20) {
        0 => part(1, 100),
        1..6 => inference(rng),
        _ => pod(1, weighted(rng, &[(2, 1), (2, 2), (2, 4), (1, 8), (1, 16)]) * 1024, 0),
    }
}

/// Jobs of whole cards, up to a whole node, among services.
fn training(rng: &mut Rng) -> Demand<'static> {
    match weighted(rng, &[(85, 0), (8, 1), (4, 2), (2, 4), (1, 8)]) {
        0 => inference(rng),
        gpus => part(gpus, 100),
    }
}

fn weighted<T: Copy>(rng: &mut Rng, choices: &[(u32, T)]) -> T {
    let mut left = rng.u32(..choices.iter().map(|choice| choice.0).sum::<u32>());
    let chosen =
        choices.iter().find(|choice| left.checked_sub(choice.0).map(|l| left = l).is_none());
    chosen.expect("the draw is below the sum").1
}

fn part(gpus: usize, percent: i64) -> Demand<'static> {
    pod(gpus, (CARD.0 >> 20) * percent as u64 / 100, percent)
}

pub fn pod(gpus: usize, mib: u64, percent: i64) -> Demand<'static> {
    let compute = percent.try_into().expect("no workload asks for more than 100%");
    let isolation = Default::default();
    Demand {
        gpus,
        memory: Bytes::mib(mib),
        compute,
        isolation,
        needs_hub: false,
        policy: Policy::Pack,
        models: &[],
    }
}
