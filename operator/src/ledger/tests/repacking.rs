use gpushare_api::pod;

use super::moves::{Site, sandbox};
use super::*;
use crate::ledger::moves::{OVERDUE_AFTER, REST};

const MOVING: &str = "small GpuMoving: from GPU 0 to GPU 1, to make room for a waiting pod";

/// A sandbox of 60Gi fits once `small` has joined `large`, or once either is evicted.
fn fragmented() -> Site {
    Site::new(&[0, 1], [sandbox("small", 20, 0), sandbox("large", 50, 1)])
}

impl Site {
    /// What the extender does with a sandbox that fits nowhere, and then the writing of its hold.
    /// Returns the victims.
    fn refuse(&mut self, name: &str, gib: u64, priority: i32) -> Vec<String> {
        let spec = json!({"memory": format!("{gib}Gi"), "isolation": "Sandbox"});
        let new = with_priority(admitted(name, spec, None), priority);
        let pod = self.pods.entry(name.into()).or_insert(new).clone();
        sleep(&mut self.ledger, pod);
        self.ledger.make_room(name, &["a".into()], true);
        let mut victims = Vec::new();
        for work in self.ledger.hold_work(self.now) {
            let mut pod = self.pods[&work.pod.name].clone();
            pod.annotations_mut().remove(gpushare_api::names::HOLD_ANNOTATION);
            pod.annotations_mut().extend(work.hold.as_ref().map(pod::hold_annotation));
            self.store(pod);
            victims.extend(work.victims.into_iter().map(|victim| victim.name));
        }
        victims
    }
}

#[test]
fn a_sandbox_moves_in_place_of_an_eviction_and_the_room_on_both_gpus_is_held() {
    let mut site = fragmented();
    assert_eq!(site.refuse("p", 60, 5), [""; 0]);
    assert_eq!(site.held(), [80, 70]);
    assert_eq!(site.ledger.why_pending(site.ledger.tenant("p").unwrap()), Some("Defragmenting"));
    assert_eq!(site.round(), [MOVING]);

    site.change_leader();
    woken(&mut site.ledger);
    assert_eq!((site.refuse("p", 60, 5), site.round()), (vec![], vec![]));
    assert_eq!(woken(&mut site.ledger), [""; 0]);
    site.vouch("small", true);
    site.round();
    assert_eq!((woken(&mut site.ledger), site.held()), (vec!["p".into()], vec![60, 70]));
    assert_eq!(site.ledger.reserve("p", "a").unwrap().grant.gpus, [uuid(0)]);
}

#[test]
fn a_move_that_fails_or_never_ends_gives_way_to_preemption() {
    for is_silent in [false, true] {
        let mut site = fragmented();
        site.store(with_priority(sandbox("large", 50, 1), 1));
        site.refuse("p", 60, 5);
        assert_eq!([site.round().len(), site.round().len()], [1, 0]);
        match is_silent {
            true => site.now += OVERDUE_AFTER,
            false => site.vouch("small", false),
        }
        site.round();
        assert_eq!(woken(&mut site.ledger), ["p"]);
        assert_eq!(site.refuse("p", 60, 5), ["small"], "{is_silent}");
    }
}

#[test]
fn a_pod_that_cannot_preempt_gets_another_plan_and_later_the_same_again() {
    let mut site = fragmented();
    for name in ["small", "large"] {
        site.refuse("p", 60, 0);
        assert!(site.round()[0].starts_with(&format!("{name} GpuMoving")));
        site.vouch(name, false);
        site.round();
    }
    site.refuse("p", 60, 0);
    assert_eq!((site.round(), site.held()), (vec![], vec![20, 50]));
    site.now += REST;
    site.round();
    site.refuse("p", 60, 0);
    assert_eq!(site.round(), [MOVING]);
}

#[test]
fn nothing_moves_where_that_is_off_or_needless_or_cannot_help() {
    let mut off = fragmented();
    off.ledger.never_repacks = true;
    assert_eq!((off.refuse("p", 60, 5).len(), off.round()), (1, vec![]));

    let mut ending = fragmented();
    ending.store(terminating(sandbox("large", 50, 1)));
    assert_eq!((ending.refuse("p", 60, 0), ending.round()), (vec![], vec![]));

    let mut full = fragmented();
    full.store(sandbox("third", 20, 1));
    assert_eq!((full.refuse("p", 60, 5).len(), full.round()), (1, vec![]));

    let mut elsewhere = fragmented();
    elsewhere.refuse("p", 60, 5);
    elsewhere.ledger.call_off_displacements("p");
    assert_eq!((elsewhere.round(), elsewhere.held()), (vec![], vec![80, 50]));
}

#[test]
fn two_waiting_pods_never_count_on_the_same_sandbox_or_the_same_target() {
    let pods =
        [sandbox("x", 20, 0), sandbox("y", 21, 1), sandbox("z", 22, 2), sandbox("fixed", 50, 3)];
    let mut site = Site::new(&[0, 1, 2, 3], pods);
    for name in ["p", "q"] {
        assert_eq!(site.refuse(name, 70, 5), [""; 0]);
    }
    assert_eq!(site.round().len(), 2);
    ["x", "y"].into_iter().for_each(|name| site.vouch(name, true));
    site.round();
    assert_eq!(site.held(), [70, 70, 43, 70]);
}

#[test]
fn a_sandbox_that_has_just_moved_moves_again_only_to_spare_an_eviction_by_a_pod_above_it() {
    for (own, priority, moves) in [(0, 0, "large"), (0, 5, "small"), (5, 5, "large")] {
        let mut site = fragmented();
        site.store(with_priority(sandbox("small", 20, 0), own));
        site.refuse("p", 60, 0);
        site.round();
        site.vouch("small", true);
        site.round();
        site.ledger.observe_pod(Delete(site.pods.remove("p").unwrap()));
        site.store(sandbox("large", 50, 0));
        site.refuse("q", 60, priority);
        assert!(site.round()[0].starts_with(moves));
    }
}

#[test]
fn a_move_that_never_begins_gives_way_to_preemption() {
    let mut site = fragmented();
    for name in ["a", "b", "c", "d"] {
        site.store(with_priority(sandbox(name, 1, 1), 9));
        site.ask(name, "0");
    }
    assert_eq!(site.round().len(), 4);
    for _ in 0..3 {
        assert_eq!((site.refuse("p", 60, 5), site.round()), (vec![], vec![]));
        site.now += OVERDUE_AFTER / 3;
    }
    site.round();
    assert_eq!(woken(&mut site.ledger), ["p"]);
    assert_eq!(site.refuse("p", 60, 5).len(), 1);
}

#[test]
fn a_move_whose_write_is_denied_frees_its_target_and_gives_way_to_preemption() {
    let mut site = fragmented();
    site.refuse("p", 60, 5);
    assert_eq!(site.ledger.moves(site.now).len(), 1);
    site.ledger.move_denied("small", site.now);
    assert_eq!((site.held(), woken(&mut site.ledger)), (vec![20, 50], vec!["p".into()]));
    assert_eq!(site.refuse("p", 60, 5).len(), 1);
}
