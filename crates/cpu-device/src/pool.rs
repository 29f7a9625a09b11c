//! The streams, and the threads that do their work. A thread does one slice of a job and puts it
//! back in line, so every stream goes on beside the others, however long their kernels are.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use gpushare_cuda_abi::driver::*;
use gpushare_cuda_entry::errors::Result;
use gpushare_cuda_entry::new_handle;

use crate::attributes::CORES;
use crate::complaint::complain;
use crate::kernel::{Launch, Part};
use crate::lock;
use crate::transfer::Transfer;

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);
/// Wakes the threads.
static WORK: Condvar = Condvar::new();
/// Wakes callers who wait for a mark.
static PROGRESS: Condvar = Condvar::new();

/// When its stream got to it.
pub type Mark = Arc<OnceLock<Instant>>;

pub enum Work {
    Launch(Box<Launch>),
    Transfer(Transfer),
    Mark(Mark),
}

/// When a job wants its next slice.
pub enum Next {
    Now,
    At(Instant),
    Done,
}

#[derive(Default)]
pub struct Pool {
    streams: BTreeMap<usize, Stream>,
    ready: VecDeque<Job>,
    resting: Vec<(Instant, Job)>,
    threads: usize,
    /// As on a GPU, nothing works after one.
    fault: Option<CUresult>,
}

#[derive(Default)]
struct Stream {
    waiting: VecDeque<Work>,
    /// Of the work that has begun. Nothing waits while there are none.
    jobs: usize,
    is_destroyed: bool,
}

struct Job {
    stream: usize,
    step: Box<dyn FnMut() -> Result<Next> + Send>,
}

/// Unless it has faulted.
pub fn pool() -> Result<MutexGuard<'static, Pool>> {
    let pool = lock(&POOL);
    pool.fault.map_or(Ok(pool), Err)
}

pub fn wait(mark: &Mark) -> Result {
    let pool = PROGRESS.wait_while(pool()?, |pool| pool.fault.is_none() && mark.get().is_none());
    pool.unwrap_or_else(PoisonError::into_inner).fault.map_or(Ok(()), Err)
}

/// For all that is queued now, in every stream.
pub fn wait_for_all() -> Result {
    let mut marks = Vec::new();
    for stream in pool()?.streams.values_mut().filter(|stream| stream.jobs > 0) {
        stream.waiting.push_back(Work::Mark(marks.push_mut(Mark::default()).clone()));
    }
    marks.iter().try_for_each(wait)
}

impl Pool {
    pub fn add_stream(&mut self) -> Result<usize> {
        while self.threads < *CORES {
            let started = std::thread::Builder::new().name("cpu-device".into()).spawn(serve);
            started.map_err(|error| complain(CUDA_ERROR_OPERATING_SYSTEM, error))?;
            self.threads += 1;
        }
        let handle = new_handle();
        self.streams.insert(handle, Stream::default());
        Ok(handle)
    }

    /// Its work still gets done.
    pub fn destroy_stream(&mut self, handle: usize) -> Result {
        self.stream(handle)?.is_destroyed = true;
        self.advance(handle);
        Ok(())
    }

    pub fn is_idle(&mut self, handle: usize) -> Result<bool> {
        Ok(self.stream(handle)?.jobs == 0)
    }

    pub fn submit(&mut self, handle: usize, work: Work) -> Result {
        self.stream(handle)?.waiting.push_back(work);
        self.advance(handle);
        Ok(())
    }

    pub fn mark(&mut self, handle: usize) -> Result<Mark> {
        let mark = Mark::default();
        self.submit(handle, Work::Mark(mark.clone())).map(|()| mark)
    }

    fn stream(&mut self, handle: usize) -> Result<&mut Stream> {
        self.streams.get_mut(&handle).filter(|it| !it.is_destroyed).ok_or(CUDA_ERROR_INVALID_HANDLE)
    }

    /// Begins a stream's next work, if the last has ended.
    fn advance(&mut self, handle: usize) {
        let Some(stream) = self.streams.get_mut(&handle) else { return };
        while stream.jobs == 0
            && let Some(work) = stream.waiting.pop_front()
        {
            let mut add = |step| {
                stream.jobs += 1;
                self.ready.push_back(Job { stream: handle, step });
                WORK.notify_one();
            };
            match work {
                Work::Launch(launch) => {
                    launch.begin().for_each(|mut part: Part| add(Box::new(move || part.step())))
                }
                // So an abort word is set even while every thread is in a slice.
                Work::Transfer(mut transfer) if transfer.is_small() => {
                    if let Err(code) = transfer.step() {
                        return self.fail(code);
                    }
                }
                Work::Transfer(mut transfer) => add(Box::new(move || transfer.step())),
                Work::Mark(mark) => {
                    mark.get_or_init(Instant::now);
                    PROGRESS.notify_all();
                }
            }
        }
        if stream.is_destroyed && stream.jobs == 0 {
            self.streams.remove(&handle);
        }
    }

    fn fail(&mut self, code: CUresult) {
        *self = Self { fault: self.fault.or(Some(code)), ..Self::default() };
        PROGRESS.notify_all();
    }

    /// Or else when one will be ready.
    fn take_job(&mut self) -> std::result::Result<Job, Option<Instant>> {
        let now = Instant::now();
        self.ready.extend(self.resting.extract_if(.., |(due, _)| *due <= now).map(|(_, job)| job));
        if self.ready.len() > 1 {
            WORK.notify_one();
        }
        self.ready.pop_front().ok_or_else(|| self.resting.iter().map(|(due, _)| *due).min())
    }

    fn finish_job(&mut self, handle: usize) {
        self.streams.entry(handle).and_modify(|stream| stream.jobs -= 1);
        self.advance(handle);
    }
}

fn serve() {
    let mut pool = lock(&POOL);
    while pool.fault.is_none() {
        pool = match pool.take_job() {
            Ok(job) => {
                drop(pool);
                run_slice(job)
            }
            Err(None) => WORK.wait(pool).unwrap_or_else(PoisonError::into_inner),
            Err(Some(due)) => {
                let rest = due.saturating_duration_since(Instant::now());
                WORK.wait_timeout(pool, rest).unwrap_or_else(PoisonError::into_inner).0
            }
        };
    }
}

fn run_slice(mut job: Job) -> MutexGuard<'static, Pool> {
    let next = catch_unwind(AssertUnwindSafe(&mut job.step)).unwrap_or(Err(CUDA_ERROR_UNKNOWN));
    let mut pool = lock(&POOL);
    match next {
        Ok(Next::Now) => pool.ready.push_back(job),
        Ok(Next::At(due)) => pool.resting.push((due, job)),
        Ok(Next::Done) => pool.finish_job(job.stream),
        Err(code) => pool.fail(code),
    }
    pool
}
