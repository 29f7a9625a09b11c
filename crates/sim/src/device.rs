use std::io;
use std::path::Path;

use gpushare_units::GpuUuid;

use crate::cell::SEATS;
use crate::file::DeviceFile;
use crate::h100::SAMPLE_PERIOD;
use crate::holdings::Holdings;
use crate::timeline::Timeline;
use crate::{Nanos, Seat, Topology, now};

/// One simulated GPU, as anyone may observe it.
#[derive(Clone, Copy)]
pub struct Device {
    file: DeviceFile,
    minor: u32,
}

/// A process that holds memory on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub memory: u64,
}

/// The last whole sample period, in whole percent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Utilisation {
    pub ended: Nanos,
    pub device: u32,
    /// By PID, for the processes that the caller can see.
    pub processes: Vec<(u32, u32)>,
}

impl Device {
    /// The file stays open until the process ends, so open each device once.
    pub fn open(path: &Path, minor: u32) -> io::Result<Self> {
        Ok(Self { file: DeviceFile::open(path)?, minor })
    }

    pub fn uuid(&self) -> GpuUuid {
        self.file.uuid()
    }

    pub fn minor(&self) -> u32 {
        self.minor
    }

    /// That of its machine.
    pub fn topology(&self) -> Topology {
        self.file.topology()
    }

    pub fn pci_bus(&self) -> u32 {
        0x10 + self.minor
    }

    /// Whether `id`, written `[DOMAIN:]BUS:DEVICE[.FUNCTION]` in hexadecimal, is its address.
    pub fn has_pci_id(&self, id: &str) -> bool {
        let place = id.split_once('.').map_or(id, |(place, _)| place);
        let numbers = Vec::from_iter(place.split(':').map(|n| u32::from_str_radix(n, 16).ok()));
        matches!(numbers[..], [Some(0), bus, Some(0)] | [bus, Some(0)] if bus == Some(self.pci_bus()))
    }

    /// Joins the device until the process ends, unless 256 processes have.
    pub fn take_seat(&self) -> Option<Seat> {
        (0..SEATS).find(|&seat| self.file.try_take(seat)).map(|seat| Seat::new(self.file, seat))
    }

    /// Bytes held by all living processes.
    pub fn used_memory(&self) -> u64 {
        let mut holdings: Holdings = self.file.layout.holdings.read();
        holdings.retain(|seat| self.file.occupant(seat).is_some());
        holdings.used()
    }

    /// The processes in the caller's PID namespace, numbered as it sees them.
    pub fn processes(&self) -> Vec<Process> {
        let holdings: Holdings = self.file.layout.holdings.read();
        let visible = |(seat, memory)| Some(Process { pid: self.visible_pid(seat)?, memory });
        holdings.held.into_iter().filter_map(visible).collect()
    }

    pub fn utilisation(&self) -> Utilisation {
        let mut timeline: Timeline = self.file.layout.timeline.read();
        timeline.queues.retain(|queue| self.file.occupant(queue.seat).is_some());
        timeline.advance(now());
        timeline.queues.sort_by_key(|queue| queue.seat);
        let percent = |busy: Nanos| (busy * 100 / SAMPLE_PERIOD).min(100) as u32;
        let processes = timeline.queues.chunk_by(|a, b| a.seat == b.seat).filter_map(|queues| {
            let busy = queues.iter().map(|queue| queue.sampled).sum();
            Some((self.visible_pid(queues[0].seat)?, percent(busy)))
        });
        Utilisation {
            ended: timeline.sample_start(),
            device: percent(timeline.queues.iter().map(|queue| queue.sampled).sum()),
            processes: processes.collect(),
        }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        (0..SEATS).any(|seat| self.file.occupant(seat).is_some())
    }

    fn visible_pid(&self, seat: usize) -> Option<u32> {
        self.file.occupant(seat).filter(|pid| *pid != 0)
    }
}
