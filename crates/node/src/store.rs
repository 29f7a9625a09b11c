//! What survives a restart of the daemon:
//!
//! ```text
//! lock                       held while a daemon runs
//! tenants/NAME/grant.json    {"version": 1, "gpus": [..], "memory": BYTES, "compute": {..}}
//! tenants/NAME/share/        the tenant's directory, the only part that it sees
//! ```

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gpushare_broker_api::Moved;
use gpushare_units::{GpuUuid, Grant};
use serde::{Deserialize, Serialize};

use crate::error::Doing;
use crate::{Error, Result};

/// Version 2 added `bounds`, version 3 `sandbox`, and version 4 the CPU, `multiGpu` and `moving`, which
/// an older daemon must not ignore. A record is written in the first that can hold it.
const FORMATS: RangeInclusive<u32> = 1..=4;
const TENANTS: &str = "tenants";
const GRANT: &str = "grant.json";

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    version: u32,
    #[serde(flatten)]
    record: R,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub grant: Grant,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moving: Option<Intent>,
}

/// A move that has begun, and after which both devices may hold something.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Intent {
    pub from: GpuUuid,
    pub to: GpuUuid,
    /// Once it has arrived. The grant then names `to`, and until then `from`.
    pub moved: Option<Moved>,
}

impl From<Grant> for Record {
    fn from(grant: Grant) -> Self {
        Self { grant, moving: None }
    }
}

impl Record {
    fn version(&self) -> u32 {
        let Self { grant, moving } = self;
        let is_on_cpu = grant.gpus.contains(&GpuUuid::CPU);
        match (grant.sandbox, grant.bounds.is_none()) {
            (None, true) => 1,
            (None, false) => 2,
            _ if moving.is_some() || is_on_cpu || grant.multi_gpu().is_some() => 4,
            _ => 3,
        }
    }
}

#[derive(Deserialize)]
struct Unread {}

pub struct Store {
    tenants: PathBuf,
    _lock: File,
}

/// Whether a tenant has a folder, even one whose grant cannot be read.
pub fn holds(state_dir: &Path, name: &str) -> bool {
    state_dir.join(TENANTS).join(name).try_exists().unwrap_or(true)
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self> {
        let tenants = state_dir.join(TENANTS);
        fs::create_dir_all(&tenants).doing("create", &tenants)?;
        let path = state_dir.join("lock");
        let lock = File::create(&path).doing("create", &path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::InUse(state_dir.into())),
            locked => locked.doing("lock", &path).map(|()| Self { tenants, _lock: lock }),
        }
    }

    pub fn directory(&self, name: &str) -> PathBuf {
        self.tenants.join(name).join("share")
    }

    /// Every tenant with a folder, whether or not its grant can be read.
    pub fn names(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.tenants).doing("list", &self.tenants)?;
        Ok(entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
    }

    pub fn read(&self, name: &str) -> Result<Record> {
        let path = self.tenants.join(name).join(GRANT);
        let text = fs::read(&path).doing("read", &path)?;
        // The version comes first, since a later format may have other fields.
        let Stored { version, record: Unread {} } =
            serde_json::from_slice(&text).doing("read", &path)?;
        if !FORMATS.contains(&version) {
            let newer = format!("its format is version {version}, from a newer gpushare");
            return Err(io::Error::other(newer)).doing("read", &path);
        }
        serde_json::from_slice(&text).doing("read", &path)
    }

    pub fn write(&self, name: &str, record: &Record) -> Result<()> {
        let directory = self.directory(name);
        fs::create_dir_all(&directory).doing("create", &directory)?;
        // A pod runs as any user, whatever our umask.
        fs::set_permissions(&directory, Permissions::from_mode(0o755))
            .doing("open up", &directory)?;
        let path = self.tenants.join(name).join(GRANT);
        let stored = Stored { version: record.version(), record };
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&stored).doing("write", &path)?)
            .doing("write", &draft)?;
        fs::rename(&draft, &path).doing("replace", &path)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.tenants.join(name);
        match fs::remove_dir_all(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.doing("remove", &path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_format_is_named_and_left_alone() {
        let state = tempfile::tempdir().unwrap();
        let store = Store::open(state.path()).unwrap();
        fs::create_dir_all(store.directory("a")).unwrap();
        fs::write(store.tenants.join("a").join(GRANT), r#"{"version":5,"shares":[]}"#).unwrap();
        let error = store.read("a").err().unwrap().to_string();
        assert!(error.ends_with("version 5, from a newer gpushare"), "{error}");
        assert_eq!(store.names().unwrap(), ["a"]);
    }
}
