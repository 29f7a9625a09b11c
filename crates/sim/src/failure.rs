//! A failure that awaits a GPU's driver calls, as told by the line in `simgpuN.fail`.
//!
//! The count is kept in that file, so that all processes share it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The call does nothing, and returns this `CUresult`.
    Code(u32),
    Kill,
    Hang,
}

/// What counting one call came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Countdown {
    Absent,
    Pending,
    Due(Failure),
}

impl Countdown {
    /// A failure is due once. Its file then becomes `simgpuN.failed`, and holds the call's name.
    pub fn count(folder: &Path, minor: u32, call: &str) -> io::Result<Self> {
        let path = folder.join(format!("simgpu{minor}.fail"));
        let Ok(mut file) = File::options().read(true).write(true).open(&path) else {
            return Ok(Self::Absent);
        };
        let mut line = String::new();
        file.lock()?;
        file.read_to_string(&mut line)?;
        let rewrite = |text: String| {
            file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))
        };
        let bad = || {
            io::Error::other(format!(
                "simgpu{minor}.fail holds {line:?}; write N CALL[,CALL...] CODE|kill|hang"
            ))
        };
        let (left, calls, outcome) = match Vec::from_iter(line.split_whitespace())[..] {
            // It is still being written, or another process has just met it.
            [] => return Ok(Self::Pending),
            [_] if !path.exists() => return Ok(Self::Absent),
            [left, calls, outcome] => (left, calls, outcome),
            _ => return Err(bad()),
        };
        let failure = match (outcome, outcome.parse()) {
            ("kill", _) => Failure::Kill,
            ("hang", _) => Failure::Hang,
            (_, Ok(code @ 1..)) => Failure::Code(code),
            _ => return Err(bad()),
        };
        match left.parse::<u64>() {
            Ok(0) | Err(_) => Err(bad()),
            _ if !calls.split(',').any(|pattern| names(pattern, call)) => Ok(Self::Pending),
            Ok(1) => {
                rewrite(format!("{call}\n"))?;
                std::fs::rename(&path, path.with_extension("failed")).map(|()| Self::Due(failure))
            }
            Ok(left) => {
                rewrite(format!("{} {calls} {outcome}\n", left - 1)).map(|()| Self::Pending)
            }
        }
    }
}

/// A name also stands for its versions, and one that ends in `*` for all that start so.
fn names(pattern: &str, call: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => call.starts_with(start),
        None => {
            call.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Countdown::*;
    use super::*;

    #[test]
    fn the_nth_named_call_on_that_gpu_fails_once() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("simgpu1.fail"), "3 cuMemAlloc,cuLink* 2\n").unwrap();
        let count = |minor, call| Countdown::count(dir.path(), minor, call).unwrap();
        assert_eq!(count(0, "cuMemAlloc"), Absent);
        let calls =
            ["cuMemAlloc_v2", "cuMemAllocHost", "cuLinkCreate", "cuLinkDestroy", "cuLinkDestroy"];
        let due = Due(Failure::Code(2));
        assert_eq!(calls.map(|call| count(1, call)), [Pending, Pending, Pending, due, Absent]);
        assert_eq!(std::fs::read(dir.path().join("simgpu1.failed")).unwrap(), b"cuLinkDestroy\n");
    }

    #[test]
    fn a_bad_line_is_named() {
        let dir = tempfile::tempdir().unwrap();
        for line in ["kill", "0 * kill", "x * kill", "1 * 0", "1 * die", "1 *"] {
            std::fs::write(dir.path().join("simgpu0.fail"), line).unwrap();
            let error = Countdown::count(dir.path(), 0, "cuMemMap").unwrap_err().to_string();
            assert!(error.starts_with(&format!("simgpu0.fail holds {line:?}; write")), "{error}");
        }
    }
}
