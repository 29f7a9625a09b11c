//! The node daemon's core. It keeps the tenants of one machine, gives each a directory with a
//! socket, deals out GPU time, hands sandboxes to the broker, audits their use and watches the
//! GPUs' health. It knows nothing of Kubernetes: a front door, the device plugin or `gpushare node`,
//! tells it who is granted what.
//!
//! It touches its state directory, NVML and `/proc`, and trusts nothing that a tenant sends.
#![forbid(unsafe_code)]

mod accounts;
mod admission;
mod audit;
mod count;
mod devices;
mod error;
mod exports;
mod health;
mod libraries;
mod log;
mod meter;
mod node;
mod process;
mod report;
mod sandboxes;
mod server;
mod store;
mod survey;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use accounts::Reservation;
pub use admission::{Room, check_name};
pub use audit::{Audit, Breach, Terms};
pub use devices::{Devices, Gpu};
pub use error::{Error, Result};
pub use exports::UnknownExports;
pub use gpushare_broker_api::{Arrival, IncidentKind, Moved};
pub use gpushare_budget::Usage;
pub use gpushare_protocol::{Launches, layout};
pub use health::{Condition, Fault};
pub use libraries::{Bundle, Libraries, simulate};
pub use node::Node;
pub use process::{ancestors_of, cgroups_of};
pub use sandboxes::{Incident, Move};
pub use survey::Survey;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
