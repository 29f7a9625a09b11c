//! Sums up each function of a module once, as its callers come to it.

use std::rc::Rc;

use gpushare_fence::{element_bytes, variable_bytes};
use gpushare_ptx::tree::{Function, Item, Module, Space};
use rustc_hash::FxHashMap;

use crate::body::{self, Summary};
use crate::reach::{Everything, Reach};

/// Of calls inside one another. It bounds our own stack.
const DEEPEST: usize = 32;

#[derive(Default)]
pub struct Functions<'m, 'a> {
    defined: FxHashMap<&'a str, &'m Function<'a>>,
    variables: FxHashMap<&'a str, Space>,
    summaries: FxHashMap<&'a str, Result<Rc<Summary>, Everything>>,
    depth: usize,
}

/// Each kernel that the module defines, by its name.
pub fn analyse<'a>(module: &Module<'a>) -> Vec<(&'a str, Reach)> {
    let (mut functions, mut kernels) = (Functions::default(), Vec::new());
    for item in &module.items {
        match item {
            Item::Variable(it) => _ = functions.variables.insert(it.name, it.space),
            Item::Function(Function { body: None, .. }) => {}
            Item::Function(it) if it.is_kernel => kernels.push(it),
            Item::Function(it) => _ = functions.defined.insert(it.signature.name, it),
            _ => {}
        }
    }
    let mut reach_of = |kernel| {
        let summary = body::summarise(kernel, &mut functions).ok()?;
        Reach::of(&summary, &offsets(kernel)?)
    };
    let named = kernels.into_iter().map(|it| (it.signature.name, reach_of(it)));
    named.map(|(name, reach)| (name, reach.unwrap_or(Reach::EVERYTHING))).collect()
}

/// Of each parameter, among the arguments of a launch.
fn offsets(kernel: &Function<'_>) -> Option<Vec<u64>> {
    let mut end = 0u64;
    let offsets = kernel.signature.params.iter().map(|it| {
        let offset = end.checked_next_multiple_of(it.align.max(element_bytes(it))?)?;
        end = offset.checked_add(variable_bytes(it)?)?;
        Some(offset)
    });
    offsets.collect()
}

impl<'a> Functions<'_, 'a> {
    pub fn space_of(&self, variable: &str) -> Option<Space> {
        self.variables.get(variable).copied()
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.defined.contains_key(name)
    }

    /// A function with no body, such as `vprintf`, may do anything. So may one that is recursive.
    pub fn summary(&mut self, name: &'a str) -> Result<Rc<Summary>, Everything> {
        if let Some(known) = self.summaries.get(name) {
            return known.clone();
        }
        let function =
            *self.defined.get(name).filter(|_| self.depth < DEEPEST).ok_or(Everything)?;
        self.summaries.insert(name, Err(Everything));
        self.depth += 1;
        let summary = body::summarise(function, self).map(Rc::new);
        self.depth -= 1;
        self.summaries.insert(name, summary.clone());
        summary
    }
}
