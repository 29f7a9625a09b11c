//! Code that is decoded ahead of its loads, during which other tenants wait.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::Mutex;

use gpushare_ptx_exec::Program;

use crate::lock;

/// By the address of their images.
static PROGRAMS: Mutex<BTreeMap<usize, Program>> = Mutex::new(BTreeMap::new());

/// While it lasts, loading that very image reads none of it. Drop it before the image.
pub struct Decoded(usize);

impl Decoded {
    /// About how much of the host's memory it takes, for each byte of the image.
    pub const GROWTH: usize = 4;

    pub fn new(image: &[u8]) -> Result<Self, String> {
        let text = CStr::from_bytes_until_nul(image).ok().and_then(|text| text.to_str().ok());
        let program = Program::compile(text.ok_or("it is not text")?);
        let (program, address) = (program.map_err(|it| it.to_string())?, image.as_ptr() as usize);
        lock(&PROGRAMS).insert(address, program);
        Ok(Self(address))
    }

    pub(crate) fn find(image: usize) -> Option<Program> {
        lock(&PROGRAMS).get(&image).cloned()
    }
}

impl Drop for Decoded {
    fn drop(&mut self) {
        let _freed_outside_the_lock = lock(&PROGRAMS).remove(&self.0);
    }
}
