mod links;
mod moves;
mod policies;
mod preemption;
mod refusals;
mod room;
mod sandboxes;

use std::sync::Arc;

use gpushare_placement::{Demand, Gpu, Load, Mix, Refusal, place};
use gpushare_units::{Bytes, GpuUuid, Isolation, Model, Policy, Sandbox};
use proptest::test_runner::{Config, RngSeed};

const CARD: Bytes = Bytes::gib(80);

fn gpu(number: u8, allocatable: Bytes) -> Gpu {
    Gpu {
        uuid: GpuUuid([number; 16]),
        model: Arc::new(Model::new("NVIDIA H100 80GB HBM3")),
        usable: true,
        cordoned: false,
        links: 0,
        allocatable,
        slots: 48,
        has_broker: true,
        has_hub: true,
        mixes: false,
        granted: Load::default(),
    }
}

fn cards(count: u8) -> Vec<Gpu> {
    (0..count).map(|number| gpu(number, CARD)).collect()
}

fn demand(gpus: usize, memory: Bytes, percent: i64) -> Demand<'static> {
    let (compute, isolation) = (percent.try_into().unwrap(), Isolation::Process);
    Demand { gpus, memory, compute, isolation, needs_hub: false, policy: Policy::Pack, models: &[] }
}

fn book(pod: &Demand, gpu: &mut Gpu) {
    gpu.granted.add(pod.memory, pod.compute, pod.isolation);
}

fn numbers(uuids: &[GpuUuid]) -> Vec<usize> {
    uuids.iter().map(|uuid| uuid.0[0].into()).collect()
}

/// Places a pod and books it.
fn grant_among(mix: &Mix, demand: &Demand, gpus: &mut [Gpu]) -> Result<Vec<usize>, Refusal> {
    let chosen = numbers(&place(demand, gpus, mix)?.gpus);
    chosen.iter().for_each(|&n| book(demand, &mut gpus[n]));
    Ok(chosen)
}

fn grant(demand: &Demand, gpus: &mut [Gpu]) -> Result<Vec<usize>, Refusal> {
    grant_among(&Mix::default(), demand, gpus)
}

fn is_within_bounds(gpu: &Gpu) -> bool {
    let load = gpu.granted;
    let broker = u64::from(load.sandboxes.min(1)) * Sandbox::BROKER_MEMORY.0;
    load.memory.0 + broker <= gpu.allocatable.0
        && (gpu.mixes || [0, load.pods].contains(&load.sandboxes))
        && load.percent <= 100
        && load.pods <= gpu.slots
}

/// The oracle's idea of a fit.
fn fits(pod: &Demand, gpu: &Gpu) -> bool {
    let mut gpu = gpu.clone();
    book(pod, &mut gpu);
    gpu.usable
        && !gpu.cordoned
        && (gpu.has_broker || pod.isolation == Isolation::Process)
        && is_within_bounds(&gpu)
}

/// Every subset of the numbers below `count`.
fn subsets(count: usize) -> impl Iterator<Item = Vec<usize>> {
    (0..1u32 << count).map(move |subset| (0..count).filter(|n| subset >> n & 1 == 1).collect())
}

fn seeded(cases: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases, ..Config::default() }
}
