//! Chargeback: each namespace's totals, which outlive its tenants. No I/O, and time is passed in.

use std::collections::BTreeMap;
use std::time::Duration;

use gpushare_budget::Time;
use gpushare_units::{Bytes, GpuTime, GpuUuid, Grant};
use gpushare_usage::{Account, Granted, Owner, Tenant};

use crate::Gpu;
use crate::count::Count;

/// How long an account outlives its last tenant, so that a Prometheus that was away still reads it.
const KEPT_FOR: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Accounts {
    /// By tenant.
    stays: BTreeMap<String, Stay>,
    /// By namespace and model.
    books: BTreeMap<(String, String), Book>,
    accrued_until: Time,
}

/// Room that is held for a namespace, whether or not anything runs in it yet.
pub struct Reservation {
    pub namespace: String,
    pub grant: Grant,
}

#[derive(Clone)]
pub struct Stay {
    pub owner: Owner,
    pub since: Time,
    /// The GPU time that has been posted.
    posted: BTreeMap<GpuUuid, GpuTime>,
    /// For each of its GPUs, the most memory in any report.
    peaks: Vec<Bytes>,
}

#[derive(Default)]
struct Book {
    account: Account,
    reserved: Granted,
    in_use_at: Time,
}

impl Accounts {
    pub fn open(&mut self, now: Time, name: &str, owner: Owner) {
        self.stays
            .insert(name.into(), Stay { owner, since: now, posted: [].into(), peaks: vec![] });
    }

    pub fn stay(&self, name: &str) -> Option<&Stay> {
        self.stays.get(name)
    }

    pub fn close(&mut self, name: &str) {
        self.stays.remove(name);
    }

    /// Replaces all reservations, from now on.
    pub fn reserve(&mut self, now: Time, reservations: &[Reservation], gpus: &[Gpu]) {
        self.accrue(now);
        self.books.values_mut().for_each(|book| book.reserved = Granted::default());
        for Reservation { namespace, grant } in reservations {
            for gpu in gpus.iter().filter(|gpu| grant.gpus.contains(&gpu.uuid)) {
                book(&mut self.books, now, namespace, gpu)
                    .reserved
                    .add(grant.memory, grant.compute.request());
            }
        }
    }

    /// Adds the GPU time that a tenant has had since its last posting.
    pub fn post(&mut self, now: Time, count: &Count, gpus: &[Gpu]) {
        let Some(stay) = self.stays.get_mut(&count.name) else { return };
        for (uuid, spent) in count.spent() {
            let new = spent.saturating_sub(stay.posted.insert(uuid, spent).unwrap_or_default());
            if let Some(gpu) = gpus.iter().find(|gpu| gpu.uuid == uuid) {
                book(&mut self.books, now, &stay.owner.namespace, gpu).account.used_seconds +=
                    new.as_secs_f64();
            }
        }
    }

    /// Keeps a tenant's peaks from falling, as they would where only the driver saw them.
    pub fn keep_peaks(&mut self, tenant: &mut Tenant) {
        let Some(stay) = self.stays.get_mut(&tenant.id) else { return };
        stay.peaks.resize(tenant.gpus.len(), Bytes::ZERO);
        for (on, peak) in tenant.gpus.iter_mut().zip(&mut stay.peaks) {
            *peak = on.memory.peak.max(*peak);
            on.memory.peak = *peak;
        }
    }

    pub fn totals(&mut self, now: Time) -> Vec<Account> {
        self.accrue(now);
        self.books.values().map(|book| book.account.clone()).collect()
    }

    /// Also forgets the accounts whose tenants have long gone.
    fn accrue(&mut self, now: Time) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.accrued_until, now));
        for book in self.books.values_mut().filter(|book| book.reserved.tenants > 0) {
            let (Granted { memory, percent, .. }, seconds) = (book.reserved, elapsed.as_secs_f64());
            book.account.reserved_seconds += seconds * f64::from(percent) / 100.0;
            book.account.reserved_byte_seconds += seconds * memory.0 as f64;
            book.in_use_at = now;
        }
        self.books.retain(|_, book| now < book.in_use_at + KEPT_FOR);
    }
}

fn book<'a>(
    books: &'a mut BTreeMap<(String, String), Book>,
    now: Time,
    namespace: &str,
    gpu: &Gpu,
) -> &'a mut Book {
    let book = books.entry((namespace.into(), gpu.model.clone())).or_insert_with_key(|key| {
        let ((namespace, model), since_seconds) = (key.clone(), now.as_secs_f64());
        Book {
            account: Account { namespace, model, since_seconds, ..Account::default() },
            ..Book::default()
        }
    });
    book.in_use_at = now;
    book
}

#[cfg(test)]
mod tests {
    use gpushare_budget::Usage;
    use gpushare_protocol::PageFile;

    use super::*;
    use crate::count::Source;

    fn gpus() -> [Gpu; 2] {
        [0, 1].map(|index| Gpu {
            uuid: GpuUuid([index as u8; 16]),
            index,
            minor: index,
            model: "H100".into(),
            total: Bytes(100),
            allocatable: Bytes(100),
        })
    }

    /// On both GPUs.
    fn grant(memory: u64, request: &str) -> Grant {
        let (gpus, compute) = (gpus().map(|gpu| gpu.uuid).into(), request.parse().unwrap());
        Grant { gpus, memory: Bytes(memory), compute, bounds: Default::default(), sandbox: None }
    }

    fn reserve(accounts: &mut Accounts, at: u64, sizes: &[(u64, &str)]) {
        let of = |&(memory, request): &(u64, &str)| Reservation {
            namespace: "team".into(),
            grant: grant(memory, request),
        };
        accounts.reserve(Time::from_secs(at), &Vec::from_iter(sizes.iter().map(of)), &gpus());
    }

    fn figures(accounts: &mut Accounts, at: u64) -> Vec<[f64; 3]> {
        let row = |it: Account| [it.reserved_seconds, it.used_seconds, it.reserved_byte_seconds];
        accounts.totals(Time::from_secs(at)).into_iter().map(row).collect()
    }

    #[test]
    fn each_reservation_is_charged_for_its_own_time_on_each_gpu_though_nothing_runs() {
        let mut accounts = Accounts::default();
        reserve(&mut accounts, 5, &[(1, "50")]);
        reserve(&mut accounts, 15, &[(2, "25"), (5, "0")]);
        reserve(&mut accounts, 35, &[]);
        assert_eq!(figures(&mut accounts, 40), [[20.0, 0.0, 300.0]]);
    }

    #[test]
    fn time_is_posted_once_and_outlives_its_tenant() {
        let mut accounts = Accounts::default();
        accounts.open(Time::ZERO, "a", Owner { namespace: "team".into(), ..Owner::default() });
        for used in [3, 3, 4] {
            let (grant, launches) = (grant(1, "0"), Default::default());
            let usage = vec![Usage { gpu_time: GpuTime::from_secs(used), ..Usage::default() }; 2];
            let source = Source::Page(PageFile::create(&grant).unwrap().into());
            accounts.post(
                Time::ZERO,
                &Count { name: "a".into(), grant, source, launches, usage },
                &gpus(),
            );
        }
        accounts.close("a");
        assert_eq!(figures(&mut accounts, 9), [[0.0, 8.0, 0.0]]);
    }

    #[test]
    fn an_account_ends_an_hour_after_its_last_reservation_and_never_before() {
        let mut accounts = Accounts::default();
        reserve(&mut accounts, 0, &[(1, "0")]);
        assert_eq!(figures(&mut accounts, 10_000).len(), 1);
        reserve(&mut accounts, 10_000, &[]);
        assert_eq!([13_599, 13_600].map(|at| figures(&mut accounts, at).len()), [1, 0]);
    }
}
