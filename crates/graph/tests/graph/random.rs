//! Random programs, under every policy, while steps end in any order and GPUs come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::time::Duration;

use fastrand::Rng;
use gpushare_graph::{Access, Gpu, Kind, Lane, MOST_GPUS, Planner, Reach, Step, Tenure, Use};
use gpushare_units::{Bytes, DevicePolicy};

use crate::model::{Model, Task};

const SEEDS: u64 = 100;
const EVENTS: usize = 600;

/// How often each thing has happened, to show that the programs reach it.
type Tally = BTreeMap<&'static str, usize>;

struct Run {
    rng: Rng,
    planner: Planner<Task>,
    model: Model,
    /// With no tenure, it is leaving.
    gpus: BTreeMap<Gpu, Option<Tenure>>,
    wanted: BTreeSet<Gpu>,
    /// Steps that have ended without the planner's knowing yet.
    unreported: BTreeMap<Lane, usize>,
    kernels_ended: BTreeSet<u64>,
    now: Duration,
    tally: Tally,
}

impl Run {
    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn join(&mut self, gpu: Gpu, tenure: Tenure) {
        self.planner.join(gpu, tenure);
        self.gpus.insert(gpu, Some(tenure));
        for from in 0..MOST_GPUS {
            self.planner.set_bandwidth(from, gpu, Bytes::gib(self.rng.u64(0..50)));
        }
    }

    fn change_gpus(&mut self, among: usize) {
        let gpu = MOST_GPUS - 1 - self.rng.usize(..among);
        match self.rng.u8(..8) {
            0 | 1 => self.join(gpu, Tenure::Owned),
            2 => self.join(gpu, Tenure::Borrowed),
            3 => {
                self.planner.leave(gpu);
                self.gpus.entry(gpu).and_modify(|tenure| *tenure = None);
            }
            4 if self.gpus.contains_key(&gpu) && self.planner.lose(gpu) => {
                self.count("lost");
                self.model.wipe(gpu);
                self.unreported.retain(|lane, _| lane.gpu() != gpu);
                self.forget(gpu);
            }
            7 => self.planner.set_paused(self.rng.u8(..4) == 0),
            _ => {
                let is_wanted = !self.wanted.remove(&gpu);
                self.wanted.extend(is_wanted.then_some(gpu));
                self.planner.set_wanted(gpu, is_wanted);
            }
        }
    }

    fn forget(&mut self, gpu: Gpu) {
        self.gpus.remove(&gpu);
        self.wanted.remove(&gpu);
    }

    fn change_resources(&mut self, most: usize) {
        let live = self.model.live();
        if live.len() >= most {
            let resource = self.rng.choice(live).unwrap();
            self.planner.release(resource);
            return self.model.release(resource);
        }
        let is_host = self.gpus.is_empty() || self.rng.u8(..6) == 0;
        let resource = match is_host {
            true => self.planner.add_host(),
            false => self.planner.add_memory(Bytes(1 << self.rng.u8(..30))),
        };
        self.model.add(resource, is_host, |gpu| self.gpus.contains_key(&gpu));
    }

    fn submit(&mut self, barriers_in_100: u8) {
        let (identity, bytes) = (self.rng.u64(..5), Bytes(1 << self.rng.u8(..28)));
        let others = [Kind::OnDevice(bytes), Kind::FromHost(bytes), Kind::ToHost(bytes)];
        let other = others.get(self.rng.usize(..9)).copied();
        let (kind, identity) =
            other.map_or((Kind::Kernel { identity }, Some(identity)), |it| (it, None));
        let live = self.model.live();
        if self.rng.u8(..100) < barriers_in_100 {
            let all: Vec<Use> = live.into_iter().map(|it| (it, Access::Write)).collect();
            return self.planner.submit(kind, Reach::Everything, self.model.task(identity, &all));
        }
        let accesses = [Access::Read, Access::Read, Access::Write, Access::Overwrite];
        let named: Vec<Use> = (0..self.rng.usize(..5))
            .filter_map(|_| Some((*self.rng.choice(&live)?, self.rng.choice(accesses)?)))
            .collect();
        let mut uses = BTreeMap::new();
        for &(resource, access) in &named {
            let both = uses.entry(resource).or_insert(access);
            *both = if *both == access { access } else { Access::Write };
        }
        let task = self.model.task(identity, &Vec::from_iter(uses));
        self.planner.submit(kind, Reach::Only(&named), task);
    }

    fn advance(&mut self) {
        let Some(lane) = self.rng.choice(self.model.busy()) else { return };
        let Some(step) = self.model.advance(lane) else { return };
        *self.unreported.entry(lane).or_default() += 1;
        if let Step::Run { task, .. } = step {
            self.kernels_ended.extend(task.identity);
        }
    }

    fn report(&mut self) {
        for (lane, count) in std::mem::take(&mut self.unreported) {
            self.planner.finished(lane, count, self.now);
        }
    }

    fn plan(&mut self) {
        let mut steps = Vec::new();
        self.planner.plan(self.now, &mut steps);
        for step in steps {
            match &step {
                Step::Run { lane, task } => {
                    if self.is_borrowed(lane.gpu()) {
                        assert!(self.kernels_ended.contains(&task.identity.unwrap()));
                        self.count("lent");
                    }
                    if self.model.busy().contains(lane) {
                        self.count("queued");
                    }
                }
                Step::Pull { lane, .. } => {
                    self.is_borrowed(lane.gpu());
                    self.count("pulled");
                }
                Step::Released(_) => self.count("released"),
                &Step::Left(gpu) => {
                    assert_eq!(self.gpus[&gpu], None);
                    self.forget(gpu);
                    self.count("left");
                }
            }
            self.model.take(step);
        }
    }

    /// Of a GPU that has just been given work, and so must be open to it.
    fn is_borrowed(&self, gpu: Gpu) -> bool {
        let is_borrowed = self.gpus[&gpu].expect("it is leaving") == Tenure::Borrowed;
        assert!(!(is_borrowed && self.wanted.contains(&gpu)), "it is wanted");
        is_borrowed
    }

    fn drain(&mut self) {
        self.planner.set_paused(false);
        if !self.gpus.values().any(|&tenure| tenure == Some(Tenure::Owned)) {
            self.join(0, Tenure::Owned);
        }
        loop {
            self.report();
            self.plan();
            if self.model.busy().is_empty() {
                break;
            }
            self.advance();
        }
        self.model.assert_all_done();
        assert!(self.planner.is_idle());
        assert!(self.gpus.values().all(Option::is_some), "a leave is stuck");
    }
}

fn run(policy: DevicePolicy, seed: u64) -> Tally {
    let (gpus, wanted, unreported, kernels_ended, now, tally) = Default::default();
    let (rng, planner, model) = (Rng::with_seed(seed), Planner::new(policy), Model::default());
    let mut run = Run { rng, planner, model, gpus, wanted, unreported, kernels_ended, now, tally };
    let among = run.rng.choice([1, 2, 3, 4, MOST_GPUS]).unwrap();
    let resources = run.rng.choice([2, 6, 30]).unwrap();
    let barriers = run.rng.choice([0, 3, 30]).unwrap();
    let churn = run.rng.choice([0, 2, 10]).unwrap();
    let submitting = run.rng.choice([15, 30, 60]).unwrap();
    let tick = run.rng.choice([1, 100, 10_000]).unwrap();
    for gpu in MOST_GPUS - among..MOST_GPUS {
        let tenure = run.rng.choice([Tenure::Owned, Tenure::Owned, Tenure::Borrowed]).unwrap();
        run.join(gpu, tenure);
    }
    (0..resources).for_each(|_| run.change_resources(resources));
    for _ in 0..EVENTS {
        run.now += Duration::from_micros(run.rng.u64(..=tick));
        match run.rng.u8(..100) {
            roll if roll < churn => run.change_gpus(among),
            roll if roll < churn + 4 => run.change_resources(resources),
            roll if roll < churn + 4 + submitting => run.submit(barriers),
            _ => (0..2).for_each(|_| run.advance()),
        }
        if run.rng.bool() {
            run.report();
        }
        match run.rng.u16(..400) {
            0 => run.drain(),
            1..100 => {}
            _ => run.plan(),
        }
    }
    // No value may be lost, even if nothing has read it.
    for resource in run.model.live() {
        let uses = [(resource, Access::Read)];
        run.planner.submit(Kind::ToHost(Bytes(1)), Reach::Only(&uses), run.model.task(None, &uses));
    }
    run.drain();
    run.tally
}

/// `GPUSHARE_SEEDS` sets how many programs each policy gets.
#[test]
fn any_program_gives_what_it_would_in_order_and_ends() {
    let seeds = std::env::var("GPUSHARE_SEEDS").map_or(SEEDS, |it| it.parse().unwrap());
    for (index, policy) in DevicePolicy::ALL.into_iter().enumerate() {
        let mut tally = Tally::new();
        for seed in (0..seeds).map(|seed| seed * 10 + index as u64) {
            let counts = catch_unwind(|| run(policy, seed));
            for (what, count) in counts.unwrap_or_else(|_| panic!("{policy:?}, seed {seed}")) {
                *tally.entry(what).or_default() += count;
            }
        }
        for what in ["lent", "queued", "pulled", "released", "left", "lost"] {
            assert!(tally.get(what) > Some(&20), "{policy:?} is hardly tried: {tally:?}");
        }
    }
}
