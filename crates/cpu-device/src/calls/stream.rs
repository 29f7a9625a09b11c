//! Streams and events.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use super::prelude::*;
use crate::lock;
use crate::pool::{Mark, pool, wait};

/// Each one's latest record.
static EVENTS: Mutex<BTreeMap<usize, Option<Mark>>> = Mutex::new(BTreeMap::new());

fn recorded(event: sys::CUevent) -> Result<Option<Mark>> {
    lock(&EVENTS).get(&(event as usize)).cloned().ok_or(CUDA_ERROR_INVALID_HANDLE)
}

fn time_of(event: sys::CUevent) -> Result<Instant> {
    let mark = recorded(event)?.ok_or(CUDA_ERROR_INVALID_HANDLE)?;
    mark.get().copied().ok_or(CUDA_ERROR_NOT_READY)
}

calls!(
    /// All streams take equal turns.
    fn cuStreamCreateWithPriority(
        stream: *mut sys::CUstream,
        _flags: c_uint,
        _priority: c_int,
    ) -> stream {
        Ok(pool()?.add_stream()? as sys::CUstream)
    }

    fn cuStreamDestroy_v2(stream: sys::CUstream) {
        pool()?.destroy_stream(stream as usize)
    }

    fn cuStreamQuery(stream: sys::CUstream) {
        ensure(pool()?.is_idle(stream as usize)?, CUDA_ERROR_NOT_READY)
    }

    fn cuStreamSynchronize(stream: sys::CUstream) {
        let end = pool()?.mark(stream as usize)?;
        wait(&end)
    }

    fn cuEventCreate(event: *mut sys::CUevent, _flags: c_uint) -> event {
        let handle = new_handle();
        lock(&EVENTS).insert(handle, None);
        Ok(handle as sys::CUevent)
    }

    fn cuEventDestroy_v2(event: sys::CUevent) {
        lock(&EVENTS).remove(&(event as usize)).map(drop).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    fn cuEventRecord(event: sys::CUevent, stream: sys::CUstream) {
        let mark = pool()?.mark(stream as usize)?;
        *lock(&EVENTS).get_mut(&(event as usize)).ok_or(CUDA_ERROR_INVALID_HANDLE)? = Some(mark);
        Ok(())
    }

    fn cuEventQuery(event: sys::CUevent) {
        drop(pool()?);
        ensure(recorded(event)?.is_none_or(|mark| mark.get().is_some()), CUDA_ERROR_NOT_READY)
    }

    fn cuEventSynchronize(event: sys::CUevent) {
        recorded(event)?.map_or(Ok(()), |mark| wait(&mark))
    }

    fn cuEventElapsedTime(
        milliseconds: *mut f32,
        start: sys::CUevent,
        end: sys::CUevent,
    ) -> milliseconds {
        let (start, end) = (time_of(start)?, time_of(end)?);
        Ok(1000.0 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
    }
);
