//! A sandbox's totals on one device since this daemon started, from those of the broker, which start
//! again with each of its runs. No I/O.

use std::time::{Duration, Instant};

use gpushare_broker_api as api;
use gpushare_budget::Usage;
use gpushare_protocol::Launches;
use gpushare_units::Bytes;
use gpushare_usage::Memory;

/// Over less, one kernel more or fewer would decide the load.
const SHORTEST_WINDOW: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub usage: Usage,
    pub launches: Launches,
    pub memory: Memory,
    pub timeouts: u64,
}

#[derive(Default)]
pub struct Tally {
    pub totals: Totals,
    /// The part of the device's time that it has had lately.
    pub load: f64,
    /// The part of that while for which it has waited for others.
    pub waiting: f64,
    last: Option<api::Count>,
    /// An earlier daemon has reported what the first count holds.
    restored: bool,
    /// The start of the window that will give the next load.
    mark: Option<(Instant, Usage)>,
}

impl Totals {
    /// `later` is of the same memory, so what is held does not add up.
    pub fn add(&mut self, later: &Self) {
        macro_rules! add {
            ($($($field:ident).+),*) => {
                $(self.$($field).+ = self.$($field).+.saturating_add(later.$($field).+);)*
            };
        }
        add!(usage.gpu_time, usage.held_by_limit, usage.held_by_contention, usage.shortfall);
        add!(launches.fenced, launches.violations, timeouts);
        add!(memory.refused_by_quota, memory.refused_by_gpu);
        self.memory.used = self.memory.used.max(later.memory.used);
        self.memory.peak = self.memory.peak.max(later.memory.peak);
        if later.memory.last_refused > Bytes::ZERO {
            self.memory.last_refused = later.memory.last_refused;
        }
    }

    fn between(before: &api::Count, now: &api::Count) -> Self {
        macro_rules! new {
            ($field:ident) => {
                now.$field.saturating_sub(before.$field)
            };
        }
        Self {
            usage: Usage {
                gpu_time: new!(gpu_time),
                held_by_limit: new!(held_by_limit),
                held_by_contention: new!(held_by_contention),
                shortfall: new!(shortfall),
                missed_waits: 0,
            },
            launches: Launches {
                fenced: new!(launches),
                unfenced: 0,
                violations: new!(violations),
            },
            memory: Memory {
                used: now.used,
                peak: now.peak,
                refused_by_quota: new!(refused_by_quota),
                refused_by_gpu: new!(refused_by_gpu),
                last_refused: now.last_refused,
            },
            timeouts: new!(timeouts),
        }
    }
}

impl Tally {
    pub fn new(restored: bool) -> Self {
        Self { restored, ..Self::default() }
    }

    pub fn add(&mut self, now: Instant, count: api::Count) {
        let before = match self.last.take() {
            Some(last) if last.run == count.run => last,
            None if self.restored => count.clone(),
            _ => api::Count::default(),
        };
        self.totals.add(&Totals::between(&before, &count));
        self.totals.memory.used = count.used;
        self.last = Some(count);

        let usage = self.totals.usage;
        let (since, then) = *self.mark.get_or_insert((now, usage));
        if now >= since + SHORTEST_WINDOW {
            let part = |of: fn(&Usage) -> Duration| {
                of(&usage).saturating_sub(of(&then)).div_duration_f64(now - since)
            };
            (self.load, self.waiting) = (part(|it| it.gpu_time), part(|it| it.held_by_contention));
            self.mark = Some((now, usage));
        }
    }

    /// The broker's process has ended, and all that it held has gone with it.
    pub fn end_run(&mut self) {
        (self.last, self.restored, self.load, self.waiting) = (None, false, 0.0, 0.0);
        self.totals.memory.used = Bytes::ZERO;
    }

    /// Its totals start again. What is returned holds no memory.
    pub fn take(&mut self) -> Totals {
        let mut totals = std::mem::take(&mut self.totals);
        (self.totals.memory.used, self.mark) = (std::mem::take(&mut totals.memory.used), None);
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launches_after(restored: bool, counts: &[(u64, u64)]) -> Vec<u64> {
        let mut tally = Tally::new(restored);
        let add = |&(run, launches): &(u64, u64)| {
            tally.add(Instant::now(), api::Count { run, launches, ..Default::default() });
            tally.totals.launches.fenced
        };
        counts.iter().map(add).collect()
    }

    #[test]
    fn totals_go_on_across_runs_and_never_fall() {
        assert_eq!(launches_after(false, &[(1, 5), (1, 7), (2, 9), (3, 1)]), [5, 7, 16, 17]);
    }

    #[test]
    fn what_an_earlier_daemon_counted_is_not_counted_again() {
        assert_eq!(launches_after(true, &[(1, 5), (1, 7), (2, 3)]), [0, 2, 5]);
    }

    #[test]
    fn the_load_is_of_the_last_window_that_was_long_enough() {
        let (mut tally, began, ms) = (Tally::new(false), Instant::now(), Duration::from_millis);
        let loads = [(0, 900), (400, 1000), (410, 1010), (800, 1400)].map(|(at, had)| {
            tally.add(began + ms(at), api::Count { gpu_time: ms(had), ..Default::default() });
            tally.load
        });
        assert_eq!(loads, [0.0, 0.25, 0.25, 1.0]);
    }
}
