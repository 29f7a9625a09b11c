//! A borrowed GPU can be given back at any moment.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gpushare_graph::Access::{Read, Write};
use gpushare_graph::{Kind, Step, Tenure};
use gpushare_units::{Bytes, DevicePolicy};

use crate::rig::{Name, Rig, SIZE, lane_of};

const LENT: usize = 1;

fn rig(policy: DevicePolicy) -> Rig {
    let mut rig = Rig::new(policy, 1);
    rig.teach("short", 10);
    rig.teach("long", 30);
    rig.planner.join(LENT, Tenure::Borrowed);
    rig
}

fn count_lent(steps: &[Step<Name>]) -> usize {
    steps.iter().filter_map(lane_of).filter(|lane| lane.gpu() == LENT).count()
}

#[test]
fn it_gets_only_kernels_that_are_known_to_be_short() {
    for policy in DevicePolicy::ALL {
        let mut rig = rig(policy);
        for _ in 0..2 {
            rig.launch("long", &[]);
            rig.launch("unknown", &[]);
            rig.submit("upload", Kind::FromHost(SIZE), &[]);
            rig.submit("fill", Kind::OnDevice(SIZE), &[]);
        }
        assert_eq!(count_lent(&rig.started), 0, "{policy:?}");
        (0..2).for_each(|_| rig.launch("short", &[]));
        assert!(count_lent(&rig.started) > 0, "{policy:?}");
    }
}

#[test]
fn one_long_run_is_enough_to_keep_a_kernel_off_it() {
    let mut rig = rig(DevicePolicy::RoundRobin);
    rig.teach("short", 40);
    (0..4).for_each(|_| rig.launch("short", &[]));
    assert_eq!(count_lent(&rig.started), 0);
}

/// Runs 40 independent kernels, each at a speed that depends on how many its GPU runs. Gives how many
/// were lent, and the milliseconds of all.
fn crowd(milliseconds: f64, speed: fn(f64) -> f64) -> (usize, u128) {
    let mut rig = rig(DevicePolicy::Balanced);
    let (mut progress, mut lent, began) = (BTreeMap::new(), 0, rig.now);
    (0..40).for_each(|_| rig.launch("crowded", &[]));
    while !rig.started.is_empty() {
        rig.now += Duration::from_millis(1);
        let busy = BTreeSet::from_iter(rig.lanes("crowded"));
        for &lane in &busy {
            let done = progress.entry(lane).or_insert(0.0);
            *done += speed(busy.iter().filter(|other| other.gpu() == lane.gpu()).count() as f64);
            if *done >= milliseconds {
                *done = 0.0;
                lent += usize::from(lane.gpu() == LENT);
                rig.end_first(lane);
            }
        }
    }
    (lent, (rig.now - began).as_millis())
}

#[test]
fn a_long_kernel_is_not_thought_short_for_having_run_beside_others() {
    let (lent, milliseconds) = crowd(80.0, |_| 1.0);
    assert_eq!(lent, 0);
    assert!(milliseconds <= 14 * 80, "its trials took its overlap: {milliseconds} ms");
}

#[test]
fn a_short_kernel_that_others_have_always_slowed_is_found_out() {
    let (lent, _) = crowd(20.0, f64::recip);
    assert!(lent >= 10, "{lent}");
}

#[test]
fn it_never_has_over_50_ms_of_work() {
    let mut rig = rig(DevicePolicy::RoundRobin);
    rig.teach("longish", 20);
    (0..40).for_each(|_| rig.launch("longish", &[]));
    assert_eq!(count_lent(&rig.started), 2);
}

#[test]
fn it_gets_no_kernel_whose_input_would_take_long_to_pull() {
    let mut rig = rig(DevicePolicy::RoundRobin);
    let vast = rig.memory_on(0, 1, Bytes::gib(1));
    (0..4).for_each(|_| rig.launch("short", &[(vast, Read)]));
    assert_eq!(count_lent(&rig.drain()), 0);
}

#[test]
fn once_it_is_wanted_what_was_planned_for_it_runs_elsewhere() {
    let mut rig = rig(DevicePolicy::RoundRobin);
    let all = rig.memory::<40>();
    (0..2).for_each(|_| all.iter().for_each(|&it| rig.launch("short", &[(it, Write)])));
    let started = count_lent(&rig.started);
    rig.planner.set_wanted(LENT, true);
    let ended = rig.drain();
    assert!(started > 0 && count_lent(&ended) == started);
    assert_eq!(ended.iter().filter(|step| matches!(step, Step::Run { .. })).count(), 80);

    rig.planner.set_wanted(LENT, false);
    (0..2).for_each(|_| rig.launch("short", &[]));
    assert_eq!(count_lent(&rig.started), 1);
}
