//! Which tasks may be started next. Each resource is a fair lock, which readers share, and which a
//! task holds from its turn until it starts. So nothing is kept of a task that has started.

use std::collections::VecDeque;

use crate::due::Due;
use crate::lanes::{ENGINES, Engine};
use crate::slots::Slots;
use crate::{Access, Kind, Resource, Uses};

pub enum Job<T> {
    Run(Kind, T),
    Release,
}

pub struct Task<T> {
    pub job: Job<T>,
    /// Each resource once.
    pub uses: Uses,
    /// It reaches everything, and has no `uses`.
    is_barrier: bool,
    number: u64,
    locks_awaited: usize,
}

impl<T> Task<T> {
    pub fn kind(&self) -> Option<Kind> {
        match self.job {
            Job::Run(kind, _) => Some(kind),
            Job::Release => None,
        }
    }

    /// Tasks wait apart by this, so that a flood of one sort does not hide the others.
    pub fn engine(&self) -> Engine {
        self.kind().map_or(Engine::Pull, Engine::of)
    }
}

#[derive(Default)]
struct Lock {
    holders: u32,
    is_exclusive: bool,
    waiting: VecDeque<(u32, Access)>,
}

impl Lock {
    fn take(&mut self, access: Access) -> bool {
        let is_exclusive = access != Access::Read;
        let is_free = self.holders == 0 || !(is_exclusive || self.is_exclusive);
        if is_free {
            self.holders += 1;
            self.is_exclusive = is_exclusive;
        }
        is_free
    }
}

pub struct Order<T> {
    pub tasks: Slots<Task<T>>,
    locks: Vec<Lock>,
    /// A barrier, and all that came after it. These have asked for no lock yet.
    held: VecDeque<u32>,
    /// Those that have all of their locks, oldest first.
    due: [Due<(u64, u32)>; ENGINES],
    submitted: u64,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        let (tasks, locks, held, due) = Default::default();
        Self { tasks, locks, held, due, submitted: 0 }
    }
}

impl<T> Order<T> {
    pub fn add(&mut self, resource: Resource) {
        self.locks.resize_with(self.locks.len().max(resource.index() + 1), Lock::default);
    }

    /// Without `uses` it is a barrier.
    pub fn submit(&mut self, job: Job<T>, uses: Option<Uses>) {
        self.submitted += 1;
        let (is_barrier, uses) = (uses.is_none(), uses.unwrap_or_default());
        let task = Task { job, uses, is_barrier, number: self.submitted, locks_awaited: 0 };
        let slot = self.tasks.insert(task);
        if is_barrier || !self.held.is_empty() {
            self.held.push_back(slot);
        } else {
            self.ask_for_locks(slot);
        }
    }

    fn ask_for_locks(&mut self, slot: u32) {
        let task = &mut self.tasks[slot];
        for &(resource, access) in &task.uses {
            let lock = &mut self.locks[resource.index()];
            if !(lock.waiting.is_empty() && lock.take(access)) {
                lock.waiting.push_back((slot, access));
                task.locks_awaited += 1;
            }
        }
        if task.locks_awaited == 0 {
            self.make_due(slot);
        }
    }

    pub fn make_due(&mut self, slot: u32) {
        let task = &self.tasks[slot];
        self.due[task.engine() as usize].push((task.number, slot));
    }

    pub fn take_due(&mut self, engine: Engine) -> Option<u32> {
        self.due[engine as usize].pop().map(|(_, slot)| slot)
    }

    /// How many tasks whose turn it is share the resource.
    pub fn sharers(&self, resource: Resource) -> u32 {
        self.locks[resource.index()].holders
    }

    /// Tasks that are next to write a resource, and wait for nothing else.
    pub fn heirs(&self, resource: Resource) -> impl Iterator<Item = u32> {
        let waiting = self.locks[resource.index()].waiting.iter();
        let is_heir =
            |it: &&(u32, Access)| it.1 == Access::Write && self.tasks[it.0].locks_awaited == 1;
        waiting.take_while(is_heir).map(|it| it.0)
    }

    /// The barrier before which everything has started.
    pub fn due_barrier(&self) -> Option<u32> {
        self.held.front().copied().filter(|_| self.held.len() == self.tasks.len())
    }

    pub fn start(&mut self, slot: u32) -> Task<T> {
        let task = self.tasks.remove(slot);
        task.uses.iter().for_each(|&(resource, _)| self.unlock(resource));
        if task.is_barrier {
            self.held.pop_front();
            while let Some(next) = self.held.pop_front_if(|next| !self.tasks[*next].is_barrier) {
                self.ask_for_locks(next);
            }
        }
        task
    }

    fn unlock(&mut self, resource: Resource) {
        self.locks[resource.index()].holders -= 1;
        loop {
            let lock = &mut self.locks[resource.index()];
            let next = lock.waiting.front().copied();
            let Some((slot, _)) = next.filter(|&(_, access)| lock.take(access)) else {
                if lock.waiting.capacity() > 4 * lock.waiting.len() + 8 {
                    lock.waiting.shrink_to(2 * lock.waiting.len());
                }
                return;
            };
            lock.waiting.pop_front();
            self.tasks[slot].locks_awaited -= 1;
            if self.tasks[slot].locks_awaited == 0 {
                self.make_due(slot);
            }
        }
    }
}
