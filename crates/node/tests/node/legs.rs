//! Virtual GPUs over several, and the moves of their legs.

use gpushare_broker_api::{HUB, Leg};
use gpushare_node::{Arrival, Error};
use gpushare_units::{Bytes, GpuUuid, Grant};

use crate::broker::eventually;
use crate::rig::Rig;

/// With the sandbox "a", of 3 GiB over the first two GPUs.
fn spread() -> (Rig, Grant) {
    let rig = Rig::new();
    let grant = rig.sandbox(&[0, 1], 3, Some(Default::default()));
    rig.admit("a", &grant);
    (rig, grant)
}

#[track_caller]
fn settles_over(rig: &Rig, gpus: [GpuUuid; 2]) {
    let legs = gpus.map(|gpu| Leg { gpu, is_borrowed: false });
    rig.broker.until("those are named", |it| it.named.get("a").is_some_and(|it| *it == legs));
    rig.settles_on("a", &[gpus[0], gpus[1], HUB]);
    assert_eq!(rig.node.grant("a").unwrap().gpus, gpus);
    assert_eq!(rig.taken(), rig.gpus.map(|gpu| if gpus.contains(&gpu) { 5 } else { 0 }));
}

#[test]
fn each_gpu_serves_a_leg_with_the_whole_share_through_a_resize_and_to_the_end() {
    let (rig, grant) = spread();
    let [first, second, _] = rig.gpus;
    settles_over(&rig, [first, second]);
    assert_eq!(rig.stored_version("a"), 4);

    let smaller = Grant { memory: Bytes::gib(1), ..grant };
    rig.admit("a", &smaller);
    for gpu in [first, second] {
        let leg = Grant { gpus: vec![gpu], ..smaller.clone() };
        assert_eq!(rig.broker.state().held[&(gpu, "a".into())].0, leg);
    }
    let is_within = || rig.node.is_within("a", smaller.memory, &Default::default());
    eventually("every leg has shrunk", || is_within().then_some(()));
    rig.release("a");
    assert!(rig.broker.state().held.is_empty() && rig.report().hub.is_none());
}

#[test]
fn launches_are_the_legs_and_refusals_the_hubs() {
    let (rig, _) = spread();
    for (device, launches) in [(rig.gpus[0], 1), (rig.gpus[1], 2), (HUB, 0)] {
        let mut broker = rig.broker.state();
        let count = broker.count(device, "a");
        (count.launches, count.refused_by_quota, count.used) = (launches, 1, Bytes(launches));
    }
    let figures = || {
        let tenant = rig.reported("a");
        let memory =
            [0, 1].map(|at| tenant.gpus[at].memory).map(|it| (it.used.0, it.refused_by_quota));
        (tenant.launches.unwrap().fenced, memory)
    };
    eventually("all are counted once", || (figures() == (3, [(1, 1), (2, 0)])).then_some(()));
}

#[test]
fn it_is_served_again_after_a_restart_of_a_worker_of_the_hub_or_of_the_daemon() {
    let (rig, _) = spread();
    let [first, second, _] = rig.gpus;
    for (restarts, device) in [(1, second), (2, HUB)] {
        rig.broker.state().dying = Some(device);
        let is_counted = || rig.reported("a").sandbox.unwrap().restarts == restarts;
        eventually("the restart is counted", || is_counted().then_some(()));
        settles_over(&rig, [first, second]);
        let is_up = || rig.report().hub.unwrap().up && rig.node.broker_on(1).unwrap().up;
        eventually("the daemon has heard", || is_up().then_some(()));
    }
    rig.broker.state().named.clear();
    settles_over(&rig.restart(), [first, second]);
}

#[test]
fn a_leg_that_cannot_be_joined_is_left_out_and_tried_again() {
    let (rig, _) = spread();
    rig.broker.state().failing = Some(rig.gpus[1]);
    rig.broker.until("it is left out", |it| it.named["a"].len() == 1);
    rig.broker.state().failing = None;
    settles_over(&rig, [rig.gpus[0], rig.gpus[1]]);
}

#[test]
fn one_leg_moves_and_the_old_is_released_only_when_the_hub_has_let_go() {
    let (rig, _) = spread();
    let [first, second, third] = rig.gpus;
    let refusal = |from, to| rig.node.begin_move("a", from, to, false).unwrap_err();
    assert!(matches!(refusal(None, third), Error::WhichLeg(_, 2)));
    assert!(matches!(refusal(Some(first), second), Error::HasLeg(..)));

    rig.broker.state().is_slow = true;
    rig.node.begin_move("a", Some(first), third, false).unwrap();
    rig.broker.until("the new leg is named", |it| it.named["a"][0].gpu == third);
    assert_eq!(rig.taken(), [5; 3]);
    rig.broker.state().is_slow = false;
    assert!(matches!(rig.outcome("a"), Arrival::Arrived(_)));
    settles_over(&rig, [third, second]);
}

#[test]
fn a_leg_that_fails_to_move_is_rolled_back() {
    let (rig, _) = spread();
    let [first, second, third] = rig.gpus;
    rig.broker.state().failing = Some(third);
    rig.node.begin_move("a", Some(first), third, false).unwrap();
    assert_eq!(rig.outcome("a"), Arrival::Failed("it is full".into()));
    settles_over(&rig, [first, second]);
}

#[test]
fn a_daemon_that_is_killed_at_any_step_is_followed_by_one_that_moves_the_leg() {
    // At least ServeLeg, Spread, Legs, the Spread of the new grant, and Release.
    for answers in 0..5 {
        let (rig, _) = spread();
        let [first, second, third] = rig.gpus;
        rig.broker.state().answers_left = Some(answers);
        rig.node.begin_move("a", Some(first), third, false).unwrap();
        rig.broker.until("that step is reached", |it| it.has_frozen);
        let rig = rig.restart();
        // It may have ended just before.
        assert!(
            rig.node.last_move("a").is_none() || matches!(rig.outcome("a"), Arrival::Arrived(_))
        );
        settles_over(&rig, [third, second]);
    }
}
