//! How the device's time is shared and reported.

use std::time::{Duration, Instant};

use crate::Finding;
use crate::gpu::{Gpu, eventually, judge};
use crate::nvml::Nvml;

/// A busy host can only lengthen a measurement, so the least of several is the truest.
pub fn least(measure: impl Fn() -> Finding<f32>) -> Finding<f32> {
    (0..7).try_fold(f32::MAX, |least, _| Ok(least.min(measure()?)))
}

/// One context holds the device with far more work than the other will take to measure.
fn contended() -> Finding<Gpu> {
    let (busy, measured) = (Gpu::open()?, Gpu::open()?);
    busy.on_another_thread(|| {
        busy.nap(busy.stream, 4000)?;
        std::thread::sleep(Duration::from_millis(50));
        Ok(measured)
    })
}

pub fn kernels_run_back_to_back() -> Finding {
    let gpu = Gpu::open()?;
    let one = least(|| gpu.timed(|| gpu.nap(gpu.stream, 40)))?;
    let many = least(|| gpu.timed(|| (0..10).try_for_each(|_| gpu.nap(gpu.stream, 4))))?;
    let right = (20.0..=84.0).contains(&one) && (one * 0.9..=one * 1.1).contains(&many);
    judge(right, format!("40 ms of naps took {one:.2} ms as one kernel, {many:.2} ms as ten"))
}

pub fn idle_streams_stamp_at_once() -> Finding {
    let gpu = Gpu::open()?;
    let stamp = || -> Finding<_> {
        let (event, began) = (get!(cuEventCreate(0)), Instant::now());
        call!(cuEventRecord(event, gpu.stream));
        call!(cuEventSynchronize(event));
        Ok((event, began, Instant::now()))
    };
    let error = least(|| {
        let ((first, before, _), mut milliseconds) = (stamp()?, 0f32);
        std::thread::sleep(Duration::from_millis(50));
        let (second, _, after) = stamp()?;
        call!(cuEventElapsedTime(&mut milliseconds, first, second));
        Ok(((after - before).as_secs_f32() * 1e3 - milliseconds).abs())
    })?;
    judge(error < 2.0, format!("two events 50 ms apart were {error:.3} ms off the host's clock"))
}

pub fn events_count_other_turns() -> Finding {
    let gpu = Gpu::open()?;
    let alone = least(|| gpu.timed(|| gpu.nap(gpu.stream, 40)))?;
    let gpu = contended()?;
    let mut shared =
        (0..5).map(|_| gpu.timed(|| gpu.nap(gpu.stream, 40))).collect::<Finding<Vec<_>>>()?;
    shared.sort_by(f32::total_cmp);
    let right = shared[2] >= alone * 1.6 && shared[0] <= alone * 2.6;
    judge(right, format!("{alone:.1} ms alone, {:.1} ms beside a busy context", shared[2]))
}

pub fn turns_cut_into_kernels() -> Finding {
    let gpu = contended()?;
    let waited = least(|| gpu.timed(|| gpu.nap(gpu.stream, 1)))?;
    judge(waited < 12.0, format!("a 1 ms kernel took {waited:.2} ms beside one of 4 s"))
}

pub fn utilisation_is_late() -> Finding {
    let (gpu, nvml) = (Gpu::open()?, Nvml::open()?);
    let mut longest = Duration::ZERO;
    // A host that stalls at the wrong moment misses the lag, so there are several tries.
    for _ in 0..4 {
        gpu.nap(gpu.stream, 700)?;
        call!(cuStreamSynchronize(gpu.stream));
        let (ended, reading) = (Instant::now(), nvml.utilisation()?);
        eventually("utilisation falls", || Ok(nvml.utilisation()? < 10))?;
        longest = longest.max(ended.elapsed());
        if reading >= 50 && longest > Duration::from_millis(20) {
            return Ok(format!("{reading}% once idle; it fell after {longest:.0?}"));
        }
    }
    Err(format!("never both above 50% once idle and late; it fell within {longest:.0?}"))
}
