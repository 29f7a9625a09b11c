//! What overlaps, what is copied, and where work goes.

use gpushare_graph::Access::{Overwrite, Read, Write};
use gpushare_graph::{Kind, LANES, MOST_USES, Reach, Step, Tenure};
use gpushare_units::Bytes;
use gpushare_units::DevicePolicy::{self, *};

use crate::rig::{Rig, SIZE};

#[test]
fn readers_overlap_and_a_writer_waits_for_them() {
    let mut rig = Rig::new(Balanced, 1);
    let [a] = rig.memory();
    rig.launch("first", &[(a, Read)]);
    rig.launch("second", &[(a, Read)]);
    rig.launch("writer", &[(a, Write)]);
    assert_ne!(rig.lane("first").unwrap(), rig.lane("second").unwrap());
    assert_eq!(rig.lane("writer"), None);
    rig.end("first");
    assert_eq!(rig.lane("writer").unwrap(), rig.lane("second").unwrap());
}

#[test]
fn a_chain_is_queued_in_one_lane_before_any_of_it_ends() {
    // Few are committed while nobody knows how long they take.
    for (name, queued) in [("brief", 20), ("unknown", 4)] {
        let mut rig = Rig::new(Balanced, 4);
        rig.teach("brief", 0);
        let a = rig.planner.add_memory(Bytes(4096));
        (0..20).for_each(|_| rig.launch(name, &[(a, Write)]));
        assert_eq!(rig.lanes(name), vec![rig.lane(name).unwrap(); queued]);
    }
}

#[test]
fn independent_kernels_go_to_separate_gpus_under_every_policy() {
    for policy in DevicePolicy::ALL {
        let mut rig = Rig::new(policy, 4);
        rig.memory::<4>().into_iter().for_each(|it| rig.launch("part", &[(it, Write)]));
        let gpus: Vec<_> = rig.lanes("part").iter().map(|lane| lane.gpu()).collect();
        assert_eq!((gpus, rig.pulls()), (vec![0, 1, 2, 3], vec![]), "{policy:?}");
    }
}

#[test]
fn each_input_is_pulled_as_soon_as_its_producer_ends() {
    let mut rig = Rig::new(RoundRobin, 3);
    let [a, b] = rig.memory();
    rig.launch("slow", &[(a, Write)]);
    rig.launch("quick", &[(b, Write)]);
    rig.launch("both", &[(a, Read), (b, Read)]);
    assert_eq!(rig.pulls(), []);
    rig.end("quick");
    assert_eq!(rig.pulls(), [(b, 1, 2)]);
    rig.end("slow");
    assert_eq!((rig.pulls().len(), rig.gpu("both")), (2, None));
    rig.end_pulls();
    assert_eq!(rig.gpu("both"), Some(2));
}

#[test]
fn only_an_overwrite_of_the_whole_needs_no_fetch() {
    for (access, pulls) in [(Overwrite, 0), (Write, 1)] {
        let mut rig = Rig::new(RoundRobin, 1);
        let [a] = rig.memory();
        rig.planner.join(1, Tenure::Owned);
        rig.planner.join(0, Tenure::Borrowed);
        rig.submit("upload", Kind::FromHost(SIZE), &[(a, access)]);
        assert_eq!((rig.pulls().len(), rig.lanes("upload").len()), (pulls, 1 - pulls));
    }
}

#[test]
fn a_copy_to_the_host_runs_where_its_data_is_and_waits_for_nothing_else() {
    let mut rig = Rig::new(RoundRobin, 2);
    let ([a, b, c], pinned) = (rig.memory(), rig.planner.add_host());
    rig.launch("other", &[(a, Write)]);
    rig.launch("maker", &[(b, Write)]);
    rig.launch("other", &[(a, Write)]);
    rig.launch("other", &[(c, Write)]);
    rig.submit("download", Kind::ToHost(SIZE), &[(b, Read), (pinned, Write)]);
    assert_eq!(rig.gpu("download"), None);
    rig.end("maker");
    assert_eq!((rig.gpu("download"), rig.pulls()), (Some(1), vec![]));
}

#[test]
fn a_barrier_fetches_only_what_has_changed_elsewhere_since_the_last() {
    let mut rig = Rig::new(RoundRobin, 2);
    let all = rig.memory::<10>();
    rig.barrier("all");
    let home = rig.gpu("all").unwrap();
    rig.drain();
    all[..2].iter().for_each(|&it| rig.launch("one", &[(it, Overwrite)]));
    rig.barrier("all");
    rig.barrier("all");
    rig.end("one");
    rig.end("one");
    assert_eq!(rig.pulls(), [(all[1 - home], 1 - home, home)]);
    rig.end_pulls();
    assert_eq!(rig.lanes("all"), [rig.lane("all").unwrap(); 2]);
}

#[test]
fn a_task_that_names_too_much_is_a_barrier() {
    for (count, overlaps) in [(MOST_USES, true), (MOST_USES + 1, false)] {
        let mut rig = Rig::new(Balanced, 2);
        let uses = rig.memory::<100>().map(|it| (it, Read));
        rig.launch("wide", &uses[..count]);
        rig.launch("other", &uses[99..]);
        assert_eq!(rig.lane("other").is_some_and(|it| Some(it) != rig.lane("wide")), overlaps);
    }
}

#[test]
fn least_busy_counts_unfinished_kernels() {
    let mut rig = Rig::new(LeastBusy, 3);
    ["a", "b", "c"].into_iter().for_each(|name| rig.launch(name, &[]));
    rig.end("b");
    rig.launch("d", &[]);
    assert_eq!(rig.gpu("d"), Some(1));
}

#[test]
fn the_policies_that_follow_data_differ_in_what_they_count() {
    for (policy, expected) in [(LeastBytes, 0), (FastestSource, 1), (SlowestSource, 2)] {
        let mut rig = Rig::new(policy, 3);
        let large = rig.memory_on(0, 3, Bytes::mib(30));
        let shared = rig.memory_on(0, 3, Bytes::mib(10));
        let small = rig.memory_on(1, 3, Bytes::mib(20));
        let tiny = rig.memory_on(2, 3, Bytes::mib(10));
        // That puts a second copy on the last GPU.
        (0..2).for_each(|gpu| rig.planner.join(gpu, Tenure::Borrowed));
        rig.submit("download", Kind::ToHost(SIZE), &[(shared, Read)]);
        rig.drain();
        (0..2).for_each(|gpu| rig.planner.join(gpu, Tenure::Owned));
        for (from, to, gib) in [(0, 1, 100), (2, 1, 8), (1, 0, 1), (0, 2, 25), (1, 2, 25)] {
            rig.planner.set_bandwidth(from, to, Bytes::gib(gib));
        }
        rig.launch("k", &[large, shared, small, tiny].map(|it| (it, Read)));
        rig.end_pulls();
        assert_eq!(rig.gpu("k"), Some(expected), "{policy:?}");
    }
}

#[test]
fn they_go_round_when_no_gpu_holds_a_tenth_of_the_input() {
    for (gpus, expected) in [(10, 3), (12, 0)] {
        let mut rig = Rig::new(LeastBytes, gpus);
        let size = |gpu| Bytes::mib(if gpu == 3 { 105 } else { 100 });
        let uses: Vec<_> =
            (0..gpus).map(|gpu| (rig.memory_on(gpu, gpus, size(gpu)), Read)).collect();
        rig.launch("k", &uses);
        rig.end_pulls();
        assert_eq!(rig.gpu("k"), Some(expected));
    }
}

#[test]
fn balanced_moves_data_for_long_kernels_and_not_for_short_ones() {
    for (milliseconds, expected) in [(0, 0), (50, 1)] {
        let mut rig = Rig::new(Balanced, 2);
        rig.teach("k", milliseconds);
        let a = rig.memory_on(0, 2, SIZE);
        (0..2).for_each(|_| rig.launch("k", &[(a, Read)]));
        rig.end_pulls();
        assert_eq!(rig.lanes("k")[1].gpu(), expected);
    }
}

#[test]
fn a_leave_moves_only_what_is_nowhere_else() {
    let mut rig = Rig::new(Balanced, 2);
    let ([_everywhere], only_there) = (rig.memory(), rig.memory_on(1, 2, SIZE));
    rig.planner.leave(1);
    rig.plan();
    assert_eq!((rig.pulls(), &rig.notices[..]), (vec![(only_there, 1, 0)], &[][..]));
    rig.end_pulls();
    assert_eq!(rig.notices, [Step::Left(1)]);
}

#[test]
fn a_move_whose_target_fails_leaves_the_program_where_it_was() {
    let mut rig = Rig::new(Balanced, 1);
    let [a] = rig.memory();
    rig.planner.join(1, Tenure::Owned);
    rig.planner.leave(0);
    rig.launch("k", &[(a, Write)]);
    assert_eq!(rig.pulls(), [(a, 0, 1)]);
    assert!(!rig.planner.lose(0) && rig.planner.lose(1));
    rig.started.clear();
    rig.planner.join(0, Tenure::Owned);
    rig.plan();
    assert_eq!((rig.gpu("k"), rig.pulls(), rig.notices), (Some(0), vec![], vec![]));
}

#[test]
fn a_flood_is_started_a_little_at_a_time() {
    let mut rig = Rig::new(Balanced, 2);
    let all: Vec<_> = (0..65_536).map(|_| rig.planner.add_memory(SIZE)).collect();
    all[..8192].iter().for_each(|&it| rig.launch("k", &[(it, Write)]));
    assert!(rig.started.len() <= 2 * LANES, "{}", rig.started.len());
    all.iter().for_each(|&it| rig.planner.release(it));
    assert_eq!((rig.drain().len(), rig.notices.len()), (8192, 65_536));
    assert!(rig.planner.add_host().index() < 65_536);
}

#[test]
fn inputs_that_have_met_only_each_other_are_sent_to_one_gpu() {
    for (is_shared, together) in [(false, true), (true, false)] {
        let mut rig = Rig::new(Balanced, 4);
        let [x, y, z, squared] = rig.memory();
        let upload = |rig: &mut Rig| {
            for (name, input) in [("x", x), ("y", y), ("z", z)] {
                rig.submit(name, Kind::FromHost(SIZE), &[(input, Overwrite)]);
            }
        };
        upload(&mut rig);
        rig.launch("square", &[(y, Read), (squared, Write)]);
        rig.launch("join", &[(x, Read), (squared, Read)]);
        if is_shared {
            rig.launch("join", &[(x, Read), (z, Read)]);
        }
        rig.drain();
        upload(&mut rig);
        assert_eq!(rig.gpu("x").unwrap() == rig.gpu("y").unwrap(), together);
    }
}

#[test]
fn small_pieces_that_are_gathered_are_pulled_together() {
    let mut rig = Rig::new(Balanced, 2);
    let pieces = [(); 4].map(|()| rig.memory_on(1, 2, Bytes(4096)));
    let whole = rig.memory_on(0, 2, SIZE);
    for piece in pieces {
        let uses = [(piece, Read), (whole, Write)];
        rig.planner.submit(Kind::OnDevice(Bytes(4096)), Reach::Only(&uses), "gather");
    }
    rig.plan();
    assert_eq!(rig.pulls(), pieces.map(|piece| (piece, 1, 0)));
}
