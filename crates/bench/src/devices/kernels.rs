//! What a launch costs, by the executor's model of an H100, and what the broker infers that it reaches.

use std::collections::HashMap;

use gpushare_graph::Access;
use gpushare_ptx_exec::{Device, Inaccessible, Launch, Machine, Module, Program};
use gpushare_reach::{Reach, Use};

use super::machine::Nanos;
use super::program::Buffer;

pub const PTX: &str = include_str!("kernels.ptx");
pub const THREADS: u64 = 256;
/// Buffers lie this far apart, and from 0, since the analysis takes a smaller number for a count.
const SPACING: u64 = 1 << 40;

pub struct Kernels {
    module: Module,
    reaches: Vec<(&'static str, Reach)>,
    /// By name, threads and counts, with an identity.
    costs: HashMap<(&'static str, u64, Vec<u64>), (u64, Nanos)>,
}

/// No kernel here branches on its data, so every float reads as 1 and nothing is kept.
struct Ones<'a> {
    sizes: &'a [u64],
}

impl Ones<'_> {
    fn check(&self, address: u64, bytes: usize) -> Result<(), Inaccessible> {
        let size = self.sizes.get(buffer_at(address)).ok_or(Inaccessible)?;
        (address % SPACING + bytes as u64 <= *size).then_some(()).ok_or(Inaccessible)
    }
}

impl Device for Ones<'_> {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Inaccessible> {
        into.as_chunks_mut().0.fill(1f32.to_le_bytes());
        self.check(address, into.len())
    }

    fn write(&mut self, address: u64, from: &[u8]) -> Result<(), Inaccessible> {
        self.check(address, from.len())
    }

    fn compare_exchange(
        &mut self,
        at: u64,
        size: usize,
        old: u64,
        _: u64,
    ) -> Result<u64, Inaccessible> {
        self.check(at, size).map(|()| old)
    }

    fn print(&mut self, _: &[u8]) {}
}

fn buffer_at(address: u64) -> Buffer {
    ((address / SPACING) as usize).wrapping_sub(1)
}

fn arguments(buffers: &[Buffer], counts: &[u64]) -> Vec<u8> {
    let pointers = buffers.iter().map(|&buffer| (buffer as u64 + 1) * SPACING);
    pointers.chain(counts.iter().copied()).flat_map(u64::to_le_bytes).collect()
}

impl Kernels {
    pub fn new() -> Self {
        let module = Program::compile(PTX).expect("our own PTX is valid").link(&[]);
        let reaches = gpushare_reach::analyse(&gpushare_ptx::parse(PTX).expect("likewise"));
        Self { module, reaches, costs: HashMap::new() }
    }

    pub fn uses(&self, name: &str, buffers: &[Buffer], counts: &[u64]) -> Vec<(Buffer, Access)> {
        let (_, reach) = self.reaches.iter().find(|it| it.0 == name).expect("it is in the PTX");
        let find = |address| Some(buffer_at(address)).filter(|it| buffers.contains(it));
        let mut uses = Vec::new();
        let touch = |buffer, used| {
            uses.push((buffer, if used == Use::Read { Access::Read } else { Access::Write }))
        };
        let followed = reach.touched(&arguments(buffers, counts), find, touch);
        followed.unwrap_or_else(|_| panic!("the analysis cannot follow {name}"));
        uses
    }

    /// Gives its identity too. One multiprocessor, with its part of the memory's bandwidth, runs as
    /// many whole blocks as it holds at once, and that time is scaled to its part of the grid.
    pub fn cost(
        &mut self,
        name: &'static str,
        threads: u64,
        buffers: &[Buffer],
        counts: &[u64],
        sizes: &[u64],
    ) -> (u64, Nanos) {
        let key = (name, threads, counts.to_vec());
        if let Some(&known) = self.costs.get(&key) {
            return known;
        }
        let whole = Machine::H100;
        let parts = u64::from(whole.multiprocessors);
        let memory_bytes_per_second = whole.memory_bytes_per_second / parts;
        let one = Machine { multiprocessors: 1, memory_bytes_per_second, ..whole };
        let its_blocks = (threads / THREADS).div_ceil(parts);
        let run = its_blocks.min(u64::from(whole.threads_per_multiprocessor) / THREADS);
        let time = self.time(name, run, arguments(buffers, counts), sizes, &one);
        let known = (self.costs.len() as u64, time * its_blocks / run);
        self.costs.insert(key, known);
        known
    }

    fn time(&self, name: &str, blocks: u64, params: Vec<u8>, sizes: &[u64], on: &Machine) -> Nanos {
        let (grid, block) = ([blocks as u32, 1, 1], [THREADS as u32, 1, 1]);
        let launch = Launch { grid, block, dynamic_shared_bytes: 0, params, start_ns: 0 };
        let kernel = self.module.program().kernel(name).expect("it is in the PTX");
        let mut execution = self.module.launch(kernel, launch, on).expect("the launch is valid");
        execution.finish(&mut Ones { sizes }).expect("it stays in bounds").time.as_nanos() as Nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scaled_cost_is_near_that_of_the_whole_launch() {
        let (mut kernels, sizes) = (Kernels::new(), [1 << 30; 3]);
        for (name, buffers, counts) in
            [("black_scholes", &[0, 1][..], &[][..]), ("multiply", &[0, 1, 2], &[32, 512])]
        {
            let blocks = 3000;
            let whole =
                kernels.time(name, blocks, arguments(buffers, counts), &sizes, &Machine::H100);
            let (_, scaled) = kernels.cost(name, blocks * THREADS, buffers, counts, &sizes);
            assert!(scaled.abs_diff(whole) * 20 < whole, "{name}: {scaled} for {whole}");
        }
    }
}
