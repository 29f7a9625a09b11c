//! The folder that stands in for `/dev`.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::file::DeviceFile;
use crate::{Device, Spec};

/// Makes `dir` hold exactly the GPUs of `spec`, keeping those that exist, and returns their files.
pub fn create(dir: &Path, spec: &Spec) -> io::Result<Vec<PathBuf>> {
    std::fs::create_dir_all(dir).map_err(naming(dir))?;
    for (minor, path) in present(dir).filter(|(minor, _)| *minor >= spec.count()) {
        if Device::open(&path, minor).is_ok_and(|device| device.is_in_use()) {
            let why = format!("in use; end its programs, or simulate {} GPUs or more", minor + 1);
            return Err(naming(&path)(io::Error::new(io::ErrorKind::ResourceBusy, why)));
        }
    }
    let paths: Vec<PathBuf> = (0..spec.count()).map(|minor| device_path(dir, minor)).collect();
    for path in &paths {
        let opened = DeviceFile::create(path).and_then(|()| DeviceFile::open(path));
        opened.and_then(|file| file.set_topology(spec.topology())).map_err(naming(path))?;
    }
    for (_, path) in present(dir).filter(|(minor, _)| *minor >= spec.count()) {
        std::fs::remove_file(&path).map_err(naming(&path))?;
    }
    Ok(paths)
}

/// The GPUs in the folder that the calling shared library was loaded from, by minor number.
pub fn beside_library() -> io::Result<Vec<Device>> {
    let found = present(library_folder()?);
    found.map(|(minor, path)| Device::open(&path, minor).map_err(naming(&path))).collect()
}

/// Links are not followed, so one copy of the library serves many folders.
pub fn library_folder() -> io::Result<&'static Path> {
    // SAFETY: `Dl_info` is all pointers, which may be null.
    let mut library: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: `dladdr` only compares the address, and `library` is writable.
    if unsafe { libc::dladdr(beside_library as *const _, &mut library) } == 0 {
        return Err(io::Error::other("the loader does not know this library's path"));
    }
    // SAFETY: on success the name is a C string that lives as long as this library.
    let path =
        Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(library.dli_fname) }.to_bytes()));
    Ok(path.parent().unwrap_or(path))
}

fn present(dir: &Path) -> impl Iterator<Item = (u32, PathBuf)> {
    let all = (0..Spec::MOST_GPUS).map(|minor| (minor, device_path(dir, minor)));
    all.filter(|(_, path)| path.exists())
}

fn device_path(dir: &Path, minor: u32) -> PathBuf {
    dir.join(format!("simgpu{minor}"))
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn make(dir: &Path, spec: &str) -> io::Result<Vec<Device>> {
        let paths = create(dir, &spec.parse().unwrap())?;
        paths.iter().zip(0..).map(|(path, minor)| Device::open(path, minor)).collect()
    }

    #[test]
    fn reopening_keeps_each_gpu_and_follows_the_count() {
        let dir = tempfile::tempdir().unwrap();
        let first = make(dir.path(), "h100:3").unwrap();
        assert_ne!(first[0].uuid(), first[1].uuid());
        let second = make(dir.path(), "h100:2").unwrap();
        assert_eq!((second[0].uuid(), second[1].uuid()), (first[0].uuid(), first[1].uuid()));
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 2);
        let mode = dir.path().join("simgpu1").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o666);
    }

    #[test]
    fn a_gpu_follows_the_latest_topology() {
        let dir = tempfile::tempdir().unwrap();
        let uuid = make(dir.path(), "h100:2").unwrap()[1].uuid();
        for topology in crate::Topology::ALL.into_iter().rev() {
            let gpu = make(dir.path(), &format!("h100:2:{}", topology.name())).unwrap()[1];
            assert_eq!((gpu.uuid(), gpu.topology()), (uuid, topology));
        }
    }

    #[test]
    fn a_gpu_in_use_is_not_removed() {
        let dir = tempfile::tempdir().unwrap();
        let _seat = make(dir.path(), "h100:2").unwrap()[1].take_seat().unwrap();
        let error = make(dir.path(), "h100").err().unwrap().to_string();
        assert!(error.ends_with("simgpu1: in use; end its programs, or simulate 2 GPUs or more"));
        assert!(dir.path().join("simgpu1").exists());
    }

    #[test]
    fn a_foreign_file_is_named_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("simgpu0"), "notes").unwrap();
        let error = make(dir.path(), "h100").err().unwrap().to_string();
        assert!(error.contains("simgpu0: not a simulated GPU of this version"), "{error}");
        assert_eq!(std::fs::read(dir.path().join("simgpu0")).unwrap(), b"notes");
    }
}
