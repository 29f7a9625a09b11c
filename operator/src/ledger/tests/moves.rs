use gpushare_api::moving::Step;
use gpushare_api::names::{MOVE_ANNOTATION, MOVE_STATUS_ANNOTATION};
use gpushare_api::{MoveReport, PodReport, pod};
use gpushare_units::{Bytes, GpuUuid};
use serde_json::Value;

use super::*;
use crate::ledger::moves::REST;

/// Node `a`, its pods, and a ledger that is shown every change at once.
pub struct Site {
    pub ledger: Ledger,
    pub node: GpuNode,
    pub pods: BTreeMap<String, Pod>,
    pub now: Instant,
}

pub fn sandbox(name: &str, gib: u64, gpu: u8) -> Pod {
    admitted(name, spec(gib), Some(gpu))
}

fn spec(gib: u64) -> Value {
    json!({"memory": format!("{gib}Gi"), "isolation": "Sandbox", "resizeCeiling": {"memory": "78Gi"}})
}

/// Whether the pod is still as the write expects it.
pub fn land(work: &MoveWork, pod: &mut Pod) -> bool {
    let holds =
        |name, from: Option<&String>| from.is_none_or(|it| pod.annotations().get(name) == Some(it));
    let from = work.rewrite.as_ref().map(|it| &it.from);
    if !holds(MOVE_ANNOTATION, work.ask.as_ref())
        || !holds(gpushare_api::names::GRANT_ANNOTATION, from)
    {
        return false;
    }
    pod.annotations_mut().retain(|name, _| work.ask.is_none() || name != MOVE_ANNOTATION);
    pod.annotations_mut().insert(MOVE_STATUS_ANNOTATION.into(), work.news.to_string());
    pod.annotations_mut().extend(work.rewrite.iter().map(|it| pod::granted_annotation(&it.to)));
    true
}

impl Site {
    pub fn new(gpus: &[u8], pods: impl IntoIterator<Item = Pod>) -> Self {
        let pods = pods.into_iter().map(|pod| (pod.name_any(), pod)).collect();
        let mut site =
            Self { ledger: Ledger::default(), node: node("a", gpus), pods, now: Instant::now() };
        site.change_leader();
        site
    }

    pub fn change_leader(&mut self) {
        self.ledger = Ledger::default();
        self.edit_node(|_| ());
        self.pods.values().for_each(|pod| self.ledger.observe_pod(Apply(pod.clone())));
    }

    pub fn edit_node(&mut self, edit: impl FnOnce(&mut GpuNode)) {
        edit(&mut self.node);
        self.ledger.observe_gpu_node(Apply(self.node.clone()));
    }

    pub fn store(&mut self, pod: Pod) {
        self.pods.insert(pod.name_any(), pod.clone());
        self.ledger.observe_pod(Apply(pod));
    }

    pub fn ask(&mut self, name: &str, text: &str) {
        let mut pod = self.pods[name].clone();
        pod.annotations_mut().insert(MOVE_ANNOTATION.into(), text.into());
        self.store(pod);
    }

    fn cordon(&mut self, text: &str) {
        self.edit_node(|node| {
            drop(node.annotations_mut().insert(CORDON_ANNOTATION.into(), text.into()))
        });
    }

    /// Writes what is due, and returns it as `POD REASON: MESSAGE`.
    pub fn round(&mut self) -> Vec<String> {
        let due = self.ledger.moves(self.now);
        let write = |work: MoveWork| {
            let mut pod = self.pods[&work.pod.name].clone();
            assert!(land(&work, &mut pod));
            self.store(pod);
            format!("{} {}", work.pod.name, work.news)
        };
        due.into_iter().map(write).collect()
    }

    pub fn vouch(&mut self, name: &str, arrived: bool) {
        let revision = pod::granted(&self.pods[name]).unwrap().unwrap().revision;
        let moved = Some(MoveReport { revision, arrived, message: "as arranged".into() });
        self.edit_node(|node| {
            node.spec.pods.retain(|report| report.uid != name);
            node.spec.pods.push(PodReport { uid: name.into(), moved, ..Default::default() });
        });
    }

    /// The pods' GiB on each GPU, claims included.
    pub fn held(&self) -> Vec<u64> {
        self.ledger.books["a"].gpus.iter().map(|gpu| gpu.granted.memory.0 >> 30).collect()
    }

    fn gpus_of(&self, name: &str) -> Vec<GpuUuid> {
        pod::grant(&self.pods[name]).unwrap().unwrap().gpus
    }
}

#[test]
fn a_move_holds_both_gpus_under_any_leader_until_its_node_tells_how_that_very_move_ended() {
    for (arrived, held, news) in [
        (true, [0, 10], "s GpuMoved: moved from GPU 0 to GPU 1: as arranged"),
        (
            false,
            [10, 0],
            "s GpuMoveFailed: it stays on GPU 0, and did not get to GPU 1: as arranged",
        ),
    ] {
        let mut site = Site::new(&[0, 1], [sandbox("s", 10, 0)]);
        site.vouch("s", true);
        site.ask("s", "1");
        assert_eq!(site.round(), ["s GpuMoving: from GPU 0 to GPU 1, as was asked"]);
        site.change_leader();
        let mut other = node("b", &[2]);
        let moved = Some(MoveReport { revision: 1, arrived: true, message: String::new() });
        other.spec.pods.push(PodReport { uid: "s".into(), moved, ..Default::default() });
        site.ledger.observe_gpu_node(Apply(other));
        assert_eq!((site.round(), site.held()), (vec![], vec![10, 10]));

        site.vouch("s", arrived);
        assert_eq!(site.ledger.moves(site.now).len(), 1);
        assert_eq!(site.held(), [10, 10], "room was freed by a write that may not land");
        assert_eq!((site.round(), site.held()), (vec![news.into()], held.into()));
        assert!(site.round().is_empty() && site.ledger.resizes().is_empty());
    }
}

#[test]
fn the_target_of_a_lost_write_stays_claimed_until_a_later_one_has_landed() {
    let mut site = Site::new(&[0, 1], [sandbox("s", 10, 0)]);
    site.ask("s", "1");
    assert_eq!((site.ledger.moves(site.now).len(), site.held()), (1, vec![10, 10]));
    let mut withdrawn = sandbox("s", 10, 0);
    site.store(withdrawn.clone());
    assert_eq!((site.round(), site.held()), (vec![], vec![10, 10]));
    withdrawn.annotations_mut().extend([pod::granted_annotation(&site.ledger.resizes()[0].to)]);
    site.store(withdrawn);
    assert_eq!(site.held(), [10, 0]);
}

#[test]
fn an_ask_that_cannot_be_met_is_answered_once_with_the_reason() {
    let wide =
        json!({"memory": "1Gi", "gpus": 2, "isolation": "Sandbox", "sandbox": {"multiGpu": true}});
    let grant = share(wide.clone()).spec.request().unwrap().granted_on(vec![uuid(0), uuid(1)]);
    let wide = with_grant(admitted("wide", wide, None), "a", &grant);
    let pods =
        [sandbox("s", 10, 0), sandbox("big", 70, 1), bound("p", 1, "a", 2), waiting("w", 1), wide];
    let mut site = Site::new(&[0, 1, 2, 3], pods);
    site.cordon("3");
    for (name, ask, answer) in [
        ("s", "0", "GpuMoved: it is on GPU 0 already"),
        ("s", "1", "GpuMoveRefused: GPU 1 has too little memory free"),
        ("s", "2", "GpuMoveRefused: GPU 2 has Process pods"),
        ("s", "3", "GpuMoveRefused: GPU 3 is cordoned"),
        ("s", "9", "GpuMoveRefused: node a has no GPU \"9\""),
        ("s", "", "GpuMoveRefused: node a has no GPU \"\""),
        ("s", "1:0", "GpuMoveRefused: it is on GPU 0, and not on GPU 1"),
        ("s", "cpu", "GpuMoveRefused: the CPU of node a takes no sandboxes; set the chart's"),
        ("p", "0", "GpuMoveRefused: only a sandbox can move"),
        ("w", "0", "GpuMoveRefused: it holds no GPU"),
        ("wide", "2", "GpuMoveRefused: it is on GPU 0 and GPU 1; say which"),
        ("wide", "0:1", "GpuMoveRefused: GPU 1 is one of its own already"),
    ] {
        site.ask(name, ask);
        let said = site.round().concat();
        assert!(said.starts_with(&format!("{name} {answer}")), "{said}");
        assert_eq!((site.round(), site.held()), (vec![], vec![11, 71, 1, 0]));
    }

    site.cordon("");
    site.edit_node(|node| node.spec.cpu_bytes = Some(Bytes::gib(16)));
    for (ask, gpus) in [
        (&*format!("{}:3", uuid(0)), [uuid(3), uuid(1)]),
        ("1:cpu", [uuid(3), GpuUuid::CPU]),
        ("3:0", [uuid(0), GpuUuid::CPU]),
        ("cpu:1", [uuid(0), uuid(1)]),
    ] {
        site.ask("wide", ask);
        site.round();
        site.vouch("wide", true);
        site.round();
        assert_eq!(site.gpus_of("wide"), gpus);
    }

    site.edit_node(|node| node.spec.gpus.iter_mut().for_each(|gpu| gpu.moves = false));
    site.ask("s", "3");
    assert!(site.round()[0].contains("does not move sandboxes; upgrade"));
}

#[test]
fn a_resize_waits_for_the_move_and_then_takes_its_room_on_the_new_gpu() {
    let mut site = Site::new(&[0, 1], [sandbox("s", 10, 0)]);
    site.ask("s", "1");
    site.round();
    site.ledger.observe_share(Apply(share(spec(30))));
    assert!(site.ledger.resizes().is_empty());
    site.vouch("s", true);
    site.round();
    assert_eq!((site.ledger.resizes().len(), site.held()), (1, vec![0, 30]));
}

#[test]
fn the_cpus_budget_bounds_moves_and_growth_there() {
    let mut site = Site::new(&[0], [sandbox("s", 10, 0), stranger(sandbox("t", 7, 0))]);
    site.edit_node(|node| node.spec.cpu_bytes = Some(Bytes::gib(16)));
    site.ask("s", "cpu");
    site.ask("t", "cpu");
    let refused = "t GpuMoveRefused: the CPU has too little memory free";
    assert_eq!(site.round(), ["s GpuMoving: from GPU 0 to the CPU, as was asked", refused]);
    site.vouch("s", true);
    site.round();
    assert_eq!((site.gpus_of("s"), site.held()), (vec![GpuUuid::CPU], vec![7]));
    for (gib, grows) in [(17, 0), (16, 1)] {
        site.ledger.observe_share(Apply(share(spec(gib))));
        assert_eq!(site.ledger.resizes().len(), grows);
    }
}

#[test]
fn a_cordon_takes_no_pod_and_sends_off_the_sandboxes_that_fit_elsewhere() {
    let pods = [
        sandbox("big", 50, 0),
        sandbox("small", 20, 0),
        sandbox("other", 40, 1),
        bound("p", 1, "a", 2),
    ];
    let mut site = Site::new(&[0, 1, 2], pods);
    assert_eq!(room(&site.ledger), 79);
    site.cordon(&format!("0, {}", uuid(2)));
    assert_eq!(room(&site.ledger), 0);
    assert_eq!(site.round(), ["small GpuMoving: from GPU 0 to GPU 1, since the first is cordoned"]);
    let why =
        |name| site.ledger.evacuation(site.ledger.tenant(name).unwrap()).map(Result::unwrap_err);
    assert_eq!(why("big").unwrap(), "no other GPU takes it (GPU 1 has too little memory free)");
    assert!(why("p").unwrap().starts_with("only a sandbox can move") && why("other").is_none());

    sleep(&mut site.ledger, waiting("w", 1));
    assert_eq!(woken(&mut site.ledger), [""; 0]);
    site.cordon("0");
    assert_eq!(woken(&mut site.ledger), ["w"]);
}

#[test]
fn a_move_that_keeps_failing_is_tried_ever_more_seldom_and_few_run_at_once() {
    let mut site = Site::new(&[0, 1], [sandbox("s", 10, 0)]);
    site.cordon("0");
    for rest in [REST, REST * 2, REST * 4] {
        assert_eq!(site.round().len(), 1);
        site.vouch("s", false);
        assert!(site.round()[0].contains(Step::Failed.reason()));
        site.now += rest - REST / 60;
        assert_eq!((site.round(), site.held()), (vec![], vec![10, 0]));
        site.now += REST / 60;
    }
    (0..9).for_each(|n| site.store(sandbox(&n.to_string(), 1, 0)));
    assert_eq!([site.round().len(), site.round().len()], [4, 0]);
}
