//! The node's last word on a grant: whatever a front door says, no GPU is over-granted.

use std::collections::BTreeSet;

use gpushare_broker_api::MOST_SANDBOXES;
use gpushare_units::{Bytes, GpuUuid, Grant, Percent, Sandbox};

use crate::{Devices, Error, Gpu, Result};

const LONGEST_NAME: usize = 128;

/// What is left to grant on one GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub memory: Bytes,
    pub percent: u8,
    pub tenants: usize,
    /// Those of the tenants that are sandboxes.
    pub sandboxes: usize,
}

impl Room {
    pub(crate) fn left<'a>(gpu: &Gpu, grants: impl Iterator<Item = &'a Grant>) -> Self {
        let whole =
            Self { memory: gpu.allocatable, percent: Percent::ALL.get(), tenants: 0, sandboxes: 0 };
        grants.filter(|grant| grant.gpus.contains(&gpu.uuid)).fold(whole, |room, grant| Self {
            memory: room.memory.saturating_sub(room.taken_by(gpu, grant)),
            percent: room.percent.saturating_sub(grant.compute.request().get()),
            tenants: room.tenants + 1,
            sandboxes: room.sandboxes + usize::from(grant.sandbox.is_some()),
        })
    }

    /// A GPU's first sandbox brings the broker with it.
    fn taken_by(self, gpu: &Gpu, grant: &Grant) -> Bytes {
        match (grant.sandbox, self.sandboxes) {
            (Some(_), 0) if gpu.uuid != GpuUuid::CPU => {
                grant.memory.saturating_add(Sandbox::BROKER_MEMORY)
            }
            _ => grant.memory,
        }
    }

    /// What a tenant already holds always fits, so that it can shrink on a GPU that is overdrawn.
    pub(crate) fn at_least(self, gpu: &Gpu, held: &Grant) -> Self {
        let percent = self.percent.max(held.compute.request().get());
        Self { memory: self.memory.max(self.taken_by(gpu, held)), percent, ..self }
    }

    /// Refuses to put the two isolations on one GPU.
    pub fn check_unmixed(self, gpu: &Gpu, grant: &Grant) -> Result<()> {
        match grant.sandbox {
            Some(_) if self.tenants > self.sandboxes => {
                Err(Error::Mixing { gpu: gpu.uuid, theirs: "tenants that are not sandboxes" })
            }
            None if self.sandboxes > 0 => Err(Error::Mixing { gpu: gpu.uuid, theirs: "sandboxes" }),
            _ => Ok(()),
        }
    }

    /// Whether `grant`'s memory and request fit here, on `gpu`.
    pub fn check(self, gpu: &Gpu, grant: &Grant) -> Result<()> {
        let (asked, free, request) = (grant.memory, self.memory, grant.compute.request().get());
        if asked > free && gpu.uuid == GpuUuid::CPU && gpu.allocatable == Bytes::ZERO {
            Err(Error::NoCpu)
        } else if asked > free {
            Err(Error::NoMemory { gpu: gpu.uuid, asked, free })
        } else if self.taken_by(gpu, grant) > free {
            Err(Error::NoMemoryForBroker { gpu: gpu.uuid, asked, free })
        } else if grant.sandbox.is_some() && self.sandboxes >= MOST_SANDBOXES {
            Err(Error::TooManySandboxes(gpu.uuid))
        } else if request > self.percent {
            Err(Error::NoCompute { gpu: gpu.uuid, asked: request, free: self.percent })
        } else {
            Ok(())
        }
    }
}

/// A tenant's name is also its directory's.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if plain && name.starts_with(char::is_alphanumeric) && name.len() <= LONGEST_NAME {
        Ok(())
    } else {
        Err(Error::BadName(name.chars().take(LONGEST_NAME).collect()))
    }
}

/// What holds for a grant on any node.
pub fn check_shape(grant: &Grant) -> Result<()> {
    let is_on_cpu = grant.gpus.contains(&GpuUuid::CPU);
    let Some(Sandbox { ceiling, multi_gpu, .. }) = grant.sandbox else {
        return if is_on_cpu { Err(Error::ProcessOnCpu) } else { Ok(()) };
    };
    if grant.gpus.len() > 1 && multi_gpu.is_none() {
        Err(Error::SandboxGpus(grant.gpus.len()))
    } else if grant.bounds.is_none() {
        Err(Error::SandboxBounds)
    } else if grant.memory < Sandbox::LEAST_MEMORY {
        Err(Error::SandboxTooSmall(grant.memory))
    } else if grant.memory > ceiling {
        Err(Error::OverCeiling { asked: grant.memory, ceiling })
    } else {
        Ok(())
    }
}

/// Only memory and compute can change.
pub fn check_resize(name: &str, held: &Grant, grant: &Grant) -> Result<()> {
    if held.gpus != grant.gpus {
        Err(Error::Moved(name.into()))
    } else if held.sandbox != grant.sandbox {
        Err(Error::IsolationChanged(name.into()))
    } else if held.bounds != grant.bounds {
        Err(Error::BoundsChanged(name.into()))
    } else {
        Ok(())
    }
}

/// The granted devices.
pub fn locate<'a>(devices: &'a Devices, grant: &Grant) -> Result<Vec<&'a Gpu>> {
    let distinct = BTreeSet::from_iter(&grant.gpus).len();
    if distinct != grant.gpus.len() || !(1..=Grant::MOST_GPUS).contains(&distinct) {
        return Err(Error::BadGpuList);
    }
    grant.gpus.iter().map(|&uuid| devices.find(uuid)).collect()
}
