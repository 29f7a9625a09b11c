use gpushare_api::pod::{self, Hold};

use super::*;
use crate::ledger::holds::{HOLD_LAPSES_AFTER, SPARED_FOR};

fn resident(name: &str) -> Pod {
    let (gib, gpu, priority) = match name {
        "low" => (40, 0, 1),
        "high" => (40, 0, 9),
        _ => (80, 1, 2),
    };
    with_priority(bound(name, gib, "a", gpu), priority)
}

/// Node `a` is full: `low` and `high` share GPU 0, and `middle` has GPU 1.
fn full() -> Ledger {
    let mut ledger = ledger(&[("a", &[0, 1])]);
    for name in ["low", "high", "middle"] {
        ledger.observe_pod(Apply(resident(name)));
    }
    ledger
}

/// What the extender does with a pod that fits nowhere.
fn refuse(ledger: &mut Ledger, pod: &Pod) -> Option<String> {
    sleep(ledger, pod.clone());
    ledger.make_room(&pod.name_any(), &["a".into()], true)
}

fn victims(ledger: &mut Ledger, now: Instant) -> Vec<String> {
    let victims = ledger.hold_work(now).into_iter().flat_map(|work| work.victims);
    BTreeSet::from_iter(victims.map(|victim| victim.name)).into_iter().collect()
}

fn preemptor(name: &str, priority: i32) -> Pod {
    with_priority(waiting(name, 40), priority)
}

#[test]
fn the_room_of_the_lowest_victim_is_held_for_the_preemptor_alone() {
    let (mut ledger, pod) = (full(), preemptor("p", 5));
    sleep(&mut ledger, preemptor("bystander", 0));
    assert_eq!(refuse(&mut ledger, &pod).as_deref(), Some("a"));
    assert_eq!(victims(&mut ledger, Instant::now()), ["low"]);

    ledger.observe_pod(Apply(terminating(resident("low"))));
    refuse(&mut ledger, &pod);
    assert_eq!(victims(&mut ledger, Instant::now()), [""; 0], "a second try took more victims");

    ledger.observe_pod(Delete(resident("low")));
    assert_eq!([5, 6].map(|priority| room_at(&ledger, priority)), [0, 40]);
    assert_eq!(woken(&mut ledger), ["p"]);
    assert_eq!(ledger.reserve("p", "a").unwrap().grant.gpus, [uuid(0)]);
}

#[test]
fn no_pod_preempts_its_equals_or_against_its_policy_or_on_a_node_that_it_cannot_use() {
    let mut never = preemptor("p", 5);
    never.spec.as_mut().unwrap().preemption_policy = Some("Never".into());
    for pod in [preemptor("p", 1), never] {
        assert_eq!(refuse(&mut full(), &pod), None);
    }
    let mut ledger = full();
    refuse(&mut ledger, &preemptor("p", 5));
    assert_eq!(ledger.make_room("p", &["b".into()], true), None);
    assert_eq!(ledger.hold_work(Instant::now()), []);
}

#[test]
fn an_equal_preemptor_finds_its_own_victim_and_a_higher_one_takes_over_the_room() {
    for (priority, expected, displaced) in
        [(5, &["low", "middle"][..], &[][..]), (6, &["low"], &["p"])]
    {
        let mut ledger = full();
        refuse(&mut ledger, &preemptor("p", 5));
        refuse(&mut ledger, &preemptor("q", priority));
        assert_eq!(victims(&mut ledger, Instant::now()), expected, "{priority}");
        assert!(displaced.iter().all(|name| woken(&mut ledger).contains(&name.to_string())));
    }
}

#[test]
fn a_pod_whose_eviction_was_refused_is_passed_over_for_a_while() {
    let (mut ledger, pod, start) = (full(), preemptor("p", 5), Instant::now());
    refuse(&mut ledger, &pod);
    ledger.spare("p", &PodRef::of(&resident("low")), start);
    assert_eq!(woken(&mut ledger), ["p"]);
    refuse(&mut ledger, &pod);
    assert_eq!(victims(&mut ledger, start), ["middle"]);

    ledger.observe_pod(Delete(pod));
    assert_eq!(victims(&mut ledger, start + SPARED_FOR), [""; 0]);
    refuse(&mut ledger, &preemptor("q", 5));
    assert_eq!(victims(&mut ledger, start + SPARED_FOR), ["low"]);
}

#[test]
fn a_new_leader_keeps_a_recorded_hold_until_the_scheduler_stops_asking() {
    let (mut ledger, mut pod, start) = (ledger(&[("a", &[0])]), preemptor("p", 5), Instant::now());
    let hold = Hold { node: "a".into(), gpus: vec![uuid(0)] };
    pod.annotations_mut().extend([pod::hold_annotation(&hold)]);
    ledger.observe_pod(Apply(pod.clone()));
    assert_eq!(woken(&mut ledger), ["p"]);
    assert_eq!((ledger.hold_work(start), room(&ledger)), (vec![], 40));

    let erase = HoldWork { pod: PodRef::of(&pod), priority: 5, hold: None, victims: vec![] };
    assert_eq!((ledger.hold_work(start + HOLD_LAPSES_AFTER), room(&ledger)), (vec![erase], 80));
}

#[test]
fn a_hold_that_has_failed_is_not_replaced_from_a_part_of_the_nodes() {
    let mut ledger = full();
    refuse(&mut ledger, &preemptor("p", 5));
    let mut sick = node("a", &[0, 1]);
    sick.spec.gpus[0].fault = problem("Xid");
    ledger.observe_gpu_node(Apply(sick));
    assert_eq!(ledger.make_room("p", &["a".into()], false), None);
    assert_eq!(ledger.hold_work(Instant::now()), []);
    ledger.make_room("p", &["a".into()], true);
    assert_eq!(victims(&mut ledger, Instant::now()), ["middle"]);
}

#[test]
fn no_plan_takes_more_of_a_budgets_pods_than_it_allows() {
    for (allowed, gib, expected) in [(2, 80, 2), (1, 80, 0), (1, 40, 1), (0, 40, 0)] {
        let mut ledger = ledger(&[("a", &[0])]);
        for name in ["one", "two"] {
            ledger.observe_pod(Apply(bound(name, 40, "a", 0)));
        }
        let budget = json!({
            "metadata": {"namespace": "team", "uid": "b"},
            "spec": {"selector": {"matchLabels": {"gpushare.dev/share": "chat"}}},
            "status": {"disruptionsAllowed": allowed},
        });
        ledger.observe_budget(Apply(serde_json::from_value(budget).unwrap()));
        refuse(&mut ledger, &with_priority(waiting("p", gib), 1));
        assert_eq!(victims(&mut ledger, Instant::now()).len(), expected, "{allowed}, {gib}");
    }
}

#[test]
fn a_pod_that_would_take_a_year_to_end_is_hurried_like_any_other_victim() {
    let (mut ledger, mut slow) = (full(), terminating(resident("low")));
    slow.metadata.deletion_grace_period_seconds = Some(31_536_000);
    slow.spec.as_mut().unwrap().termination_grace_period_seconds = Some(31_536_000);
    ledger.observe_pod(Apply(slow.clone()));
    refuse(&mut ledger, &preemptor("p", 5));
    assert_eq!(victims(&mut ledger, Instant::now()), ["low"]);
    assert_eq!(ledger.grace_if_displaced("p", &PodRef::of(&slow)), Some(600));
}
