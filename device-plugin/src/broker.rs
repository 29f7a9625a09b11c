//! The broker's pod: how it gets the driver without privilege, and whether it runs.
//!
//! It asks the kubelet for a resource of ours, as a tenant asks for slots, and so gets a CDI device.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use gpushare_api::Sandboxes;
use gpushare_broker_api::{DIRECTORY, LOCK};
use gpushare_protocol::Channel;
use gpushare_protocol::layout::POD_DIRECTORY;
use rustix::fs::{Mode, OFlags};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::cdi::{self, Edits, Mount, Name, SpecDir};
use crate::kubelet::{self, BrokerSeat, Slots};
use crate::readiness::Readiness;

/// As in the chart.
const USER: u32 = 65532;
/// In the state directory. The kubelet remembers the name across our restarts and the node's. It is
/// random, since some runtimes give a CDI device to any pod that can name it.
const NAME_FILE: &str = "broker-device";
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// The first of the broker's versions that has moves and the hub.
const MOVES_SINCE: u32 = 2;

/// What a running broker does for the node's GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Service {
    pub sandboxes: Sandboxes,
    pub moves: bool,
}

pub struct Broker {
    name: Name,
    folder: PathBuf,
    sandboxes: Sandboxes,
}

impl Broker {
    /// Makes its folder, and a CDI device of that and the `driver`.
    pub fn prepare(
        state_dir: &Path,
        specs: &SpecDir,
        mut driver: Edits,
        sandboxes: Sandboxes,
    ) -> Result<Self> {
        let folder = state_dir.join(DIRECTORY);
        fs::create_dir_all(&folder)
            .and_then(|()| lchown(&folder, Some(USER), Some(USER)))
            .with_context(|| format!("cannot make {} for the broker", folder.display()))?;
        driver.mount(Mount::writable(&folder, Path::new(POD_DIRECTORY).join(DIRECTORY)));
        let name = lasting_name(&state_dir.join(NAME_FILE))?;
        specs.write_broker(&name, driver)?;
        Ok(Self { name, folder, sandboxes })
    }

    /// What the node's GPUs take now. A socket that is left over refuses the connection.
    pub fn offer(&self) -> Option<Service> {
        Channel::connect(&self.folder).ok()?;
        Some(Service { sandboxes: self.sandboxes, moves: self.version() >= Some(MOVES_SINCE) })
    }

    /// The folder is the broker's, so this follows no link and waits on no pipe.
    fn version(&self) -> Option<u32> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let lock = rustix::fs::open(self.folder.join(LOCK), flags, Mode::empty()).ok()?;
        io::read_to_string(File::from(lock).take(16)).ok()?.parse().ok()
    }

    /// Offers the device to the kubelet, and keeps `offered` up to date. Returns only an error.
    pub async fn keep(
        &self,
        kubelet_dir: &Path,
        offered: &watch::Sender<Option<Service>>,
    ) -> Result<()> {
        let (seat, readiness) = (BrokerSeat(self.name.clone()), Readiness::unasked());
        let (_always, healthy) = watch::channel(Slots::All);
        let follow = async {
            loop {
                sleep(LOOK_AGAIN).await;
                let now = self.offer();
                match offered.send_if_modified(|before| std::mem::replace(before, now) != now) {
                    true if now.is_some() => info!("the broker runs, so the node takes sandboxes"),
                    true => warn!("the broker has gone, so the node takes no new sandboxes"),
                    false => {}
                }
            }
        };
        kubelet::serve(kubelet_dir, 1, healthy, seat, &readiness, follow).await
    }
}

fn lasting_name(file: &Path) -> Result<Name> {
    let kept = fs::read_to_string(file).ok().and_then(|text| Name::from_qualified(&text));
    let name = kept.map_or_else(Name::unused, Ok)?;
    cdi::replace(file, name.qualified().as_bytes())?;
    Ok(name)
}

#[cfg(test)]
mod tests {
    use gpushare_protocol::Listener;

    use super::*;

    #[test]
    fn the_devices_name_outlasts_the_plugin_and_is_no_other_nodes() {
        let dir = tempfile::tempdir().unwrap();
        let [first, again, other] =
            ["a", "a", "b"].map(|node| lasting_name(&dir.path().join(node)).unwrap());
        assert!(first == again && first != other);
    }

    #[test]
    fn sandboxes_are_offered_only_while_a_broker_listens_and_moves_only_if_it_has_them() {
        let dir = tempfile::tempdir().unwrap();
        let (name, folder) = (Name::unused().unwrap(), dir.path().into());
        let broker = Broker { name, folder, sandboxes: Sandboxes::Mixed };
        assert_eq!(broker.offer(), None);
        let listener = Listener::bind(dir.path()).unwrap();
        for (version, moves) in [("2", true), ("", false), ("10", true)] {
            fs::write(dir.path().join(LOCK), version).unwrap();
            assert_eq!(broker.offer(), Some(Service { sandboxes: Sandboxes::Mixed, moves }));
        }
        drop(listener);
        // Another test's child holds it for a moment, between its fork and its exec.
        let has_gone =
            |_| broker.offer().inspect(|_| std::thread::sleep(LOOK_AGAIN / 20)).is_none();
        assert!((0..100).any(has_gone));
    }
}
