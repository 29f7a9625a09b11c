//! Cases that need a shell on the nodes, which only the local cluster gives.

mod broker;
mod chart_values;
mod faults;
mod health;
mod leaks;
mod lifecycle;
mod monitoring;
mod moves;
mod node_driver;
mod node_state;
mod prometheus;
mod python;
mod release;

const NODES: [&str; 2] = ["node1", "node2"];
