//! The bandwidth matrix, as far as it has been measured. It lasts as long as the hub.

use std::collections::BTreeMap;
use std::sync::Mutex;

use gpushare_units::{Bytes, GpuUuid};

use crate::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Link { from: GpuUuid, to: GpuUuid },
    ToHost(GpuUuid),
}

/// In bytes a second.
#[derive(Default)]
pub struct Speeds(Mutex<BTreeMap<Route, Bytes>>);

impl Speeds {
    pub fn of(&self, route: Route) -> Option<Bytes> {
        lock(&self.0).get(&route).copied()
    }

    pub fn keep(&self, route: Route, speed: Bytes) {
        let rate = speed.0 as f64 / 1e9;
        match route {
            Route::Link { from, to } => tracing::info!("{from} copies to {to} at {rate:.1} GB/s"),
            Route::ToHost(gpu) => tracing::info!("{gpu} copies to the host at {rate:.1} GB/s"),
        }
        lock(&self.0).insert(route, speed);
    }
}
