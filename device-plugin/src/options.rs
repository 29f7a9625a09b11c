//! The command line.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, Parser, value_parser};
use gpushare_api::Sandboxes;
use gpushare_units::Bytes;

/// gpushare's device plugin: gives each pod on this node the share of a GPU that it was granted.
#[derive(Parser)]
#[command(name = "gpushare-device-plugin", version)]
pub enum Command {
    /// Serve this node's kubelet
    Serve(Options),
    /// Succeed if the plugin in this pod is ready, or print why it is not
    Probe {
        /// Ask only whether it is alive
        #[arg(long)]
        alive: bool,
    },
}

#[derive(Args)]
pub struct Options {
    /// The name of this node in the cluster
    #[arg(long, value_name = "NAME")]
    pub node_name: String,

    /// How many pods may share one GPU
    #[arg(long, value_name = "COUNT", default_value_t = 48)]
    #[arg(value_parser = value_parser!(u32).range(1..=1000))]
    pub slots_per_gpu: u32,

    /// The kubelet's directory, which holds device-plugins/
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet", value_parser = absolute())]
    pub kubelet_dir: PathBuf,

    /// Where the container runtime reads CDI specs
    #[arg(long, value_name = "DIR", default_value = "/var/run/cdi", value_parser = absolute())]
    pub cdi_dir: PathBuf,

    /// Where the shims and the pods' directories are kept; the same path here and on the node
    #[arg(long, value_name = "DIR", default_value = "/var/lib/gpushare", value_parser = absolute())]
    pub state_dir: PathBuf,

    /// Where this process sees the node's root file system
    #[arg(long, value_name = "DIR", default_value = "/", value_parser = absolute())]
    pub host_root: PathBuf,

    /// Where NVIDIA's driver is installed on a node that has no NVIDIA CDI spec
    /// [default: /, /run/nvidia/driver or /home/kubernetes/bin/nvidia]
    #[arg(long, value_name = "DIR", value_parser = absolute())]
    pub driver_root: Option<PathBuf>,

    /// Serve simulated GPUs in place of the node's own
    #[arg(long, value_name = "MODEL[:COUNT]", conflicts_with = "driver_root")]
    pub simulate: Option<gpushare_sim::Spec>,

    /// Give a broker's pod the driver, and take sandboxes while it runs
    #[arg(long)]
    sandboxes: bool,

    /// Let sandboxes and other pods be on one GPU at once
    #[arg(long, requires = "sandboxes")]
    mix_isolations: bool,

    /// Let sandboxes be moved to the node's CPUs, where they may hold this much memory in all
    #[arg(long, value_name = "SIZE", requires = "sandboxes", value_parser = Bytes::parse_quota)]
    pub cpu_memory: Option<Bytes>,
}

impl Options {
    pub fn sandboxes(&self) -> Option<Sandboxes> {
        self.sandboxes.then_some(if self.mix_isolations {
            Sandboxes::Mixed
        } else {
            Sandboxes::Apart
        })
    }
}

fn absolute() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.is_absolute() {
        true => Ok(path),
        false => Err("write an absolute path, starting with /"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bad_flag_is_named_with_what_it_accepts() {
        for (flags, message) in [
            ("--slots-per-gpu=0", "'--slots-per-gpu <COUNT>': 0 is not in 1..=1000"),
            ("--slots-per-gpu=1001", "'--slots-per-gpu <COUNT>': 1001 is not in 1..=1000"),
            ("--state-dir=state", "'--state-dir <DIR>': write an absolute path"),
            ("--driver-root=nvidia", "'--driver-root <DIR>': write an absolute path"),
            ("--sandboxes --cpu-memory=4096", "'--cpu-memory <SIZE>': 4096 has no unit"),
            ("--simulate=h100 --driver-root=/", "cannot be used with '--driver-root <DIR>'"),
        ] {
            let line = format!("plugin serve --node-name=a {flags}");
            let error = Command::try_parse_from(line.split(' ')).err().unwrap().to_string();
            assert!(error.contains(message), "{flags}: {error}");
        }
    }
}
