//! A standalone daemon's sockets. `gpushare run` asks for a share with one line of JSON each way.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use gpushare_units::{Bounds, Bytes, Compute, MultiGpu, Sandbox};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::Device;

pub const CONTROL: &str = "control";
/// Gives whoever connects one report, and takes no request.
pub const USAGE: &str = "usage";
pub const MOVES: &str = "moves";
const LONGEST_LINE: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// After a request that could not be taken.
const PAUSE: Duration = Duration::from_millis(20);

/// A field that the daemon does not know is refused, never dropped.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub name: String,
    pub memory: Bytes,
    pub compute: Compute,
    pub gpus: usize,
    #[serde(default, skip_serializing_if = "Bounds::is_none")]
    pub bounds: Bounds,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    /// Apart from `sandbox`, in which an older daemon would overlook it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub multi_gpu: Option<MultiGpu>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Device>,
    pub simulate: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Admitted {
    pub directory: PathBuf,
    pub lease: PathBuf,
    pub simulated: Option<String>,
}

pub type Answer = Result<Admitted, String>;

/// Calls `attach` with a path to the socket that fits a socket address, however deep it lies.
fn at_socket<T>(
    state_dir: &Path,
    socket: &str,
    attach: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(state_dir)?;
    attach(format!("/proc/self/fd/{}/{socket}", directory.as_raw_fd()))
}

/// Only the daemon that holds the state directory may call this.
pub fn listen(state_dir: &Path, socket: &str) -> io::Result<UnixListener> {
    let _ = fs::remove_file(state_dir.join(socket));
    at_socket(state_dir, socket, UnixListener::bind)
}

/// Each on a thread of its own. It never returns.
pub fn attend_each(
    listener: &UnixListener,
    attend: impl FnOnce(UnixStream) + Clone + Send + 'static,
) {
    for stream in listener.incoming() {
        let attend = attend.clone();
        if let Err(error) = stream.and_then(|it| thread::Builder::new().spawn(|| attend(it))) {
            tracing::warn!("cannot take a request: {error}");
            thread::sleep(PAUSE);
        }
    }
}

/// The daemon in `state_dir`, if one runs.
pub fn connect(state_dir: &Path, socket: &str) -> Result<Option<UnixStream>> {
    match at_socket(state_dir, socket, UnixStream::connect) {
        Err(error)
            if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) =>
        {
            Ok(None)
        }
        stream => stream
            .map(Some)
            .with_context(|| format!("cannot reach the daemon in {}", state_dir.display())),
    }
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

pub fn receive_request<T: DeserializeOwned>(stream: &UnixStream) -> Result<T> {
    receive_within(stream, Some(PATIENCE))
        .context("the daemon cannot read the request; restart it after an upgrade")
}

pub fn receive_within<T: DeserializeOwned>(
    stream: &UnixStream,
    patience: Option<Duration>,
) -> Result<T> {
    stream.set_read_timeout(patience)?;
    let mut line = String::new();
    BufReader::new(stream.take(LONGEST_LINE)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Returns when the other side has closed the stream.
pub fn await_close(mut stream: &UnixStream) {
    let _ = stream.set_read_timeout(None);
    let _ = stream.read_exact(&mut [0]);
}
