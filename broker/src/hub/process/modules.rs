//! The calls that load a process's code on every leg, and look things up in it.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

use gpushare_channel::{Answer, Call, LegCall};
use gpushare_cuda_abi::driver::*;
use gpushare_graph::Resource;
use gpushare_reach::Reach;
use gpushare_units::Bytes;

use super::Process;
use super::space::Content;
use crate::hub::legs::{Item, Serial, unfitting};
use crate::process::stop::Trouble;
use crate::process::table::Table;
use crate::refusal::Refusal;

/// What the planner takes a module's constants for. They have at most 64 KiB.
const CONSTANT_BYTES: Bytes = Bytes(4096);

#[derive(Default)]
pub struct Code {
    modules: Table<Module>,
    pub kernels: Table<Kernel>,
}

struct Module {
    item: Serial,
    globals: Option<Resource>,
    constants: Resource,
    /// Those that have been looked up.
    kernels: HashMap<String, u32>,
    variables: HashMap<String, (Serial, Range<u64>)>,
}

pub struct Kernel {
    pub item: Serial,
    pub reach: Reach,
    /// Its module's.
    pub globals: Option<Resource>,
    pub constants: Resource,
    shared_limit: Option<Serial>,
}

pub fn no_such_handle() -> Refusal {
    Refusal::silent(CUDA_ERROR_INVALID_HANDLE)
}

impl Process {
    /// The file is kept, for legs that join later. Each fences it for itself.
    pub(super) fn load(&mut self, ptx: OwnedFd) -> Result<Answer, Refusal> {
        self.bind()?;
        let outline = self.legs.ask(|member| {
            member.leg.begin(Call::Leg { call: LegCall::Outline }, Some(ptx.as_fd()));
            member.leg.answer()
        })?;
        let Answer::Outline { bytes, alignment } = outline else { return Err(unfitting(outline)) };
        let range = (bytes > 0).then(|| self.take_addresses(bytes, alignment)).transpose();
        let range = range.inspect_err(|refusal| self.count_refusal(bytes, refusal))?;
        let (module, globals) =
            (self.code.modules.next_handle(), range.as_ref().map_or(0, |it| it.start));
        let (item, _) =
            self.legs.add(Item::Module { module, globals, ptx }).inspect_err(|refusal| {
                self.count_refusal(bytes, refusal);
                range.iter().for_each(|range| self.give_back(range));
            })?;

        let mut add = |bytes, content| {
            let resource = self.planner.add_memory(bytes);
            self.space.fill(resource, content);
            resource
        };
        let globals = range.map(|range| add(Bytes(bytes), Content::Globals(range)));
        let constants = add(CONSTANT_BYTES, Content::Constants(Vec::new()));
        let (kernels, variables) = Default::default();
        let module = Module { item, globals, constants, kernels, variables };
        Ok(Answer::Handle { handle: self.code.modules.insert(module) })
    }

    pub(super) fn unload(&mut self, handle: u32) -> Result<Answer, Trouble> {
        let module = self.code.modules.remove(handle).ok_or_else(no_such_handle)?;
        self.set_loans_aside()?;
        module.globals.into_iter().chain([module.constants]).for_each(|it| self.release(it));
        self.drain()?;
        let kernels = module.kernels.values().filter_map(|&it| self.code.kernels.remove(it));
        let items = kernels.flat_map(|kernel| kernel.shared_limit.into_iter().chain([kernel.item]));
        let items = items.chain(module.variables.values().map(|it| it.0)).chain([module.item]);
        items.for_each(|item| self.legs.remove(item));
        Ok(Answer::Done)
    }

    pub(super) fn find_kernel(&mut self, module: u32, name: &str) -> Result<Answer, Refusal> {
        let owner = self.code.modules.get_mut(module).ok_or_else(no_such_handle)?;
        // It is asked for each time, since its attributes can change.
        let answer = self.legs.ask(|it| it.leg.ask(Call::Kernel { module, name }))?;
        let Answer::Kernel { mut kernel } = answer else { return Err(unfitting(answer)) };
        kernel.handle = match owner.kernels.get(name) {
            Some(&handle) => handle,
            None => {
                let call = Call::Leg { call: LegCall::Reach { module, name } };
                let reach = match self.legs.ask(|it| it.leg.ask(call.clone()))? {
                    Answer::Text { text } => Reach::from_bytes(text),
                    other => return Err(unfitting(other)),
                };
                let new = Item::Kernel { module, name: name.into(), threads: Cell::new(0) };
                let (item, answers) = self.legs.add(new)?;
                let most_threads = answers.iter().filter_map(|answer| match answer {
                    Answer::Kernel { kernel } => kernel.attributes.first().copied(),
                    _ => None,
                });
                if let Some(Item::Kernel { threads, .. }) = self.legs.item(item) {
                    threads.set(most_threads.min().unwrap_or(0));
                }
                let Module { globals, constants, .. } = *owner;
                let new = Kernel { item, reach, globals, constants, shared_limit: None };
                *owner.kernels.entry(name.into()).or_insert(self.code.kernels.insert(new))
            }
        };
        let item = self.code.kernels.get(kernel.handle).and_then(|it| self.legs.item(it.item));
        if let (Some(Item::Kernel { threads, .. }), [most, ..]) = (item, &mut kernel.attributes[..])
        {
            *most = threads.get();
        }
        Ok(Answer::Kernel { kernel })
    }

    pub(super) fn find_variable(&mut self, module: u32, name: &str) -> Result<Answer, Refusal> {
        let owner = self.code.modules.get_mut(module).ok_or_else(no_such_handle)?;
        if !owner.variables.contains_key(name) {
            let (item, mut answers) =
                self.legs.add(Item::Variable { module, name: name.into() })?;
            let answer = answers.remove(0);
            let Answer::Span { address, bytes } = answer else { return Err(unfitting(answer)) };
            owner.variables.insert(name.into(), (item, address..address + bytes));
            if bytes > 0 && !self.space.is_in_window(address) {
                self.space.add_constant(owner.constants, address..address + bytes);
            }
        }
        let (_, Range { start, end }) = owner.variables[name];
        Ok(Answer::Span { address: start, bytes: end - start })
    }

    pub(super) fn allow_shared(&mut self, handle: u32, bytes: u32) -> Result<Answer, Refusal> {
        let kernel = self.code.kernels.get_mut(handle).ok_or_else(no_such_handle)?;
        let (item, _) = self.legs.add(Item::SharedLimit { kernel: kernel.item, bytes })?;
        kernel.shared_limit.replace(item).into_iter().for_each(|earlier| self.legs.remove(earlier));
        Ok(Answer::Done)
    }
}
