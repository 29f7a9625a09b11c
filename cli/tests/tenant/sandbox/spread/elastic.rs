//! An elastic sandbox borrows an idle GPU, and gives back its time and its memory.

use std::process::Command;
use std::time::Instant;

use super::random::{PTX, RANDOM};
use super::*;

/// Takes 5 ms to add one to the word that it is given.
const SLOW_COUNTER: &str = ".version 7.0\n.target sm_70\n.address_size 64
    .visible .entry count(.param .u64 word) {
        .reg .b64 %word; ld.param.u64 %word, [word];
        nanosleep.u32 1000000; nanosleep.u32 1000000; nanosleep.u32 1000000;
        nanosleep.u32 1000000; nanosleep.u32 1000000;
        red.global.add.u32 [%word], 1; ret;
    }";
const IN_A_ROUND: u32 = 8;

/// Owns GPU 0, and has more work than that can do.
struct Borrower<'a> {
    machine: &'a Machine,
    probe: Probe,
    kernel: u64,
    counters: [u64; 4],
    rounds: u32,
    tenant: Tenant,
}

impl<'a> Borrower<'a> {
    fn of_the_other_gpu(machine: &'a Machine, flags: &str) -> Self {
        let tenant =
            sandbox(machine, &format!("--multi-gpu --elastic --device 0 --name borrower {flags}"));
        let (mut probe, source) = (tenant.cuda(), file_of(SLOW_COUNTER.as_bytes()));
        let module = ok!(probe, "cuModuleLoad [] '{}", source.path().display());
        let kernel = ok!(probe, "cuModuleGetFunction [] {module} 'count");
        let counters = [(); 4].map(|()| ok!(probe, "cuMemAlloc_v2 [] 4"));
        let mut borrower = Self { machine, probe, kernel, counters, rounds: 0, tenant };
        borrower.works_until("its kernels run on a loan", |it| it.borrowed_seconds() > 0.1);
        assert_eq!(gpus_of(machine, "borrower"), [(0, false), (1, true)]);
        borrower
    }

    /// It leaves work queued, and checks the last round's.
    fn round(&mut self) {
        for counter in self.counters {
            assert_eq!(self.probe.word_at(counter), self.rounds * IN_A_ROUND);
        }
        for counter in self.counters.repeat(IN_A_ROUND as usize) {
            ok!(self.probe, "launch {} {counter} 0", self.kernel);
        }
        self.rounds += 1;
    }

    #[track_caller]
    fn works_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        eventually(what, || {
            self.round();
            holds(self)
        });
    }

    fn borrowed_seconds(&self) -> f64 {
        self.machine.scrape().one("tenant_borrowed_seconds_total", &[])
    }

    fn has_loan(&self) -> bool {
        self.machine.scrape().one("tenant_borrowed_gpus", &[]) > 0.0
    }
}

#[test]
fn a_borrower_keeps_off_a_gpu_while_its_owner_works_even_with_no_daemon_to_say_so() {
    let machine = Machine::new(2);
    let tenant = sandbox(&machine, "--device 1 --kernel-timeout 60s");
    let mut owner = tenant.cuda();
    let nap = owner.nap_kernel();
    let mut borrower = Borrower::of_the_other_gpu(&machine, "");
    (0..600).for_each(|_| _ = ok!(owner, "launch {nap} 100 0"));
    (0..2).for_each(|_| borrower.round());
    let before = borrower.borrowed_seconds();
    machine.stalled(|| {
        let began = Instant::now();
        borrower.works_until("three seconds pass", |_| began.elapsed().as_secs() >= 3);
    });
    borrower.works_until("the loan ends", |it| !it.has_loan());
    let taken = borrower.borrowed_seconds() - before;
    assert!(taken < 0.3, "it took {taken} s of the owner's GPU");

    owner = tenant.cuda();
    let endless = owner.load("endless", kernels::DOZES);
    borrower.works_until("it borrows again", |it| it.borrowed_seconds() > before + 0.4);
    owner.launch(endless, 0, [1, 1]);
    borrower.round();
    // On that GPU, a load would wait until the owner's kernel had timed out.
    machine.stalled(|| borrower.probe.computes());
    assert_eq!(code!(owner, "cuStreamQuery 0"), u64::from(CUDA_ERROR_NOT_READY));
    borrower.round();
}

#[test]
fn a_new_tenant_gets_the_memory_that_a_borrower_had() {
    let machine = Machine::simulating("h100:2:pcie");
    let mut borrower = Borrower::of_the_other_gpu(&machine, "--memory 1Gi");
    ok!(borrower.probe, "cuMemAlloc_v2 [] {}", 64 * MI);
    let allocatable = machine.scrape().all("gpu_memory_allocatable_bytes", &[])[0] as u64;
    borrower.round();
    let newcomer = machine.tenant(&format!("--device 1 --memory {}Mi", allocatable / MI));
    let mut newcomer = newcomer.cuda();
    let free = newcomer.ask("cuMemGetInfo_v2 [] []")[1];
    assert!(!borrower.has_loan());
    ok!(newcomer, "cuMemAlloc_v2 [] {}", free - 4 * MI);
    (0..2).for_each(|_| borrower.round());
}

#[test]
fn a_borrowed_gpu_that_refuses_an_allocation_is_dropped_with_its_data_saved() {
    let machine = Machine::new(2);
    let mut borrower = Borrower::of_the_other_gpu(&machine, "");
    order_failure(&machine, 1, "1 cuMemCreate 2");
    let large = ok!(borrower.probe, "cuMemAlloc_v2 [] {}", 20 * MI);
    ok!(borrower.probe, "cuMemsetD32_v2 {large} 9 1");
    borrower.works_until("the loan ends", |it| !it.has_loan());
    assert_eq!((borrower.probe.word_at(large), borrower.probe.said()), (9, vec![]));
}

#[test]
fn a_borrowed_gpu_whose_broker_dies_with_nothing_needed_is_dropped() {
    let machine = Machine::new(2);
    let mut borrower = Borrower::of_the_other_gpu(&machine, "");
    // Only a GPU of its own takes fills, so afterwards the other holds nothing that is current.
    for counter in borrower.counters {
        ok!(borrower.probe, "cuMemsetD32_v2 {counter} 0 1");
    }
    ok!(borrower.probe, "cuCtxSynchronize");
    borrower.rounds = 0;
    let order = order_failure(&machine, 1, "1 cuMemCreate kill");
    ok!(borrower.probe, "cuMemAlloc_v2 [] {}", 20 * MI);
    assert!(order.with_extension("failed").exists());
    (0..2).for_each(|_| borrower.round());
    assert_eq!(borrower.probe.said(), [""; 0]);
}

#[test]
fn a_loan_can_be_taken_by_force_while_its_borrower_waits_in_a_call() {
    let machine = Machine::new(2);
    let mut borrower = Borrower::of_the_other_gpu(&machine, "--kernel-timeout 60s");
    let slow = borrower.probe.load("slow", &NAPS.repeat(70));
    let before = borrower.borrowed_seconds();
    borrower.works_until("it borrows again", |it| it.borrowed_seconds() > before + 0.1);
    ok!(borrower.probe, "cuCtxSynchronize");
    borrower.probe.launch(slow, 0, [1, 1]);
    // A new chunk waits for that kernel, and so for longer than the daemon does.
    borrower.probe.send(&format!("cuMemAlloc_v2 [] {}", 20 * MI));
    let _newcomer = machine.tenant("--device 1 --memory 79Gi");
    assert_eq!(borrower.probe.answer()[0], 0, "{:?}", borrower.probe.said());
    borrower.round();
}

#[test]
fn a_random_program_is_right_while_loans_come_and_go() {
    let machine = Machine::new(2);
    let mut borrower =
        Borrower::of_the_other_gpu(&machine, "--memory 128Mi --device-policy round-robin");
    let (probe, mut random) = (borrower.tenant.command(), Command::new(&*RANDOM));
    random.env_clear().envs(probe.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut random = Probe::start(random.args(["20", PTX]));
    for _ in 0..2 {
        let before = borrower.borrowed_seconds();
        borrower.works_until("it borrows", |it| it.has_loan() && it.borrowed_seconds() > before);
        // It answers after further checked calls, and would have ended at a wrong word.
        random.ask("");
        let _newcomer = machine.tenant("--device 1 --memory 79Gi");
        assert!(!borrower.has_loan());
        random.ask("");
    }
    assert_eq!(random.said(), [""; 0]);
}
