//! The times that a process's events have recorded. The driver's events cannot leave their device,
//! so a move turns them into times on the host's clock.

use std::collections::hash_map::Entry;

use gpushare_cuda_abi::driver::CUDA_ERROR_INVALID_HANDLE;
use rustc_hash::FxHashMap;

use crate::driver::{self, Event};
use crate::gpu::Gpu;
use crate::moving::clock;

#[derive(Default)]
pub struct Stamps {
    recorded: FxHashMap<u32, Event>,
    /// From other devices, in nanoseconds, until they are recorded again.
    carried: FxHashMap<u32, i64>,
    /// Ties this device's clock to the host's, if any is carried.
    anchor: Option<(Event, i64)>,
}

fn between(from: &Event, to: &Event) -> driver::Result<i64> {
    Ok((f64::from(to.milliseconds_since(from)?) * 1e6) as i64)
}

fn anchor(gpu: &'static Gpu) -> driver::Result<(Event, i64)> {
    let (event, stream) = (Event::timed()?, gpu.streams.borrow()?);
    event.record(&stream)?;
    event.wait().map(|()| (event, clock().as_nanos() as i64))
}

impl Stamps {
    pub fn event_to_record(&mut self, stamp: u32) -> driver::Result<&Event> {
        self.carried.remove(&stamp);
        Ok(match self.recorded.entry(stamp) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Event::timed()?),
        })
    }

    /// In nanoseconds.
    pub fn elapsed(&self, from: u32, to: u32) -> driver::Result<i64> {
        match [from, to].map(|stamp| self.recorded.get(&stamp)) {
            [Some(from), Some(to)] => between(from, to),
            _ => Ok(self.on_the_host(to)? - self.on_the_host(from)?),
        }
    }

    fn on_the_host(&self, stamp: u32) -> driver::Result<i64> {
        match (self.carried.get(&stamp), self.recorded.get(&stamp), &self.anchor) {
            (Some(&time), ..) => Ok(time),
            (_, Some(event), Some((anchor, time))) => Ok(time + between(anchor, event)?),
            _ => Err(driver::Error { call: "cuEventElapsedTime", code: CUDA_ERROR_INVALID_HANDLE }),
        }
    }

    /// All must have been reached.
    pub fn pack(&self, gpu: &'static Gpu) -> driver::Result<Vec<(u32, i64)>> {
        let mut times = Vec::from_iter(self.carried.iter().map(|(&stamp, &time)| (stamp, time)));
        if self.recorded.is_empty() {
            return Ok(times);
        }
        let (now, mut time) = anchor(gpu)?;
        let age = |(&stamp, event)| Ok((between(event, &now)?, stamp, event));
        let mut newest_first = self.recorded.iter().map(age).collect::<driver::Result<Vec<_>>>()?;
        newest_first.sort_by_key(|it| it.0);
        // The driver gives seven digits, so each is measured from its neighbour.
        let mut later = &now;
        for (_, stamp, event) in newest_first {
            time -= between(event, later)?;
            times.push((stamp, time));
            later = event;
        }
        Ok(times)
    }

    pub fn unpack(times: &[(u32, i64)], gpu: &'static Gpu) -> driver::Result<Self> {
        let anchor = (!times.is_empty()).then(|| anchor(gpu)).transpose()?;
        Ok(Self {
            recorded: FxHashMap::default(),
            carried: times.iter().copied().collect(),
            anchor,
        })
    }
}
