//! Keeps a process's legs alike: each has the same window, blocks, modules and buffers.

mod item;
mod leg;
mod member;

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use gpushare_channel::Answer;
use gpushare_cuda_abi::driver::CUDA_ERROR_UNKNOWN;
use gpushare_graph::{Gpu, MOST_GPUS};

pub use self::item::{Item, Serial};
pub use self::leg::{INWARD, Leg, OUTWARD, TRIALS, unfitting};
pub use self::member::{Member, Stage};
use crate::loan::Loan;
use crate::refusal::Refusal;

/// By the planner's numbers, which are also the legs' numbers for each other.
#[derive(Default)]
pub struct Legs {
    members: [Option<Box<Member>>; MOST_GPUS],
    items: BTreeMap<Serial, Rc<Item>>,
    next: Serial,
}

impl Index<Gpu> for Legs {
    type Output = Member;

    fn index(&self, gpu: Gpu) -> &Member {
        self.members[gpu].as_ref().expect("nothing names a leg that has gone")
    }
}

impl IndexMut<Gpu> for Legs {
    fn index_mut(&mut self, gpu: Gpu) -> &mut Member {
        self.members[gpu].as_mut().expect("nothing names a leg that has gone")
    }
}

fn none_left() -> Refusal {
    Refusal::new(CUDA_ERROR_UNKNOWN, "this process has lost its GPUs; run it again")
}

impl Legs {
    pub fn iter(&self) -> impl Iterator<Item = (Gpu, &Member)> {
        self.members.iter().enumerate().filter_map(|(gpu, it)| Some((gpu, it.as_deref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Gpu, &mut Member)> {
        self.members.iter_mut().enumerate().filter_map(|(gpu, it)| Some((gpu, it.as_deref_mut()?)))
    }

    pub fn those(&self, is_chosen: impl Fn(&Member) -> bool) -> Vec<Gpu> {
        self.iter().filter(|it| is_chosen(it.1)).map(|it| it.0).collect()
    }

    pub fn any(&self, is_so: impl Fn(&Member) -> bool) -> bool {
        self.iter().any(|it| is_so(it.1))
    }

    /// `None` if there are too many.
    pub fn insert(&mut self, leg: Leg) -> Option<Gpu> {
        let gpu = self.members.iter().position(Option::is_none)?;
        self.members[gpu] = Some(Box::new(Member::new(leg, self.next)));
        Some(gpu)
    }

    pub fn take(&mut self, gpu: Gpu) -> Option<Leg> {
        self.members[gpu].take().map(|member| member.leg)
    }

    /// See [`Member::catch_up`].
    pub fn catch_up(&mut self, gpu: Gpu) -> bool {
        self.members[gpu].as_mut().is_some_and(|member| member.catch_up(&self.items))
    }

    /// For a question that any leg can answer.
    pub fn ask<T>(
        &mut self,
        mut ask: impl FnMut(&mut Member) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let relied_on = self.iter_mut().filter(|it| it.1.is_relied_on());
        let mut answers = relied_on.map(|(_, it)| (ask(it), it.leg.failure().is_none()));
        answers.find(|it| it.1).map_or_else(|| Err(none_left()), |it| it.0)
    }

    /// Makes it on all legs at once, and gives the answers of those that are relied on. If one of
    /// those refuses, no leg keeps it. Any other that refuses gets a fault.
    pub fn add(&mut self, item: Item) -> Result<(Serial, Vec<Answer>), Refusal> {
        let serial = self.next;
        // A window cannot be taken back, so another try finds some legs with it. It comes first.
        let asked = self.those(|member| member.is_in_step() && !member.has(serial));
        asked.iter().for_each(|&gpu| self[gpu].begin_making(&item));
        let (mut answers, mut refusal, mut faults) = (Vec::new(), None, Vec::new());
        for gpu in asked {
            match (self[gpu].finish_making(serial, &item), self[gpu].is_relied_on()) {
                (Ok(answer), true) => answers.push(answer),
                (Err(cause), true) => refusal = refusal.or(Some(cause)),
                (Ok(_), false) => {}
                (Err(cause), false) => faults.push((gpu, cause)),
            }
        }
        let is_made = self.any(|member| member.is_relied_on() && member.has(serial));
        if let Some(refusal) = refusal.or_else(|| (!is_made).then(none_left)) {
            if !matches!(item, Item::Window { .. }) {
                self.unmake(serial, &item);
            }
            return Err(refusal);
        }
        faults.into_iter().for_each(|(gpu, cause)| self[gpu].fault = Some(cause));
        self.items.insert(serial, Rc::new(item));
        self.next += 1;
        Ok((serial, answers))
    }

    pub fn item(&self, serial: Serial) -> Option<&Item> {
        self.items.get(&serial).map(Rc::as_ref)
    }

    /// No unfinished work may use it.
    pub fn remove(&mut self, serial: Serial) {
        if let Some(item) = self.items.remove(&serial) {
            self.unmake(serial, &item);
        }
    }

    fn unmake(&mut self, serial: Serial, item: &Item) {
        let asked =
            self.iter_mut().filter_map(|(gpu, it)| it.begin_unmaking(serial, item).then_some(gpu));
        // A leg that cannot let go has failed, which is seen in its turn.
        Vec::from_iter(asked).into_iter().for_each(|gpu| _ = self[gpu].leg.answer());
    }

    /// Once every leg has been taken.
    pub fn into_loans(self) -> Vec<Loan> {
        let loans = self.items.into_values().filter_map(|item| match Rc::into_inner(item)? {
            Item::Buffer(loan) => Some(loan),
            _ => None,
        });
        loans.collect()
    }
}
