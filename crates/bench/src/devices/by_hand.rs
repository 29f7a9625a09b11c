//! The baseline: the same calls, placed by a programmer who knows every cost and tries several layouts.
//!
//! It shares no code with the planner, and has what the planner lacks: no latency, any number of
//! streams, double buffers, no fetch of what a kernel only writes, and a second copy from the host or
//! a relay through a third GPU wherever that is sooner.

use std::collections::BTreeMap;

use gpushare_graph::{Access, Gpu, Kind};

use super::machine::{Job, Nanos, Node, Port};
use super::program::{Buffer, Call, Part, Program};

#[derive(Clone)]
struct Layout {
    /// Tiles are dealt to a grid of GPUs with this many columns.
    columns: usize,
    /// Work on the whole runs on every GPU, and otherwise on the first.
    replicates: bool,
    /// Where each input goes first. One that is not here goes wherever it is first needed.
    inputs: BTreeMap<Buffer, Gpu>,
}

impl Layout {
    fn gpus(&self, call: &Call, node: Node) -> std::ops::Range<Gpu> {
        match call.part {
            Part::Whole if self.replicates => 0..node.gpus,
            Part::Whole => 0..1,
            Part::Tile(row, column) => {
                let gpu = row % (node.gpus / self.columns) * self.columns + column % self.columns;
                gpu..gpu + 1
            }
        }
    }
}

/// The best layout's time for one run.
pub fn time(program: &Program, node: Node) -> Nanos {
    let has_columns = program.calls.iter().any(|call| matches!(call.part, Part::Tile(_, 1..)));
    let grids =
        (1..=node.gpus).filter(|&it| node.gpus.is_multiple_of(it) && (has_columns || it == 1));
    let layouts = grids.flat_map(|columns| {
        [false, true].map(|replicates| Layout { columns, replicates, inputs: BTreeMap::new() })
    });
    layouts.map(|layout| tuned(program, node, layout)).min().expect("there is a layout")
}

/// Tries sending each shared input first to each of its readers, until no change helps.
fn tuned(program: &Program, node: Node, mut layout: Layout) -> Nanos {
    let mut choices = Vec::new();
    for call in program.calls.iter().filter(|call| matches!(call.kind, Kind::FromHost(_))) {
        let input = call.uses[0].0;
        let users = program.calls.iter().filter(|it| it.uses.contains(&(input, Access::Read)));
        let mut readers: Vec<_> = users.flat_map(|it| layout.gpus(it, node)).collect();
        readers.sort_unstable();
        readers.dedup();
        if readers.len() > 1 && program.sizes[input] >= 1 << 20 {
            choices.extend(readers.into_iter().map(|gpu| (input, gpu)));
        }
    }
    let lazy = Schedule::of(program, node, &layout);
    for &(input, _) in &choices {
        let readers = choices.iter().filter(|it| it.0 == input).map(|it| it.1);
        let emptiest =
            readers.min_by_key(|gpu| layout.inputs.values().filter(|&it| it == gpu).count());
        let gpu = layout.inputs.get(&input).copied().or(emptiest);
        layout.inputs.extend(gpu.map(|gpu| (input, gpu)));
    }
    let mut best = Schedule::of(program, node, &layout);
    loop {
        let before = best;
        for &(input, gpu) in &choices {
            let mut other = layout.clone();
            other.inputs.insert(input, gpu);
            let time = Schedule::of(program, node, &other);
            if time < best {
                (best, layout) = (time, other);
            }
        }
        if best == before {
            return best.min(lazy);
        }
    }
}

#[derive(Clone, Default)]
struct Held {
    /// When each GPU has its latest value.
    from: BTreeMap<Gpu, Nanos>,
    is_on_host: bool,
}

/// Each job takes the first gap in which its inputs are there and its ports are free.
struct Schedule<'a> {
    node: Node,
    sizes: &'a [u64],
    /// Beginnings and ends, in order.
    taken: BTreeMap<Port, Vec<(Nanos, Nanos)>>,
    held: Vec<Held>,
    end: Nanos,
}

impl<'a> Schedule<'a> {
    fn of(program: &'a Program, node: Node, layout: &Layout) -> Nanos {
        let held = vec![Held::default(); program.sizes.len()];
        let mut schedule =
            Self { node, sizes: &program.sizes, taken: BTreeMap::new(), held, end: 0 };
        for (&input, &gpu) in &layout.inputs {
            schedule.held[input].is_on_host = true;
            schedule.fetch(input, gpu);
        }
        program.calls.iter().for_each(|call| schedule.add(call, layout));
        schedule.end
    }

    fn add(&mut self, call: &Call, layout: &Layout) {
        let first = call.uses[0].0;
        match call.kind {
            Kind::FromHost(_) => self.held[first].is_on_host = true,
            Kind::ToHost(bytes) => {
                let (&gpu, &ready) = self.held[first].from.iter().min_by_key(|it| it.1).unwrap();
                self.take(self.node.download(gpu, bytes.0), ready);
            }
            Kind::Kernel { .. } | Kind::OnDevice(_) => {
                let gpus = layout.gpus(call, self.node);
                let from = BTreeMap::from_iter(gpus.map(|gpu| (gpu, self.run(call, gpu))));
                for &(buffer, _) in call.uses.iter().filter(|it| it.1 != Access::Read) {
                    self.held[buffer] = Held { from: from.clone(), is_on_host: false };
                }
            }
        }
    }

    fn run(&mut self, call: &Call, gpu: Gpu) -> Nanos {
        let inputs = call.uses.iter().filter(|it| it.1 != Access::Overwrite);
        let ready = inputs.map(|it| self.fetch(it.0, gpu)).max().unwrap_or(0);
        // A piece of a larger buffer is put straight into its place.
        let is_gathering =
            matches!((call.kind, &call.uses[..]), (Kind::OnDevice(_), [_, (_, Access::Write)]));
        if is_gathering { ready } else { self.take(Job::compute(gpu, call.cost), ready) }
    }

    /// When it is there, by the way that brings it soonest.
    fn fetch(&mut self, buffer: Buffer, to: Gpu) -> Nanos {
        let (held, bytes, node) = (&self.held[buffer], self.sizes[buffer], self.node);
        if let Some(&there) = held.from.get(&to) {
            return there;
        }
        let mut ways = Vec::from_iter(held.is_on_host.then(|| (0, None, node.upload(to, bytes))));
        for (&from, &ready) in &held.from {
            ways.push((ready, None, node.between(from, to, bytes)));
            let is_relay = |&via: &Gpu| node.is_linked(from, via) && node.is_linked(via, to);
            for via in (0..node.gpus).filter(is_relay).filter(|_| !node.is_linked(from, to)) {
                ways.push((
                    ready,
                    Some((via, node.between(from, via, bytes))),
                    node.between(via, to, bytes),
                ));
            }
        }
        let arrival = |&(ready, relay, job): &(Nanos, Option<(Gpu, Job)>, Job)| {
            let ready = relay.map_or(ready, |(_, job)| self.gap(job, ready) + job.takes);
            self.gap(job, ready) + job.takes
        };
        // With no way, nothing has written it yet.
        let Some((mut ready, relay, job)) = ways.into_iter().min_by_key(arrival) else { return 0 };
        if let Some((via, job)) = relay {
            ready = self.take(job, ready);
            self.held[buffer].from.entry(via).or_insert(ready);
        }
        let there = self.take(job, ready);
        self.held[buffer].from.insert(to, there);
        there
    }

    fn gap(&self, job: Job, mut begins: Nanos) -> Nanos {
        loop {
            let clash =
                job.ports.iter().filter_map(|port| self.taken.get(port)).find_map(|taken| {
                    let next = taken.get(taken.partition_point(|&(_, end)| end <= begins))?;
                    (next.0 < begins + job.takes).then_some(next.1)
                });
            let Some(end) = clash else { return begins };
            begins = end;
        }
    }

    fn take(&mut self, job: Job, ready: Nanos) -> Nanos {
        let begins = self.gap(job, ready);
        for port in job.ports {
            let (taken, span) = (self.taken.entry(port).or_default(), (begins, begins + job.takes));
            if let Err(at) = taken.binary_search(&span) {
                taken.insert(at, span);
            }
        }
        self.end = self.end.max(begins + job.takes);
        begins + job.takes
    }
}
