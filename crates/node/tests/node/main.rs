//! The daemon, over the real NVML API on simulated GPUs.

mod audit;
mod broker;
mod grants;
mod health;
mod legs;
mod loans;
mod moves;
mod rig;
mod sandboxes;
mod stand_in;
mod version_1;

use std::path::Path;

use gpushare_node::{Devices, Node, layout};
use gpushare_units::{Bounds, Bytes, Grant};

fn start(state_dir: &Path) -> gpushare_node::Result<Node> {
    start_with(state_dir, "h100:2")
}

fn start_with(state_dir: &Path, gpus: &str) -> gpushare_node::Result<Node> {
    Node::start(state_dir, devices(state_dir, gpus)?)
}

fn devices(state_dir: &Path, gpus: &str) -> gpushare_node::Result<Devices> {
    let built = gpushare_testkit::built(&["gpushare-sim-nvml"]);
    gpushare_sim::create(state_dir, &gpus.parse().unwrap()).unwrap();
    let nvml = state_dir.join(layout::LIBNVML);
    if !nvml.exists() {
        // A copy, since the loader would take a link for the library of another test.
        std::fs::copy(built.join("libgpushare_sim_nvml.so"), &nvml).unwrap();
    }
    Devices::open(&nvml)
}

fn grant(node: &Node, gpus: &[usize], memory: Bytes, compute: &str) -> Grant {
    let gpus = gpus.iter().map(|&gpu| node.gpus()[gpu].uuid).collect();
    Grant { gpus, memory, compute: compute.parse().unwrap(), bounds: Bounds::None, sandbox: None }
}
