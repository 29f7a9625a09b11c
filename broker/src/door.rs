//! Accepts a tenant's connections. Closing a socket can block on what the tenant has sent to it, so
//! each tenant's sockets are accepted, read and closed only on threads that serve nobody else.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use gpushare_channel::limits::MOST_PROCESSES;
use gpushare_channel::{Device, Greeting, Hello, VERSION, decode, encode};
use gpushare_protocol::{Channel, Listener};
use rustix::event::{PollFd, PollFlags, poll};

use crate::allowance::Allowance;

/// Besides a tenant's processes, these are observers, and processes that have failed or await a pause.
pub const MOST_CONNECTIONS: usize = 4 * MOST_PROCESSES;
const HELLO_PATIENCE: Duration = Duration::from_secs(5);
/// A tenant gets 500 connections a second.
const BETWEEN_CONNECTIONS: Duration = Duration::from_millis(2);
/// The first bytes of every version's hello: its kind, and the version.
const HELLO_HEAD: usize = 5;
const LONGEST_HELLO: usize = 256;

/// The tenant behind a door.
pub trait Host: Send + Sync + 'static {
    fn connections(&self) -> &Arc<Allowance>;

    /// As a process of this tenant's sees it.
    fn device(&self) -> Device;

    /// Welcomes or refuses a process, and serves it to its end. It has this thread to itself.
    fn join(self: &Arc<Self>, socket: Channel, memory: OwnedFd);
}

/// It closes when dropped. Processes that are in stay in.
pub struct Door {
    _latch: Channel,
}

impl Door {
    pub fn open(host: Arc<impl Host>, listener: Listener) -> io::Result<Self> {
        let (_latch, latch) = Channel::pair()?;
        thread::Builder::new().name("door".into()).spawn(move || {
            loop {
                let mut files =
                    [PollFd::new(&latch, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
                let _ = poll(&mut files, None);
                if !files[0].revents().is_empty() {
                    return;
                }
                if let Ok(socket) = listener.accept() {
                    attend(&host, socket, greet);
                }
                thread::sleep(BETWEEN_CONNECTIONS);
            }
        })?;
        Ok(Self { _latch })
    }
}

/// Gives a connection its thread, if the tenant may have one more.
pub fn attend<H: Host>(
    host: &Arc<H>,
    socket: Channel,
    serve: impl FnOnce(&Arc<H>, Channel) + Send + 'static,
) {
    let Some(connection) = host.connections().take(1) else {
        return refuse(&socket, "this sandbox has too many connections to the broker; try again");
    };
    let host = host.clone();
    let _ = thread::Builder::new().name("socket".into()).spawn(move || {
        serve(&host, socket);
        drop(connection);
    });
}

pub fn refuse(socket: &Channel, line: &str) {
    let _ = socket.send_packet(&encode(&Greeting::Refused { line: line.into() }), None);
}

pub fn refuse_another_process(socket: &Channel) {
    refuse(
        socket,
        &format!("at most {MOST_PROCESSES} processes of a sandbox can use CUDA at once"),
    );
}

pub fn welcome(host: &impl Host, socket: &Channel) {
    let _ = socket.send_packet(&encode(&Greeting::Welcome { device: host.device() }), None);
}

fn greet(host: &Arc<impl Host>, socket: Channel) {
    let mut bytes = [0; LONGEST_HELLO];
    let Ok((length, memory)) = socket.receive_packet(&mut bytes, HELLO_PATIENCE) else { return };
    match (decode(&bytes[..length.min(HELLO_HEAD)]), memory) {
        (Some(Hello::Join { version } | Hello::Observe { version }), _) if version > VERSION => {
            let line = "this node's broker is older than the pod's library; ask its administrator \
                        to restart the broker";
            refuse(&socket, line);
        }
        (Some(Hello::Observe { .. }), _) => welcome(&**host, &socket),
        (Some(Hello::Join { .. }), Some(memory)) => host.join(socket, memory),
        _ => refuse(&socket, "this is a sandbox, which needs the libcuda.so.1 that it was given"),
    }
}
