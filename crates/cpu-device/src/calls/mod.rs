//! The driver's calls, as far as the broker uses them. The null stream is not served.
#![allow(non_snake_case)]

/// Makes each a function that returns a `CUresult`. What follows `->` names the argument, or the
/// pair of them, through which the body's value is returned.
macro_rules! calls {
    ($($(#[doc = $doc:literal])* fn $name:ident($($parameter:ident: $type:ty),* $(,)?) $(-> $out:tt)? $body:block)*) => {$(
        $(#[doc = $doc])*
        /// # Safety
        /// As for the driver's call of this name.
        #[allow(clippy::too_many_arguments)]
        pub unsafe fn $name($($parameter: $type),*) -> u32 {
            crate::take_complaint();
            gpushare_cuda_entry::errors::guarded(|| {
                let body = || -> Result<_> { $body };
                // SAFETY: the caller gives places for the results.
                unsafe { super::Output::receive(calls!(@or_nothing $($out)?), body) }
            })
        }
    )*};
    (@or_nothing) => { () };
    (@or_nothing $out:tt) => { $out };
}

mod code;
mod device;
mod memory;
mod stream;
mod transfer;

pub use code::*;
pub use device::*;
pub use memory::*;
pub use stream::*;
pub use transfer::*;

/// What every file here needs.
mod prelude {
    pub use std::ffi::{c_char, c_int, c_uint, c_void};

    pub use cudarc::driver::sys;
    pub use gpushare_cuda_abi::driver::*;
    pub use gpushare_cuda_entry::errors::{Result, ensure, valid};
    pub use gpushare_cuda_entry::new_handle;
}

use prelude::{Result, valid};

trait Output {
    type Value;

    /// Runs `body` unless a place is missing.
    ///
    /// # Safety
    /// Each pointer must be null or writable.
    unsafe fn receive(self, body: impl FnOnce() -> Result<Self::Value>) -> Result;
}

impl Output for () {
    type Value = ();

    unsafe fn receive(self, body: impl FnOnce() -> Result) -> Result {
        body()
    }
}

impl<T> Output for *mut T {
    type Value = T;

    unsafe fn receive(self, body: impl FnOnce() -> Result<T>) -> Result {
        valid(!self.is_null())?;
        // SAFETY: as the caller promises.
        body().map(|value| unsafe { self.write(value) })
    }
}

impl<A, B> Output for (*mut A, *mut B) {
    type Value = (A, B);

    unsafe fn receive(self, body: impl FnOnce() -> Result<(A, B)>) -> Result {
        valid(!self.0.is_null() && !self.1.is_null())?;
        // SAFETY: as the caller promises.
        body().map(|(first, second)| unsafe {
            self.0.write(first);
            self.1.write(second);
        })
    }
}
