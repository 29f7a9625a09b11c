//! Budgets of sandboxes.

use gpushare_budget::{Demand, Overlap};
use proptest::prelude::*;

use crate::side_by_side::{self, Load};
use crate::{assert_near, assert_seconds, compute, ms, seeded, us};

const WINDOW: usize = 10_000;

fn run<const N: usize>(mut loads: [Load; N], millis: usize) -> [Load; N] {
    side_by_side::run(&mut loads, &mut [], millis);
    loads
}

/// What each always-busy tenant gets, given its share and its kernels' length in us.
fn shares(tenants: &[(impl AsRef<str>, u64)]) -> Vec<f64> {
    let busy = |(compute, kernel): &(_, _)| {
        Load::busy(AsRef::as_ref(compute), us(*kernel)).filling_the_device()
    };
    let mut loads = Vec::from_iter(tenants.iter().map(busy));
    side_by_side::run(&mut loads, &mut [], WINDOW);
    loads.iter().map(|load| load.share(0..WINDOW)).collect()
}

#[test]
fn another_tenant_is_a_rival_while_it_runs_and_for_a_tenth_of_a_second() {
    let (mut overlap, [borrower, owner]) = (Overlap::default(), [1, 2]);
    [borrower, owner].into_iter().for_each(|it| overlap.set_tenant(ms(0), it, compute("0")));
    overlap.leave(ms(0), borrower, 10).unwrap();
    assert!(!overlap.has_rival(ms(1), borrower));
    overlap.leave(ms(1), owner, 20).unwrap();
    overlap.report(ms(1), 20, Demand { running: true, waiting: false });
    assert!(overlap.has_rival(ms(5000), borrower));
    overlap.report(ms(5000), 20, Demand::default());
    assert_eq!([5099, 5101].map(|at| overlap.has_rival(ms(at), borrower)), [true, false]);
}

#[test]
fn a_limit_holds_alone_whatever_the_kernels_length() {
    for limit in [1, 25, 90, 100] {
        for kernel in [20, 20_000] {
            assert_near(&shares(&[(format!("0:{limit}"), kernel)]), &[limit.into()]);
        }
    }
}

#[test]
fn requests_limits_and_priorities_mean_what_they_do_in_turns() {
    assert_near(&shares(&[("30", 20_000), ("70", 20)]), &[30.0, 70.0]);
    assert_near(&shares(&[("50", 100), ("50", 20_000)]), &[50.0, 50.0]);
    assert_near(&shares(&[("0:25", 500), ("0", 20_000)]), &[25.0, 75.0]);
    assert_near(&shares(&[("0 high", 500), ("0", 500), ("0 low", 500)]), &[66.7, 22.2, 11.1]);
}

#[test]
fn more_processes_earn_a_tenant_nothing() {
    let mut overlap = Overlap::default();
    (0..2).for_each(|tenant| overlap.set_tenant(ms(0), tenant, compute("0")));
    for (process, tenant) in (0..).zip([0, 0, 0, 1]) {
        assert!(overlap.leave(ms(0), tenant, process).is_some());
    }
    overlap.report(ms(500), 0, Demand::default());
    assert_eq!([0, 1].map(|tenant| overlap.usage(ms(1000), tenant).gpu_time), [ms(500); 2]);
}

#[test]
fn a_tenant_that_is_not_known_may_not_launch() {
    let mut overlap = Overlap::default();
    overlap.set_tenant(ms(0), 7, compute("0"));
    assert!(overlap.leave(ms(1), 7, 0).is_some());
    overlap.remove_tenant(ms(2), 7);
    assert!(overlap.leave(ms(3), 7, 0).is_none());
}

#[test]
fn tenants_that_overlap_take_turns_as_soon_as_one_with_a_request_comes() {
    let plain = || Load::busy("0", ms(5)).filling_the_device();
    let comes = Load::busy("70", us(100)).filling_the_device().during(ms(1000)..ms(4000));
    let [one, other, comes] = run([plain(), plain(), comes], 4000);
    assert_near(&[one.share(0..1000), other.share(0..1000)], &[50.0, 50.0]);
    assert!(comes.longest_wait < ms(50), "{:?}", comes.longest_wait);
    assert_near(&[comes.share(1000..4000)], &[80.0]);
}

#[test]
fn a_program_that_waits_for_each_result_keeps_its_turn_meanwhile() {
    let waits = Load::busy("80", ms(1)).thinking(us(100));
    let [waits, other] = run([waits, Load::busy("20", ms(20))], WINDOW);
    let shares = [waits, other].map(|load| load.share(0..WINDOW));
    assert!(shares[0] > 65.0 && shares[1] > 19.0, "{shares:?}");
}

#[test]
fn nobody_waits_long_for_leave_beside_a_queue_of_long_kernels() {
    for (hostile, most) in [("0", 0), ("0:10 high", 50), ("0 low 2ms", 50), ("80", 50)] {
        let queue = Load::busy(hostile, ms(500)).in_bursts_of(64);
        let [_, neighbour] = run([queue, Load::busy("0", ms(1))], WINDOW);
        assert!(neighbour.longest_wait <= ms(most), "{hostile}: {:?}", neighbour.longest_wait);
    }
}

#[test]
fn a_long_kernel_is_paid_for_whole_however_many_wait_behind_it() {
    let [hog, ..] = shares(&[("0:20", 300_000), ("0", 100), ("0", 100), ("0", 100)])[..] else {
        panic!("there are four")
    };
    assert!((15.0..25.0).contains(&hog), "{hog}");
}

#[test]
fn the_next_in_turn_is_woken_once_the_device_has_drained() {
    let mut overlap = Overlap::default();
    (0..2).for_each(|tenant| overlap.set_tenant(ms(0), tenant, compute("50")));
    assert!(overlap.leave(ms(0), 0, 0).is_some() && overlap.leave(ms(1), 1, 1).is_none());
    assert_eq!((overlap.leave(ms(2), 0, 0), overlap.take_admitted().count()), (None, 0));
    overlap.report(ms(3), 0, Demand { running: false, waiting: true });
    assert_eq!(Vec::from_iter(overlap.take_admitted()), [1]);
    assert!(overlap.leave(ms(3), 1, 1).is_some());
}

#[test]
fn counters_tell_a_tenants_own_limit_from_its_neighbours() {
    let [alone] = run([Load::busy("0:25", ms(1))], WINDOW).map(|load| load.usage);
    assert_seconds(alone.gpu_time, 2.5);
    assert_seconds(alone.held_by_limit, 7.5);
    assert_seconds(alone.held_by_contention + alone.shortfall, 0.0);

    let [less, more] = run(["30", "70"].map(|text| Load::busy(text, ms(1))), WINDOW);
    for (usage, seconds) in [(less.usage, 3.0), (more.usage, 7.0)] {
        assert_seconds(usage.gpu_time, seconds);
        assert_seconds(usage.held_by_contention, 10.0 - seconds);
        assert_seconds(usage.held_by_limit + usage.shortfall, 0.0);
    }
}

/// Requests, and spare time by weight up to each limit, by raising a level until the device is full.
fn due(tenants: &[(f64, f64, f64)]) -> Vec<f64> {
    let at = |level: f64| {
        tenants.iter().map(move |(request, limit, weight)| limit.min(request + weight * level))
    };
    let levels = (0..20_000).map(|step| f64::from(step) / 100.0);
    at(levels.take_while(|&level| at(level).sum::<f64>() <= 100.0).last().unwrap()).collect()
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn busy_tenants_get_their_requests_and_the_rest_by_weight_up_to_their_limits(
        tenants in prop::collection::vec(
            (0u32..16, 1u32..120, prop::sample::select(&[("high", 3.0), ("normal", 1.0), ("low", 0.5)]), 20u64..20_000),
            1..=6,
        ),
    ) {
        let (mut loads, mut grants) = (Vec::new(), Vec::new());
        for (request, more, (priority, weight), kernel) in tenants {
            let limit = (request + more).min(100);
            loads.push((format!("{request}:{limit} {priority}"), kernel));
            grants.push((request.into(), limit.into(), weight));
        }
        let (got, due) = (shares(&loads), due(&grants));
        assert_near(&got, &due);
        assert_near(&[got.iter().sum()], &[due.iter().sum()]);
    }

    #[test]
    fn equals_with_no_request_or_limit_are_never_held_back(
        share in prop::sample::select(&["0", "0 high", "0 low"]),
        tenants in prop::collection::vec((20u64..300_000, prop::option::of(0u64..5_000), 0u64..1_000), 2..=8),
    ) {
        let load = |&(kernel, thinks, start): &(u64, Option<u64>, u64)| {
            let load = Load::busy(share, us(kernel)).during(ms(start)..ms(start + 1_000));
            thinks.into_iter().fold(load, |load, thinks| load.thinking(us(thinks)))
        };
        let mut loads = Vec::from_iter(tenants.iter().map(load));
        side_by_side::run(&mut loads, &mut [], 2_000);
        prop_assert!(loads.iter().all(|load| load.holds == 0 && load.usage.gpu_time > ms(0)));
    }
}
