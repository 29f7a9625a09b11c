//! Where things are on this machine.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, path};

use anyhow::{Context, Result, ensure};
use gpushare_node::layout::{LIBCUDA, LIBNVML};
use gpushare_units::Bytes;

/// The usual homes of NVIDIA's driver: distributions', WSL's, and a container's.
const DRIVER_FOLDERS: [&str; 5] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/lib64",
];

/// Starts the name of a private daemon's folder in the state directory.
pub const PRIVATE: &str = "private-";

pub fn default_state_dir() -> PathBuf {
    match env::var_os("XDG_RUNTIME_DIR").filter(|folder| !folder.is_empty()) {
        Some(folder) => Path::new(&folder).join("gpushare"),
        None => env::temp_dir().join(format!("gpushare-{}", rustix::process::geteuid().as_raw())),
    }
}

/// Creates the state directory if need be, and returns its full path.
pub fn state_dir(chosen: Option<&Path>) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let directory = path::absolute(chosen.map_or_else(default_state_dir, Path::to_owned))
        .context("--state-dir")?;
    let shown = directory.display();
    ensure!(
        !shown.to_string().contains([' ', ':', ';', '$']),
        "the loader cannot preload from {shown}; choose a --state-dir without spaces, ':', ';' or '$'"
    );
    let mode = if chosen.is_some() { 0o755 } else { 0o700 };
    let made = DirBuilder::new().recursive(true).mode(mode).create(&directory);
    made.with_context(|| format!("cannot create {shown}; choose another --state-dir"))?;
    // Tenants load code from it, and anyone can make a folder in /tmp.
    ensure!(
        chosen.is_some() || fs::symlink_metadata(&directory)?.uid() == user,
        "{shown} belongs to another user; choose another --state-dir"
    );
    Ok(directory)
}

pub fn memory() -> Bytes {
    let machine = rustix::system::sysinfo();
    Bytes(machine.totalram.saturating_mul(machine.mem_unit.into()))
}

/// The folder that holds the driver's libcuda and NVML.
pub fn driver() -> Result<PathBuf> {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&search_path).filter(|folder| folder.is_absolute());
    driver_among(folders.chain(known_to_loader()).chain(DRIVER_FOLDERS.map(PathBuf::from)))
}

fn driver_among(mut folders: impl Iterator<Item = PathBuf>) -> Result<PathBuf> {
    folders.find(|folder| [LIBCUDA, LIBNVML].iter().all(|name| folder.join(name).is_file())).with_context(|| {
        format!(
            "found no NVIDIA driver: no folder in LD_LIBRARY_PATH, the loader's cache or {} holds {LIBCUDA} and \
             {LIBNVML}. Install the driver, or pass --simulate h100 to use a simulated GPU. \
             A sandbox needs neither with `run --device cpu` or `node --cpu-only`",
            DRIVER_FOLDERS.join(", ")
        )
    })
}

fn known_to_loader() -> Vec<PathBuf> {
    let listing = Command::new("/sbin/ldconfig")
        .arg("-p")
        .output()
        .map(|done| done.stdout)
        .unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    let ours = listing.lines().filter(|line| line.contains(LIBNVML) && line.contains("x86-64"));
    ours.filter_map(|line| Some(Path::new(line.split_once("=> ")?.1).parent()?.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_needs_both_libraries_and_its_absence_names_the_mends() {
        let folder = tempfile::tempdir().unwrap();
        let find = || driver_among([folder.path().into()].into_iter());
        fs::write(folder.path().join(LIBCUDA), "").unwrap();
        let error = find().unwrap_err().to_string();
        assert!(error.contains("Install the driver, or pass --simulate h100"), "{error}");
        fs::write(folder.path().join(LIBNVML), "").unwrap();
        assert_eq!(find().unwrap(), folder.path());
    }
}
