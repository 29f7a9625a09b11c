//! A limit that a tenant's processes share.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Debug, Default)]
pub struct Allowance {
    limit: AtomicU64,
    used: AtomicU64,
}

/// It is given back when dropped.
#[derive(Debug)]
pub struct Taken {
    from: Arc<Allowance>,
    amount: u64,
}

impl Allowance {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit: limit.into(), used: 0.into() })
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    /// What is already taken stays so.
    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn left(&self) -> u64 {
        self.limit().saturating_sub(self.used())
    }

    pub fn take(self: &Arc<Self>, amount: u64) -> Option<Taken> {
        let with_it = |used: u64| used.checked_add(amount).filter(|&sum| sum <= self.limit());
        self.used.fetch_update(Relaxed, Relaxed, with_it).ok()?;
        Some(Taken { from: self.clone(), amount })
    }
}

impl Taken {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// `amount` is no more than it holds.
    pub fn split_off(&mut self, amount: u64) -> Self {
        self.amount -= amount;
        Self { from: self.from.clone(), amount }
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        self.from.used.fetch_sub(self.amount, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_limit_refuses_more_and_takes_nothing_back() {
        let allowance = Allowance::new(10);
        let mut taken = allowance.take(8).unwrap();
        assert!(allowance.take(3).is_none() && allowance.take(u64::MAX).is_none());
        allowance.set_limit(5);
        assert_eq!((allowance.used(), allowance.left()), (8, 0));
        drop(taken.split_off(6));
        assert_eq!((allowance.used(), allowance.left()), (2, 3));
    }
}
