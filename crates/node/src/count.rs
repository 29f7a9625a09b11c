//! What the daemon knows of a tenant at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpushare_budget::Usage;
use gpushare_protocol::{Launches, PageFile};
use gpushare_units::{GpuTime, GpuUuid, Grant};
use gpushare_usage::Memory;

pub struct Count {
    pub name: String,
    pub grant: Grant,
    pub source: Source,
    pub launches: Launches,
    /// In the order of the grant's GPUs.
    pub usage: Vec<Usage>,
}

/// Who counts a tenant's memory.
pub enum Source {
    /// Its own shims.
    Page(Arc<PageFile>),
    Broker(Brokered),
}

/// What only a sandbox has.
pub struct Brokered {
    /// In the order of the grant's GPUs. Like its usage, it goes on from where a move took it.
    pub memory: Vec<Memory>,
    pub timeouts: u64,
    pub restarts: u64,
    /// The devices where it holds room.
    pub claimed: Vec<GpuUuid>,
    pub moving_to: Option<GpuUuid>,
    pub loans: Vec<(GpuUuid, Usage, Memory)>,
    /// In loans present and past.
    pub borrowed: GpuTime,
    /// By the device that gave it.
    pub spent: BTreeMap<GpuUuid, GpuTime>,
}

impl Count {
    pub fn brokered(&self) -> Option<&Brokered> {
        if let Source::Broker(brokered) = &self.source { Some(brokered) } else { None }
    }

    pub fn holds_room_on(&self, device: GpuUuid) -> bool {
        self.brokered().map_or(&self.grant.gpus, |it| &it.claimed).contains(&device)
    }

    /// All its time, by the device that gave it.
    pub fn spent(&self) -> BTreeMap<GpuUuid, GpuTime> {
        let times = self.grant.gpus.iter().copied().zip(self.usage.iter().map(|it| it.gpu_time));
        self.brokered().map_or_else(|| times.collect(), |it| it.spent.clone())
    }
}
