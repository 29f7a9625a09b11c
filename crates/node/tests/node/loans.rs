//! GPUs that are lent to elastic sandboxes, and taken back.

use std::time::Duration;

use gpushare_broker_api::{HUB, Leg};
use gpushare_node::Arrival;
use gpushare_units::{Bytes, Grant, MultiGpu, Priority};

use crate::broker::eventually;
use crate::rig::Rig;

/// The sandbox "a" has 40 GiB of the first GPU, and is busy. The third is kept clear.
fn wanting() -> Rig {
    let rig = Rig::new();
    rig.node.keep_clear(&[rig.gpus[2]]);
    rig.admit("a", &rig.sandbox(&[0], 40, Some(MultiGpu { elastic: true, ..Default::default() })));
    rig.broker.state().busy.extend(rig.gpus.map(|gpu| (gpu, "a".into())));
    rig
}

#[track_caller]
fn borrows(rig: &Rig, gpu: usize) {
    let loan = Leg { gpu: rig.gpus[gpu], is_borrowed: true };
    rig.broker.until("the loan is named", |it| it.named["a"][1..] == [loan]);
    eventually("the loan is used", || {
        (rig.reported("a").loans().first()?.time.gpu_seconds > 0.0).then_some(())
    });
}

/// Likewise, with the second on loan.
fn borrowing() -> Rig {
    let rig = wanting();
    borrows(&rig, 1);
    rig
}

#[test]
fn a_loan_is_no_grant_and_ends_when_the_borrower_idles_with_its_time_still_counted() {
    let rig = borrowing();
    let loan = rig.broker.state().held[&(rig.gpus[1], "a".into())].0.clone();
    let terms = (loan.memory, loan.compute.request().get(), loan.compute.priority);
    assert_eq!(terms, (Bytes::gib(40), 0, Priority::Low));
    assert_eq!((rig.taken(), rig.node.grant("a").unwrap().gpus.len()), ([42, 0, 0], 1));

    let mut broker = rig.broker.state();
    broker.busy.clear();
    let borrowed = broker.count(rig.gpus[1], "a").gpu_time.as_secs_f64();
    drop(broker);
    rig.settles_on("a", &[rig.gpus[0], HUB]);
    let tenant = eventually("the loan is gone", || {
        Some(rig.reported("a")).filter(|it| it.loans().is_empty())
    });
    assert_eq!(tenant.spread.unwrap().borrowed_seconds, borrowed);
    let charged = rig.report().accounts[0].used_seconds;
    assert!(charged >= borrowed + tenant.gpus[0].time.gpu_seconds - 1e-6, "{charged}");
}

#[test]
fn a_loan_is_gone_before_a_tenant_that_needs_the_gpu_is_admitted_and_not_for_one_that_fits() {
    type Need = fn(&Rig);
    let needs: [Need; 4] = [
        |rig| drop(rig.node.admit("c", &rig.sandbox(&[1], 37, None)).unwrap()),
        |rig| drop(rig.node.admit("b", &rig.sandbox(&[1], 38, None)).unwrap()),
        |rig| drop(rig.node.admit("c", &rig.process(1, 1)).unwrap()),
        |rig| {
            rig.admit("c", &rig.sandbox(&[2], 37, None));
            rig.node.begin_move("c", None, rig.gpus[1], false).unwrap();
        },
    ];
    std::thread::scope(|scope| {
        for need in needs {
            scope.spawn(move || {
                let rig = borrowing();
                rig.admit("b", &rig.sandbox(&[1], 1, None));
                assert!(rig.broker.state().places("a").contains(&rig.gpus[1]));
                need(&rig);
                assert!(!rig.broker.state().places("a").contains(&rig.gpus[1]));
                rig.settles_on("a", &[rig.gpus[0], HUB]);
            });
        }
    });
}

#[test]
fn a_leg_that_does_not_leave_is_released_by_force_and_the_newcomer_is_admitted() {
    let rig = borrowing();
    rig.broker.state().is_slow = true;
    rig.node.admit("b", &rig.process(1, 79)).unwrap();
    rig.broker.until("it is released", |it| !it.places("a").contains(&rig.gpus[1]));
    assert_eq!(rig.broker.state().harms.len(), 1);
}

#[test]
fn a_loan_ends_for_busy_owners_and_for_a_cordon() {
    let rig = borrowing();
    rig.admit("owner", &rig.sandbox(&[1], 1, None));
    rig.broker.state().busy.insert((rig.gpus[1], "owner".into()));
    rig.settles_on("a", &[rig.gpus[0], HUB]);
    rig.node.keep_clear(&[]);
    borrows(&rig, 2);
    rig.node.keep_clear(&[rig.gpus[2]]);
    rig.settles_on("a", &[rig.gpus[0], HUB]);
}

#[test]
fn nothing_is_lent_until_the_daemon_is_told_what_to_keep_clear() {
    let rig = wanting().restart();
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(rig.broker.state().named["a"].len(), 1);
    rig.node.keep_clear(&[rig.gpus[1]]);
    borrows(&rig, 2);
}

#[test]
fn a_cordoned_gpu_is_on_loan_until_its_leg_has_left_even_across_a_restart() {
    let rig = borrowing();
    rig.broker.state().is_slow = true;
    rig.node.keep_clear(&rig.gpus);
    rig.broker.until("the loan is recalled", |it| it.named["a"].len() == 1);
    assert_eq!(rig.gpus.map(|gpu| rig.node.may_be_on_loan(gpu)), [false, true, false]);
    let rig = rig.restart();
    rig.node.keep_clear(&rig.gpus);
    assert!(rig.node.may_be_on_loan(rig.gpus[1]));
    rig.broker.state().is_slow = false;
    eventually("it has left", || (!rig.node.may_be_on_loan(rig.gpus[1])).then_some(()));
    assert_eq!(rig.broker.state().harms, [""; 0]);
}

#[test]
fn a_borrower_that_keeps_the_owners_waiting_does_not_get_their_gpu_again() {
    let rig = borrowing();
    rig.admit("owner", &rig.sandbox(&[1], 1, None));
    rig.broker.state().waiting.insert((rig.gpus[1], "owner".into()));
    rig.settles_on("a", &[rig.gpus[0], HUB]);
    rig.release("owner");
    // Long enough for the second GPU to count as idle, so that it would be lent before the third.
    std::thread::sleep(Duration::from_secs(2));
    rig.node.keep_clear(&[]);
    borrows(&rig, 2);
}

#[test]
fn no_gpu_is_lent_whose_memory_is_reserved_or_that_has_a_process() {
    for owner in [|rig: &Rig| rig.sandbox(&[1], 38, None), |rig: &Rig| rig.process(1, 1)] {
        let rig = Rig::new();
        rig.node.keep_clear(&[]);
        rig.node.admit("owner", &owner(&rig)).unwrap();
        rig.admit(
            "a",
            &rig.sandbox(&[0], 40, Some(MultiGpu { elastic: true, ..Default::default() })),
        );
        rig.broker.state().busy.extend(rig.gpus.map(|gpu| (gpu, "a".into())));
        // The second would have been lent first.
        borrows(&rig, 2);
    }
}

#[test]
fn the_next_daemon_ends_the_loans_of_the_last_before_it_admits_into_their_room() {
    let rig = borrowing().restart();
    rig.node.admit("b", &rig.process(1, 79)).unwrap();
    rig.broker.state().busy.clear();
    rig.broker.until("nothing is borrowed", |it| it.named["a"].len() == 1);
    assert_eq!(rig.broker.state().harms, [""; 0]);
    // A worker that holds only an empty leg ends by itself. One that is attached is told.
    rig.release("b");
    rig.admit("c", &rig.sandbox(&[1], 1, None));
    rig.settles_on("a", &[rig.gpus[0], HUB]);
}

#[test]
fn a_borrowed_gpu_becomes_its_own_by_a_move_and_a_resize_ends_its_loans() {
    let rig = borrowing();
    rig.broker.state().count(rig.gpus[1], "a").gpu_time += Duration::from_secs(1000);
    let borrowed = || rig.reported("a").spread.unwrap().borrowed_seconds;
    eventually("that is counted", || (borrowed() > 1000.0).then_some(()));
    rig.node.keep_clear(&[rig.gpus[0], rig.gpus[2]]);
    rig.node.begin_move("a", None, rig.gpus[1], false).unwrap();
    assert!(matches!(rig.outcome("a"), Arrival::Arrived(_)));
    rig.settles_on("a", &[rig.gpus[1], HUB]);
    assert!(borrowed() > 1000.0 && rig.reported("a").gpus[0].time.gpu_seconds < 1000.0);

    rig.node.keep_clear(&[rig.gpus[0]]);
    borrows(&rig, 2);
    rig.admit("a", &Grant { memory: Bytes::gib(50), ..rig.node.grant("a").unwrap() });
    let loan = (rig.gpus[2], "a".into());
    let is_lent_anew = |it: &(Grant, _)| it.0.memory == Bytes::gib(50);
    rig.broker.until("it is lent anew", |it| it.held.get(&loan).is_some_and(is_lent_anew));
}
