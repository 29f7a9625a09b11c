//! Copies.

use gpushare_cuda_entry::copy_calls;
use gpushare_cuda_entry::transfer::{End, On, Transfer};

use super::prelude::*;
use crate::attributes::MOST_PITCH;
use crate::engine::{Command, Copy, Rows};
use crate::memory::{Kind, Mapping, Residence};

copy_calls!(copy);

fn copy(call: &mut Call, asked: Transfer, on: On) -> Result {
    let stream = call.named_stream(on.unwrap_or(CUstream::NULL))?;
    if asked.is_peer {
        call.refuse_if_capturing(stream)?;
    }
    if asked.is_empty() {
        return Ok(());
    }
    let copy = prepare(call, asked)?;
    // Only a peer copy reaches mapped memory that its device has no access to.
    valid(asked.is_peer || one_device_reaches_both(call, asked.to.address, asked.from.address))?;
    let pageable = [copy.to.residence, copy.from.residence].contains(&Residence::Pageable);
    let waits = pageable || on.is_none() && !(copy.to.is_on_device() && copy.from.is_on_device());
    transfer(call, stream, Command::Copy(copy), on, waits)
}

pub fn prepare(call: &Call, asked: Transfer) -> Result<Copy> {
    if asked.has_array() {
        return Err(not_simulated("a copy to or from an array"));
    }
    let Transfer { to, from, size: size @ [width, height, depth], .. } = asked;
    valid(!asked.is_empty() && (height == 1 || to.pitch.max(from.pitch) <= MOST_PITCH as u64))?;
    let (to, from) = (rows(call, to, size, true)?, rows(call, from, size, false)?);
    let device = |end: Rows| {
        call.allocation_at(end.address).filter(|_| end.is_on_device()).map(|(_, it)| it.device)
    };
    let bandwidth = call.bandwidth([to, from].map(device))?;
    Ok(Copy { to, from, width, height, depth, bandwidth })
}

fn one_device_reaches_both(call: &Call, to: u64, from: u64) -> bool {
    let mapped = |address| {
        let (_, allocation) = call.allocation_at(address)?;
        matches!(allocation.kind, Kind::Mapped(..))
            .then_some((allocation.device, Mapping::at(address)?.access))
    };
    let (Some((target, to)), Some((source, from))) = (mapped(to), mapped(from)) else {
        return true;
    };
    [target, source].into_iter().any(|device| to.allows(device, true) && from.allows(device, false))
}

pub fn rows(call: &Call, end: End, size: [u64; 3], write: bool) -> Result<Rows> {
    let residence = call.residence(end.address, end.span(size)?, write)?;
    valid(end.kind != CU_MEMORYTYPE_DEVICE || residence != Residence::Pageable)?;
    Ok(Rows { address: end.address, pitch: end.pitch, layer_pitch: end.layer_pitch(), residence })
}

pub fn transfer(
    call: &mut Call,
    stream: CUstream,
    command: Command,
    on: On,
    waits: bool,
) -> Result {
    if on.is_none() {
        call.refuse_if_capturing(stream)?;
    }
    if !waits || call.capture_for_work(stream)?.is_some() {
        return call.submit(stream, command);
    }
    let (context, end) = (call.stream(stream)?.context, call.enqueue(stream, command, None)?);
    call.wait(&end);
    if on.is_none() {
        call.write_out_printed(context);
    }
    call.stream(stream).map(drop)
}
