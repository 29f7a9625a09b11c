//! A node on which something is wrong: a GPU, a library, or another plugin.

use gpushare_e2e::manifest::{pod, share};
use gpushare_e2e::{Namespace, eventually, get, kubectl, on_node};
use serde_json::{Value, json};

use super::release::await_brokers;
use crate::cluster::audit::{WITHIN_GRANT, told};
use crate::cluster::cli::doctor;
use crate::cluster::device_plugin::{pinned, plugins_on, text, wait_for_plugin};
use crate::cluster::workload::{self, COMPUTE, assert_computing};

const NODE: &str = "node2";
const STATE: &str = "/var/lib/gpushare";
const GPU_HEALTHY: &str = "gpushare.dev/GpuHealthy";

/// Leaves the node sound for the next test, however this one ends.
struct Mend;

impl Drop for Mend {
    fn drop(&mut self) {
        on_node(
            NODE,
            &format!("cd {STATE}; rm -f simulated/*.events gpus/*.xid lib/old-*; chmod 555 lib/*"),
        );
        advertise(Value::Null);
        faults_become([None, None]);
    }
}

fn befall_both_gpus(lines: &str) {
    on_node(NODE, &format!("printf '{lines}\\n' | tee -a {STATE}/simulated/simgpu0.events {STATE}/simulated/simgpu1.events")).success();
}

/// The kubelet keeps what it is told of a resource that no plugin has registered.
fn advertise(count: Value) {
    let resource = json!({"nvidia.com/gpu": count});
    let patch = json!({"status": {"capacity": resource, "allocatable": resource}}).to_string();
    kubectl(
        &["patch", "node", NODE, "--subresource=status", "--type=merge", "--patch", &patch],
        "",
    )
    .success();
}

fn faults_become(wanted: [Option<&str>; 2]) {
    eventually(&format!("the faults {wanted:?}"), || {
        let gpus = get(&["gpunode", NODE])["spec"]["gpus"].take();
        let faults = [0, 1].map(|gpu| gpus[gpu]["fault"]["reason"].as_str());
        (faults == wanted).then_some(()).ok_or_else(|| gpus.to_string())
    });
}

fn slots_become(wanted: &str) {
    eventually(&format!("{wanted} slots"), || {
        let slots = get(&["node", NODE])["status"]["allocatable"]["gpushare.dev/slots"].take();
        (slots == wanted).then_some(()).ok_or_else(|| slots.to_string())
    });
}

pub fn restart_plugin(node: &str) {
    let plugin = &plugins_on(node)[0]["metadata"];
    kubectl(&["delete", "pod", text(&plugin["name"]), "-n", text(&plugin["namespace"])], "")
        .success();
    wait_for_plugin(node);
    let plugin = &plugins_on(node)[0];
    let probe =
        plugin["spec"]["containers"][0]["livenessProbe"]["exec"]["command"].as_array().unwrap();
    let exec = [
        "exec",
        text(&plugin["metadata"]["name"]),
        "-n",
        text(&plugin["metadata"]["namespace"]),
        "--",
    ];
    kubectl(&Vec::from_iter(exec.into_iter().chain(probe.iter().map(text))), "").success();
}

fn on_the_node(name: &str, script: &str) -> Value {
    pinned(pod(name, "share", script), NODE)
}

#[test]
fn a_fatal_xid_stops_placement_and_is_told_to_pods_until_the_gpu_is_reset() {
    let namespace = Namespace::exclusive("xid");
    namespace
        .apply(&[share("share", json!({"memory": "2Gi"})), on_the_node("running", "sleep inf")]);
    let (running, waiting, _mend) = (namespace.pod("running"), namespace.pod("waiting"), Mend);
    running.running();
    assert_eq!(get(&["gpunode", NODE])["spec"]["gpus"][0]["links"], json!([1]));

    befall_both_gpus(r"xid 31\nxid 95\nneeds-reset");
    faults_become([Some("Xid"); 2]);
    assert!(told(&running, GPU_HEALTHY, "Xid").contains("Xid 95"));
    namespace.apply(&[on_the_node("waiting", "sleep inf")]);
    waiting.unschedulable();

    // A new plugin finds all as it was, so it only offers sandboxes again, which its predecessor
    // withdrew. It does tidy up after that one.
    await_brokers();
    let generation = || get(&["gpunode", NODE])["metadata"]["generation"].as_u64().unwrap();
    let before = generation();
    on_node(NODE, &format!("touch {STATE}/lib/old-shim.so")).success();
    restart_plugin(NODE);
    await_brokers();
    assert_eq!(generation(), before + 2);
    on_node(NODE, &format!("test ! -e {STATE}/lib/old-shim.so")).success();
    waiting.unschedulable();

    befall_both_gpus("reset");
    told(&running, GPU_HEALTHY, "GpuRecovered");
    waiting.running();
}

#[test]
fn no_slot_is_free_beside_another_plugin_and_running_pods_outlive_a_kubelets_restart() {
    let namespace = Namespace::exclusive("other-plugin");
    // A restarted kubelet admits a container that has finished only if its slot is healthy.
    let mut busy = on_the_node("busy", COMPUTE);
    let mut init = busy["spec"]["containers"][0].clone();
    (init["name"], init["command"]) = (json!("init"), json!(["gpushare-workload", "info"]));
    busy["spec"]["initContainers"] = json!([init]);
    busy["metadata"]["annotations"] = json!({"gpushare.dev/containers": "init,main"});
    namespace.apply(&[share("share", json!({"memory": "2Gi"})), busy]);
    let (busy, waiting, _mend) = (namespace.pod("busy"), namespace.pod("waiting"), Mend);
    busy.running();

    advertise(json!("2"));
    faults_become([Some("OtherPlugin"); 2]);
    let (status, said) = doctor(&namespace);
    assert!(
        status == 1 && said.contains(&format!("FAIL  OtherPlugin: on {NODE}, another")),
        "{said}"
    );
    namespace.apply(&[on_the_node("waiting", "sleep inf")]);
    waiting.unschedulable();
    slots_become("1");

    let restart = "cd /var/lib/kubelet/device-plugins && touch -d -1second /tmp/killed && \
                   kill $(cat /run/kubelet.pid) && \
                   timeout 100 sh -c 'until [ gpushare.sock -nt /tmp/killed ]; do sleep 1; done'";
    on_node(NODE, restart).success();
    assert_computing(&busy);
    advertise(Value::Null);
    waiting.running();
    assert_computing(&busy);
}

#[test]
fn a_pod_that_cannot_read_the_shim_is_reported() {
    let namespace = Namespace::exclusive("unreadable");
    // As an image that brings a driver of its own would find that.
    let script =
        "LD_LIBRARY_PATH=/.gpushare/driver exec gpushare-workload allocate 1Gi --hold-seconds 3600";
    let _mend = Mend;
    on_node(NODE, &format!("chmod 500 {STATE}/lib/*shim*")).success();
    namespace.apply(&[share("share", json!({"memory": "2Gi"})), on_the_node("pod", script)]);
    let pod = namespace.pod("pod");

    told(&pod, WITHIN_GRANT, "NotEnforced");
    let log = pod.logs();
    assert!(log.contains("cannot be preloaded") && workload::allocations(&log) == [true], "{log}");
    pod.delete();
    eventually("the report to go with the pod", || {
        let reports = get(&["gpunode", NODE])["spec"]["pods"].take();
        reports.is_null().then_some(()).ok_or_else(|| reports.to_string())
    });
}
