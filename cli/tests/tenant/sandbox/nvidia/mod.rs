//! Unmodified programs from NVIDIA's compilers and clients.

use std::path::Path;
use std::process::Command;

use gpushare_testkit::{Toolkit, output, tool, workspace};
use serde_json::Value;

use super::*;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tenant/sandbox/nvidia");

/// Whether it succeeded, its output, and the lines on its error stream but for its device's label.
fn ending(machine: &Machine, command: &[&Path]) -> (bool, String, Vec<String>) {
    ending_with(machine, "", command)
}

fn ending_with(machine: &Machine, flags: &str, command: &[&Path]) -> (bool, String, Vec<String>) {
    let mut run = machine.run(&format!("--isolation sandbox --memory 256Mi {flags}"));
    let done = run.args(command).output().unwrap();
    let [out, err] = [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap());
    let said = err.lines().filter(|line| !line.starts_with("gpushare: running on"));
    (done.status.success(), out, said.map(String::from).collect())
}

/// One GPU, the CPU, and a virtual GPU over two, each with its flags.
fn places() -> [(Machine, &'static str); 3] {
    [(Machine::new(1), ""), (Machine::without_gpus(), ""), (Machine::new(2), spread::TWO_GPUS)]
}

fn program(machine: &Machine, toolkit: Toolkit, source: &str, flags: &str) -> PathBuf {
    let (mut nvcc, program) = (toolkit.nvcc(), machine.state_dir().join("program"));
    nvcc.arg("-I").arg(workspace().join("shim/cudart/tests/cudart/programs"));
    output(nvcc.args(flags.split(' ')).arg(format!("{SOURCES}/{source}")).arg("-o").arg(&program));
    program
}

/// The reasons why `gpushare inspect` expects no sandbox to run it.
fn obstacles(program: &Path) -> Vec<String> {
    let mut inspect = Command::new(env!("CARGO_BIN_EXE_gpushare"));
    let report = output(inspect.args(["inspect", "-o", "json", "--arch=sm_90"]).arg(program));
    let report: Value = serde_json::from_str(&report).unwrap();
    let all = report["sandbox"]["obstacles"].as_array().unwrap().iter();
    all.map(|obstacle| obstacle["reason"].as_str().unwrap().into()).collect()
}

fn cases(machine: &Machine, program: &Path) -> Vec<String> {
    ending(machine, &[program, Path::new("list")]).1.lines().rev().map(String::from).collect()
}

#[test]
fn programs_from_both_compilers_give_checked_results() {
    let places = places();
    for (toolkit, flags) in [
        (Toolkit::Cuda12, "-cudart shared"),
        (Toolkit::Cuda13, "-cudart shared -arch=sm_90 -G --default-stream per-thread"),
    ] {
        let program = program(&places[0].0, toolkit, "program.cu", flags);
        let printed = "hello from thread 0 of kernel 42\npassed\n";
        for (machine, place) in &places {
            assert_eq!(
                ending_with(machine, place, &[&program]),
                (true, printed.into(), vec![]),
                "{toolkit:?}"
            );
        }
        assert_eq!(obstacles(&program), [""; 0]);
    }
}

#[test]
fn what_courses_teach_of_kernels_works() {
    let places = places();
    for toolkit in Toolkit::ALL {
        let program = program(&places[0].0, toolkit, "kernels.cu", "-cudart shared -arch=sm_80");
        let cases = cases(&places[0].0, &program);
        assert!(cases.len() > 5, "{cases:?}");
        for (case, (machine, place)) in
            cases.iter().flat_map(|case| places.each_ref().map(|it| (case, it)))
        {
            let (passed, out, said) = ending_with(machine, place, &[&program, Path::new(&case)]);
            assert!(passed && out == "passed\n", "{case}: {out} {said:?}");
            let lines = usize::from(case.contains("assertion"));
            assert!(
                said.len() == lines && said.iter().all(|it| it.contains("failed an assertion"))
            );
        }
        assert_eq!(obstacles(&program), [""; 0]);
    }
}

#[test]
fn thrust_sorts_transforms_and_reduces() {
    let places = places();
    let program = program(&places[0].0, Toolkit::Cuda13, "thrust.cu", "-cudart shared -arch=sm_80");
    for (machine, place) in &places {
        assert_eq!(
            ending_with(machine, place, &[&program]),
            (true, "199990000 -19999\n".into(), vec![])
        );
    }
}

#[test]
fn a_static_runtime_or_a_kernel_without_ptx_gets_one_line_with_the_mend() {
    use Toolkit::*;
    let machine = Machine::new(1);
    for (toolkit, flags, mend, obstacle) in [
        (Cuda12, "-arch=sm_90 -cudart static", "-cudart shared", "StaticRuntime"),
        (Cuda13, "-arch=sm_90 -cudart static", "-cudart shared", "StaticRuntime"),
        (
            Cuda13,
            "-arch=sm_90 -rdc=true -cudart shared",
            "-arch=sm_90` does, and without -rdc",
            "NoPtx",
        ),
        (Cuda13, "-arch=sm_100 -cudart shared", "code=compute_90", "NoPtx"),
    ] {
        let program = program(&machine, toolkit, "program.cu", flags);
        let (passed, out, said) = ending(&machine, &[&program]);
        assert!(!passed && out.contains("cudaError"), "{flags}: {out}");
        assert!(said.len() == 1 && said[0].contains(mend), "{flags}: {said:?}");
        assert_eq!(obstacles(&program), [obstacle], "{flags}");
    }
}

#[test]
fn each_feature_that_cannot_be_contained_gets_one_line_with_the_cause_and_the_mend() {
    let refusals = [
        ("tensor_map", "has no tensor maps (TMA)", "use plain loads"),
        ("bulk_copy", "is a bulk copy", "compile for sm_80"),
        ("cluster_kernel", "belongs to clusters", "launch plain blocks"),
        ("cluster_launch", "has no clusters", "launch plain blocks"),
        ("texture_object", "it is for textures", "use linear memory"),
        ("texture_kernel", "from a texture", "use a plain pointer"),
        ("device_malloc", "malloc has no body", "allocate on the host"),
        ("recursion", "is recursive", "use a loop"),
        ("managed_memory", "has no managed memory", "allocate on the device"),
        ("managed_variable", "is managed", "use a __device__ variable"),
        ("mapped_memory", "has no host memory that kernels reach", "allocate on the device"),
        ("pinned_argument", "passing host memory to fill", "allocate on the device"),
        ("constant_argument", "passing a constant's address to fill", "make it __device__"),
        ("large_frame", "bytes of local memory", "in global or shared memory"),
    ];
    let machine = Machine::new(1);
    for toolkit in Toolkit::ALL {
        let program = program(&machine, toolkit, "refused.cu", "-cudart shared -arch=sm_90");
        assert_eq!(cases(&machine, &program), refusals.map(|(case, ..)| case));
        for (case, cause, mend) in refusals {
            let (passed, out, said) = ending(&machine, &[&program, Path::new(case)]);
            assert!(passed && out == "passed\n" && said.len() == 1, "{case}: {said:?}");
            assert!(said[0].contains(cause) && said[0].contains(mend), "{said:?}");
        }
        assert_eq!(obstacles(&program), ["RefusedCall", "RefusedCall", "NotContained"]);
    }
}

#[test]
fn cuda_bindings_runs_nvrtcs_kernel_and_nvidia_ml_py_sees_the_share() {
    let (machine, client) = (Machine::new(1), Path::new(SOURCES).join("client.py"));
    let ending = ending(&machine, &[&tool("venv/bin/python"), &client]);
    assert_eq!(ending, (true, "passed\n".into(), vec![]));
}

#[test]
fn the_simulators_python_clients_work_unchanged() {
    let (machine, clients) = (Machine::new(1), workspace().join("crates/sim-cuda/tests/driver"));
    for scenario in ["compute", "built_graph", "churn"] {
        let mut run = machine.run("--isolation sandbox --memory 4Gi");
        let run = run.arg(tool("venv/bin/python")).arg(clients.join("clients.py")).arg(scenario);
        let done = run.output().unwrap();
        assert!(done.status.success(), "{scenario}: {}", String::from_utf8_lossy(&done.stderr));
    }
}

#[test]
fn the_faulty_kernels_are_ptx_that_a_gpu_would_run() {
    let listed = kernels::AIMED.iter().chain(kernels::FAULTING).map(|faulty| faulty.body);
    for body in listed.chain([kernels::SPINS, kernels::DOZES, kernels::HANGS, kernels::TELLS]) {
        let source = file_of(kernels::ptx("faulty", body).as_bytes());
        let (mut ptxas, cubin) = (Toolkit::Cuda13.program("ptxas"), file_of(b""));
        output(ptxas.args(["-arch=sm_90", "-o"]).args([cubin.path(), source.path()]));
    }
}
