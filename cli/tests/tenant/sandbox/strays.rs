//! Kernels that stray, fault or trap.

use super::kernels::{AIMED, FAULTING, Faulty, Harm};
use super::raw::Raw;
use super::*;
use crate::probe::PROGRAM;

/// Runs one warp of it.
fn attempt(probe: &mut Probe, faulty: &Faulty, secrets: u64) -> (Loaded, CUresult) {
    let kernel = probe.load(faulty.name, faulty.body);
    let target = if let Harm::Faults(target, _) = faulty.harm { target } else { secrets };
    probe.launch(kernel, target, [1, 32]);
    (kernel, probe.ending())
}

fn contained(kernels: &[Faulty], bounds: &str) {
    contained_on(&Machine::new(1), kernels, bounds);
}

pub fn contained_on(machine: &Machine, kernels: &[Faulty], bounds: &str) {
    let mut neighbour = Neighbour::on(machine);
    let mut probe = sandbox(machine, &format!("--bounds {bounds}")).first;
    probe.context();
    for faulty @ Faulty { name, harm, endings, .. } in kernels {
        let (kernel, ending) = attempt(&mut probe, faulty, neighbour.secrets);
        assert_eq!(ending, endings[usize::from(bounds == "mask")], "{name}: {:?}", probe.said());
        if ending == CUDA_SUCCESS {
            assert_ne!(probe.word_at(kernel.out), SECRET, "{name}");
            assert_eq!(probe.said(), [""; 0], "{name}");
        } else {
            assert_eq!(
                code!(probe, "cuMemcpyDtoH_v2 [] {} 4", kernel.out),
                u64::from(ending),
                "{name}"
            );
            let (line, aimed) = (probe.one_line(), !matches!(harm, Harm::Faults(..)));
            // Some aim a few bytes further on.
            let address = format!("{:#x}", neighbour.secrets >> 4);
            assert!(line.contains(name) && (!aimed || line.contains(&address)), "{name}: {line}");
            probe.reset();
        }
        neighbour.is_unharmed(name);
    }
}

#[test]
fn under_check_each_access_aimed_at_a_neighbour_fails_only_its_own_process() {
    contained(AIMED, "check");
}

#[test]
fn under_mask_each_access_aimed_at_a_neighbour_stays_at_home() {
    contained(AIMED, "mask");
}

#[test]
fn under_check_overruns_misalignment_and_traps_fail_only_their_own_process() {
    contained(FAULTING, "check");
}

#[test]
fn under_mask_only_traps_fail_a_process() {
    contained(FAULTING, "mask");
}

#[test]
fn unfenced_in_one_context_the_same_kernels_all_do_harm() {
    let machine = Machine::new(1);
    let driver = machine.state_dir().join("simulated/libcuda.so.1");
    for faulty @ Faulty { name, harm, .. } in AIMED.iter().chain(FAULTING) {
        let mut probe = Probe::start(std::process::Command::new(&*PROGRAM).env_clear());
        ok!(probe, "open {}", driver.display());
        probe.context();
        let secrets = ok!(probe, "cuMemAlloc_v2 [] {SECRET_BYTES}");
        ok!(probe, "cuMemsetD32_v2 {secrets} {SECRET} {}", SECRET_BYTES / 4);
        let (kernel, ending) = attempt(&mut probe, faulty, secrets);
        match *harm {
            Harm::Writes => assert_ne!(probe.word_at(secrets), SECRET, "{name}"),
            Harm::Reads => assert_eq!(probe.word_at(kernel.out), SECRET, "{name}"),
            Harm::Faults(_, fault) => {
                let neighbours_read = code!(probe, "cuMemcpyDtoH_v2 [] {secrets} 4") as CUresult;
                assert_eq!([ending, neighbours_read], [fault; 2], "{name}");
            }
        }
    }
}

/// After a failure its printing is all that a process can still get from a kernel.
#[test]
fn printf_tells_nothing_of_a_neighbour() {
    let machine = Machine::new(1);
    let mut neighbour = Neighbour::on(&machine);
    for (bounds, ending) in [("check", Err(CUDA_ERROR_ILLEGAL_ADDRESS)), ("mask", Ok(()))] {
        let tenant = sandbox(&machine, &format!("--bounds {bounds}"));
        let mut raw = Raw::join(&tenant);
        let (teller, own) = (raw.kernel("teller", kernels::TELLS), raw.allocate(SECRET_BYTES));
        raw.fill(own + 64, 0x6161_6161, 1).unwrap();
        raw.launch(teller, [own + 64, own]).unwrap();
        assert_eq!(raw.printed(), "61616161 aaaa\n");
        raw.fill(own, 0, 1).unwrap();
        assert_eq!(raw.launch(teller, [neighbour.secrets, own + 128]), ending);
        assert_eq!(raw.printed(), "0 \n", "{bounds}");
    }
    neighbour.is_unharmed("printing");
}
