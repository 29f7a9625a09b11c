//! What lies in a channel's memory. Each word has one writer, and those of the two sides are on
//! different cache lines.
#![allow(unsafe_code)]

use std::arch::asm;
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::SharedMemory;
use crate::limits::{LONGEST_MESSAGE, MOST_STREAMS};

pub const STAGING_BYTES: usize = 4 << 20;
pub const RING_WORDS: usize = 1 << 16;
pub const LINE_WORDS: usize = 128;
/// Within the channel's file.
pub const STAGING_AT: usize = size_of::<Layout>().next_multiple_of(4096);
pub const CHANNEL_BYTES: usize = STAGING_AT + STAGING_BYTES;

/// What `asleep` holds, from the lightest rest to the deepest.
pub const AWAKE: u32 = 0;
/// On the futex, and it will soon look again. Only a process that waits should wake it.
pub const NAPPING: u32 = 1;
/// On the futex.
pub const DOZING: u32 = 2;
/// Until a packet comes. A process could keep a futex from ever waking, so this rest does not use it.
pub const ASLEEP: u32 = 3;

#[repr(C, align(128))]
pub struct Apart<T>(T);

#[repr(C)]
pub struct Layout {
    /// Words ever written to the ring.
    pub written: Apart<AtomicU64>,
    /// The process's threads that sleep on `news`.
    pub waiters: Apart<AtomicU32>,
    /// For each stream, the number of the last hold that may pass.
    pub released: Apart<[AtomicU64; MOST_STREAMS]>,

    /// Words ever read from the ring.
    pub read: Apart<AtomicU64>,
    /// Set by a broker about to rest, and cleared by whichever side wakes it.
    pub asleep: Apart<AtomicU32>,
    /// A `CUresult` that stands from now on. `failure_line` is written first.
    pub failure: Apart<AtomicU32>,
    /// Not zero while there is text to take.
    pub printed: Apart<AtomicU32>,
    /// Changes when sleepers should look again.
    pub news: Apart<AtomicU32>,
    pub finished: Apart<[AtomicU64; MOST_STREAMS]>,
    pub answers: Apart<Answers>,
    pub failure_line: Apart<[AtomicU64; LINE_WORDS]>,

    /// Each request is a word for its length in bytes, and then those bytes in whole words.
    pub ring: [AtomicU64; RING_WORDS],
}

#[repr(C)]
pub struct Answers {
    pub count: AtomicU64,
    /// The last one, in the form of a request.
    pub last: [AtomicU64; 2 + LONGEST_MESSAGE / 8],
}

impl<T> Deref for Apart<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[derive(Debug)]
pub struct Mapped(SharedMemory);

impl Mapped {
    pub fn new(memory: SharedMemory) -> io::Result<Self> {
        (memory.bytes() == CHANNEL_BYTES)
            .then_some(Self(memory))
            .ok_or(ErrorKind::InvalidData.into())
    }

    pub fn memory(&self) -> &SharedMemory {
        &self.0
    }

    pub fn staging(&self) -> *mut u8 {
        self.0.start().wrapping_add(STAGING_AT)
    }
}

impl Layout {
    /// Takes the next lines of the ring back from the broker's cache, so that no launch waits for one.
    #[inline]
    pub fn claim_ahead_of(&self, written: u64) {
        for ahead in [64, 72] {
            let word = self.ring[(written as usize + ahead) % RING_WORDS].as_ptr();
            // SAFETY: it is only a hint, which a processor that lacks it ignores.
            unsafe { asm!("prefetchw [{}]", in(reg) word, options(nostack, preserves_flags)) };
        }
    }
}

impl Deref for Mapped {
    type Target = Layout;

    #[inline]
    fn deref(&self) -> &Layout {
        // SAFETY: the mapping is long enough, page-aligned and lives as long as self, and any bytes
        // are valid atomics.
        unsafe { &*self.0.start().cast() }
    }
}

/// How many words a message takes, with its length.
#[inline]
pub fn words_for(bytes: usize) -> u64 {
    1 + bytes.div_ceil(8) as u64
}

/// Writes a message from word `at` on, going round at the end.
#[inline]
pub fn store<const N: usize>(words: &[AtomicU64; N], at: u64, bytes: &[u8]) {
    let word = |offset: usize| &words[(at as usize).wrapping_add(offset) % N];
    word(0).store(bytes.len() as u64, Relaxed);
    let (whole, rest) = bytes.as_chunks();
    for (offset, chunk) in whole.iter().enumerate() {
        word(1 + offset).store(u64::from_le_bytes(*chunk), Relaxed);
    }
    if !rest.is_empty() {
        let last = rest.iter().rev().fold(0, |last, &byte| last << 8 | u64::from(byte));
        word(1 + whole.len()).store(last, Relaxed);
    }
}

/// Copies a message out, reading each word once. `None` if it claims to be too long.
pub fn load<const N: usize>(words: &[AtomicU64; N], at: u64, bytes: &mut Vec<u8>) -> Option<()> {
    let word = |offset: usize| words[(at as usize).wrapping_add(offset) % N].load(Relaxed);
    let length = Some(word(0) as usize).filter(|&length| length <= LONGEST_MESSAGE)?;
    bytes.clear();
    for offset in 0..length.div_ceil(8) {
        bytes.extend_from_slice(&word(1 + offset).to_le_bytes());
    }
    bytes.truncate(length);
    Some(())
}
