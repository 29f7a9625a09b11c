//! Moves of plain sandboxes, between GPUs and the CPU.

use std::time::Duration;

use gpushare_node::{Arrival, Devices, Error, Node};
use gpushare_units::{Bytes, GpuUuid, Grant};
use gpushare_usage::Moves;

use crate::broker::eventually;
use crate::rig::{CPU_MEMORY, Rig};
use crate::stand_in::MOVED;

const CPU: GpuUuid = GpuUuid::CPU;

/// With the sandbox "a", of 3 GiB on the first GPU.
fn served() -> (Rig, Grant) {
    let rig = Rig::new();
    let grant = rig.sandbox(&[0], 3, None);
    rig.admit("a", &grant);
    (rig, grant)
}

/// Likewise, handed over to the second GPU, which has yet to say so.
fn in_transit() -> (Rig, Grant) {
    let (rig, grant) = served();
    rig.broker.state().is_slow = true;
    rig.node.begin_move("a", None, rig.gpus[1], false).unwrap();
    rig.broker.until("it is sent", |it| it.handed_to.is_some());
    (rig, grant)
}

#[track_caller]
fn failure(rig: &Rig) -> String {
    let Arrival::Failed(why) = rig.outcome("a") else { panic!("it has arrived") };
    assert_eq!((rig.node.grant("a").unwrap().gpus[0], rig.taken()), (rig.gpus[0], [5, 0, 0]));
    assert_eq!((rig.report().moves, rig.stored_version("a")), (Moves { arrived: 0, failed: 1 }, 3));
    why
}

#[test]
fn a_sandbox_holds_room_on_both_gpus_until_it_has_arrived() {
    let (rig, grant) = in_transit();
    let [first, second, third] = rig.gpus;
    assert_eq!((rig.taken(), rig.stored_version("a")), ([5, 5, 0], 4));
    assert_eq!((rig.node.grant("a"), rig.reported("a").moving_to), (Some(grant), Some(second)));
    assert_eq!(rig.broker.state().peers[&second], [first, third]);
    rig.node.begin_move("a", Some(first), second, false).unwrap();
    assert!(matches!(rig.node.begin_move("a", None, third, false), Err(Error::Moving(_))));

    rig.broker.state().is_slow = false;
    assert_eq!(rig.outcome("a"), Arrival::Arrived(MOVED));
    assert_eq!((rig.taken(), rig.stored_version("a")), ([0, 5, 0], 3));
    assert_eq!(rig.report().moves, Moves { arrived: 1, failed: 0 });
    rig.settles_on("a", &[second]);
    assert_eq!(rig.restart().node.grant("a").unwrap().gpus, [second]);
}

#[test]
fn totals_go_on_across_moves_and_only_time_on_a_gpu_is_charged() {
    let (rig, _) = served();
    let (mut here, mut total) = (rig.gpus[0], 0);
    for (next, seconds) in [(CPU, 1), (rig.gpus[0], 10), (rig.gpus[1], 100)] {
        let mut broker = rig.broker.state();
        let count = broker.count(here, "a");
        (count.gpu_time, count.launches) = (Duration::from_secs(seconds), seconds);
        drop(broker);
        rig.node.begin_move("a", None, next, false).unwrap();
        assert_eq!(rig.outcome("a"), Arrival::Arrived(MOVED));
        (here, total) = (next, total + seconds);
        let tenant = rig.reported("a");
        assert_eq!((tenant.gpus[0].gpu, tenant.gpus[0].time.gpu_seconds), (next, total as f64));
        assert_eq!(tenant.launches.unwrap().fenced, total);
    }
    assert_eq!(Vec::from_iter(rig.report().accounts.iter().map(|it| it.used_seconds)), [101.0]);
}

#[test]
fn a_target_that_cannot_take_it_is_refused_before_anything_begins() {
    let (rig, grant) = served();
    let [first, second, third] = rig.gpus;
    let refusal = |name, from, to| rig.node.begin_move(name, from, to, false).unwrap_err();
    rig.node.admit("process", &rig.process(1, 1)).unwrap();
    rig.node.admit("large", &rig.process(2, 75)).unwrap();
    rig.admit("b", &Grant { gpus: vec![CPU], memory: Bytes::gib(2), ..grant.clone() });
    assert!(matches!(refusal("nobody", None, second), Error::UnknownTenant(_)));
    assert!(matches!(refusal("process", None, first), Error::NotASandbox(_)));
    assert!(matches!(refusal("a", None, first), Error::AlreadyThere(..)));
    assert!(matches!(refusal("a", Some(third), second), Error::NotThere(..)));
    assert!(matches!(refusal("a", None, GpuUuid([7; 16])), Error::UnknownGpu(_)));
    assert!(matches!(refusal("a", None, second), Error::Mixing { .. }));
    assert!(matches!(refusal("a", None, third), Error::NoMemoryForBroker { .. }));
    assert!(matches!(refusal("a", None, CPU), Error::NoMemory { .. }));
    rig.admit("a", &Grant { compute: "71".parse().unwrap(), ..grant });
    assert!(matches!(refusal("b", None, first), Error::NoCompute { .. }));
    assert_eq!((rig.node.last_move("a"), rig.stored_version("a")), (None, 3));

    rig.node.begin_move("a", None, second, true).unwrap();
    assert_eq!(rig.outcome("a"), Arrival::Arrived(MOVED));
}

#[test]
fn a_move_that_fails_leaves_it_where_it_was_and_can_be_tried_again() {
    let (rig, _) = served();
    rig.broker.state().failing = Some(rig.gpus[1]);
    rig.node.begin_move("a", None, rig.gpus[1], false).unwrap();
    assert_eq!(failure(&rig), "the source has hung up");
    rig.settles_on("a", &[rig.gpus[0]]);
    rig.broker.state().failing = None;
    rig.node.begin_move("a", None, rig.gpus[1], false).unwrap();
    assert_eq!(rig.outcome("a"), Arrival::Arrived(MOVED));
}

#[test]
fn a_broker_of_an_earlier_release_is_named_and_goes_on_serving() {
    let (rig, _) = served();
    rig.broker.state().is_old = true;
    rig.node.begin_move("a", None, rig.gpus[1], false).unwrap();
    assert!(failure(&rig).contains("it is older than the node daemon; restart it"));
    assert!(rig.node.broker_on(0).unwrap().up && rig.node.broker_on(1).is_none());
}

#[test]
fn if_the_target_dies_the_source_is_told_to_serve_again() {
    let (rig, _) = in_transit();
    let mut broker = rig.broker.state();
    broker.count(rig.gpus[0], "a").quota = Bytes::ZERO;
    (broker.dying, broker.handed_to) = (Some(rig.gpus[1]), None);
    drop(broker);
    assert!(failure(&rig).contains("ended; read its log"));
    eventually("it is served", || {
        (rig.broker.state().count(rig.gpus[0], "a").quota.0 > 0).then_some(())
    });
}

#[test]
fn a_move_whose_target_hangs_ends_when_the_source_gives_up() {
    for (restarts, cause) in [(false, "it does not answer"), (true, "daemon was restarted")] {
        let (mut rig, _) = in_transit();
        rig.broker.state().hung = Some(rig.gpus[1]);
        if restarts {
            rig = rig.restart();
        }
        let mut broker = rig.broker.state();
        broker.count(rig.gpus[0], "a").quota = Bytes::ZERO;
        (broker.stayed, broker.handed_to) = (Some("it does not answer".into()), None);
        drop(broker);
        let is_served = || rig.broker.state().count(rig.gpus[0], "a").quota > Bytes::ZERO;
        eventually("the source serves it", || is_served().then_some(()));
        assert_eq!(rig.taken(), [5, 5, 0], "the target may still hold memory");
        rig.broker.state().hung = None;
        assert!(failure(&rig).contains(cause));
        rig.settles_on("a", &[rig.gpus[0]]);
    }
}

#[test]
fn a_resize_waits_for_the_move_and_a_release_ends_it_on_both_gpus() {
    let (rig, grant) = in_transit();
    rig.node.admit("a", &grant).unwrap();
    let larger = Grant { memory: Bytes::gib(4), ..grant };
    assert!(matches!(rig.node.admit("a", &larger), Err(Error::Moving(_))));
    rig.release("a");
    assert_eq!((rig.taken(), rig.node.tenants().len()), ([0; 3], 0));
    assert!(rig.broker.state().held.is_empty());
    assert_eq!(rig.report().moves, Moves { arrived: 0, failed: 1 });
}

#[test]
fn a_daemon_that_is_killed_at_any_step_is_followed_by_one_that_settles_the_move() {
    // Receive, Send, Arrival, Serve and Release.
    let arrivals = [0, 1, 2, 3, 4].map(|answers| {
        let (rig, _) = served();
        rig.broker.state().answers_left = Some(answers);
        rig.node.begin_move("a", None, rig.gpus[1], false).unwrap();
        rig.broker.until("that step is reached", |it| it.has_frozen);
        let rig = rig.restart();
        let has_arrived = rig.outcome("a") == Arrival::Arrived(MOVED);
        let position = usize::from(has_arrived);
        rig.settles_on("a", &[rig.gpus[position]]);
        assert_eq!(rig.node.grant("a").unwrap().gpus, [rig.gpus[position]]);
        assert_eq!(
            (rig.taken()[position], rig.taken()[1 - position], rig.stored_version("a")),
            (5, 0, 3)
        );
        has_arrived
    });
    assert_eq!(arrivals, [false, true, true, true, true]);
}

#[test]
fn the_cpu_takes_sandboxes_up_to_its_budget_with_nothing_set_aside() {
    let rig = Rig::new();
    let on_cpu = |grant| Grant { gpus: vec![CPU], ..grant };
    let refusal = |grant| rig.node.admit("b", &on_cpu(grant)).unwrap_err();
    assert!(matches!(refusal(rig.process(0, 1)), Error::ProcessOnCpu));
    let grant = on_cpu(rig.sandbox(&[0], 4, None));
    rig.admit("a", &grant);
    assert!(matches!(refusal(rig.sandbox(&[0], 1, None)), Error::NoMemory { .. }));
    assert_eq!((rig.report().cpu.unwrap().granted.memory, rig.taken()), (CPU_MEMORY, [0; 3]));
    assert_eq!(rig.stored_version("a"), 4);

    // With no driver and no budget, it is still served, and no other is.
    let Rig { node, state, .. } = rig;
    drop(node);
    let node = Node::start(state.path(), Devices::without_gpus()).unwrap();
    assert_eq!(node.grant("a").as_ref(), Some(&grant));
    assert!(matches!(node.admit("b", &grant), Err(Error::NoCpu)));
}
