use gpushare_testkit::{Toolkit, output};

use super::*;

const CASES: [(&str, &[u64], &str); 13] = [
    ("saxpy", &[A, B, 9], "r0 w1 rC"),
    ("optional", &[0, B, 9], "w1"),
    ("gather", &[A, B, C, 9], "r0 r1 w2"),
    ("bytes", &[A, B, 9], "r0 w1"),
    ("sparse", &[A, B, C], "r0 r1 w2"),
    ("structures", &[1, 1f64.to_bits(), A, 1, 1f64.to_bits(), C], "r0 w2"),
    ("indexed", &[A, 0, C], "w0 w2"),
    ("count", &[B], "r1 wV"),
    ("calls", &[A, B, C], "r0 w1"),
    ("stored", &[A], ALL),
    ("stored_bytes", &[A, 9], ALL),
    ("walk", &[A], ALL),
    ("shuffled", &[A], ALL),
];

fn compiled(toolkit: Toolkit, flags: &[&str]) -> String {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reach/kernels.cu");
    let ptx = tempfile::NamedTempFile::new().unwrap();
    output(toolkit.nvcc().args(flags).args(["-ptx", source, "-o"]).arg(ptx.path()));
    std::fs::read_to_string(ptx.path()).unwrap()
}

#[test]
fn what_nvcc_emits_is_followed_exactly() {
    for (toolkit, target) in [(Toolkit::Cuda12, "-arch=sm_80"), (Toolkit::Cuda13, "-arch=sm_100")] {
        let ptx = compiled(toolkit, &[target]);
        for (kernel, arguments, expected) in CASES {
            assert_eq!(touched(&ptx, kernel, arguments), expected, "{kernel} by {toolkit:?}");
        }
    }
}

#[test]
fn a_build_for_debugging_is_followed_exactly_or_not_at_all() {
    let ptx = compiled(Toolkit::Cuda13, &["-arch=sm_90", "-G"]);
    for (kernel, arguments, expected) in CASES {
        let found = touched(&ptx, kernel, arguments);
        assert!(found == expected || found == ALL, "{kernel}: {found}");
    }
}
