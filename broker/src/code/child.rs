//! The process that reads a tenant's text, so that a crash or a blow-up in doing so harms nobody.
//!
//! It reads PTX on its standard input. It writes a line of JSON, which is a survey or a refusal, and
//! then the verified text.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use gpushare_channel::sealed_file;
use gpushare_cuda_abi::driver::*;
use gpushare_fence_abi::Mode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Resource, Rlimit, Signal};

use super::survey::{self, Survey};
use super::{Patience, limits, lines};
use crate::refusal::Refusal;

/// A refusal is its code and its line.
type Reply = Result<Survey, (u32, String)>;

const NICENESS: i32 = 10;

/// The survey, its size, and the verified text.
pub fn fence(
    ptx: Vec<u8>,
    mode: Mode,
    patience: Patience,
) -> Result<(Survey, usize, Vec<u8>), Refusal> {
    // An upgrade may have replaced the file that this process was started from.
    let mut command = Command::new("/proc/self/exe");
    let mode = if mode == Mode::Check { "check" } else { "mask" };
    command.arg0("gpushare").args(["broker", "--fence", mode]).env_clear();
    let mut output = run(command, ptx, limits::SURVEY_BYTES + limits::FENCED_BYTES, patience)?;
    let length = output.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let reply: Reply = serde_json::from_slice(&output[..length]).map_err(lines::our_fault)?;
    output.drain(..length);
    Ok((reply.map_err(|(code, line)| Refusal::new(code, line))?, length, output))
}

/// The output of a command that ends well.
fn run(
    command: Command,
    input: Vec<u8>,
    most_bytes: u64,
    patience: Patience,
) -> Result<Vec<u8>, Refusal> {
    let ptx_bytes = input.len();
    let mut child = start(command, input).map_err(unavailable)?;
    let pipe = child.stdout.take().expect("it was asked for");
    let output = gather(pipe, most_bytes, patience).inspect_err(|_| _ = child.kill());
    let status = child.wait().map_err(unavailable);
    let (output, status) = (output?, status?);
    if status.success() { Ok(output) } else { Err(ending(status, ptx_bytes)) }
}

fn start(mut command: Command, input: Vec<u8>) -> io::Result<Child> {
    let mut file = File::from(sealed_file(&input)?);
    file.rewind()?;
    command.stdin(file).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}

fn gather(mut pipe: ChildStdout, most_bytes: u64, patience: Patience) -> Result<Vec<u8>, Refusal> {
    let timeout = Timespec { tv_sec: 0, tv_nsec: limits::PATIENCE.subsec_nanos().into() };
    let (mut output, mut piece) = (Vec::new(), vec![0; 64 << 10]);
    while output.len() as u64 <= most_bytes {
        patience()?;
        if poll(&mut [PollFd::new(&pipe, PollFlags::IN)], Some(&timeout)) != Ok(1) {
            continue;
        }
        match pipe.read(&mut piece) {
            Ok(0) => return Ok(output),
            Ok(bytes) => output.extend(&piece[..bytes]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(unavailable(error)),
        }
    }
    Err(lines::too_large("its fenced PTX", limits::FENCED_BYTES))
}

fn unavailable(error: io::Error) -> Refusal {
    let line = format!("the broker cannot run its compiler: {error}; tell the node's admin");
    Refusal::new(CUDA_ERROR_OPERATING_SYSTEM, line)
}

fn ending(status: ExitStatus, ptx_bytes: usize) -> Refusal {
    match status.signal() {
        Some(libc::SIGXCPU) => {
            let seconds = limits::child_cpu_seconds(ptx_bytes);
            lines::too_much(format_args!("fencing it takes over {seconds} s of CPU time"))
        }
        // An allocation that fails aborts.
        Some(libc::SIGABRT) => {
            lines::too_large("the memory to fence it", limits::child_memory(ptx_bytes))
        }
        Some(libc::SIGKILL) => {
            lines::too_much("fencing it was killed, as when the node is short of memory")
        }
        _ => lines::our_fault(status),
    }
}

/// The body of the child.
pub fn serve_fence(mode: Mode) -> anyhow::Result<()> {
    let mut ptx = Vec::new();
    io::stdin().read_to_end(&mut ptx)?;
    confine(ptx.len())?;
    let (line, text) = answer(&String::from_utf8_lossy(&ptx), mode)?;
    let mut out = io::stdout().lock();
    [&line[..], b"\n", text.as_bytes()].iter().try_for_each(|part| out.write_all(part))?;
    Ok(out.flush()?)
}

fn answer(ptx: &str, mode: Mode) -> serde_json::Result<(Vec<u8>, String)> {
    let refusal = match survey::fence(ptx, mode) {
        Ok((survey, text)) => match serde_json::to_vec(&Reply::Ok(survey.cut_to_fit()))? {
            line if (line.len() as u64) < limits::SURVEY_BYTES => return Ok((line, text)),
            _ => lines::too_large("the list of its names and formats", limits::SURVEY_BYTES),
        },
        Err(refusal) => refusal,
    };
    Ok((serde_json::to_vec(&Reply::Err((refusal.code, refusal.line)))?, String::new()))
}

/// Done here rather than between fork and exec, so that the worker need not fork.
fn confine(ptx_bytes: usize) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // Both are advice, and either may be refused.
    _ = process::nice(NICENESS);
    _ = fs::write("/proc/self/oom_score_adj", "1000");
    // The driver's descriptors need not be close-on-exec.
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let descriptors = Vec::<i32>::from_iter(names.filter_map(|name| name.to_str()?.parse().ok()));
    for descriptor in descriptors.into_iter().filter(|&it| it > libc::STDERR_FILENO) {
        // SAFETY: this process has one thread, and has opened nothing that it still uses.
        unsafe { libc::close(descriptor) };
    }
    let (memory, seconds) = (limits::child_memory(ptx_bytes), limits::child_cpu_seconds(ptx_bytes));
    for (resource, soft, hard) in [
        (Resource::Data, memory, memory),
        (Resource::Cpu, seconds, seconds + 1),
        (Resource::Core, 0, 0),
        (Resource::Fsize, 0, 0),
        (Resource::Nofile, 0, 0),
        (Resource::Nproc, 0, 0),
    ] {
        let ceiling = process::getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let [current, maximum] = [soft, hard].map(|limit| Some(limit.min(ceiling)));
        process::setrlimit(resource, Rlimit { current, maximum })?;
    }
    // A node's handler of core dumps ignores the limit on them.
    Ok(process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn shell(script: &str, patience: Patience) -> Result<Vec<u8>, Refusal> {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -c 0; {script}")]);
        run(command, b"input".into(), 1000, patience)
    }

    #[test]
    fn output_counts_only_if_the_child_ends_well() {
        assert_eq!(shell("cat", &|| Ok(())), Ok(b"input".into()));
        for (script, cause) in [
            ("cat; kill -XCPU $$", "over 20 s of CPU time; split"),
            ("cat; kill -ABRT $$", "the memory to fence it is over 192 MiB; split"),
            ("cat; kill -KILL $$", "was killed"),
            ("cat; exit 101", "exit status: 101); please report"),
            ("exec yes", "its fenced PTX is over"),
        ] {
            let line = shell(script, &|| Ok(())).unwrap_err().line;
            assert!(line.contains(cause), "{script}: {line}");
        }
    }

    #[test]
    fn a_child_that_is_no_longer_wanted_is_killed() {
        let asked = Cell::new(0);
        let patience = || match asked.replace(asked.get() + 1) {
            0 => Ok(()),
            _ => Err(Refusal::silent(1)),
        };
        assert_eq!(shell("exec sleep 100000", &patience), Err(Refusal::silent(1)));
    }
}
