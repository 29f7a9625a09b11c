//! A program for one GPU, as its calls in order, with the hints from which it is placed by hand.

use gpushare_graph::{Access, Kind};
use gpushare_ptx_exec::Machine;
use gpushare_units::Bytes;

use super::kernels::Kernels;
use super::machine::Nanos;

pub type Buffer = usize;

/// What a programmer knows, and the planner is never told.
#[derive(Clone, Copy)]
pub enum Part {
    /// Of all the data. It runs on one GPU, or on each.
    Whole,
    /// By its row and its column.
    Tile(usize, usize),
}

pub struct Call {
    pub kind: Kind,
    /// For a kernel, as the analysis infers them.
    pub uses: Vec<(Buffer, Access)>,
    /// Of a kernel, a fill, or a copy within the device.
    pub cost: Nanos,
    pub part: Part,
}

pub struct Program {
    pub sizes: Vec<u64>,
    pub calls: Vec<Call>,
}

pub struct Writer<'a> {
    kernels: &'a mut Kernels,
    program: Program,
    /// For the calls that follow.
    pub part: Part,
}

impl<'a> Writer<'a> {
    pub fn write(kernels: &'a mut Kernels, workload: impl FnOnce(&mut Self)) -> Program {
        let program = Program { sizes: Vec::new(), calls: Vec::new() };
        let mut writer = Self { kernels, program, part: Part::Whole };
        workload(&mut writer);
        writer.program
    }

    pub fn floats(&mut self, count: u64) -> Buffer {
        self.program.sizes.push(4 * count);
        self.program.sizes.len() - 1
    }

    fn push(&mut self, kind: Kind, uses: Vec<(Buffer, Access)>, cost: Nanos) {
        self.program.calls.push(Call { kind, uses, cost, part: self.part });
    }

    fn size(&self, buffer: Buffer) -> Bytes {
        Bytes(self.program.sizes[buffer])
    }

    /// A new buffer, filled from pinned memory.
    pub fn input(&mut self, floats: u64) -> Buffer {
        let buffer = self.floats(floats);
        self.push(Kind::FromHost(self.size(buffer)), vec![(buffer, Access::Overwrite)], 0);
        buffer
    }

    pub fn output(&mut self, buffer: Buffer) {
        self.push(Kind::ToHost(self.size(buffer)), vec![(buffer, Access::Read)], 0);
    }

    fn on_device(&mut self, bytes: Bytes, uses: Vec<(Buffer, Access)>) {
        let moved = bytes.0 * uses.len() as u64;
        let cost = moved * 1000 / (Machine::H100.memory_bytes_per_second / 1_000_000);
        self.push(Kind::OnDevice(bytes), uses, cost);
    }

    pub fn clear(&mut self, buffer: Buffer) {
        self.on_device(self.size(buffer), vec![(buffer, Access::Overwrite)]);
    }

    pub fn zeroes(&mut self, floats: u64) -> Buffer {
        let buffer = self.floats(floats);
        self.clear(buffer);
        buffer
    }

    /// All of one buffer, into another or a part of it.
    pub fn copy(&mut self, from: Buffer, to: Buffer) {
        let access =
            if self.size(from) == self.size(to) { Access::Overwrite } else { Access::Write };
        self.on_device(self.size(from), vec![(from, Access::Read), (to, access)]);
    }

    pub fn launch(&mut self, name: &'static str, threads: u64, buffers: &[Buffer], counts: &[u64]) {
        let (identity, cost) =
            self.kernels.cost(name, threads, buffers, counts, &self.program.sizes);
        self.push(Kind::Kernel { identity }, self.kernels.uses(name, buffers, counts), cost);
    }
}
