//! Obeys `simgpuN.fail`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gpushare_cuda_abi::driver::*;
use gpushare_sim::{Countdown, Failure, Nanos, Spec, library_folder, now};

use crate::entry::Call;
use crate::errors::{Result, explained, say};

/// While there is no such file, a call costs a look at the clock.
const LOOK_EVERY: Nanos = 1_000_000;

/// For each visible GPU.
static NEXT_LOOK: [AtomicU64; Spec::MOST_GPUS as usize] = [const { AtomicU64::new(0) }; _];

impl Call {
    /// A call is on the GPU of its thread's context, or else on the first.
    pub fn meet_failure(&mut self, name: &str) -> Result {
        let context = if self.gpus.len() > 1 { self.bound().ok() } else { None };
        let context = context.and_then(|handle| self.contexts.get(&handle));
        let (device, time) = (context.map_or(0, |context| context.device), now());
        let next_look = &NEXT_LOOK[device as usize];
        if time < next_look.load(Relaxed) {
            return Ok(());
        }
        let minor = self.gpu(device)?.device.minor();
        let counted = library_folder().and_then(|folder| Countdown::count(folder, minor, name));
        match counted.map_err(|error| explained(CUDA_ERROR_UNKNOWN, error))? {
            Countdown::Absent => next_look.store(time + LOOK_EVERY, Relaxed),
            Countdown::Pending => {}
            Countdown::Due(failure) => {
                say(format_args!("{name} fails, as simgpu{minor}.fail asks"));
                match failure {
                    Failure::Code(code) => return Err(code),
                    // SAFETY: it only ends this process.
                    Failure::Kill => _ = unsafe { libc::raise(libc::SIGKILL) },
                    Failure::Hang => self.unlocked(|| {
                        loop {
                            std::thread::park()
                        }
                    }),
                }
            }
        }
        Ok(())
    }
}
