//! A move that fails, one that outlasts those who began it, and the CPU.

use gpushare_e2e::manifest::pod;
use gpushare_e2e::{Namespace, eventually, get, kubectl};
use serde_json::json;

use super::health::restart_plugin;
use super::release::{SYSTEM, await_brokers, leader};
use crate::cluster::cli;
use crate::cluster::device_plugin::text;
use crate::cluster::gpus::{await_event, gpu_of};
use crate::cluster::moves::{Pair, await_gpu};
use crate::cluster::resize::await_total;
use crate::cluster::sandbox::share;
use crate::cluster::workload::{COMPUTE, assert_computing};

#[test]
fn a_sandbox_computes_through_a_failed_move_restarts_in_the_midst_of_one_and_the_cpu() {
    let (namespace, pair) = (Namespace::exclusive("move-faults"), Pair::find());
    let node = &*pair.node.name;
    await_brokers();
    let sized =
        |memory: &str| share("s", json!({"memory": memory, "sandbox": {"kernelTimeout": "60s"}}));
    namespace.apply(&[sized("2Gi"), pair.node.pin(pod("busy", "s", COMPUTE))]);
    let busy = namespace.pod("busy");
    assert_computing(&busy);
    let first = &*gpu_of(&busy);
    let second = pair.other(first);

    // The broker moves no sandbox that holds more than its quota.
    let hoard = "gpushare-workload allocate 1Gi --hold-seconds 3600 >/dev/shm/held 2>&1 </dev/null & \
                 until grep -q ok /dev/shm/held; do sleep 0.1; done; echo $!";
    let hoarder = busy.exec(hoard).success();
    namespace.apply(&[sized("1Gi")]);
    await_total(&busy, 1);
    let complaint = cli::run(&namespace, &format!("move busy --to {second}")).failure();
    assert!(complaint.contains("it stays on GPU") && complaint.contains("quota"), "{complaint}");
    await_event(&namespace, "busy", "GpuMoveFailed");
    pair.await_granted(first, [2, 0]);
    assert_computing(&busy);
    busy.exec(&format!("kill {hoarder}")).success();
    pair.await_granted(first, [1, 0]);

    // A move waits for the kernels that are running.
    let delayer =
        busy.exec("saxpy endless >/dev/null 2>&1 </dev/null & sleep 2; echo $!").success();
    namespace
        .kubectl(&["annotate", "pod", "busy", &format!("gpushare.dev/move={second}")])
        .success();
    eventually("the operator to take up the ask", || {
        let ask = busy.get()["metadata"]["annotations"]["gpushare.dev/move"].take();
        ask.is_null().then_some(()).ok_or(ask.to_string())
    });
    let leader = leader().unwrap()["metadata"]["name"].take();
    kubectl(&["delete", "pod", text(&leader), SYSTEM, "--wait=false"], "").success();
    restart_plugin(node);
    busy.exec(&format!("kill {delayer}"));
    await_gpu(&busy, second);
    pair.await_granted(second, [1, 0]);
    assert_computing(&busy);

    await_brokers();
    cli::run(&namespace, "move busy --to cpu").success();
    pair.await_granted(first, [0, 0]);
    assert_eq!(get(&["gpunode", node])["status"]["cpuGrantedBytes"], 1 << 30);
    assert_computing(&busy);
    cli::run(&namespace, &format!("move busy --to {first}")).success();
    pair.await_granted(first, [1, 0]);
    assert_computing(&busy);
}
