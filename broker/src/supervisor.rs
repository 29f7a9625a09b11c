//! Passes each of the daemon's connections to its GPU's worker. It never loads the driver.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, bail};
use gpushare_broker_api::{self as api, Answer, Attach};
use gpushare_protocol::layout::SOCKET;
use gpushare_protocol::{Channel, Listener};
use gpushare_units::GpuUuid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::gpu::HARDWARE_QUEUES;

pub const LIBCUDA: &str = "libcuda.so.1";
const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
const ATTACH_PATIENCE: Duration = Duration::from_secs(2);
/// Time for a daemon to come back after a worker's end.
const IDLE: Duration = Duration::from_secs(2);

struct Worker {
    child: Child,
    channel: Channel,
}

struct Supervisor {
    state_dir: PathBuf,
    driver: PathBuf,
    /// Holds a `libcuda.so`, the first name that cudarc tries, which could otherwise be a stub's.
    aliases: PathBuf,
    workers: BTreeMap<GpuUuid, Worker>,
}

pub fn run(state_dir: &Path, driver: &Path, until_idle: bool) -> anyhow::Result<()> {
    let folder = std::path::absolute(state_dir)?.join(api::DIRECTORY);
    let _lock = claim(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
    let mut supervisor = Supervisor {
        state_dir: state_dir.into(),
        driver: std::path::absolute(driver)?,
        aliases: folder.join("driver"),
        workers: BTreeMap::new(),
    };
    supervisor.make_alias().context("cannot link to the driver")?;
    let listener = Listener::bind(&folder).context("cannot listen for the node daemon")?;
    fs::set_permissions(folder.join(SOCKET), Permissions::from_mode(0o660))?;
    end_when_asked();
    tracing::info!("the broker is listening in {}", folder.display());

    let mut busy_at = Instant::now();
    loop {
        let is_idle = until_idle && supervisor.workers.is_empty();
        if is_idle && busy_at.elapsed() >= IDLE {
            return Ok(fs::remove_file(folder.join(SOCKET))?);
        }
        let channels = supervisor.workers.values().map(|worker| worker.channel.as_fd());
        let files = channels.chain([listener.as_fd()]);
        let mut files = Vec::from_iter(files.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        let _ = poll(&mut files, Timespec::try_from(IDLE).ok().filter(|_| is_idle).as_ref());
        // A worker says nothing, so news from one is its end.
        let news = supervisor.workers.keys().zip(&files).filter(|it| !it.1.revents().is_empty());
        for gpu in Vec::from_iter(news.map(|(&gpu, _)| gpu)) {
            supervisor.bury(gpu);
            busy_at = Instant::now();
        }
        if let Ok(daemon) = listener.accept()
            && let Err(error) = supervisor.attach(&daemon)
        {
            let _ = api::send(&daemon, &Answer::Refused(format!("{error:#}")), None);
        }
    }
}

/// The file may have been replaced by another release's.
fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpushare");
    command
}

/// For a worker that cannot start, since one sick GPU can fail the driver for all that it shows.
/// It returns only if the worker had no peers.
pub fn start_again_without_peers(gpu: GpuUuid, error: &anyhow::Error) {
    if env::var(VISIBLE_DEVICES).is_ok_and(|visible| visible.contains(',')) {
        tracing::warn!("{error:#}; trying without the other GPUs");
        let _ = this_program()
            .args(env::args_os().skip(1))
            .env(VISIBLE_DEVICES, gpu.to_string())
            .exec();
    }
}

fn claim(folder: &Path) -> anyhow::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut lock = File::options().create(true).append(true).open(folder.join(api::LOCK))?;
    match lock.try_lock() {
        Ok(()) => {
            lock.set_len(0)?;
            write!(lock, "{}", api::VERSION)?;
            Ok(lock)
        }
        Err(TryLockError::WouldBlock) => bail!("another broker is running there"),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// A container's first process ignores a signal that has no handler.
#[allow(unsafe_code)]
fn end_when_asked() {
    extern "C" fn end(_: libc::c_int) {
        // SAFETY: it may be called in a handler. Workers see their channels close, and follow.
        unsafe { libc::_exit(0) }
    }
    // SAFETY: the handler has the type that `signal` wants.
    unsafe { libc::signal(libc::SIGTERM, end as *const () as libc::sighandler_t) };
}

impl Supervisor {
    fn make_alias(&self) -> io::Result<()> {
        let alias = self.aliases.join("libcuda.so");
        fs::create_dir_all(&self.aliases)?;
        let _ = fs::remove_file(&alias);
        symlink(self.driver.join(LIBCUDA), alias)
    }

    fn attach(&mut self, daemon: &Channel) -> anyhow::Result<()> {
        let (Attach { version, gpu, peers }, _) = api::receive(daemon, ATTACH_PATIENCE)?;
        if version > api::VERSION {
            bail!("the broker is older than the node daemon; restart it with the same release");
        }
        if !self.workers.contains_key(&gpu) {
            let worker = self.start(gpu, &peers).context("cannot start the GPU's broker")?;
            self.workers.insert(gpu, worker);
        }
        // If the worker is ending, the daemon sees its connection close, and tries again.
        let _ = self.workers[&gpu].channel.send_packet(&[0], Some(daemon.as_fd()));
        Ok(())
    }

    fn start(&self, gpu: GpuUuid, peers: &[GpuUuid]) -> anyhow::Result<Worker> {
        let (channel, theirs) = Channel::pair()?;
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let inherited = env::split_paths(&inherited).filter(|it| !it.as_os_str().is_empty());
        let folders = [self.aliases.clone(), self.driver.clone()].into_iter().chain(inherited);
        // The driver imports memory only from a GPU that it shows. No context is made on those.
        let visible = [gpu].into_iter().chain(peers.iter().copied().filter(|&peer| peer != gpu));
        let visible = Vec::from_iter(visible.map(String::from)).join(",");
        let mut command = this_program();
        command.args(["broker", "--gpu", &gpu.to_string()]);
        command.arg("--state-dir").arg(&self.state_dir).arg("--driver").arg(&self.driver);
        command.env("LD_LIBRARY_PATH", env::join_paths(folders)?).envs([
            (VISIBLE_DEVICES, visible.as_str()),
            ("CUDA_DEVICE_MAX_CONNECTIONS", &HARDWARE_QUEUES.to_string()),
            // A lazy load could wait for the context in the middle of a launch.
            ("CUDA_MODULE_LOADING", "EAGER"),
            ("CUDA_LAUNCH_BLOCKING", "0"),
            ("CUDA_CACHE_DISABLE", "1"),
        ]);
        command.stdin(theirs.as_fd().try_clone_to_owned()?).stdout(Stdio::null());
        Ok(Worker { child: command.spawn()?, channel })
    }

    fn bury(&mut self, gpu: GpuUuid) {
        let Some(Worker { mut child, .. }) = self.workers.remove(&gpu) else { return };
        // The driver can take long to let go of a hung context, and other GPUs must not wait.
        thread::spawn(move || match child.wait() {
            Ok(status) if !status.success() => {
                tracing::warn!("the broker of {gpu} ended: {status}")
            }
            _ => {}
        });
    }
}
