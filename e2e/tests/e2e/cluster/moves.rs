//! A sandbox changes GPUs while it computes: when asked, off a cordon, and to make room.

use gpushare_e2e::manifest::{self, gated_pod, pod};
use gpushare_e2e::{GIB, Namespace, Pod, eventually, get, kubectl};
use serde_json::{Value, json};

use super::cli;
use super::device_plugin::{items, text};
use super::gpus::{GpuNode, await_event, gpu_of};
use super::preemption::priority_class;
use super::sandbox::share;
use super::workload::{self, COMPUTE, assert_computing};

/// On the first node with several GPUs, of which all but two are cordoned until this is dropped.
pub struct Pair {
    pub node: GpuNode,
    pub uuids: [String; 2],
}

impl Pair {
    pub fn find() -> Self {
        let node = GpuNode::with_several_gpus();
        let pair = Self { uuids: [0, 1].map(|n| text(&node.gpus[n]["uuid"]).into()), node };
        pair.cordon(&[]);
        pair
    }

    pub fn other(&self, gpu: &str) -> &str {
        &self.uuids[usize::from(self.uuids[0] == gpu)]
    }

    fn cordon(&self, gpus: &[&str]) {
        let rest = self.node.gpus[2..].iter().map(|gpu| text(&gpu["uuid"]));
        let gpus = Vec::from_iter(rest.chain(gpus.iter().copied())).join(",");
        let annotation = format!("gpushare.dev/cordon={gpus}");
        kubectl(&["annotate", "--overwrite", "gpunode", &self.node.name, &annotation], "")
            .success();
    }

    fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(what, || {
            let node = get(&["gpunode", &self.node.name]);
            holds(&node).then_some(()).ok_or(node["status"].to_string())
        });
    }

    /// Waits until the GpuNode shows so many GiB on `gpu` and on the other, and has no word on any pod.
    pub fn await_granted(&self, gpu: &str, gibibytes: [u64; 2]) {
        self.await_status("the GpuNode to follow", |node| {
            let granted = |uuid: &str| {
                let mut gpus = node["status"]["gpus"].as_array()?.iter();
                Some(gpus.find(|it| it["uuid"] == uuid)?["grantedBytes"].as_u64()? / GIB)
            };
            [gpu, self.other(gpu)].map(granted) == gibibytes.map(Some)
                && node["spec"]["pods"].is_null()
        });
    }

    fn await_drained(&self, status: &str, words: &str) {
        self.await_status("the condition Drained", |node| {
            let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|it| {
                it["type"] == "Drained"
                    && it["status"] == status
                    && text(&it["message"]).contains(words)
            })
        });
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        kubectl(&["annotate", "gpunode", &self.node.name, "gpushare.dev/cordon-"], "");
    }
}

fn sized(name: &str, gibibytes: u64) -> Value {
    share(name, json!({"memory": format!("{gibibytes}Gi"), "compute": {"limitPercent": 20}}))
}

pub fn await_gpu(pod: &Pod, gpu: &str) {
    eventually(&format!("{} to be on {gpu}", pod.name), || {
        let annotations = pod.get()["metadata"]["annotations"].take();
        (gpu_of(pod) == gpu).then_some(()).ok_or(annotations.to_string())
    });
}

#[test]
fn a_busy_sandbox_moves_when_asked_off_a_cordon_and_in_place_of_a_preemption() {
    let (namespace, pair) = (Namespace::exclusive("moves"), Pair::find());
    let on_node = |name, share, script| pair.node.pin(pod(name, share, script));
    let most = pair.node.gibibytes() - 2;
    namespace.apply(&[
        sized("small", 2),
        sized("larger", 3),
        sized("most", most),
        on_node("busy", "small", COMPUTE),
    ]);
    let busy = namespace.pod("busy");
    assert_computing(&busy);
    let first = &*gpu_of(&busy);
    let second = pair.other(first);

    let said = cli::run(&namespace, &format!("move busy --to {second}")).success();
    assert!(said.contains("was copied") && gpu_of(&busy) == second, "{said}");
    pair.await_granted(second, [2, 0]);
    assert_computing(&busy);

    namespace.apply(&[on_node("filler", "most", "sleep inf")]);
    assert_eq!(gpu_of(&namespace.pod("filler")), first);
    let complaint = cli::run(&namespace, &format!("move busy --to {first}")).failure();
    assert!(complaint.contains("has too little memory free"), "{complaint}");
    pair.cordon(&[second]);
    pair.await_drained("False", "/busy: no other GPU takes it");
    assert!(cli::doctor(&namespace).1.contains("/busy: no other GPU takes it"));
    namespace.apply(&[on_node("late", "larger", "sleep inf")]);
    let reason = namespace.pod("late").unschedulable();
    assert!(reason.contains("free of a cordon"), "{reason}");
    namespace.kubectl(&["delete", "pod", "filler", "--now"]).success();
    await_gpu(&busy, first);
    pair.await_drained("True", "no pod is left");
    await_gpu(&namespace.pod("late"), first);

    pair.cordon(&[]);
    pair.await_status("the cordon to be lifted", |node| {
        let index = &pair.node.gpus[usize::from(second == pair.uuids[1])]["index"];
        !node["status"].to_string().contains(&format!("GPU {index}"))
    });
    namespace
        .kubectl(&["annotate", "pod", "late", &format!("gpushare.dev/move={second}")])
        .success();
    pair.await_granted(first, [2, 3]);
    let mut urgent = on_node("urgent", "most", "sleep inf");
    urgent["spec"]["priorityClassName"] = priority_class(1)["metadata"]["name"].take();
    namespace.apply(&[priority_class(1), urgent]);
    assert_eq!((&*gpu_of(&namespace.pod("urgent")), &*gpu_of(&busy)), (first, second));
    pair.await_granted(first, [most, 5]);
    assert_computing(&busy);
    let events = namespace.kubectl(&["events"]).success();
    for words in ["as was asked", "is cordoned", "to make room for a waiting pod", "GpuMoveRefused"]
    {
        assert!(events.contains(words) && !events.contains("Preempted"), "{events}");
    }
    kubectl(&["delete", "priorityclasses", "--selector=gpushare-e2e"], "").success();
}

#[test]
fn a_virtual_gpu_holds_two_gpus_and_its_program_sees_one() {
    let (namespace, pair) = (Namespace::exclusive("multi-gpu"), Pair::find());
    let spec = json!({"gpus": 2, "sandbox": {"multiGpu": true, "devicePolicy": "RoundRobin"}});
    namespace.apply(&[share("wide", spec), pair.node.pin(pod("wide", "wide", "sleep inf"))]);
    let wide = namespace.pod("wide");
    wide.running();
    assert_eq!(workload::info(&wide)["cuda_total"], GIB);
    assert_eq!(wide.exec("saxpy").success(), "4096 of 4096 right, on a GPU of 1024 MiB\n");
    pair.await_granted(&pair.uuids[0], [1, 1]);
}

#[test]
fn an_elastic_sandbox_borrows_an_idle_gpu_and_has_left_it_once_that_is_drained() {
    let (namespace, pair) = (Namespace::exclusive("elastic"), Pair::find());
    let spec = json!({"sandbox": {"multiGpu": true, "elastic": true}});
    namespace.apply(&[share("eager", spec), pair.node.pin(pod("eager", "eager", COMPUTE))]);
    let eager = namespace.pod("eager");
    assert_computing(&eager);
    let idle = pair.other(&gpu_of(&eager));
    let has_loan = || {
        let top: Value =
            serde_json::from_str(&cli::run(&namespace, "top -o json").success()).unwrap();
        items(&top).iter().any(|it| it["borrowed"] == true && it["gpuUuid"] == idle)
    };
    eventually("a loan", || has_loan().then_some(()).ok_or(String::new()));
    pair.await_granted(idle, [0, 1]);
    pair.cordon(&[idle]);
    let index = &pair.node.gpus[usize::from(idle == pair.uuids[1])]["index"];
    pair.await_drained("True", &format!("GPU {index}"));
    assert!(!has_loan());
    pair.cordon(&[]);
    eventually("a new loan", || has_loan().then_some(()).ok_or(String::new()));
    assert_computing(&eager);
}

#[test]
fn only_an_administrator_may_ask_for_a_move_and_only_of_a_sandbox() {
    let namespace = Namespace::new("move-rights");
    let mut copy = gated_pod("copy", "s");
    copy["metadata"]["annotations"] =
        json!({"gpushare.dev/move": "cpu", "gpushare.dev/move-status": "x"});
    namespace.apply(&[
        manifest::share("s", json!({"memory": "1Gi"})),
        pod("p", "s", "sleep inf"),
        copy,
    ]);
    assert!(
        !namespace.pod("copy").get()["metadata"]["annotations"]["gpushare.dev/move"].is_string()
    );
    namespace
        .kubectl(&["create", "rolebinding", "owner", "--clusterrole=admin", "--user=owner"])
        .success();
    gpu_of(&namespace.pod("p"));
    eventually("the owner to be refused by the policy", || {
        let complaint = cli::run(&namespace, "move p --to 0 --as owner").failure();
        complaint.contains("ask an administrator").then_some(()).ok_or(complaint)
    });
    let complaint =
        namespace.kubectl(&["annotate", "pod", "p", "gpushare.dev/move-status=x"]).failure();
    assert!(complaint.contains("cannot be added, changed or removed"), "{complaint}");
    let pad = |key| {
        namespace.kubectl(&["annotate", "pod", "p", &format!("{key}={}", "x".repeat(121 << 10))])
    };
    pad("first").success();
    let complaint = pad("second").failure();
    assert!(complaint.contains("annotations may come to 240 KiB"), "{complaint}");
    let complaint = cli::run(&namespace, "move p --to 0").failure();
    assert!(complaint.contains("only a sandbox can move"), "{complaint}");
    await_event(&namespace, "p", "GpuMoveRefused");
}
