//! Carries out loads, stores and atomics, and faults where hardware would.

use std::ops::Range;

use super::calls::Frame;
use super::warp::{Path, Warp};
use super::{Context, LaneFault};
use crate::FaultKind;
use crate::address::{LOCAL_START, PARAMS_START, SHARED_WINDOW, Space};
use crate::code::{
    Access, LANES, Lanes, MOST_VECTOR_BYTES, Register, Row, Source, Update, each, first, for_each,
};
use crate::types::Int;

/// Room for the widest vector of every lane, and for writing eight bytes at its last element.
type Staging = [u8; MOST_VECTOR_BYTES * LANES + 8];

/// Where an access goes: the space, and the address as the fault should name it.
#[derive(Clone, Copy)]
pub struct Location {
    space: Space,
    address: u64,
}

impl Location {
    pub fn of(space: Space, address: u64) -> Self {
        let space = match space {
            Space::Generic => Space::of(address),
            Space::Global if Space::of(address) == Space::Param => Space::Param,
            Space::Param if u64::from(address as u32) < PARAMS_START => Space::Local,
            space => space,
        };
        Self { space, address }
    }

    /// Its place in the memory of a space that starts at `start`.
    fn range(self, start: u64, length: usize) -> Option<Range<usize>> {
        let offset = u64::from(self.address as u32).checked_sub(start)? as usize;
        Some(offset..offset + length)
    }

    fn illegal(self, lane: usize) -> LaneFault {
        LaneFault { kind: FaultKind::IllegalAddress { address: self.address }, lane }
    }
}

/// The addresses of one instruction.
pub struct Addresses {
    space: Space,
    lanes: Lanes,
    row: Row,
    size: usize,
}

impl Addresses {
    fn location(&self, lane: usize) -> Location {
        Location::of(self.space, self.row[lane])
    }

    /// Whether every lane's access lies in a shared memory of `length` bytes.
    fn within_shared(&self, length: usize) -> bool {
        if self.location(first(self.lanes)).space != Space::Shared {
            return false;
        }
        let (window, mut highest) =
            (if self.space == Space::Generic { SHARED_WINDOW } else { 0 }, 0);
        for_each(self.lanes, |lane| highest = highest.max(self.row[lane] ^ window));
        highest <= (length - self.size) as u64
    }

    /// Whether all lanes are `stride` apart, in memory that they share.
    fn strided(&self, stride: usize) -> bool {
        let (start, last) = (first(self.lanes), self.lanes.ilog2() as usize);
        let origin = self.row[start].wrapping_sub((start * stride) as u64);
        let miss = |lane: usize| self.row[lane] ^ origin.wrapping_add((lane * stride) as u64);
        if miss(last) != 0 || self.location(start).space == Space::Local {
            return false;
        }
        let mut missed = 0;
        for_each(self.lanes, |lane| missed |= miss(lane));
        missed == 0
    }

    /// If one transfer can serve all the lanes, their part of a staging buffer.
    fn coalesced(&self) -> Option<Range<usize>> {
        let (start, count) = (first(self.lanes), self.lanes.count_ones() as usize);
        let adjacent = (self.lanes >> start).trailing_ones() as usize == count;
        (adjacent && self.strided(self.size))
            .then(|| start * self.size..(start + count) * self.size)
    }
}

impl Warp {
    pub fn addresses(
        &self,
        access: &Access,
        elements: usize,
        frame: &Frame,
        lanes: Lanes,
    ) -> Result<Addresses, LaneFault> {
        let size = elements * access.element.bits as usize / 8;
        let width = if access.space.is_wide() { u64::MAX } else { u32::MAX.into() };
        let mut row = *self.registers.get(frame, access.base);
        row.iter_mut().for_each(|address| *address = address.wrapping_add(access.offset) & width);
        let stray_bits = size as u64 - 1;
        if row.iter().fold(0, |all, address| all | address) & stray_bits != 0
            && let Some(lane) = each(lanes).find(|&lane| row[lane] & stray_bits != 0)
        {
            return Err(LaneFault { kind: FaultKind::Misaligned { address: row[lane] }, lane });
        }
        Ok(Addresses { space: access.space, lanes, row, size })
    }

    pub fn load(
        &mut self,
        access: &Access,
        to: &[Register],
        path: &mut Path,
        lanes: Lanes,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        let frame = path.frame;
        let addresses = self.addresses(access, to.len(), &frame, lanes)?;
        let (size, start, element) = (addresses.size, first(lanes), access.element);
        let parts = to.iter().copied().zip((0..size).step_by(element.bits as usize / 8));
        if addresses.within_shared(context.shared.len()) {
            for (register, offset) in parts {
                let bytes =
                    |lane: usize| &context.shared[addresses.row[lane] as u32 as usize + offset..];
                unpack(self.registers.get_mut(&frame, register), lanes, element, bytes);
            }
        } else if addresses.strided(0) {
            let mut vector = [0; MOST_VECTOR_BYTES];
            self.fetch(addresses.location(start), &mut vector[..size], &frame, start, context)?;
            for (register, offset) in parts {
                unpack(self.registers.get_mut(&frame, register), lanes, element, |_| {
                    &vector[offset..]
                });
            }
        } else {
            let mut staging: Staging = [0; _];
            let mut fetch = |lane, range: Range<usize>| {
                self.fetch(addresses.location(lane), &mut staging[range], &frame, lane, context)
            };
            if addresses.coalesced().is_none_or(|range| fetch(start, range).is_err()) {
                each(lanes).try_for_each(|lane| fetch(lane, lane * size..(lane + 1) * size))?;
            }
            for (register, offset) in parts {
                let bytes = |lane: usize| &staging[lane * size + offset..];
                unpack(self.registers.get_mut(&frame, register), lanes, element, bytes);
            }
        }
        if access.polls
            && addresses.location(start).space != Space::Local
            && context.grid.never_awaited != Some(addresses.row[start])
        {
            self.turn.polled = true;
            for &register in to {
                let row = self.registers.get(&frame, register.into());
                each(lanes)
                    .for_each(|lane| path.observe(row[lane] ^ addresses.row[lane].swap_bytes()));
            }
        }
        Ok(())
    }

    pub fn store(
        &mut self,
        access: &Access,
        from: &[Source],
        frame: &Frame,
        lanes: Lanes,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        let addresses = self.addresses(access, from.len(), frame, lanes)?;
        let (size, element) = (addresses.size, access.element.bits as usize / 8);
        let mut staging: Staging = [0; _];
        // Each value is written whole, and the next one overwrites its excess.
        for_each(lanes, |lane| {
            for (index, &source) in from.iter().enumerate() {
                let value = self.registers.get(frame, source)[lane].to_le_bytes();
                staging[lane * size + index * element..][..value.len()].copy_from_slice(&value);
            }
        });
        let mut put = |lane, range: Range<usize>| {
            self.put(addresses.location(lane), &staging[range], frame, lane, context)
        };
        if addresses.coalesced().is_none_or(|range| put(first(lanes), range).is_err()) {
            each(lanes).try_for_each(|lane| put(lane, lane * size..(lane + 1) * size))?;
        }
        Ok(())
    }

    pub fn copy(
        &mut self,
        ends: [&Access; 2],
        size: usize,
        length: Source,
        frame: &Frame,
        lanes: Lanes,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        let [to, from] =
            ends.map(|end| self.addresses(end, size * 8 / end.element.bits as usize, frame, lanes));
        let (to, from) = (to?, from?);
        each(lanes).try_for_each(|lane| {
            let mut bytes = [0; MOST_VECTOR_BYTES];
            let length = size.min(self.registers.get(frame, length)[lane] as u32 as usize);
            if length > 0 {
                self.fetch(from.location(lane), &mut bytes[..length], frame, lane, context)?;
            }
            self.put(to.location(lane), &bytes[..size], frame, lane, context)
        })
    }

    /// Returns what each lane found.
    pub fn atomic(
        &mut self,
        access: &Access,
        [b, c]: &[Row; 2],
        update: &Update,
        path: &mut Path,
        lanes: Lanes,
        context: &mut Context<'_>,
    ) -> Result<Row, LaneFault> {
        let addresses = self.addresses(access, 1, &path.frame, lanes)?;
        let (size, mut found) = (addresses.size, [0; LANES]);
        for lane in each(lanes) {
            let location @ Location { space, address } = addresses.location(lane);
            if !matches!(space, Space::Global | Space::Shared) {
                return Err(LaneFault { kind: FaultKind::InvalidAddressSpace { address }, lane });
            }
            let global = space == Space::Global;
            let updated = |old| access.element.truncate(update([old, b[lane], c[lane]], global));
            let mut bytes = [0; 8];
            self.fetch(location, &mut bytes[..size], &path.frame, lane, context)?;
            let mut old = u64::from_le_bytes(bytes);
            loop {
                let new = updated(old);
                self.turn.idle &= new == old;
                if !global {
                    let range = location.range(0, size).expect("it was just read");
                    context.shared[range].copy_from_slice(&new.to_le_bytes()[..size]);
                    break;
                }
                match context.device.compare_exchange(address, size, old, new) {
                    Ok(actual) if actual == old => break,
                    Ok(actual) => old = actual,
                    Err(_) => return Err(location.illegal(lane)),
                }
            }
            found[lane] = old;
            if access.polls {
                path.observe(old ^ address.swap_bytes());
                self.turn.polled = true;
            }
        }
        Ok(found)
    }

    /// Whether a strict program's local access lies outside every variable.
    fn hits_spills(&self, at: Location, length: usize, lane: usize, context: &Context<'_>) -> bool {
        let within = |bytes: Range<usize>| {
            let mut objects = self.objects[lane].iter();
            objects.any(|own| own.start as usize <= bytes.start && bytes.end <= own.end as usize)
        };
        context.code.strict && !at.range(LOCAL_START, length).is_some_and(within)
    }

    #[inline]
    pub fn fetch(
        &self,
        from: Location,
        into: &mut [u8],
        frame: &Frame,
        lane: usize,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        let (memory, start): (&[u8], _) = match from.space {
            Space::Shared => (context.shared, 0),
            Space::Local if self.hits_spills(from, into.len(), lane, context) => (&[], 0),
            Space::Local => (&self.local[lane][..frame.local_end as usize], LOCAL_START),
            Space::Param => (&context.grid.launch.params, PARAMS_START),
            Space::Const => {
                let bank = &context.grid.module.bank;
                return bank
                    .read(from.address, into, context.device)
                    .map_err(|_| from.illegal(lane));
            }
            Space::Generic | Space::Global => {
                context.device.read(from.address, into).map_err(|_| from.illegal(lane))?;
                context.usage.global_bytes += into.len() as u64;
                return Ok(());
            }
        };
        let bytes = from.range(start, into.len()).and_then(|range| memory.get(range));
        into.copy_from_slice(bytes.ok_or_else(|| from.illegal(lane))?);
        Ok(())
    }

    #[inline]
    fn put(
        &mut self,
        to: Location,
        from: &[u8],
        frame: &Frame,
        lane: usize,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        self.turn.idle &= to.space == Space::Local;
        let (memory, start): (&mut [u8], _) = match to.space {
            Space::Shared => (context.shared, 0),
            Space::Local if self.hits_spills(to, from.len(), lane, context) => (&mut [], 0),
            Space::Local => (&mut self.local[lane][..frame.local_end as usize], LOCAL_START),
            Space::Param | Space::Const => return Err(to.illegal(lane)),
            Space::Generic | Space::Global => {
                context.device.write(to.address, from).map_err(|_| to.illegal(lane))?;
                context.usage.global_bytes += from.len() as u64;
                return Ok(());
            }
        };
        let bytes = to.range(start, from.len()).and_then(|range| memory.get_mut(range));
        bytes.ok_or_else(|| to.illegal(lane))?.copy_from_slice(from);
        Ok(())
    }
}

/// Reads an element for each lane from the start of its `bytes`.
fn unpack<'m>(row: &mut Row, lanes: Lanes, element: Int, bytes: impl Fn(usize) -> &'m [u8]) {
    fn word<const SIZE: usize>(bytes: &[u8]) -> u64 {
        let mut word = [0; 8];
        word[..SIZE].copy_from_slice(&bytes[..SIZE]);
        u64::from_le_bytes(word)
    }
    match (element.bits, element.signed) {
        (64, _) => for_each(lanes, |lane| row[lane] = word::<8>(bytes(lane))),
        (32, false) => for_each(lanes, |lane| row[lane] = word::<4>(bytes(lane))),
        (32, true) => for_each(lanes, |lane| row[lane] = element.extend(word::<4>(bytes(lane)))),
        (16, _) => for_each(lanes, |lane| row[lane] = element.extend(word::<2>(bytes(lane)))),
        _ => for_each(lanes, |lane| row[lane] = element.extend(word::<1>(bytes(lane)))),
    }
}
