use std::sync::Arc;

use gpushare_placement::{
    Demand, Gpu, Mix, Movable, Obstacle, Occupant, Repacking, Shortage, has_room_in_all, place,
    preempt, repack,
};
use gpushare_units::{Bytes, GpuUuid, Isolation, Model, Policy};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{book, cards, demand, fits, grant, is_within_bounds, numbers, seeded};

fn sandbox(gpus: usize, gib: u64, percent: i64) -> Demand<'static> {
    Demand { isolation: Isolation::Sandbox, ..demand(gpus, Bytes::gib(gib), percent) }
}

fn remodel(gpu: &mut Gpu) {
    gpu.model = Arc::new(Model::new("NVIDIA L40S"));
}

#[derive(Clone, Debug)]
struct Node {
    gpus: Vec<Gpu>,
    sandboxes: Vec<(Demand<'static>, Vec<GpuUuid>)>,
}

impl Node {
    /// With best-effort sandboxes of these sizes in GiB on each GPU.
    fn of(sizes: &[&[u64]]) -> Self {
        let mut node = Self { gpus: cards(sizes.len() as u8), sandboxes: vec![] };
        for (at, sizes) in sizes.iter().enumerate() {
            sizes.iter().for_each(|&gib| node.seat(sandbox(1, gib, 0), &[at]));
        }
        node
    }

    fn seat(&mut self, pod: Demand<'static>, on: &[usize]) {
        on.iter().for_each(|&at| book(&pod, &mut self.gpus[at]));
        if pod.isolation == Isolation::Sandbox {
            self.sandboxes.push((pod, on.iter().map(|&at| self.gpus[at].uuid).collect()));
        }
    }

    fn movable(&self, n: usize) -> Movable<'_> {
        let (Demand { memory, compute, models, .. }, ref gpus) = self.sandboxes[n];
        Movable { gpus, memory, compute, models, policy: Policy::Pack }
    }

    fn repack(&self, pod: &Demand) -> Option<Repacking> {
        repack(pod, &self.gpus, &Vec::from_iter((0..self.sandboxes.len()).map(|n| self.movable(n))))
    }

    /// The GPUs afterwards, if every target has room while no source has been freed, and the sandboxes'
    /// GPUs stay distinct and alike. Each move is a sandbox, a source and a target.
    fn after(&self, moves: &[[usize; 3]]) -> Option<Vec<Gpu>> {
        let mut gpus = self.gpus.clone();
        for &[n, from, to] in moves {
            let (pod, on) = (&self.sandboxes[n].0, numbers(&self.sandboxes[n].1));
            let is_alike = on.iter().all(|&at| gpus[at].model == gpus[to].model);
            (on.contains(&from) && !on.contains(&to) && is_alike && fits(pod, &gpus[to]))
                .then_some(())?;
            book(pod, &mut gpus[to]);
        }
        for &[n, from, _] in moves {
            let pod = &self.sandboxes[n].0;
            gpus[from].granted.remove(pod.memory, pod.compute, pod.isolation);
        }
        Some(gpus)
    }

    /// The fewest bytes and moves, of every way to move each sandbox at most once off the pod's GPUs.
    fn oracle(&self, pod: &Demand, moves: &mut Vec<[usize; 3]>, n: usize) -> Option<(u64, usize)> {
        let mut gpus = self.after(moves)?;
        let Some((_, on)) = self.sandboxes.get(n) else {
            moves.iter().for_each(|&[_, _, to]| gpus[to].usable = false);
            let is_chain = moves.iter().any(|&[_, from, _]| moves.iter().any(|it| it[2] == from));
            let bytes = moves.iter().map(|&[n, ..]| self.sandboxes[n].0.memory.0).sum();
            let fits = !is_chain && place(pod, &gpus, &Mix::default()).is_ok();
            return fits.then_some((bytes, moves.len()));
        };
        let mut plans = Vec::from_iter(self.oracle(pod, moves, n + 1));
        for (from, to) in
            numbers(on).into_iter().flat_map(|from| (0..gpus.len()).map(move |to| (from, to)))
        {
            moves.push([n, from, to]);
            plans.extend(self.oracle(pod, moves, n + 1));
            moves.pop();
        }
        plans.into_iter().min()
    }

    #[track_caller]
    fn assert_sound(&self, pod: &Demand, plan: &Repacking) {
        let moves = Vec::from_iter(
            plan.moves.iter().map(|it| [it.sandbox, it.from.0[0].into(), it.to.0[0].into()]),
        );
        assert!(
            moves.iter().all(|a| moves.iter().filter(|b| a[0] == b[0]).count() == 1),
            "{plan:?}"
        );
        let mut gpus = self.after(&moves).expect("every target has room");
        assert_eq!(plan.gpus.len(), pod.gpus);
        for at in numbers(&plan.gpus) {
            assert!(fits(pod, &gpus[at]), "{plan:?}");
            book(pod, &mut gpus[at]);
        }
        assert!(gpus.iter().all(is_within_bounds));
        assert!(moves.is_empty() || has_room_in_all(pod, &self.gpus));
    }
}

#[test]
fn a_virtual_gpu_is_of_one_model_and_pays_for_the_broker_on_each() {
    let mut gpus = cards(4);
    remodel(&mut gpus[1]);
    let refusal = grant(&sandbox(4, 1, 0), &mut gpus).unwrap_err().to_string();
    assert!(refusal.starts_with("fewer than 4 GPUs of one model are on one node"), "{refusal}");
    assert_eq!(grant(&sandbox(2, 79, 0), &mut gpus).unwrap_err().shortage, Shortage::Size);
    assert_eq!(grant(&sandbox(2, 78, 0), &mut gpus), Ok(vec![0, 2]));
    assert_eq!(grant(&sandbox(2, 1, 0), &mut gpus).unwrap_err().shortage, Shortage::Fragmented);

    let (memory, compute) = (Bytes::gib(78), 0.try_into().unwrap());
    let owner = vec![gpus[0].uuid, gpus[2].uuid];
    let owner =
        Occupant { gpus: owner, memory, compute, isolation: Isolation::Sandbox, priority: 0 };
    assert_eq!(preempt(&sandbox(2, 1, 0), &gpus, &[owner]).unwrap().victims, [0]);
    assert_eq!(grant(&demand(2, Bytes::gib(1), 0), &mut gpus), Ok(vec![1, 3]));
}

#[test]
fn a_cordon_is_blamed_only_where_lifting_it_would_help() {
    let mut gpus = Node::of(&[&[40], &[70]]).gpus;
    gpus[0].cordoned = true;
    let shortage = |gib, gpus: &[Gpu]| {
        grant(&sandbox(1, gib, 0), &mut gpus.to_vec()).map_err(|it| it.shortage)
    };
    assert_eq!(
        [8, 38, 39].map(|gib| shortage(gib, &gpus)),
        [Ok(vec![1]), Err(Shortage::Cordoned), Err(Shortage::Memory)]
    );
    assert_eq!(preempt(&sandbox(1, 38, 0), &gpus, &[]), None);
}

#[test]
fn no_sandbox_is_put_on_another_model_to_make_room() {
    let mut node = Node::of(&[&[20], &[50], &[30]]);
    remodel(&mut node.gpus[1]);
    let plan = node.repack(&sandbox(1, 60, 0)).unwrap();
    assert_eq!(Vec::from_iter(plan.moves.iter().map(|it| it.to)), [node.gpus[2].uuid]);
}

#[test]
fn a_sandbox_leaves_for_its_own_model_and_its_links_or_is_told_the_nearest_miss() {
    let mut node = Node::of(&[&[10], &[60], &[], &[]]);
    let moved = |node: &Node, n| {
        let found = node.movable(n).relocate(node.gpus[0].uuid, &node.gpus, &Mix::default());
        found.map(|to| to.0[0]).map_err(|miss| miss.map(|(gpu, why)| (gpu.0[0], why)))
    };
    assert_eq!(moved(&node, 0), Ok(1));
    remodel(&mut node.gpus[1]);
    assert_eq!(moved(&node, 0), Ok(2));

    let mut wide = Node::of(&[&[], &[], &[60], &[]]);
    wide.seat(sandbox(2, 10, 0), &[0, 1]);
    wide.gpus[3].links = 1 << 1;
    assert_eq!(moved(&wide, 1), Ok(3));
    remodel(&mut wide.gpus[3]);
    wide.seat(sandbox(1, 10, 0), &[2]);
    assert_eq!(moved(&wide, 1), Err(Some((2, Obstacle::Memory))));
    assert_eq!(moved(&Node::of(&[&[10]]), 0), Err(None));
}

#[test]
fn two_small_sandboxes_move_rather_than_one_that_is_larger_than_both() {
    let node = Node::of(&[&[30, 6, 5], &[45]]);
    let plan = node.repack(&sandbox(1, 48, 0)).unwrap();
    assert_eq!((numbers(&plan.gpus), plan.bytes, plan.moves.len()), (vec![0], Bytes::gib(11), 2));
}

#[test]
fn a_sandbox_moves_only_to_its_shares_models() {
    let mut node = Node::of(&[&[10], &[20]]);
    remodel(&mut node.gpus[1]);
    node.sandboxes[0].0.models = Vec::leak(vec![Model::new("H100")]);
    let check = |n: usize| node.movable(n).check(node.gpus[n].uuid, &node.gpus[1 - n], &node.gpus);
    assert_eq!([check(0), check(1)], [Err(Obstacle::Model), Ok(())]);
}

#[test]
fn a_crowded_node_is_still_cleared_of_a_gpus_sandboxes_for_a_process() {
    let mut node = Node::of(&[&[][..]; 8]);
    for n in 0..8 * 40 {
        node.seat(Demand { memory: Bytes::mib(900 + n as u64), ..sandbox(1, 0, 1) }, &[n % 8]);
    }
    let pod = demand(1, Bytes::gib(1), 0);
    let plan = node.repack(&pod).unwrap();
    node.assert_sound(&pod, &plan);
    assert_eq!((numbers(&plan.gpus), plan.moves.len()), (vec![0], 40));
}

/// Pods are put on GPUs drawn at random, where they fit.
fn nodes(gpus: std::ops::Range<u8>, pods: usize, largest: u64) -> impl Strategy<Value = Node> {
    let pod = (0..64usize, 1..largest, 0..largest as i64, 0..8u8);
    (vec(0..12u8, gpus.start.into()..gpus.end as usize), vec(pod, pods / 2..=pods), any::<bool>())
        .prop_map(|(kinds, pods, mixes)| {
            let mut node = Node { gpus: cards(kinds.len() as u8), sandboxes: vec![] };
            node.gpus.iter_mut().for_each(|gpu| gpu.mixes = mixes);
            node.gpus
                .iter_mut()
                .zip(&kinds)
                .filter(|(_, kind)| **kind == 0)
                .for_each(|(gpu, _)| remodel(gpu));
            for (at, gib, percent, kind) in pods {
                let pod = match kind {
                    0 => demand(1, Bytes::gib(gib), percent),
                    _ => sandbox(1 + usize::from(kind == 1), gib, percent),
                };
                let on = Vec::from_iter((at..at + pod.gpus).map(|at| at % kinds.len()));
                let takes = |&at: &usize| {
                    fits(&pod, &node.gpus[at]) && node.gpus[at].model == node.gpus[on[0]].model
                };
                if on.iter().all(takes) {
                    node.seat(pod, &on);
                }
            }
            for (gpu, kind) in node.gpus.iter_mut().zip(kinds) {
                (gpu.cordoned, gpu.usable) = (kind == 1, kind != 2);
            }
            node
        })
}

fn applicants() -> impl Strategy<Value = Demand<'static>> {
    (0..4usize, 30..79u64, 0..90i64, any::<bool>()).prop_map(|(wide, gib, percent, is_sandbox)| {
        let pod = sandbox(1 + wide / 3, gib, percent);
        if is_sandbox { pod } else { Demand { isolation: Isolation::Process, ..pod } }
    })
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn on_a_small_node_no_plan_moves_less(node in nodes(2..4, 6, 35), pod in applicants()) {
        let plan = node.repack(&pod);
        plan.iter().for_each(|plan| node.assert_sound(&pod, plan));
        prop_assert_eq!(plan.map(|it| (it.bytes.0, it.moves.len())), node.oracle(&pod, &mut vec![], 0));
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn on_a_large_node_every_plan_is_sound(node in nodes(6..11, 80, 12), pod in applicants()) {
        node.repack(&pod).iter().for_each(|plan| node.assert_sound(&pod, plan));
    }
}
