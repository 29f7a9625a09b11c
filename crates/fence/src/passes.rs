//! The passes, in their order.

use foldhash::HashSet;
use gpushare_fence_abi::{Level, RESERVED_PREFIX};
use gpushare_ptx::tree::{Module, Space};
use gpushare_ptx::{Capability, Error, Names, Position, parse, print};

use crate::allowed::Survey;
use crate::body::Body;
use crate::control::Targets;
use crate::flatten::flatten;
use crate::generic::Spaces;
use crate::globals::{Layout, each_pointer};
use crate::scope::Scope;
use crate::{
    Fenced, Options, Refusal, allowed, contain, control, generic, globals, link, mask, numbering,
    outside,
};

pub(crate) fn run<'a>(
    text: &'a str,
    names: &'a Names,
    options: Options,
    unwanted: &[&str],
) -> Result<Fenced, Error> {
    let mut module = parse(text)?;
    check_module(text, &module)?;
    // What `lop3` needs. No GPU that a driver still serves is older.
    module.version = module.version.max((4, 3));
    module.target.capability = module.target.capability.max(Capability::from_number(50));
    let (scope, definitions) = Scope::take(&mut module)?;
    let layout = Layout::new(&scope)?;

    let flat = definitions.into_iter().map(|function| flatten(function, &scope, names, options));
    let mut bodies = Vec::from_iter(flat);
    let mut surveys = vec![Survey::default(); bodies.len()];
    // A contained kernel is never given the driver's memory.
    let is_memory = options.level == Level::Memory;
    let may_use_workspace = is_memory && text.contains(outside::ENVIRONMENT);
    let unwanted = HashSet::from_iter(unwanted.iter().copied());
    each(&mut bodies, |index, body| {
        if unwanted.contains(body.signature.name) {
            let (position, what) = (body.position, body.signature.name.into());
            return Err(Refusal { position, what, why: "is not proven" });
        }
        surveys[index] = allowed::check(body)?;
        if may_use_workspace {
            outside::check_workspace(body)?;
        }
        globals::check(body)
    });

    let mut mentions = Vec::from_iter(bodies.iter().flat_map(|body| &body.mentions).copied());
    for variable in &scope.variables {
        each_pointer(variable, &mut |name, _| mentions.push(name));
    }
    let heap = is_memory.then(|| outside::heap(&scope, &bodies, &mentions)).flatten();
    let mut targets = Targets::new(&scope, mentions.iter().copied(), text.len());
    let (lasting, passed) = foreign_spaces(&scope, &bodies, &surveys);
    each(&mut bodies, |index, body| {
        let survey = surveys[index];
        control::never_return(body)?;
        if survey.has_indirection {
            control::remove_indirection(body, &mut targets)?;
        }
        let foreign = if body.is_kernel && !survey.calls { lasting } else { passed };
        let may_pass_for_global = generic::may_pass_for_global(survey.generic | foreign);
        if !is_memory {
            contain::widened::narrow(body, !may_pass_for_global)?;
        }
        if survey.has_generic_access || may_pass_for_global {
            generic::name_spaces(body, survey.generic, foreign)?;
        }
        Ok(())
    });

    let mut added = Vec::new();
    if options.level == Level::Contained {
        contain::confine(&mut bodies, &mut added, text.len(), options.counts_starts);
    }
    each(&mut bodies, |_, body| {
        globals::relocate(body, &layout)?;
        mask::confine(body)
    });

    let linker = link::Linker { text, names, options, scope: &scope, layout, mentions, heap };
    let manifest = linker.link(bodies, added, &mut module.items)?;
    if options.level == Level::Contained {
        numbering::number_functions(&mut module.items, &scope);
    }
    Ok(Fenced { ptx: print(&module), manifest })
}

/// Runs a pass on each function that no earlier pass has refused.
fn each<'a, 'm>(
    bodies: &mut [Body<'a, 'm>],
    mut pass: impl FnMut(usize, &mut Body<'a, 'm>) -> Result<(), Refusal>,
) {
    for (index, body) in bodies.iter_mut().enumerate().filter(|(_, body)| body.refusal.is_none()) {
        body.refusal = pass(index, body).err();
    }
}

fn check_module(text: &str, module: &Module<'_>) -> Result<(), Error> {
    // Before sm_20 the same arithmetic rounds differently, so the target could not be raised.
    if module.address_bits != 64 || module.target.capability.major < 2 {
        let position = Position { line: 1, column: 1 };
        return Err(Error::at(
            position,
            "only a module for sm_20 or later with `.address_size 64` can be fenced",
        ));
    }
    if !text.contains(RESERVED_PREFIX) {
        return Ok(());
    }
    // So the tenant can name neither the constants nor anything else that the passes add.
    let before = text.split(RESERVED_PREFIX).next().unwrap_or_default();
    let line = before.split('\n').count() as u32;
    let column = before.rsplit('\n').next().map_or(0, str::len) as u32 + 1;
    let message = format!("`{RESERVED_PREFIX}` is reserved; is the module fenced already?");
    Err(Error::at(Position { line, column }, message))
}

/// The spaces of the generic pointers that may outlast a kernel, and of those that may also pass
/// between functions.
fn foreign_spaces(scope: &Scope<'_>, bodies: &[Body], surveys: &[Survey]) -> (Spaces, Spaces) {
    let (mut lasting, mut passed) = (Spaces::NONE, Spaces::NONE);
    for variable in &scope.variables {
        each_pointer(variable, &mut |name, is_generic| {
            if is_generic && scope.variable(name).is_some_and(|found| found.space == Space::Const) {
                lasting = Spaces::CONST;
            }
        });
    }
    for (body, survey) in bodies.iter().zip(surveys) {
        lasting |= survey.generic.among(Spaces::CONST);
        if !body.is_kernel || survey.calls {
            passed |= survey.generic;
        }
    }
    (lasting, lasting | passed)
}
