//! The host's cores as a device: the driver calls that the broker makes, with cudarc's arguments,
//! served by `gpushare-ptx-exec` on a pool of threads. There is one device, with one context.
//!
//! A device address means nothing to the host. Each access of a kernel's is looked up among the
//! device's own mappings, so it reaches no other memory of this process. It writes `printf`'s text
//! to C's `stdout`.
#![allow(unsafe_code)]

mod attributes;
mod calls;
mod complaint;
mod decoded;
mod kernel;
mod memory;
mod module;
mod pages;
mod pool;
mod reach;
mod room;
mod transfer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use calls::*;
pub use complaint::take_complaint;
pub use decoded::Decoded;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
