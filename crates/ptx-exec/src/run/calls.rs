//! Calls and returns, and the functions that the driver provides.

use super::memory::Location;
use super::warp::{Path, Warp};
use super::{Context, LaneFault, printf};
use crate::address::{self, LOCAL_BYTES, Space};
use crate::code::{Action, Body, Call, Code, Control, Function, Lanes, Slot, Source, each, first};
use crate::{FaultKind, Unsupported};

/// The least that a recursive call takes of the stack on hardware: a return address.
const RETURN_ADDRESS_BYTES: u32 = 8;
/// Bounds the memory that a warp's calls take.
const MOST_STACK_ROWS: u32 = 1 << 18;

/// One function's part of a warp's registers and of each lane's local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    function: usize,
    pub called_from: u32,
    pub first_row: u32,
    end_row: u32,
    pub local_start: u32,
    pub local_end: u32,
    /// What recursion has taken of the stack. The driver makes room for all other calls.
    recursion_bytes: usize,
}

impl Frame {
    pub fn outermost(index: usize, function: &Function) -> Self {
        Self {
            function: index,
            called_from: 0,
            first_row: 0,
            end_row: function.rows,
            local_start: 0,
            local_end: function.frame_bytes,
            recursion_bytes: 0,
        }
    }

    fn for_call(path: &Path, index: usize, function: &Function) -> Self {
        let caller = &path.frame;
        let recurs = path.callers.iter().chain([caller]).rev().any(|frame| frame.function == index);
        let taken =
            if recurs { function.local_bytes.saturating_add(RETURN_ADDRESS_BYTES) } else { 0 };
        let local_start = caller.local_end.next_multiple_of(function.frame_align);
        Self {
            function: index,
            called_from: path.pc,
            first_row: caller.end_row,
            end_row: caller.end_row + function.rows,
            local_start,
            local_end: local_start + function.frame_bytes,
            recursion_bytes: caller.recursion_bytes + taken as usize,
        }
    }

    fn bytes(&self, offset: u32, size: u32) -> std::ops::Range<usize> {
        let start = (self.local_start + offset) as usize;
        start..start + size as usize
    }
}

impl Warp {
    pub fn make_room(&mut self, frame: &Frame, lanes: Lanes, code: &Code) {
        self.registers.reserve(frame.end_row, self.junk.register());
        if frame.local_end > 0 {
            for lane in each(lanes) {
                let local = &mut self.local[lane];
                local.resize(local.len().max(frame.local_end as usize), self.junk.undefined());
            }
        }
        if code.strict {
            self.make_undefined(frame, lanes, &code.functions[frame.function]);
        }
    }

    /// Wipes out what earlier calls left in a new frame, and notes where its variables lie.
    fn make_undefined(&mut self, frame: &Frame, lanes: Lanes, function: &Function) {
        self.registers.fill(frame.first_row..frame.end_row, lanes, self.junk.register());
        let start = frame.local_start;
        for lane in each(lanes) {
            self.local[lane][frame.bytes(0, function.frame_bytes)].fill(self.junk.undefined());
            let objects = &mut self.objects[lane];
            objects.retain(|object| object.end <= start);
            objects.extend(function.objects.iter().map(|own| start + own.start..start + own.end));
        }
    }

    pub fn call(
        &mut self,
        call: &Call,
        path: &mut Path,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        let code = context.code;
        let lane = first(path.lanes);
        let fault = |kind| Err(LaneFault { kind, lane });
        let index = address::function_at(self.agree(path, call.callee, u64::MAX));
        let index =
            index.filter(|index| call.targets.as_ref().is_none_or(|all| all.contains(index)));
        let Some((index, function)) =
            index.and_then(|index| Some((index, code.functions.get(index)?)))
        else {
            return fault(FaultKind::InvalidPc);
        };
        let counts = (call.arguments.len(), call.results.len());
        match &function.body {
            _ if function.is_kernel => fault(FaultKind::InvalidPc),
            &Body::Ops { entry } if counts == (function.params.len(), function.results.len()) => {
                let frame = Frame::for_call(path, index, function);
                if frame.recursion_bytes > context.grid.machine.stack_bytes
                    || u64::from(frame.local_end) > LOCAL_BYTES
                    || frame.end_row > MOST_STACK_ROWS
                {
                    return fault(FaultKind::StackOverflow);
                }
                self.make_room(&frame, path.lanes, code);
                self.pass((&call.arguments, &path.frame), (&function.params, &frame), path.lanes);
                if code.strict {
                    self.spend_arguments(call, path);
                }
                path.callers.push(std::mem::replace(&mut path.frame, frame));
                path.pc = entry;
                Ok(())
            }
            Body::Printf if counts.0 == 2 => self.print(call, path, context),
            Body::Assert if counts.0 == 5 => fault(self.assertion(call, path, context)?),
            Body::Ops { .. } | Body::Printf | Body::Assert => fault(FaultKind::InvalidPc),
            Body::Refused(refusal) => fault(FaultKind::Unsupported(Box::new(refusal.clone()))),
            Body::Missing => {
                let what = "a call through a pointer to an external function".into();
                let line = code.ops[path.pc as usize].line;
                fault(FaultKind::Unsupported(Box::new(Unsupported { what, line })))
            }
        }
    }

    /// `ptxas` gives what is stored in a parameter to one call only.
    fn spend_arguments(&mut self, call: &Call, path: &Path) {
        for &argument in &call.arguments {
            let Slot::Frame { offset, size } = argument else { continue };
            for lane in each(path.lanes) {
                self.local[lane][path.frame.bytes(offset, size)].fill(self.junk.undefined());
            }
        }
    }

    pub fn return_to_caller(&mut self, path: &mut Path, code: &Code) -> Result<(), LaneFault> {
        let caller = path.callers.pop().expect("a kernel's return is an exit");
        let callee = std::mem::replace(&mut path.frame, caller);
        if let Action::Control(Control::Call(call)) = &code.ops[callee.called_from as usize].action
        {
            let function = &code.functions[callee.function];
            // Hardware would run whatever code happens to come next.
            if call.noreturn || function.noreturn {
                return Err(LaneFault { kind: FaultKind::InvalidPc, lane: first(path.lanes) });
            }
            self.pass((&function.results, &callee), (&call.results, &caller), path.lanes);
        }
        path.pc = callee.called_from + 1;
        Ok(())
    }

    fn pass(&mut self, from: (&[Slot], &Frame), to: (&[Slot], &Frame), lanes: Lanes) {
        for (&source, &destination) in from.0.iter().zip(to.0) {
            for lane in each(lanes) {
                if let (Slot::Frame { offset, size }, Slot::Frame { offset: at, size: room }) =
                    (source, destination)
                {
                    self.local[lane].copy_within(
                        from.1.bytes(offset, size.min(room)),
                        to.1.bytes(at, room).start,
                    );
                } else {
                    self.write_slot(destination, to.1, lane, self.read_slot(source, from.1, lane));
                }
            }
        }
    }

    fn read_slot(&self, slot: Slot, frame: &Frame, lane: usize) -> u64 {
        match slot {
            Slot::Value(source) => self.registers.get(frame, source)[lane],
            Slot::Frame { offset, size } => {
                let bytes = self.local[lane][frame.bytes(offset, size.min(8))].iter();
                bytes.rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
            }
        }
    }

    fn write_slot(&mut self, slot: Slot, frame: &Frame, lane: usize, value: u64) {
        match slot {
            Slot::Value(Source::Register(to)) => self.registers.get_mut(frame, to)[lane] = value,
            Slot::Value(Source::Constant(_)) => unreachable!("only an argument can be a constant"),
            Slot::Frame { offset, size } => {
                let bytes = &mut self.local[lane][frame.bytes(offset, size.min(8))];
                bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
            }
        }
    }

    fn print(
        &mut self,
        call: &Call,
        path: &mut Path,
        context: &mut Context<'_>,
    ) -> Result<(), LaneFault> {
        let frame = &path.frame;
        for lane in each(path.lanes) {
            let [format, arguments] =
                [0, 1].map(|index| self.read_slot(call.arguments[index], frame, lane));
            let mut read = |address, into: &mut [u8]| {
                self.fetch(Location::of(Space::Generic, address), into, frame, lane, context)
            };
            let (text, status) = printf::format(format, arguments, &mut read)?;
            context.device.print(&text);
            // Or a slice that prints long fields would last for seconds.
            context.usage.instructions += text.len() as u64 / 8;
            if let Some(&result) = call.results.first() {
                self.write_slot(result, frame, lane, status as u64);
            }
        }
        path.pc += 1;
        Ok(())
    }

    fn assertion(
        &self,
        call: &Call,
        path: &Path,
        context: &mut Context<'_>,
    ) -> Result<FaultKind, LaneFault> {
        let (frame, lane, [x, y, z]) = (&path.frame, first(path.lanes), context.place.block);
        let argument = |index: usize| self.read_slot(call.arguments[index], frame, lane);
        let mut read = |address, into: &mut [u8]| {
            self.fetch(Location::of(Space::Generic, address), into, frame, lane, context)
        };
        let mut text = |index| {
            let bytes = printf::string(argument(index), usize::MAX, &mut read)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (condition, file, line, function) = (text(0)?, text(1)?, argument(2) as u32, text(3)?);
        let [tx, ty, tz] = [0, 1, 2].map(|axis| self.thread[axis][lane]);
        let message = format!(
            "{file}:{line}: {function}: block: [{x},{y},{z}], thread: [{tx},{ty},{tz}] \
             Assertion `{condition}` failed."
        );
        Ok(FaultKind::Assert { message })
    }
}
