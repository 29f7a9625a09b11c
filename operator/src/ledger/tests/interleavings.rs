//! An API server whose watch lags and whose writes land late or never, under any order of events.

use std::collections::VecDeque;

use gpushare_api::names::{GRANT_ANNOTATION, HOLD_ANNOTATION, MOVE_ANNOTATION};
use gpushare_api::{MoveReport, PodReport, pod};
use gpushare_units::{Bytes, Sandbox};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::moves::land;
use super::*;

const NODES: [(&str, &[u8]); 2] = [("a", &[0]), ("b", &[1, 2, 3])];

#[derive(Default)]
struct Cluster {
    pods: BTreeMap<String, Pod>,
    undelivered: VecDeque<Event<Pod>>,
    bindings: Vec<(&'static str, Reservation)>,
    resizes: Vec<Resize>,
    moves: Vec<MoveWork>,
}

fn spec(pick: usize) -> serde_json::Value {
    json!({
        "memory": format!("{}Gi", 10 + pick % 50),
        "compute": {"requestPercent": pick % 7 * 10},
        "isolation": if pick.is_multiple_of(5) { "Process" } else { "Sandbox" },
        "resizeCeiling": {"memory": "60Gi", "requestPercent": 60},
    })
}

impl Cluster {
    fn store(&mut self, pod: Pod) {
        self.pods.insert(pod.name_any(), pod.clone());
        self.undelivered.push_back(Apply(pod));
    }

    fn step(&mut self, ledger: &mut Ledger, serial: usize, action: u8, pick: usize) {
        let uid = self.pods.keys().nth(pick % self.pods.len().max(1)).cloned().unwrap_or_default();
        let (node, gpus) = NODES[pick / 8 % 2];
        match action {
            0..=1 if self.pods.len() < 8 => {
                let pod = admitted(&serial.to_string(), spec(pick), None);
                self.store(with_priority(pod, pick as i32 % 3));
            }
            2..=6 => match ledger.reserve(&uid, node) {
                Ok(reservation) => self.bindings.push((node, reservation)),
                Err(_) => drop(ledger.make_room(&uid, &[node.into()], true)),
            },
            7..=9 if !self.bindings.is_empty() => {
                let (node, binding) = self.bindings.swap_remove(pick % self.bindings.len());
                let unbound = |pod: &&Pod| pod.spec.as_ref().unwrap().node_name.is_none();
                match self.pods.get(&binding.uid).filter(unbound) {
                    Some(pod) if action != 9 => {
                        self.store(with_grant(pod.clone(), node, &binding.grant))
                    }
                    _ => ledger.unreserve(&binding),
                }
            }
            10 => self.undelivered.extend(self.pods.remove(&uid).map(Delete)),
            11 => ledger.observe_share(Apply(share(spec(pick)))),
            12..=13 => self.resizes.extend(ledger.resizes()),
            14..=15 if !self.resizes.is_empty() => {
                let resize = self.resizes.swap_remove(pick % self.resizes.len());
                let unchanged = |pod: &&Pod| pod.annotations()[GRANT_ANNOTATION] == resize.from;
                if let Some(mut pod) = self.pods.get(&resize.pod.uid).filter(unchanged).cloned() {
                    pod.annotations_mut().extend([pod::granted_annotation(&resize.to)]);
                    self.store(pod);
                    (action == 14).then(|| ledger.resize_landed(&resize));
                }
            }
            16 => {
                let mut report = crate::fixtures::node(node, gpus);
                report.spec.pods.extend(self.pods.values().map(|pod| PodReport {
                    uid: pod.name_any(),
                    shrunk_at_revision: pod::granted(pod).unwrap().map(|it| it.revision),
                    moved: pod::granted(pod).unwrap().map(|it| MoveReport {
                        revision: it.revision,
                        arrived: it.revision % 3 != 0,
                        message: String::new(),
                    }),
                    ..Default::default()
                }));
                report.annotations_mut().insert(CORDON_ANNOTATION.into(), (pick % 9).to_string());
                ledger.observe_gpu_node(Apply(report));
            }
            17..=18 => self.pods.get(&uid).cloned().into_iter().for_each(|pod| self.store(pod)),
            19..=20 if !uid.is_empty() => {
                let mut pod = self.pods[&uid].clone();
                pod.annotations_mut().insert(MOVE_ANNOTATION.into(), (1 + pick % 3).to_string());
                self.store(pod);
            }
            21..=23 => self.moves.extend(ledger.moves(Instant::now())),
            24..=27 if !self.moves.is_empty() => {
                let work = self.moves.swap_remove(pick % self.moves.len());
                let Some(mut pod) = self.pods.get(&work.pod.uid).cloned() else { return };
                if action != 27 && land(&work, &mut pod) {
                    self.store(pod);
                    work.rewrite
                        .iter()
                        .filter(|_| action == 24)
                        .for_each(|it| ledger.resize_landed(it));
                }
            }
            28 => {
                for HoldWork { pod, hold, .. } in ledger.hold_work(Instant::now()) {
                    let Some(mut pod) = self.pods.get(&pod.uid).cloned() else { continue };
                    pod.annotations_mut().remove(HOLD_ANNOTATION);
                    pod.annotations_mut().extend(hold.as_ref().map(pod::hold_annotation));
                    self.store(pod);
                }
            }
            _ => self.undelivered.pop_front().into_iter().for_each(|e| ledger.observe_pod(e)),
        }
    }

    fn is_within_every_gpu(&self) -> bool {
        let granted = Vec::from_iter(self.pods.values().filter_map(|it| pod::granted(it).unwrap()));
        (0..4).all(|gpu| {
            let here = || granted.iter().filter(|it| it.held_gpus().any(|it| it == uuid(gpu)));
            let sandboxes = here().filter(|it| it.grant.sandbox.is_some()).count();
            let broker = sandboxes.min(1) as u64 * Sandbox::BROKER_MEMORY.0;
            [0, here().count()].contains(&sandboxes)
                && here().map(|it| it.held_memory().0).sum::<u64>() + broker <= Bytes::gib(80).0
                && here().map(|it| u32::from(it.grant.compute.request().get())).sum::<u32>() <= 100
        })
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        max_shrink_iters: 200,
        ..Default::default()
    })]

    #[test]
    fn no_order_of_writes_and_events_overbooks_a_gpu_or_leaks(steps in vec((0..44u8, 0..600usize), 0..600)) {
        let (mut ledger, mut cluster) = (ledger(&NODES), Cluster::default());
        for (serial, (action, pick)) in steps.into_iter().enumerate() {
            cluster.step(&mut ledger, serial, action, pick);
            prop_assert!(cluster.is_within_every_gpu());
        }
        let deletions = cluster.pods.into_values().map(Delete);
        cluster.undelivered.into_iter().chain(deletions).for_each(|e| ledger.observe_pod(e));
        ledger.resizes();
        ledger.moves(Instant::now());
        ledger.observe_gpu_node(Apply(node("a", &[0])));
        prop_assert!(ledger.movers.is_empty() && ledger.histories.is_empty() && ledger.let_down.is_empty());
        prop_assert!(ledger.claims.is_empty() && ledger.members.is_empty() && ledger.unsettled.is_empty());
        prop_assert!(ledger.priorities.is_empty() && ledger.books.values().all(|book| book.pods.is_empty()));
        prop_assert_eq!(room(&ledger), 80);
    }
}
