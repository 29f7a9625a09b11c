//! The checks of what NVIDIA's driver does, in a sandbox.

use gpushare_testkit::{built, output};

use super::*;

/// The checks that fail by design, by words of what they say.
const DIFFERENCES: &[(&str, &[&str])] = &[
    // A context takes no memory, and allocations are not rounded to pages.
    ("0B, against", &["context-cost"]),
    ("[0, 0] MiB", &["primary-context"]),
    ("took [1, 2, 2, 33] MiB", &["allocation-rounding"]),
    ("[33, 0, 33, 33, 0] MiB", &["pool-reserve"]),
    ("with 0 reserved", &["driver-reserve"]),
    // Its queue is longer, and fewer of its streams run at once.
    ("blocked: false; 4096 of 4096", &["queue-is-bounded"]),
    ("kernel spin ran for over", &["streams-overlap"]),
    // While a load waits, so does the copy that would end the kernel.
    ("cuModuleLoadData returned 702", &["loading-waits"]),
    (
        "bytes of stack",
        &[
            "stack-limit",
            "printf-is-whole",
            "brokers-context-fits",
            "first-launch-does-not-wait",
            "urgent-copies-pass-full-queues",
        ],
    ),
    ("no textures, surfaces or arrays", &["array-memory"]),
    ("no host memory that kernels reach", &["registration-ends-with-context"]),
    ("graphs cannot allocate", &["graph-memory"]),
    (
        "no virtual memory management",
        &[
            "mapped-memory-lifetime",
            "mappings-are-whole",
            "mappings-alias",
            "mappings-need-access",
            "unmapped-addresses-fault",
            "mappings-outlive-contexts",
            "mappings-need-peer-copies",
            "mappings-refuse-sync-memops",
            "mapping-does-not-wait",
            "exports-are-asked-for",
            "exports-cross-processes",
            "imports-keep-memory",
            "imports-need-a-visible-gpu",
            "imports-cross-links",
            "links-are-faster",
        ],
    ),
    (
        "is not supported in a sandbox",
        &[
            "nvml-follows-memory",
            "nvml-omits-managed",
            "nvml-lists-processes",
            "nvml-total-covers-processes",
            "nvml-hears-xids",
            "utilisation-is-late",
        ],
    ),
];

#[test]
fn a_sandbox_behaves_as_the_driver_does_but_for_the_listed_differences() {
    let program = built(&["gpushare-conformance"]).join("gpushare-conformance");
    let (machine, mut surprises) = (Machine::new(1), String::new());
    for check in output(std::process::Command::new(&program).arg("--list")).lines() {
        let mut run = machine.run("--isolation sandbox --memory 2Gi");
        let done = run.arg(&program).arg(check).output().unwrap();
        let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
        let is_expected = match DIFFERENCES.iter().find(|(_, checks)| checks.contains(&check)) {
            Some((words, _)) => !done.status.success() && said.contains(words),
            None => done.status.success(),
        };
        if !is_expected {
            surprises += &said;
        }
    }
    assert!(surprises.is_empty(), "{surprises}");
}
