//! Which GPUs there are, and on what terms.

use std::ops::{BitAnd, BitOr, Sub};

pub const MOST_GPUS: usize = 16;

/// The driver's number for a GPU, below [`MOST_GPUS`].
pub type Gpu = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    Owned,
    /// It gets only kernels that are known to be short, few at a time, and none while it is wanted.
    Borrowed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSet(u16);

impl GpuSet {
    #[inline]
    pub fn only(gpu: Gpu) -> Self {
        assert!(gpu < MOST_GPUS);
        Self(1 << gpu)
    }

    pub fn has(self, gpu: Gpu) -> bool {
        self.0 >> gpu & 1 == 1
    }

    pub fn set(&mut self, gpu: Gpu, is_in: bool) {
        *self = if is_in { *self | Self::only(gpu) } else { *self - Self::only(gpu) };
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Itself, unless it is empty.
    pub fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Gpu> + Clone {
        self.round_from(0)
    }

    #[inline]
    pub fn round_from(self, first: Gpu) -> impl Iterator<Item = Gpu> + Clone {
        let mut left = self.0.rotate_right(first as u32);
        std::iter::from_fn(move || {
            let gpu = (left != 0).then(|| (left.trailing_zeros() as usize + first) % MOST_GPUS)?;
            left &= left - 1;
            Some(gpu)
        })
    }
}

impl BitAnd for GpuSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for GpuSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for GpuSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// A GPU is in at most one of the first three.
#[derive(Clone, Copy, Default)]
pub struct Gpus {
    pub owned: GpuSet,
    pub borrowed: GpuSet,
    pub leaving: GpuSet,
    pub wanted: GpuSet,
}

impl Gpus {
    pub fn staying(&self) -> GpuSet {
        self.owned | self.borrowed
    }

    /// Those that may be given work.
    pub fn open(&self) -> GpuSet {
        self.owned | (self.borrowed - self.wanted)
    }

    /// Of those that hold something, the ones to take it from.
    #[inline]
    pub fn sources(&self, holders: GpuSet) -> GpuSet {
        (holders & self.open()).or(holders & self.staying()).or(holders)
    }
}
